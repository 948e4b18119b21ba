"""The checkpointer, `save` and `load_into` on several ranks. `KILLS=30` gives the long version."""

import os
import random
import re
import shutil
import signal
import sys
import threading
import time
from pathlib import Path

import forked
import pytest
import safetensors.torch
import torch
import transformers
from conftest import Holder
from torch import distributed, nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor

import tensorkeep

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="only Unix forks")
STEPS = 8


def mesh():
    return init_device_mesh("cpu", (distributed.get_world_size(),))


def made(way, seed=0):
    """Its last layer has one row, so that one rank's shard is empty."""
    torch.manual_seed(seed)
    model = nn.Sequential(nn.Linear(4, 7), nn.BatchNorm1d(7), nn.Dropout(), nn.Linear(7, 1))
    if way == "ddp":
        model = nn.parallel.DistributedDataParallel(model)
    elif way == "fsdp":
        fully_shard(model, mesh=mesh())
    optimizer = torch.optim.Adam(model.parameters())
    return {"model": model, "optimizer": optimizer, "scheduler": torch.optim.lr_scheduler.StepLR(optimizer, 2)}


def train_one_step(parts):
    parts["optimizer"].zero_grad()
    parts["model"](torch.randn(6, 4) * random.random()).square().sum().backward()
    parts["optimizer"].step()
    parts["scheduler"].step()


def train(folder, way, steps, victim=None, moment=None):
    """The `victim` is killed at a `moment`, counted in steps. A step's length is measured on the one before."""
    parts, rank = made(way), distributed.get_rank()
    torch.manual_seed(rank)
    random.seed(rank)
    with tensorkeep.Checkpointer(folder, keep_last=2) as checkpointer:
        saved, length = checkpointer.resume(**parts), 0.0
        for step in range(saved.number + 1 if saved else 0, steps):
            began = time.monotonic()
            if rank == victim and step == int(moment):
                threading.Timer(moment % 1 * length, os.kill, (os.getpid(), signal.SIGKILL)).start()
            train_one_step(parts)
            checkpointer.save(step, **parts)
            length = time.monotonic() - began


@pytest.mark.parametrize("way", ["ddp", "fsdp"])
def test_a_run_that_loses_a_rank_ends_bit_for_bit_the_same(way):
    forked.run(train, "whole", way, STEPS, ranks=2)
    for number in range(forked.KILLS // 2):
        victim, moment, folder = (number + (way == "ddp")) % 2, random.uniform(1, STEPS - 2), f"broken-{number}"
        codes = forked.exit_codes(forked.start(train, folder, way, STEPS, victim, moment, ranks=2))
        assert (codes[victim], codes[1 - victim]) == (-signal.SIGKILL, 1), moment
        forked.run(train, folder, way, STEPS, ranks=2)
        assert not tensorkeep.diff("whole", folder), moment
        assert tensorkeep.open(folder).other_values["step"] == STEPS - 1
        assert len(list(Path(folder).iterdir())) == 2, "nothing is left of the killed save"

    opened = tensorkeep.open("whole")
    assert opened["model.0.weight"].shape == (7, 4) and "rank-1.random-state.torch" in opened
    files = Path("whole/step-00000007").glob("model.rank-*")
    stored = [sum(tensor.numel() for tensor in safetensors.torch.load_file(file).values()) for file in files]
    assert len(stored) == 2 and all(stored)
    assert sum(stored) == sum(tensor.numel() for tensor in made(None)["model"].state_dict().values())


def whole(parts):
    states = [parts["model"].state_dict(), *parts["optimizer"].state_dict()["state"].values()]
    tensors = [tensor for state in states for name, tensor in state.items() if "running" not in name]
    return [tensor.full_tensor() if isinstance(tensor, DTensor) else tensor for tensor in tensors]


def pass_on(way, is_first):
    """Checks that it resumes what the last job left, and leaves something else."""
    parts = made(way, seed=int(is_first))
    with tensorkeep.Checkpointer("run") as checkpointer:
        if saved := checkpointer.resume(**parts):
            torch.testing.assert_close(whole(parts), torch.load("expected.pt"), rtol=0, atol=0)
        assert (saved is None) == is_first
        train_one_step(parts)
        checkpointer.save(saved.number + 1 if saved else 0, **parts)
    expected = whole(parts)
    if not distributed.is_initialized() or distributed.get_rank() == 0:
        torch.save(expected, "expected.pt")


def test_a_step_resumes_on_any_number_of_ranks():
    for number, (way, ranks) in enumerate([("fsdp", 2), ("fsdp", 3), (None, 0), ("fsdp", 2), ("ddp", 2)]):
        forked.run(pass_on, way, number == 0, ranks=ranks)


def flip_last_byte(path):
    data = bytearray(Path(path).read_bytes())
    data[-1] ^= 1
    Path(path).write_bytes(data)


def meet_trouble():
    rank, parts = distributed.get_rank(), made("fsdp")
    with tensorkeep.Checkpointer("run") as checkpointer:
        with pytest.raises(tensorkeep.LockedError):
            tensorkeep.Checkpointer("run")
        with pytest.raises(tensorkeep.CheckpointError, match="all ranks must agree"):
            tensorkeep.Checkpointer(f"run-{rank}")
        with pytest.raises(tensorkeep.UnstorableError, match="`hook` can't be saved"):
            checkpointer.save(0, state={"hook": (lambda: 0) if rank else None})
        with pytest.raises(tensorkeep.CheckpointError, match="must save one step"):
            checkpointer.save(rank, epoch=0)
        with pytest.raises(tensorkeep.UnstorableError, match="partial sums"):
            checkpointer.save(0, sums=[DTensor.from_local(torch.ones(2), mesh(), [Partial()])])
        with tensorkeep.Checkpointer(f"own-{rank}", distributed=False) as own, pytest.raises(TypeError, match="shard"):
            own.save(0, **parts)

        if rank == 1:
            import resource

            limits = resource.getrlimit(resource.RLIMIT_FSIZE)
            resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 16, limits[1]))
        checkpointer.save(0, large=torch.full([1 << 16], rank))
        with pytest.raises(OSError, match="too large"):
            checkpointer.wait()
        if rank == 1:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        assert checkpointer.latest() is None and not list(Path("run").glob("step-*"))

        columns = distribute_tensor(torch.arange(6.0).view(2, 3), mesh(), [Shard(1)])
        for step in (1, 2):
            checkpointer.save(step, sampler=Holder({"seen": torch.tensor([rank, step])}), ema=[columns], **parts)
        checkpointer.wait()
        if rank == 0:
            flip_last_byte("run/step-00000002/model.rank-1.safetensors")
        with pytest.warns(tensorkeep.CheckpointWarning, match="skipped.*step-00000002"):
            saved = checkpointer.resume(sampler=(sampler := Holder()), **parts)
        assert sampler.state["seen"].tolist() == [rank, 1]
        assert saved["ema"][0].placements == (Shard(1),) and saved["ema"][0].to_local().equal(columns.to_local())

        other = made("fsdp", seed=1)
        before = [tensor.clone() for tensor in whole(other)]
        with pytest.raises(tensorkeep.CheckpointError, match="`scheduler` doesn't fit"):
            saved.restore(model=other["model"], scheduler=nn.Linear(1, 1) if rank else other["scheduler"])
        torch.testing.assert_close(whole(other), before, rtol=0, atol=0)

        # The second rank leaves, and lives on.
        if rank == 0:
            with pytest.raises(ConnectionError):
                checkpointer.save(3, epoch=3)
    distributed.barrier()


def test_trouble_on_one_rank_reaches_all():
    forked.run(meet_trouble, ranks=2)
    shutil.rmtree("run/step-00000002")
    with tensorkeep.Checkpointer("run") as checkpointer:
        with pytest.raises(tensorkeep.CheckpointError, match="differ in `sampler`"):
            checkpointer.resume(sampler=Holder())
        step = checkpointer.latest()
    assert (step.world_size, step.of_rank(1)["sampler"]["seen"].tolist()) == (2, [1, 1])


def test_a_step_of_version_2_still_resumes():
    shutil.copytree(Path(__file__).with_name("training_version_2"), "run")
    with tensorkeep.Checkpointer("run") as checkpointer:
        step = checkpointer.resume()
    assert (step["state"]["sharded"].tolist(), step["state"]["betas"]) == ([[0, 1], [2, 3], [4, 5]], (0.9, 0.99))
    assert [step.of_rank(rank)["sampler"].tolist() for rank in (0, 1)] == [[0], [1]]
    assert random.random() == random.Random(0).random()


def bytes_read():
    return int(re.search(r"rchar: (\d+)", Path("/proc/self/io").read_text())[1]) if sys.platform == "linux" else 0


def save_and_load():
    torch.manual_seed(0)
    plain, sharded = nn.Linear(1024, 1025), fully_shard(nn.Linear(1024, 1025), mesh=mesh())
    safetensors.torch.save_file(plain.state_dict(), own := f"plain-{distributed.get_rank()}.safetensors")
    tensorkeep.load_into(sharded, own)
    replicated = distribute_tensor(torch.ones(2), mesh(), [Replicate()])
    assert tensorkeep.save({"model": sharded.state_dict(), "more": (replicated, 3)}, "all.pt").bytes > 4 << 20
    expected = {"model": plain.state_dict(), "more": (torch.ones(2), 3)}
    torch.testing.assert_close(torch.load("all.pt"), expected, rtol=0, atol=0)
    with pytest.raises(OSError):
        tensorkeep.save(sharded.state_dict(), "absent/model.pt")

    tensorkeep.save(sharded.state_dict(), "model.safetensors")
    fresh, before = fully_shard(nn.Linear(1024, 1025), mesh=mesh()), bytes_read()
    tensorkeep.load_into(fresh, "model.safetensors")
    assert bytes_read() - before < 0.55 * plain.weight.nbytes
    assert fresh.weight.full_tensor().equal(plain.weight)

    if distributed.get_rank() == 0:
        flip_last_byte("model.safetensors")
    distributed.barrier()
    fresh = fully_shard(nn.Linear(1024, 1025), mesh=mesh())
    with pytest.raises(tensorkeep.DamagedError):
        tensorkeep.load_into(fresh, "model.safetensors")
    assert not fresh.weight.full_tensor().equal(plain.weight)

    folder = Path(__file__).parents[2] / "crates/tensorkeep/tests/fixtures/rotary/llama"
    reference, ids = (
        transformers.LlamaForCausalLM.from_pretrained(folder, dtype=torch.float32),
        torch.tensor([[1, 2, 3]]),
    )
    with torch.device("meta"):
        model = transformers.LlamaForCausalLM(reference.config)
    tensorkeep.load_into(fully_shard(model, mesh=mesh()), folder)
    torch.testing.assert_close(model(ids).logits, reference(ids).logits, rtol=0, atol=0)


def test_save_and_load_into_take_dtensors():
    forked.run(save_and_load, ranks=2)
