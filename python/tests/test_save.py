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
