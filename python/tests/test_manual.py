"""The manual's Python and shell examples, run on small files that have the names they use."""

import doctest
import json
import re
import shlex
import shutil
import subprocess
import sys
import types
from pathlib import Path

import pytest
import torch
import transformers
from conftest import FIXTURES, ROOT

import tensorkeep

LLAMA = FIXTURES / "rotary/llama"
# URLs become folders, and a model of 128 GB a small one.
STAND_INS = {"hf://": "hub/", "s3://": "buckets/", "8192": "8"}


def examples(*languages):
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]:
        for number, (language, text) in enumerate(re.findall(r"^```(\S*)\n(.*?)^```", page.read_text(), re.M | re.S)):
            if language in languages and (language != "sh" or re.search("^tensorkeep ", text, re.M)):
                for real, stand_in in STAND_INS.items():
                    text = text.replace(real, stand_in)
                yield pytest.param(page.stem, text, id=f"{page.stem}-{number}")


def llama():
    return transformers.AutoModelForCausalLM.from_pretrained(LLAMA)


def write_training_files(folder):
    model = torch.nn.ModuleDict({"mlp": torch.nn.ModuleDict({"up": torch.nn.Linear(4, 8)})})
    adam = torch.optim.Adam(model.parameters())
    model.mlp.up(torch.ones(4)).sum().backward()
    adam.step()
    torch.save({"model": model.state_dict(prefix="_orig_mod."), "optimizer": adam.state_dict()}, folder / "train.pt")
    for name in ("epoch-8.pt", "epoch-9.pt", "epoch-10.pt", "step-8900.pt", "step-9000.pt", "train.ckpt"):
        torch.save({"state_dict": model.state_dict(prefix="model.")}, folder / name)
    (folder / "buckets/runs").mkdir(parents=True)
    for name in ("bucket", "models"):
        (folder / "buckets" / name).mkdir()
    shutil.copy(folder / "train.pt", folder / "buckets/runs/step-9000")

    project = types.ModuleType("my_project")
    project.Config = type("Config", (), {"__module__": "my_project"})
    config = project.Config()
    vars(config).update(width=512, dropout=0.1)
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "my_project", project)
        state = {"state_dict": model.state_dict(prefix="model."), "optimizer_states": [adam.state_dict()]}
        torch.save(state | {"config": config}, folder / "last.ckpt")

    step = shutil.copytree(LLAMA, folder / "output/checkpoint-500")
    for name in ("optimizer.pt", "rng_state.pth", "scheduler.pt", "training_args.bin"):
        torch.save({}, step / name)
    for name in ("tokenizer.json", "tokenizer_config.json", "trainer_state.json"):
        (step / name).write_text("{}")


def write_adapter(folder):
    rows, columns = tensorkeep.open(LLAMA)["model.layers.0.self_attn.q_proj.weight"].shape
    factors = {"lora_A": torch.ones(2, columns), "lora_B": torch.ones(rows, 2)}
    layer = "base_model.model.model.layers.0.self_attn.q_proj"
    folder.mkdir()
    tensorkeep.save({f"{layer}.{k}.weight": v for k, v in factors.items()}, folder / "adapter_model.safetensors")
    (folder / "adapter_config.json").write_text(json.dumps({"peft_type": "LORA", "r": 2, "lora_alpha": 2}))


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    folder = tmp_path_factory.mktemp("manual")
    copies = {
        "base": LLAMA,
        "published": LLAMA,
        "hub/HuggingFaceTB/SmolLM2-135M": LLAMA,
        "hub/sentence-transformers/all-MiniLM-L6-v2": LLAMA,
        "config.json": LLAMA / "config.json",
        "mine.safetensors": LLAMA / "model.safetensors",
        "base.gguf": FIXTURES / "rotary/llama.gguf",
        "tuned.gguf": FIXTURES / "rotary/llama.gguf",
        "model-awq": FIXTURES / "quantized_models/compressed_tensors",
        "wav2vec2/model.safetensors": FIXTURES / "adapters/normalized.safetensors",
        "runs/checkpoint-9000": FIXTURES / "torch_distributed/two_ranks",
        "samples/spirals.pt": ROOT / "samples/spirals.pt",
        "model.pt": ROOT / "samples/spirals.pt",
        "model.onnx": FIXTURES / "onnx/exported_by_dynamo.onnx",
    }
    for name, source in copies.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (shutil.copytree if source.is_dir() else shutil.copy)(source, folder / name)
    (folder / "hub/openai-community/gpt2").mkdir(parents=True)
    tensorkeep.save({"wte.weight": torch.ones(8, 2)}, folder / "hub/openai-community/gpt2/model.safetensors")
    target = tensorkeep.open(folder / "model.pt").apply(tensorkeep.Rules().subtree("state_dict").transpose("*"))
    tensorkeep.save(target.apply(tensorkeep.Rules().convention("*", "burn")), folder / "target.bpk")
    tensorkeep.save(llama().state_dict(), folder / "model.safetensors")
    bpe = {"pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": False}, "model": {"vocab": {}, "merges": []}}
    for name in ("base", "hub/HuggingFaceTB/SmolLM2-135M"):
        (folder / name / "tokenizer.json").write_text(json.dumps(bpe))
    write_training_files(folder)
    write_adapter(folder / "adapter")
    write_adapter(folder / "other-adapter")
    return folder


@pytest.fixture(autouse=True)
def with_files(prepared, tmp_path, page):
    shutil.copytree(prepared, tmp_path, dirs_exist_ok=True)
    if page == "errors":
        (tmp_path / "model.safetensors").write_text("version https://git-lfs.github.com/spec/v1\n")
    if page == "converting":
        # It describes another model than that page's `model.pt`.
        (tmp_path / "config.json").unlink()
    if page == "formats":
        tensorkeep.save(tensorkeep.open(tmp_path / "model.onnx"), tmp_path / "model.safetensors")


def run(line):
    words = shlex.split(line, comments=True)
    if words[1] == "convert" and Path(words[3]).is_file():
        Path(words[3]).unlink()
    script = f'tensorkeep() {{ {shlex.quote(sys.executable)} -m tensorkeep "$@"; }}; {line}'
    return subprocess.run(["bash", "-c", script], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


@pytest.mark.parametrize(("page", "text"), list(examples("sh")))
def test_the_commands_succeed(page, text):
    for line in re.findall("^tensorkeep .*", text, re.M):
        done = run(line)
        assert done.returncode == 0, f"{line}\n{done.stdout}"


@pytest.mark.parametrize(("page", "text"), list(examples("console")))
def test_a_command_prints_what_is_shown(page, text):
    line, *shown = text.splitlines()
    printed = run(line.removeprefix("$ ")).stdout.splitlines()
    assert [line for line in shown if line not in printed] == [], "\n".join(printed)


@pytest.mark.parametrize(("page", "text"), list(examples("python")))
def test_the_python_runs(page, text):
    model = llama()
    optimizer = torch.optim.Adam(model.parameters())
    names = {"tensorkeep": tensorkeep, "torch": torch, "transformers": transformers}
    names |= {"model": model, "config": model.config, "make": lambda name: torch.ones(8, 8, dtype=torch.bfloat16)}
    names |= {"optimizer": optimizer, "scheduler": torch.optim.lr_scheduler.StepLR(optimizer, 1)}
    exec(text, names | {"steps": 2, "train_one_step": lambda: 1.0})


@pytest.mark.parametrize(("page", "text"), list(examples("pycon")))
def test_python_prints_what_is_shown(page, text):
    session = doctest.DocTestParser().get_doctest(text, {"tensorkeep": tensorkeep}, page, None, None)
    assert doctest.DocTestRunner().run(session).failed == 0
