"""The package among other things in a process: signals, forks, and frameworks that aren't there."""

import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest
from conftest import FIXTURES

import tensorkeep
from tensorkeep import _arrays, _native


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


def test_ctrl_c_stops_a_step_before_its_tensors_can_change():
    weights, handled = np.zeros(1 << 24, "f4"), threading.Event()

    def interrupt(*_):
        handled.set()
        raise KeyboardInterrupt

    def press_ctrl_c():
        os.kill(os.getpid(), signal.SIGINT)
        handled.wait()
        return _arrays.describe(np.zeros(1, "f4"))

    state = {"first": _native.Tensor.on_demand(press_ctrl_c, "F32", [1]), "weights": weights}
    previous = signal.signal(signal.SIGINT, interrupt)
    try:
        with tensorkeep.Checkpointer("run", keep_last=1) as checkpointer:
            checkpointer.save(0, epoch=0)
            with pytest.raises(KeyboardInterrupt):
                checkpointer.save(1, model=state, background=False)
            weights[:] = 1
            assert checkpointer.latest().number == 0
    finally:
        signal.signal(signal.SIGINT, previous)


def test_an_error_outlasts_ctrl_c_in_wait():
    code = """if True:
        import signal, threading, tensorkeep
        from tensorkeep import _native
        released = threading.Event()

        def fail():
            released.wait()
            raise ZeroDivisionError

        _native.snapshot = list  # So that it is the background that asks for the values.
        checkpointer = tensorkeep.Checkpointer("run")
        checkpointer.save(0, model={"w": _native.Tensor.on_demand(fail, "F32", [1])})
        try:
            signal.signal(signal.SIGALRM, signal.default_int_handler)
            signal.alarm(1)
            checkpointer.wait()
        except KeyboardInterrupt:
            released.set()
        try:
            checkpointer.wait()
        except ZeroDivisionError:
            print("told")
    """
    assert run(code) == "told\n"


@pytest.mark.parametrize("ending", ["", "del failing"])
def test_a_last_step_that_fails_unattended_fails_the_process(ending):
    code = f"""if True:
        import atexit, pathlib, tensorkeep
        atexit.register(print, "cleaned up")
        failing, other = tensorkeep.Checkpointer("failing"), tensorkeep.Checkpointer("other")
        pathlib.Path("failing/step-00000001").write_text("in the way")
        failing.save(1, epoch=1)
        other.save(1, epoch=1)
        {ending}
    """
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=300)
    assert (done.returncode, done.stdout) == (1, "cleaned up\n") and "the last step was not saved" in done.stderr
    assert tensorkeep.open("other").other_values["step"] == 1


CHILDREN = {
    "os.fork": "os.wait() if os.fork() else (train(), os._exit(0))",
    "fork": "child = get_context('fork').Process(target=train); child.start(); child.join()",
    "forkserver": "child = get_context('forkserver').Process(target=train); child.start(); child.join()",
    "spawn": "child = get_context('spawn').Process(target=train); child.start(); child.join()",
    "pool": "pool = get_context('spawn').Pool(1); pool.apply(train); pool.terminate()",
}


@pytest.mark.skipif(not hasattr(os, "fork"), reason="only Unix forks")
@pytest.mark.parametrize("child", CHILDREN)
def test_the_last_step_of_a_child_is_saved(child):
    script = f"""if True:
        import os, numpy, tensorkeep
        from multiprocessing import get_context

        def train():
            global checkpointer
            checkpointer = tensorkeep.Checkpointer("run")
            checkpointer.save(1, model={{"w": numpy.ones(1 << 23, "f4")}})

        if __name__ == "__main__":
            {CHILDREN[child]}
    """
    Path("train.py").write_text(script)
    subprocess.run([sys.executable, "train.py"], check=True, timeout=300)
    assert tensorkeep.open("run")["model.w"][-1].numpy() == 1
