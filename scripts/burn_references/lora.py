"""A PEFT adapter of every kind of layer, with its base and what PEFT merges them to."""

from pathlib import Path

import torch
from peft import LoraConfig, get_peft_model
from safetensors.torch import save_file
from torch import nn
from transformers.pytorch_utils import Conv1D

from burn_references.layers import WIDTH, named


def base() -> nn.Module:
    torch.manual_seed(0)
    return named(
        embed=nn.Embedding(5, WIDTH),
        qkv=nn.Linear(WIDTH, 3 * WIDTH),
        mix=Conv1D(WIDTH, WIDTH),
        down=nn.Linear(WIDTH, 4),
        plain=nn.Linear(4, 4),
    )


def write(folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    save_file(base().state_dict(), folder / "base.safetensors", {"format": "pt"})
    targets = ["embed", "qkv", "mix", "down"]
    config = LoraConfig(r=2, lora_alpha=3, use_rslora=True, rank_pattern={"down": 3}, target_modules=targets)
    model = get_peft_model(base(), config)
    for name, parameter in model.named_parameters():
        if "lora_" in name:
            parameter.uniform_(-1, 1)
    model.save_pretrained(folder / "adapter", save_embedding_layers=False)
    (folder / "adapter/README.md").unlink(missing_ok=True)
    save_file(model.merge_and_unload().state_dict(), folder / "merged.safetensors", {"format": "pt"})
