"""The package among other things in a process: signals, forks, and frameworks that aren't there."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from conftest import FIXTURES

import tensorkeep


def run(code):
    return subprocess.run([sys.executable, "-c", code], check=True, capture_output=True, text=True, timeout=300).stdout


def test_numpy_alone_is_enough():
    code = f"""if True:
        import sys
        sys.modules["torch"] = None
        import tensorkeep
        state = tensorkeep.load({str(FIXTURES / "torch_zip/training.pt")!r}, framework="numpy")
        tensorkeep.save(state, "again.pt")
        with tensorkeep.Checkpointer("run") as checkpointer:
            checkpointer.save(0, state=state)
            print(checkpointer.resume()["state"]["epoch"], tensorkeep.open("again.pt")["state_dict.bias"].numpy().shape)
    """
    assert run(code) == "12 (3,)\n"


@pytest.mark.skipif(not hasattr(os, "fork"), reason="only Unix forks")
def test_a_forked_child_reads_and_saves():
    code = """if True:
        import os, signal, sys, numpy, tensorkeep
        tensorkeep.save({"w": numpy.ones(1 << 21)}, "a.pt")
        checkpoint, checkpointer = tensorkeep.open("a.pt"), tensorkeep.Checkpointer("run")
        checkpointer.save(0, state={"w": checkpoint["w"].numpy()})
        if os.fork() == 0:
            signal.alarm(200)
            tensorkeep.save(checkpoint, "b.safetensors")
            sys.exit(print(checkpoint["w"].numpy().sum()))
        print(os.wait()[1], checkpointer.latest().number)
    """
    assert run(code) == "2097152.0\n0 0\n"


def test_ctrl_c_stops_a_save_and_leaves_nothing():
    shapes, made = {str(number): ("uint8", [4 << 20]) for number in range(200)}, []

    def make():
        for name in shapes:
            made.append(name)
            if name == "2":
                signal.raise_signal(signal.SIGINT)
            time.sleep(0.01)
            yield name, np.zeros(4 << 20, "uint8")

    # A shell has its background jobs ignore the signal.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        tensorkeep.save(make(), "a.safetensors", shapes=shapes)
    assert len(made) < len(shapes) and not list(Path().iterdir())


def test_the_command_is_there():
    def command(*arguments):
        return subprocess.run([sys.executable, "-m", "tensorkeep", *arguments], capture_output=True, text=True)

    ties, views = FIXTURES / "torch_zip/ties.pt", FIXTURES / "torch_zip/views.pt"
    assert "embed" in command("inspect", ties).stdout
    assert (command("diff", ties, views).returncode, command("inspect", "absent").returncode) == (1, 2)
