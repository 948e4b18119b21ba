import argparse
import collections
import pickle
from pathlib import Path

import jax
import ml_dtypes
import numpy as np
import pytest
import torch
from conftest import FIXTURES, listed

import tensorkeep
from fixtures import contents
from reference import fingerprints
from sameness import assert_same
from tensorkeep import _native, _reading


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("path", "expected"), listed("torch_zip", "torch_legacy", "torch_tar", "torch_sparse", "torch_quantized")
)
def test_it_equals_torch_load(path, expected):
    loaded = tensorkeep.load(path)
    try:
        theirs = torch.load(path, weights_only=True, map_location="cpu")
    except (pickle.UnpicklingError, RuntimeError):
        found = {name: list(fingerprint) for name, fingerprint in fingerprints(loaded).items()}
        if "module" in path.name or path.name == "objects.pt":  # Inert objects have their tensors under other names.
            assert {digest for *_, digest in found.values()} >= {digest for *_, digest in expected.values()}
        else:
            assert found == expected
    else:
        assert_same(loaded, theirs)


@pytest.mark.parametrize(("path", "expected"), listed("plain_pickle", "safetensors"))
def test_plain_pickles_and_flat_formats(path, expected):
    if not any(dtype.startswith("F6_") for dtype, *_ in expected.values()):
        assert {name: list(found) for name, found in fingerprints(tensorkeep.load(path)).items()} == expected


@pytest.mark.parametrize("protocol", [2, 5])
def test_standard_values_are_made_for_real(protocol):
    cycle = []
    cycle.append((cycle,))
    state = {
        "containers": [{1}, frozenset("a"), collections.deque([1], 3), collections.Counter("aab"), range(3), cycle],
        "defaults": collections.defaultdict(list, a=[1]),
        "leaves": [2**80, 1j, b"\xff", Path("a/b"), torch.Size([2]), torch.bfloat16, torch.device("cuda", 1)],
        "numpy": [np.float32(0.5), np.arange(3), np.array(["a", "bc"]), np.array([None, 1]), np.dtype("i2")],
        "args": argparse.Namespace(lr=0.5),
    }
    torch.save(state, "state.pt", pickle_protocol=protocol)
    assert_same(tensorkeep.load("state.pt"), state)


@pytest.mark.filterwarnings("ignore:non-numeric arrays")
@pytest.mark.parametrize("protocol", [2, 5])
def test_arrays_of_dates_and_records_are_made_for_real(protocol):
    record = np.dtype([("id", ">i2"), ("box", "f4", (2,)), ("inner", [("name", "U3")])], align=True)
    arrays = [np.array(["2020-01-02"], "M8[D]"), np.array([3], "m8[25ms]"), np.array([(1, [2, 3], ("a",))], record)]
    torch.save(arrays, "arrays.pt", pickle_protocol=protocol)
    for ours, theirs in zip(tensorkeep.load("arrays.pt"), arrays, strict=True):
        assert ours.dtype == theirs.dtype and (ours == theirs).all()


def test_sparse_indexes_outside_their_tensor_are_refused():
    torch.save(torch.sparse_coo_tensor([[9]], [1.0], [2], check_invariants=False), "sparse.pt")
    with pytest.raises(tensorkeep.DamagedError):
        tensorkeep.load("sparse.pt")


class Touch:
    def __reduce__(self):
        return Path.touch, (Path("touched"),)


class Average:
    def __init__(self, shadow, decay):
        self.shadow, self.decay = shadow, decay


class Settings(dict):
    pass


def test_an_unknown_class_is_inert_and_never_run():
    torch.save([Touch(), Average([torch.ones(1)], 0.5), Settings(a=1), contents.Pair(None, 2)], "a.pt")
    touch, average, settings, pair = tensorkeep.load("a.pt")
    assert isinstance(touch, tensorkeep.Inert) and not Path("touched").exists()
    assert (average.__python_class__, average.decay, average.shadow) == ("test_load.Average", 0.5, [1])
    assert repr(average) == "<inert test_load.Average(shadow=[tensor([1.])], decay=0.5)>"
    assert (settings["a"], pair[1]) == (1, 2)


@pytest.mark.parametrize("name", ["ties.pt", "ties.safetensors"])
@pytest.mark.parametrize("dtype", [None, torch.bfloat16])
def test_ties_share_writable_memory(name, dtype):
    weight = torch.ones(1 << 20)
    tensorkeep.save({"embed": weight, "head": weight, "equal": weight.clone(), "steps": torch.tensor(3)}, name)
    loaded = tensorkeep.load(name, dtype=dtype)
    loaded["embed"][-1] = 2
    assert (loaded["head"][-1], loaded["equal"][-1], tensorkeep.load(name)["embed"][-1]) == (2, 1, 1)
    assert (loaded["head"].dtype, loaded["steps"].dtype) == (dtype or torch.float32, torch.int64)


def test_a_cast_keeps_parameters():
    loaded = tensorkeep.load(FIXTURES / "torch_zip/parameters.pt", dtype="float16")
    assert_same(loaded["parameter"], torch.nn.Parameter(contents.ramp(2, 3).half()))
    assert loaded["with_state"].note == loaded["subclass"].note == "extra state"


@pytest.mark.parametrize(("framework", "kind"), [("numpy", np.ndarray), ("jax", jax.Array)])
def test_numpy_and_jax_get_bfloat16_and_float8(framework, kind):
    values = torch.tensor([[1.0, 2.0], [3.0, 4.0]])
    torch.save({"a": [values.bfloat16().T, torch.nn.Parameter(values.to(torch.float8_e4m3fn))], "epoch": 2}, "a.pt")
    loaded = tensorkeep.load("a.pt", framework=framework)
    assert [array.dtype for array in loaded["a"]] == [ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn]
    assert isinstance(loaded["a"][0], kind) and loaded["epoch"] == 2
    assert [np.asarray(array, "f4").tolist() for array in loaded["a"]] == [values.T.tolist(), values.tolist()]


def test_staging_for_a_device_moves_every_byte():
    """With the CPU in the place of the device, and so without pinned memory."""
    stored = tensorkeep.open(FIXTURES / "torch_zip/views.pt")
    targets = {name: torch.zeros(tensor.shape) for name, tensor in stored.items()}
    _reading.stage(_native.Reader(), [(stored[name]._native, target) for name, target in targets.items()], size=40)
    assert fingerprints(targets) == fingerprints(contents.views())


def test_jax_changes_no_value_by_narrowing():
    tensorkeep.save({"ids": np.array([1 << 40])}, "wide.safetensors")
    with pytest.raises(tensorkeep.CheckpointError, match="jax_enable_x64"):
        tensorkeep.load("wide.safetensors", framework="jax")
