import argparse
import os
import weakref
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest
import safetensors.numpy
import safetensors.torch
import torch

import tensorkeep
from fixtures import contents, torch_sparse
from reference import fingerprints
from sameness import assert_same


def test_a_training_state_is_what_torch_would_have_saved():
    model = contents.Network()
    optimizer = torch.optim.AdamW(model.layers.parameters())
    model.layers(contents.ramp(4, 2)).square().sum().backward()
    optimizer.step()
    state = {
        "model": model.state_dict(),
        "optimizer": optimizer.state_dict(),
        "others": ({3}, b"\xff", model.scale, torch.ones(1, requires_grad=True), torch.empty(2, device="meta")),
        "types": contents.dtypes(),
        "sparse": torch_sparse.coo(),
    }
    tensorkeep.save(state, "ours.pt", metadata={"by": "Ada"})
    torch.save(state, "theirs.pt")
    assert_same(torch.load("ours.pt", weights_only=True), torch.load("theirs.pt", weights_only=True))
    assert tensorkeep.open("ours.pt").metadata == {"by": "Ada"} and tensorkeep.verify("ours.pt")


def test_objects_and_arrays_beside_torch_stay_what_they_are():
    state = {"args": argparse.Namespace(lr=0.5), "random": np.arange(3), "module": torch.nn.Linear(2, 2)}
    tensorkeep.save(state, "a.pth.tar", format="pt")
    assert_same(torch.load("a.pth.tar", weights_only=False), state)


@pytest.mark.parametrize(("name", "read"), [("a.pt", torch.load), ("a.safetensors", safetensors.torch.load_file)])
def test_strides_ties_and_nesting_are_no_error(name, read):
    state = {"views": contents.views(), "ties": contents.ties(), "neg": [contents.conj_neg()["neg"]], "epoch": 1}
    tensorkeep.save(state, name)
    assert fingerprints(read(name)) == fingerprints(state)
    saved = tensorkeep.open(name)
    assert (saved.ties, saved.other_values["epoch"]) == ([["ties.embed.weight", "ties.head.weight"]], 1)


def test_numpy_and_jax_arrays():
    grid = np.arange(6, dtype="f4").reshape(2, 3)
    state = {"plain": grid, "turned": grid.T, "flipped": grid[::-1], "big": grid.astype(">i2"), "jax": jnp.ones(2)}
    tensorkeep.save(state, "a.safetensors")
    np.testing.assert_equal(safetensors.numpy.load_file("a.safetensors"), {k: np.asarray(v) for k, v in state.items()})
    tensorkeep.save({"w": [grid.astype(jnp.bfloat16)]}, "a.pt")
    assert_same(torch.load("a.pt", weights_only=True), {"w": [torch.from_numpy(grid).bfloat16()]})


def test_shards_and_an_open_checkpoint():
    state = {name: torch.randn(100) for name in "abc"}
    tensorkeep.save(state, "model", max_shard_size=500)
    assert len(list(Path("model").glob("*.safetensors"))) == 3
    tensorkeep.save(tensorkeep.open("model"), "whole.safetensors")
    assert fingerprints(safetensors.torch.load_file("whole.safetensors")) == fingerprints(state)


@pytest.mark.parametrize("name", ["a.safetensors", "a.pt"])
def test_an_iterator_is_never_held_whole(name):
    shapes = {f"w{number}": ("float32" if number % 3 else "float64", [3 << 19]) for number in range(9)}
    alive, most = weakref.WeakValueDictionary(), []

    def make():
        for number, (name, (dtype, shape)) in enumerate(shapes.items()):
            alive[name] = array = np.full(shape, number, dtype)
            most.append(len(alive))
            yield name, array

    tensorkeep.save(make(), name, shapes=shapes)
    assert max(most) <= 4
    assert [tensor[-1].numpy() for tensor in tensorkeep.open(name).values()] == list(range(9))


def test_a_failed_save_leaves_the_old_file():
    def failing():
        yield "a", np.ones(2)
        raise ZeroDivisionError

    tensorkeep.save({"old": np.ones(1)}, "a.pt")
    shapes = {"a": ("float64", [2]), "b": ("float64", [2])}
    for pairs, error, words in [
        (failing(), ZeroDivisionError, None),
        ([("a", np.ones(2))], ValueError, "ended without `b`"),
        ([("a", np.ones(3))], ValueError, "as declared"),
        ([(name, np.ones(2)) for name in "abc"], ValueError, "`shapes` lacks it"),
    ]:
        with pytest.raises(error, match=words):
            tensorkeep.save(iter(pairs), "a.pt", shapes=shapes)
    with pytest.raises(TypeError, match=r"`config\.hooks\.1` can't be saved"):
        tensorkeep.save({"config": argparse.Namespace(hooks=[None, lambda: 0])}, "a.pt")
    with pytest.raises(FileExistsError, match="overwrite=True"):
        tensorkeep.save({}, "a.pt", overwrite=False)
    assert (os.listdir(), list(tensorkeep.open("a.pt"))) == (["a.pt"], ["old"])  # noqa: PTH208


def test_tensors_of_a_lazy_device_are_tied_only_to_themselves():
    import torch._lazy.ts_backend

    torch._lazy.ts_backend.init()
    zeros, ones = torch.zeros(3).to("lazy"), torch.ones(3).to("lazy")
    tensorkeep.save({"zeros": zeros, "ones": ones, "again": ones}, "a.pt")
    assert {name: tensor.sum() for name, tensor in torch.load("a.pt").items()} == {"zeros": 0, "ones": 3, "again": 3}
    assert tensorkeep.open("a.pt").ties == [["ones", "again"]]

    model = torch.nn.ModuleDict({name: torch.nn.Linear(2, 2) for name in "ab"})
    tensorkeep.save(model.state_dict(), "model.pt")
    lazy = torch.nn.ModuleDict({name: torch.nn.Linear(2, 2) for name in "ab"}).to("lazy")
    tensorkeep.load_into(lazy, "model.pt")
    assert not tensorkeep.diff(lazy, model)


class Wrapper(torch.Tensor):
    @classmethod
    def __torch_dispatch__(cls, *_):
        raise NotImplementedError


def freed():
    tensor = torch.ones(4)
    tensor.untyped_storage().resize_(0)
    return tensor


WITHOUT_VALUES = {
    "wrapper": lambda: torch.Tensor._make_wrapper_subclass(Wrapper, [2]),
    "masked": lambda: torch.masked.masked_tensor(torch.ones(2), torch.tensor([True, False])),
    "nested": lambda: torch.nested.nested_tensor([torch.ones(1), torch.ones(2)]),
    "jagged": lambda: torch.nested.nested_tensor([torch.ones(1), torch.ones(2)], layout=torch.jagged),
    "functional": lambda: torch._to_functional_tensor(torch.ones(2)),
    "fake": lambda: torch._subclasses.FakeTensorMode().from_tensor(torch.ones(2)),
    "zero": lambda: torch._efficientzerotensor(2),
    "mkldnn": lambda: torch.ones(2).to_mkldnn(),
    "meta": lambda: torch.ones(2, device="meta"),
    "freed": freed,
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", WITHOUT_VALUES)
def test_a_tensor_without_values_of_its_own_is_refused(kind):
    tensor = WITHOUT_VALUES[kind]()
    with pytest.raises(tensorkeep.CheckpointError, match="`w`"):
        tensorkeep.save({"w": tensor}, "a.safetensors")
    with pytest.raises(tensorkeep.CheckpointError, match="`w`"):
        tensorkeep.save(iter([("w", tensor)]), "a.safetensors", shapes={"w": ("float32", [2])})
    assert not list(Path().iterdir())


def test_a_tensor_inside_a_transform_is_refused():
    with pytest.raises(tensorkeep.UnstorableError):
        torch.vmap(lambda row: tensorkeep.save({"w": row}, "a.pt"))(torch.ones(2, 2))
