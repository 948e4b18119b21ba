"""Mapped files, and files whose shape once made the work grow faster than their size."""

import multiprocessing
import sys
from pathlib import Path

import h5py
import numpy
import pytest
import torch
from torch.testing import assert_close

import tensorkeep


def is_mapped(tensor):
    """Only Linux says."""
    if sys.platform != "linux":
        return True
    lines = [line.split() for line in Path("/proc/self/maps").read_text().splitlines() if str(Path.cwd()) in line]
    spans = [[int(end, 16) for end in line[0].split("-")] for line in lines]
    return any(start <= tensor.data_ptr() < end for start, end in spans)


def save_shards(state, name):
    tensorkeep.save(state, name, max_shard_size=300_000)


@pytest.mark.filterwarnings("ignore:no config")
@pytest.mark.parametrize(
    ("save", "name"), [(torch.save, "a.pt"), (tensorkeep.save, "a.safetensors"), (save_shards, "folder/")]
)
def test_mapped_tensors_are_private_and_checked(save, name):
    state = {"large": torch.randn(1 << 16), "other": torch.randn(1 << 16), "small": torch.ones(1)}
    save(state, name)
    loaded, opened = tensorkeep.load(name, mmap=True), tensorkeep.open(name, mmap=True)
    assert_close(loaded, state)
    assert is_mapped(loaded["large"])
    assert is_mapped(opened["other"].torch())
    for written in (loaded["large"], opened["large"].torch(), opened["large"].numpy()):
        written += 1
    assert_close(tensorkeep.load(opened), state)
    assert_close(tensorkeep.load(name), state)

    del loaded, opened, written
    for file in [Path(name)] if Path(name).is_file() else Path(name).iterdir():
        file.write_bytes(file.read_bytes().replace(state["large"].numpy().tobytes()[:8], bytes(8)))
    with pytest.raises(tensorkeep.DamagedError):
        tensorkeep.load(name, mmap=True)


@pytest.mark.parametrize("device", ["meta", "cpu"])
def test_a_module_trains_on_mapped_weights_that_only_the_file_ties(device):
    weight = torch.randn(256, 256)
    torch.save({"0.weight": weight, "1.weight": weight}, "tied.pt")
    model = torch.nn.Sequential(*(torch.nn.Linear(256, 256, bias=False, device=device) for _ in range(2)))
    tensorkeep.load_into(model, "tied.pt", mmap=True)
    assert device == "cpu" or is_mapped(model[0].weight)
    model(torch.ones(256)).sum().backward()
    torch.optim.SGD(model[0].parameters(), lr=1).step()
    assert not model[0].weight.equal(weight)
    assert model[1].weight.equal(weight)
    assert torch.load("tied.pt")["0.weight"].equal(weight)


def test_hdf5_chunks_that_every_row_crosses():
    values = torch.arange(12 << 20, dtype=torch.float32).view(12, 1024, 1024)
    with h5py.File("tall.h5", "w") as file:
        file.create_dataset("x", data=values.numpy(), chunks=(12, 100, 100), compression="lzf", shuffle=True)
    opened = tensorkeep.open("tall.h5")
    tensorkeep.save(opened, "out.safetensors")
    assert tensorkeep.load("out.safetensors")["x"].equal(values)
    assert opened["x"].torch().equal(values)


@pytest.mark.skipif(sys.platform != "linux", reason="it forks")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_forked_workers_read_chunks_that_their_parent_spilled():
    values = numpy.arange(12 << 20, dtype="float32").reshape(12, 1024, 1024)
    with h5py.File("tall.h5", "w") as file:
        file.create_dataset("x", data=values, chunks=(12, 64, 64), compression="lzf", shuffle=True)
    lazy = tensorkeep.open("tall.h5")["x"]

    def read(planes):
        assert all(numpy.array_equal(lazy[plane].numpy(), values[plane]) for plane in planes)

    read(range(3))
    workers = [multiprocessing.get_context("fork").Process(target=read, args=(range(3, 12),)) for _ in range(3)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    assert [worker.exitcode for worker in workers] == [0, 0, 0]


def test_the_limits_leave_room_for_any_number_of_ranks():
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.tensor import DTensor, Shard
    from torch.testing._internal.distributed.fake_pg import FakeStore

    Path("ranks").mkdir()
    for rank in range(32):
        torch.distributed.init_process_group("fake", store=FakeStore(), rank=rank, world_size=32)
        mesh = init_device_mesh("cpu", (32,))
        state = {str(number): DTensor.from_local(torch.tensor([rank]), mesh, [Shard(0)]) for number in range(20)}
        torch.save(state, f"ranks/model_world_size_32_rank_{rank}.pt")
        torch.distributed.destroy_process_group()
    # Enough for what is kept of all the ranks, and for parsing two or three.
    limits = {"index_bytes": 1_500_000, "repeated_bytes": 100_000}
    assert tensorkeep.load("ranks", limits=limits)["19"].tolist() == list(range(32))


def test_tensors_keep_their_strides_and_storages_whichever_way_they_are_read():
    base = torch.arange(12.0)
    state = {
        "plain": torch.ones(3, 1, 2),
        "odd_stride": torch.ones(6).as_strided((3, 1, 2), (2, 77, 1)),
        "whole": base,
        "view": base[4:],
        "trained": torch.ones(2, requires_grad=True),
        "parameter": torch.nn.Parameter(torch.ones(2)),
    }
    torch.save(state, "a.pt")
    loaded, expected = tensorkeep.load("a.pt"), torch.load("a.pt")
    for one in (loaded, expected):
        one["whole"] += 1
    assert_close(loaded, expected, check_stride=True)
    assert [(type(one), one.requires_grad) for one in loaded.values()] == [
        (type(one), one.requires_grad) for one in expected.values()
    ]


def test_a_plain_tensor_is_not_rebuilt_from_its_storage(monkeypatch):
    torch.save({"a": torch.ones(2, 3)}, "a.pt")
    monkeypatch.delattr(torch._utils, "_rebuild_tensor_v2")
    assert_close(tensorkeep.load("a.pt"), {"a": torch.ones(2, 3)})
