"""Default settings leak nothing and lose nothing, as PyTorch and transformers see the result."""

import argparse
import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import transformers
from conftest import FIXTURES
from torch.optim import lr_scheduler

import tensorkeep
from tensorkeep import RefusedError, Rules

TOKEN = "hf_madeup"


def command(line):
    return subprocess.run([sys.executable, "-m", "tensorkeep", *line.split()], capture_output=True, text=True)


def succeeds(line):
    done = command(line)
    assert done.returncode == 0, done.stderr
    return done


def contents(folder="."):
    return {str(path.relative_to(folder)): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def refuses(line, words):
    before, done = contents(), command(line)
    assert (done.returncode, contents()) == (2, before), done.stderr
    assert words in done.stderr


def run(make_scheduler=lambda adam: lr_scheduler.LambdaLR(adam, lambda step: 1.0)):
    model = torch.nn.Sequential(torch.nn.Linear(3, 2), torch.nn.BatchNorm1d(2))
    adam = torch.optim.Adam(model.parameters())
    return {"model": model, "opt": adam, "schedule": make_scheduler(adam)}


def save_run(parts):
    parts["model"](torch.rand(4, 3)).square().sum().backward()
    parts["opt"].step()
    parts["schedule"].step()
    state = {name: part.state_dict() for name, part in parts.items()}
    torch.save(state | {"args": argparse.Namespace(token=TOKEN)}, "train.pt")
    return state


def llama(name):
    return shutil.copytree(FIXTURES / "rotary/llama", name)


@pytest.mark.parametrize(
    "line",
    [
        "convert train.pt out.safetensors",
        "convert train.pt out.bpk",
        "convert train.pt out.pt --keep model.*",
        "convert train.pt out.pt --strip-prefix model.",
        "convert train.pt out/ --max-shard-size 1KB",
        "average train.pt train.pt -o out.safetensors",
        "average train.pt train.pt -o out.pt",
        "salvage train.pt out.safetensors",
    ],
)
def test_a_token_among_the_values_goes_only_on_request(line):
    def leaks():
        return any(TOKEN.encode() in content for name, content in contents().items() if name != "train.pt")

    save_run(run())
    succeeds(line)
    assert not leaks()
    succeeds(f"{line} --force --values")
    assert leaks()


def test_python_carries_the_values_of_a_state_and_not_those_of_a_file():
    assert tensorkeep.save({"w": torch.ones(1), "token": TOKEN}, "a.safetensors").values == ["token"]
    assert tensorkeep.save(tensorkeep.open("a.safetensors"), "b.safetensors").values_left_behind == ["token"]
    assert TOKEN.encode() not in Path("b.safetensors").read_bytes()
    tensorkeep.save(tensorkeep.open("a.safetensors"), "b.safetensors", values=True)
    assert tensorkeep.open("b.safetensors").other_values == {"token": TOKEN}


@pytest.mark.parametrize("flag", ["--unset private", "--drop private", "--unset args --drop private"])
@pytest.mark.parametrize("is_zip", [True, False])
def test_what_is_removed_leaves_no_bytes_in_a_shared_storage(flag, is_zip):
    flat = torch.tensor([1, 2, *TOKEN.encode(), 3], dtype=torch.uint8)
    state = {"a": flat[:2], "private": flat[2:-1], "b": flat[-1:], "args": {"n": 1}}
    torch.save(state, "m.pt", _use_new_zipfile_serialization=is_zip)
    succeeds(f"edit m.pt {flag}")
    assert TOKEN.encode() not in Path("m.pt").read_bytes()
    assert [torch.load("m.pt", weights_only=False)[name].tolist() for name in "ab"] == [[1, 2], [3]]


@pytest.mark.parametrize("line", ["convert train.pt train.pt --force --cast bf16", "edit train.pt --cast bf16"])
def test_a_cast_of_a_training_checkpoint_takes_only_the_model(line):
    state = save_run(run())
    succeeds(line)
    back = torch.load("train.pt", weights_only=False)
    assert (back["model"]["0.weight"].dtype, back["args"].token) == (torch.bfloat16, TOKEN)
    torch.testing.assert_close(back["opt"]["state"], state["opt"]["state"], rtol=0, atol=0)


def test_an_input_is_not_replaced_by_less():
    save_run(run())
    refuses("convert train.pt train.pt --force --format safetensors", "would lose")
    refuses("convert train.pt train.pt --force --keep model.*", "would lose")


@pytest.mark.parametrize(
    ("make_scheduler", "is_undone"),
    [
        (lambda adam: lr_scheduler.LambdaLR(adam, lambda step: 1.0), True),
        (lambda adam: lr_scheduler.CosineAnnealingWarmRestarts(adam, 1000), True),
        (lambda adam: lr_scheduler.StepLR(adam, 1000), False),
    ],
)
def test_a_new_learning_rate_outlasts_the_schedulers_next_step(make_scheduler, is_undone):
    save_run(run(make_scheduler))
    line = "edit train.pt --set opt.param_groups.0.lr=1e-5"
    if is_undone:
        refuses(line, "`schedule.base_lrs.0`")
        line += " --set schedule.base_lrs.0=1e-5"
    succeeds(line)
    parts, state = run(make_scheduler), torch.load("train.pt", weights_only=False)
    for name, part in parts.items():
        part.load_state_dict(state[name])
    save_run(parts)
    assert parts["opt"].param_groups[0]["lr"] == pytest.approx(1e-5, rel=1e-3)


def test_a_published_folder_gets_only_a_models_files():
    llama("in")
    for name in ("in/.env", "in/train.log", "in/id_rsa", "in/setup.py", "in/wandb-metadata.json", "token"):
        Path(name).write_text(TOKEN)
    Path("in/README.md").symlink_to("../token")
    for name in ("LICENSE", "chart.png"):
        Path("in", name).write_text("public")
    left = json.loads(succeeds("convert in out/ --json --include *.png").stdout)["left_behind"]
    assert left == [".env", "README.md", "id_rsa", "setup.py", "train.log", "wandb-metadata.json"]
    assert sorted(contents("out")) == sorted([*contents(FIXTURES / "rotary/llama"), "LICENSE", "chart.png"])
    transformers.AutoModelForCausalLM.from_pretrained("out")
    refuses("convert in other/ --include *.jpg", "--allow unmatched")


def test_replacing_a_model_leaves_nothing_of_it_to_be_loaded():
    llama("in")
    Path("in/tokenizer.model").write_text("new")
    Path("out").mkdir()
    torch.save({"w": torch.ones(1)}, "out/pytorch_model.bin")
    for name in ("config.json", "tokenizer.json", "notes.txt"):
        Path("out", name).write_text("{}")
    refuses("convert in out/", "--force")
    succeeds("convert in out/ --force")
    assert sorted(contents("out")) == sorted([*contents("in"), "notes.txt"])


def test_a_part_of_a_whole_is_not_changed():
    succeeds(f"convert {llama('in')} shards/ --max-shard-size 8KB")
    refuses(f"edit {min(Path('shards').glob('model-0*'))} --set metadata.license=mit --allow piece", "folder of shards")
    with tensorkeep.Checkpointer("run") as checkpointer:
        checkpointer.save(1, model={"w": torch.ones(2)})
    refuses(f"edit {next(Path('run').glob('step-*/model.*'))} --cast bf16", "step")
    llama("hub/models--a--b/snapshots/0123")
    Path("hub/models--a--b/blobs").mkdir()
    refuses("edit hub/models--a--b/snapshots/0123/model.safetensors --cast f16", "cache")


def test_two_models_in_one_folder_are_not_chosen_between():
    succeeds(f"convert {llama('in')} both/ --max-shard-size 8KB")
    shutil.copy("in/model.safetensors", "both")
    assert not tensorkeep.diff("both", "in")
    tensorkeep.save({name: tensor + 1 for name, tensor in tensorkeep.load("in").items()}, "both/model.safetensors")
    refuses("convert both out.safetensors", "several checkpoints")


@pytest.mark.parametrize(
    "flags",
    ["--drop optimiser.*", "--keep model.* --keep typo", "--rename typo x", "--transpose typo", "--strip-prefix typo."],
)
def test_a_flag_that_matches_nothing_is_an_error(flags):
    save_run(run())
    refuses(f"convert train.pt out.safetensors {flags}", "--allow unmatched")
    succeeds(f"convert train.pt out.safetensors {flags} --allow unmatched")


def test_python_refuses_a_ruinous_cast_unless_it_is_allowed():
    tensorkeep.save({"w": torch.tensor([1e6, 1.0])}, "in.pt")
    halved = tensorkeep.open("in.pt", rules=Rules().cast("float16"))
    jobs = [
        lambda **allow: tensorkeep.load("in.pt", dtype="float16", **allow),
        lambda **allow: tensorkeep.save(halved, "out.safetensors", **allow),
    ]
    for job in jobs:
        with pytest.raises(RefusedError, match=r'in `w`.*allow="lossy-cast"'):
            job()
        assert list(contents()) == ["in.pt"]
        with pytest.warns(tensorkeep.CheckpointWarning, match="overflow"):
            job(allow="lossy-cast")


@pytest.mark.filterwarnings("ignore::tensorkeep.CheckpointWarning")
def test_python_loads_one_shard_and_no_rank():
    shard = FIXTURES / "model_folders/safetensors_shards/model-00002-of-00003.safetensors"
    assert tensorkeep.load(shard)
    with pytest.raises(RefusedError, match="shard 2 of 3"):
        tensorkeep.save(tensorkeep.open(shard), "out.pt")
    for rank in range(2):
        torch.save({"w": torch.ones(2)}, f"consolidated.0{rank}.pth")
    with pytest.raises(RefusedError, match='allow="piece"'):
        tensorkeep.load("consolidated.01.pth")
    assert tensorkeep.load("consolidated.01.pth", allow="piece")["w"].tolist() == [1, 1]
