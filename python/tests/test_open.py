import hashlib
import io
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from conftest import FIXTURES, listed

import tensorkeep
from tensorkeep import Rules

GRID = np.arange(120, dtype="float32").reshape(4, 5, 6)


@pytest.fixture
def grid():
    torch.save({"grid": torch.from_numpy(GRID)}, "grid.pt")
    return tensorkeep.open("grid.pt")["grid"]


@pytest.mark.parametrize(("path", "expected"), listed("safetensors", "numpy", "model_folders", "torch_distributed"))
def test_every_format_gives_its_writers_bytes(path, expected):
    checkpoint = tensorkeep.open(path)
    assert set(checkpoint) == set(expected)
    for name, (dtype, shape, digest) in expected.items():
        assert list(checkpoint[name].shape) == shape
        if not dtype.startswith("F6"):
            values = checkpoint[name].torch().reshape(-1).view(torch.uint8)
            assert hashlib.sha256(values.numpy()).hexdigest() == digest


@pytest.mark.parametrize(
    "index", [np.s_[:2], np.s_[-1], np.s_[1, 2, 3], np.s_[..., 1::2], np.s_[3:1], np.s_[::3, -2, 1:9], np.s_[...]]
)
def test_indexing_is_numpys(grid, index):
    assert (grid[index].shape, grid[index].nbytes) == (GRID[index].shape, GRID[index].nbytes)
    np.testing.assert_array_equal(grid[index].numpy(), GRID[index], strict=True)
    np.testing.assert_array_equal(grid[index].torch(), GRID[index], strict=True)


def test_indexes_chain_and_bad_ones_are_refused(grid):
    np.testing.assert_array_equal(grid[1:][::2][1][:, 2:], GRID[1:][::2][1][:, 2:])
    for index, error in [(4, IndexError), ((0, 0, 0, 0), IndexError), ([0], TypeError), (np.s_[::-1], ValueError)]:
        with pytest.raises(error):
            grid[index]


def test_a_slice_reads_only_its_rows():
    tensorkeep.save({"w": np.full((4, 4096), 7, "uint8")}, "w.safetensors")
    Path("w.safetensors").write_bytes(Path("w.safetensors").read_bytes()[:-1] + b"x")
    assert (tensorkeep.open("w.safetensors")["w"][:3].numpy() == 7).all()
    with pytest.raises(tensorkeep.DamagedError, match="pass `checksums=False`"):
        tensorkeep.open("w.safetensors")["w"].numpy()


def test_other_libraries_take_a_tensor(grid):
    assert torch.from_dlpack(grid[0]).equal(torch.from_numpy(GRID[0]))
    np.testing.assert_array_equal(np.asarray(grid), GRID)
    np.testing.assert_array_equal(grid.jax(dtype="bfloat16"), GRID)


def test_values_rules_and_repr():
    path = FIXTURES / "torch_zip/training.pt"
    checkpoint = tensorkeep.open(io.BytesIO(path.read_bytes()))
    assert (checkpoint.format, checkpoint.other_values["args"]["lr"]) == ("pytorch-zip", 0.125)
    assert "state_dict.weight: float32 [3, 2]" in repr(checkpoint)

    rules = Rules().subtree("state_dict").rename("^w", "<w").drop(re.compile("ias$")).transpose("*").cast(torch.half)
    changed = tensorkeep.open(path, rules=Rules.from_toml(rules.to_toml()))
    assert [(name, tensor.dtype, tensor.shape) for name, tensor in changed.items()] == [("<weight", "float16", (2, 3))]
    assert "<td>&lt;weight</td>" in changed._repr_html_()
    with pytest.warns(tensorkeep.CheckpointWarning, match="matched nothing") as warned:
        checkpoint.apply(Rules().drop("absent"))
    assert warned[0].filename == __file__


def test_rules_rearrange_as_numpy_does():
    tensorkeep.save({"a": {"0": GRID, "2": GRID + 1}}, "a.safetensors")
    rules = Rules().renumber("a").join([r"a\.0", r"a\.1"], 0, "both").permute("*", [2, 0, 1]).reshape("*", [6, -1])
    rules = rules.slice("*", 1, 4).rank("*", 0, 1, of=2).split("both", 1, ["x", "y"], [6, 30]).keep("y")
    loaded = tensorkeep.load("a.safetensors", framework="numpy", rules=rules.add_prefix("p.").tie("z", "p.y"))
    expected = np.concatenate([GRID, GRID + 1]).transpose(2, 0, 1).reshape(6, -1)[3:, 10:]
    np.testing.assert_equal(loaded, {"p.y": expected, "z": expected})


def test_rules_that_compute():
    down, up, weight = torch.ones(1, 2), torch.ones(2, 1), torch.eye(2)
    Path("adapter").mkdir()
    Path("adapter/adapter_config.json").write_text('{"peft_type": "LORA", "r": 1, "lora_alpha": 1}')
    factors = {"base_model.model.fc.lora_A.weight": down, "base_model.model.fc.lora_B.weight": up}
    tensorkeep.save(factors, "adapter/adapter_model.safetensors")
    tensorkeep.save({"fc": {"weight_g": up * 3, "weight_v": weight}}, "base.pt")
    merged = tensorkeep.load("base.pt", rules=Rules().weight_norm().lora("adapter", 0.5))
    assert merged["fc.weight"].equal(3 * weight + 0.5)
    assert Rules().dequantize().rotary("*.q", "pairs", 4).convention("*", "burn").to_toml().count("},\n") == 3


def test_errors_have_fitting_types():
    training = FIXTURES / "torch_zip/training.pt"
    with pytest.raises(FileNotFoundError, match=r"absent\.pt"):
        tensorkeep.open("absent.pt")
    with pytest.raises(KeyError, match=r"nearest names are `state_dict\.bias`"):
        tensorkeep.open(training)["bias"]
    with pytest.raises(tensorkeep.DamagedError, match="truncated"):
        tensorkeep.open(training.read_bytes()[:-100])
    with pytest.raises(tensorkeep.LimitError, match=re.escape('limits={"tensors": N}')):
        tensorkeep.open(training, limits={"tensors": 1})
    with pytest.raises(ValueError, match="not a checkpoint"):
        tensorkeep.open(b"some other kind of file")
    with pytest.raises(tensorkeep.CheckpointError, match="is not a valid regex"):
        Rules().rename("(", "")
