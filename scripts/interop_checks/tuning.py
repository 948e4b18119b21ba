"""SmolLM2 and a PEFT adapter go into Burn, are trained there, and come back to PEFT and to `from_pretrained`."""

import subprocess
from pathlib import Path

import torch
from peft import LoraConfig, PeftModel, get_peft_model
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM

from burn_references.hub import sampled, token_ids
from interop_checks.command import Command
from interop_checks.verdict import require

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def pretrained(name: str | Path) -> torch.nn.Module:
    return AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)


def run(command: Command, scratch: Path) -> None:
    with torch.no_grad():
        round_trip(command, scratch)


def round_trip(command: Command, scratch: Path) -> None:
    torch.manual_seed(0)
    adapted = get_peft_model(pretrained(MODEL), LoraConfig(r=4, lora_alpha=8, target_modules=["q_proj", "up_proj"]))
    for name, parameter in adapted.named_parameters():
        if "lora_B" in name:
            parameter.normal_(std=0.05)
    adapted.save_pretrained(scratch / "start")
    subprocess.run([command.binary.parents[1] / "debug/examples/lora", scratch / "start", scratch], check=True)

    logits = load_file(scratch / "logits.safetensors")
    moved = (logits["after"] - logits["before"]).abs().max().item()
    require(moved > 0.01, f"Burn's step moves the logits by {moved:.1e}")
    for claim, model, expected in [
        ("PEFT's adapter in Burn", adapted, logits["before"]),
        ("Burn's adapter in PEFT", PeftModel.from_pretrained(pretrained(MODEL), scratch / "adapter"), logits["after"]),
        ("Burn's merged model in transformers", pretrained(scratch / "merged"), logits["after"]),
    ]:
        difference = (sampled(model.eval()(token_ids()).logits) - expected).abs().max().item()
        require(difference < 1e-3, f"{claim}: the logits differ by {difference:.1e}")
