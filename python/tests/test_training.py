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
