"""Code that was written for `torch.load`, `torch.save` and safetensors works with ours. They are the oracles."""

import gzip
import io
import pickle
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
import safetensors
import safetensors.torch as theirs
import torch
import transformers
from conftest import FIXTURES
from torch.testing import assert_close

import tensorkeep
import tensorkeep.torch as ours

STATE = {"w": torch.randn(6, 4), "half": torch.ones(3).bfloat16(), "ids": torch.arange(2), "none": torch.ones(0, 2)}


@pytest.mark.parametrize("metadata", [None, {"licence": "mit"}, {"format": "pt"}])
def test_files_cross_both_ways(metadata):
    ours.save_file(STATE, "ours.bin", metadata)
    theirs.save_file(STATE, "theirs.bin", metadata)
    for state in (theirs.load_file("ours.bin"), ours.load_file("theirs.bin"), ours.load(ours.save(STATE))):
        assert_close(state, STATE)
    for name in ("ours.bin", "theirs.bin"):
        with tensorkeep.safe_open(name, "pt") as file, safetensors.safe_open(name, "pt") as oracle:
            assert (file.keys(), file.metadata()) == (oracle.keys(), metadata)
            assert [key for key in file.offset_keys() if key != "none"] == ["ids", "w", "half"]
    with pytest.raises(tensorkeep.CheckpointError, match="closed"):
        file.keys()


def test_slices_are_those_of_the_tensor():
    ours.save_file(STATE, "a.safetensors")
    part = tensorkeep.safe_open("a.safetensors", "pt").get_slice("w")
    assert (part.get_shape(), part.get_dtype()) == ([6, 4], "F32")
    for index in (np.s_[1:3], np.s_[..., -1], np.s_[::2, 1:], np.s_[:99], (), [], [0, 2], np.s_[None, 1]):
        assert_close(part[index], STATE["w"][index])
    assert isinstance(tensorkeep.safe_open("a.safetensors", "np").get_tensor("w"), np.ndarray)


def test_one_shard_loads_without_a_warning(recwarn):
    tensorkeep.save(STATE, "model/", max_shard_size=20)
    shards = [ours.load_file(path) for path in Path("model").glob("*.safetensors")]
    assert_close({name: tensor for shard in shards for name, tensor in shard.items()}, STATE)
    assert len(shards) > 1 and not recwarn


@pytest.mark.parametrize(("saver", "loader"), [(ours, theirs), (theirs, ours)])
def test_tied_models_cross_both_ways(saver, loader):
    first, second = (torch.nn.Sequential(layer, layer) for layer in (torch.nn.Linear(2, 2), torch.nn.Linear(2, 2)))
    saver.save_model(first, "a.safetensors")
    assert loader.load_model(second, "a.safetensors") == (set(), [])
    assert_close(second.state_dict(), first.state_dict())
    ours.save_model(torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.Linear(2, 2)), "untied.safetensors")
    with pytest.raises(RuntimeError, match="Unexpected"):
        ours.load_model(second, "untied.safetensors")


def test_an_edit_by_another_tool_is_told_from_damage():
    ours.save_file({"w": torch.ones(2)}, "a.safetensors")
    with safetensors.safe_open("a.safetensors", "pt") as file:
        theirs.save_file({"w": torch.zeros(2)}, "edited.safetensors", file.metadata())
    with pytest.raises(tensorkeep.DamagedError, match=r"`w`: another tool changed its values.*checksums=False"):
        tensorkeep.load("edited.safetensors")
    assert tensorkeep.load("edited.safetensors", checksums=False)["w"].tolist() == [0, 0]
    with pytest.raises(tensorkeep.DamagedError, match="the data is damaged"):
        tensorkeep.load(Path("a.safetensors").read_bytes()[:-1] + b"\0")


@pytest.mark.parametrize("name", ["last.pth.tar", "last.tar", "last.pt.tmp"])
def test_the_usual_names_are_pytorch_files(name):
    tensorkeep.save({"model": STATE, "epoch": 1}, name)
    assert_close(torch.load(name), {"model": STATE, "epoch": 1})


def test_file_objects_are_written_from_where_they_stand():
    tensorkeep.save(STATE, buffer := io.BytesIO())
    assert_close(torch.load(io.BytesIO(buffer.getvalue())), STATE)
    for mode in ("wb", "ab"):
        with Path(f"{mode}.safetensors").open(mode) as file:
            file.write(b"before")
            tensorkeep.save(STATE, file)
            file.write(b"after")
        assert_close(tensorkeep.load(Path(f"{mode}.safetensors").read_bytes()[6:-5]), STATE)
    with gzip.open("a.gz", "wb") as file:
        tensorkeep.save(STATE, file, format="safetensors")
    assert_close(theirs.load(gzip.decompress(Path("a.gz").read_bytes())), STATE)
    with Path("a.gz").open("rb") as file, pytest.raises(io.UnsupportedOperation):
        tensorkeep.save(STATE, file)


def test_map_location_goes_by_the_device_that_was_saved():
    torch.save({"w": STATE["w"], "row": STATE["w"][1]}, "cpu.pt")
    with zipfile.ZipFile("cpu.pt") as old, zipfile.ZipFile("gpu.pt", "w") as new:
        for name in old.namelist():
            new.writestr(name, old.read(name).replace(b"\3\0\0\0cpu", b"\6\0\0\0cuda:1"))
    seen = []
    places = ("cpu", torch.device("meta"), {"cuda:1": "cpu"}, {"cuda:1": "meta"}, lambda s, at: seen.append(at) or s)
    for place in places:
        assert_close(tensorkeep.load("gpu.pt", place), torch.load("gpu.pt", place))
    assert seen == ["cuda:1", "cuda:1"]


def test_weights_only_refuses_what_would_be_inert():
    torch.save({"model": [torch.nn.Linear(1, 1)]}, "a.pt")
    with pytest.raises(pickle.UnpicklingError, match=r"`model\.0` holds a 'torch.nn.modules.linear.Linear'"):
        tensorkeep.load("a.pt", weights_only=True)
    assert isinstance(tensorkeep.load("a.pt", weights_only=False)["model"][0], tensorkeep.Inert)


def test_checkpoints_and_rules_reach_another_process():
    tensorkeep.save(STATE, "a.safetensors")
    rules = tensorkeep.Rules().keep("w").cast("float16")
    checkpoint = tensorkeep.open("a.safetensors", rules=rules, allow="lossy-cast")
    in_memory = tensorkeep.average([ours.save({"w": torch.ones(1)}), ours.save({"w": torch.zeros(1)})])
    sent = pickle.dumps([checkpoint["w"][1:3], in_memory["w"], rules])
    code = "import pickle, sys; *read, rules = pickle.load(sys.stdin.buffer)\n"
    code += "print([t.numpy().tolist() for t in read], rules)"
    printed = subprocess.run([sys.executable, "-c", code], input=sent, cwd="..", stdout=subprocess.PIPE).stdout.decode()
    assert printed.strip() == f"{[STATE['w'][1:3].half().tolist(), [0.5]]} {rules}"

    tensorkeep.save(STATE | {"w": STATE["w"] + 1}, "a.safetensors")
    with pytest.raises(tensorkeep.CheckpointError, match="has changed"):
        pickle.loads(sent)
    with pytest.raises(tensorkeep.UnstorableError, match="open checkpoint"):
        tensorkeep.save({"model": checkpoint}, "b.pt")


def test_errors_are_pickled_with_their_reports():
    tensorkeep.save({"layer.weight": torch.ones(2, 2), "layer.bias": torch.ones(2)}, "a.safetensors")
    with pytest.raises(tensorkeep.MismatchError) as raised:
        tensorkeep.load_into(torch.nn.Linear(2, 2), "a.safetensors")
    back = pickle.loads(pickle.dumps(raised.value))
    assert (str(back), repr(back.report.proposal)) == (str(raised.value), repr(raised.value.report.proposal))


@pytest.mark.parametrize("target", ["base/", "other/"])
def test_one_tensor_of_a_folder_is_replaced(target):
    shutil.copytree(FIXTURES / "rotary/llama", "base")
    Path("base/tokenizer.json").write_text("{}")
    expected = transformers.AutoModelForCausalLM.from_pretrained("base").state_dict()
    expected = {name: tensor.clone() for name, tensor in expected.items()}
    expected["model.norm.weight"] += 1
    model = tensorkeep.open("base")
    tensorkeep.save(model.replace({"model.norm.weight": expected["model.norm.weight"]}), target)
    assert_close(transformers.AutoModelForCausalLM.from_pretrained(target).state_dict(), expected)
    assert Path(target, "tokenizer.json").exists()
    with pytest.raises(tensorkeep.UnknownNameError):
        model.replace({"model.norm.wieght": torch.ones(1)})
