import copy
import os
import random
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import tensorkeep
from fixtures import contents
from sameness import assert_same


def train(*arguments):
    return subprocess.run([sys.executable, Path(__file__).with_name("train.py"), *arguments], stdout=subprocess.PIPE)


def test_a_killed_run_ends_bit_for_bit_the_same():
    assert train("whole").returncode == 0
    assert train("broken", "5").returncode == -signal.SIGKILL
    assert train("broken").stdout == b"resumed\n"
    with tensorkeep.Checkpointer("whole") as whole, tensorkeep.Checkpointer("broken") as broken:
        assert whole.latest().number == 9
        assert_same(dict(broken.latest()), dict(whole.latest()))
    assert "model.0.weight" in tensorkeep.open("whole")


def test_a_background_save_has_the_values_of_its_moment():
    weight = torch.zeros(1 << 20)
    state = {"weights": [weight, weight], "sparse": contents.ramp(2, 2).to_sparse(), 3: (np.arange(2), None)}
    with tensorkeep.Checkpointer("run", keep_last=1, keep_best="lowest") as checkpointer:
        for step, metric in enumerate([2, 1, 3]):
            checkpointer.save(step, state=state, arrays={"a": np.full(2, step)}, metric=metric)
            weight += 1
        best, latest = checkpointer.best(), checkpointer.latest()
    assert (best.number, best.metric, best["arrays"]["a"].tolist()) == (1, 1, [1, 1])
    weight -= 1
    assert_same(latest["state"], state)


def test_a_module_resumes_with_its_ties_whatever_its_type_or_strides():
    def tied():
        model = torch.nn.Sequential(torch.nn.Embedding(3, 2), torch.nn.Linear(2, 3))
        model[1].weight = model[0].weight
        return model

    saved, transposed = tied(), tied()
    transposed[0].weight.data = torch.zeros(2, 3).T
    with tensorkeep.Checkpointer("run") as checkpointer:
        checkpointer.save(0, model=saved)
        for model in (tied(), tied().double(), transposed):
            checkpointer.resume(model=model)
            assert model[1].weight is model[0].weight
            torch.testing.assert_close(model.state_dict(), saved.state_dict(), rtol=0, atol=0, check_dtype=False)


def test_a_step_of_version_1_still_resumes():
    shutil.copytree(Path(__file__).with_name("training_version_1"), "run")
    with tensorkeep.Checkpointer("run") as checkpointer:
        step = checkpointer.resume()
    assert (step.number, step["state"][0].tolist(), step["state"]["betas"]) == (7, [0, 1], (0.9, 0.99))
    assert random.random() == random.Random(1).random()


def test_mistakes_are_told():
    with tensorkeep.Checkpointer("run") as checkpointer:
        assert checkpointer.resume() is None
        with pytest.raises(tensorkeep.LockedError):
            tensorkeep.Checkpointer("run")
        with pytest.raises(TypeError, match="in the part `trainer`, `hook` can't be saved"):
            checkpointer.save(0, trainer={"hook": lambda: 0})
        checkpointer.save(0, epoch=3, background=False)
        with pytest.raises(KeyError, match="no part `model`, only epoch"):
            checkpointer.resume(model=torch.nn.Linear(1, 1))
    with pytest.raises(ValueError, match="closed"):
        checkpointer.latest()


@pytest.mark.parametrize("last", ["optimizer", "custom"])
def test_a_part_that_does_not_fit_leaves_all_as_they_were(last):
    class Refusing(torch.optim.lr_scheduler.StepLR):
        def load_state_dict(self, state):
            if state["last_epoch"]:
                raise ValueError("not this one")

    def made(scheduler=torch.optim.lr_scheduler.StepLR):
        optimizer = torch.optim.Adam((model := torch.nn.Linear(2, 2)).parameters())
        return {"model": model, "optimizer": optimizer, "scheduler": scheduler(optimizer, 1)}

    saved, parts = made(), made(Refusing) if last == "custom" else made()
    saved["model"](torch.ones(2)).sum().backward()
    saved["optimizer"].step()
    saved["scheduler"].step()
    if last == "optimizer":
        parts["optimizer"] = torch.optim.Adam(torch.nn.Linear(3, 2).parameters())
    before = copy.deepcopy({name: part.state_dict() for name, part in parts.items()})
    with tensorkeep.Checkpointer("run") as checkpointer:
        checkpointer.save(0, **saved)
        with pytest.raises(ValueError, match=r"not this one|`exp_avg` of parameter 0 has the shape \[2, 2\]"):
            checkpointer.resume(**parts)
    assert_same({name: part.state_dict() for name, part in parts.items()}, before)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="only Unix forks")
def test_the_lock_ends_with_its_process_though_a_child_lives_on():
    code = """if True:
        import os, sys, tensorkeep
        held = tensorkeep.Checkpointer("run")
        if os.fork() == 0:
            os._exit(0)
        os.wait()
        try:
            tensorkeep.Checkpointer("run")
        except tensorkeep.LockedError:
            os.kill(os.getpid(), 9) if os.fork() else sys.stdin.read()
    """
    with subprocess.Popen([sys.executable, "-c", code], stdin=subprocess.PIPE) as parent:
        assert parent.wait() == -signal.SIGKILL
        tensorkeep.Checkpointer("run").close()
