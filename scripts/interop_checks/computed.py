"""Merged and folded real models give the outputs that PEFT and transformers give."""

import shutil
import sys
import time
from pathlib import Path

import torch
from huggingface_hub import snapshot_download
from peft import LoraConfig, get_peft_model
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM, Wav2Vec2Model

from interop_checks.command import Command
from interop_checks.verdict import require

MERGE_WITH_PEFT = """
import sys
from peft import PeftModel
from transformers import AutoModelForCausalLM
base, adapter, output = sys.argv[1:]
adapted = PeftModel.from_pretrained(AutoModelForCausalLM.from_pretrained(base), adapter)
adapted.merge_and_unload().save_pretrained(output)
"""


def download(name: str) -> Path:
    return Path(snapshot_download(name, allow_patterns=["config.json", "model.safetensors"]))


def merge(command: Command, scratch: Path) -> None:
    base, adapter, merged = download("openai-community/gpt2"), scratch / "adapter", scratch / "merged"
    torch.manual_seed(0)
    settings = LoraConfig(r=16, lora_alpha=2, target_modules="all-linear", init_lora_weights=False)
    adapted = get_peft_model(AutoModelForCausalLM.from_pretrained(base), settings).eval()
    adapted.save_pretrained(adapter)

    merged.mkdir()
    shutil.copy(base / "config.json", merged)
    jobs: dict[str, tuple[Command, list[str | Path]]] = {
        "tensorkeep": (command, ["convert", base, merged / "model.safetensors", "--lora", adapter]),
        "PEFT": (Command(Path(sys.executable)), ["-c", MERGE_WITH_PEFT, base, adapter, scratch / "by-peft"]),
    }
    for name, (program, arguments) in jobs.items():
        start = time.perf_counter()
        peak = program.peak_mib(*arguments)
        print(f"{name} merges GPT-2 in {time.perf_counter() - start:.1f} s and {peak:.0f} MiB")

    tokens = torch.arange(100, 132)[None]
    logits = AutoModelForCausalLM.from_pretrained(merged)(tokens).logits
    error = (logits - adapted(tokens).logits).abs().max()
    with adapted.disable_adapter():
        change = (logits - adapted(tokens).logits).abs().max()
    require(error < 1e-3 < change, f"the adapter moves the logits by {change:.2g}, and the merge is off by {error:.2g}")


def fold(command: Command, scratch: Path) -> None:
    model, folded = download("facebook/wav2vec2-base-960h"), scratch / "folded.safetensors"
    command.convert(model, folded, "--weight-norm")
    weight = load_file(folded)["wav2vec2.encoder.pos_conv_embed.conv.weight"]
    expected = Wav2Vec2Model.from_pretrained(model).encoder.pos_conv_embed.conv.weight
    error = (weight - expected).abs().max() / expected.abs().max()
    require(error < 1e-5, f"wav2vec2's normalized convolution folds to within {error:.2g} of its largest value")


def run(command: Command, scratch: Path) -> None:
    with torch.no_grad():
        merge(command, scratch)
        fold(command, scratch)
