"""Writes what tensorkeep-burn's tests and examples compare themselves with: PyTorch's weights and outputs."""

from pathlib import Path

import torch
from safetensors.torch import save_file

from burn_references import adam, hub, layers, lora, ports

ROOT = Path(__file__).parents[2] / "crates/tensorkeep-burn"

torch.save(adam.runs(), ROOT / "tests/fixtures/adam.pt")
with torch.no_grad():
    save_file(layers.tensors(), ROOT / "tests/fixtures/layers.safetensors", {"format": "pt"})
    lora.write(ROOT / "tests/fixtures/lora")
    ports.write(ROOT / "tests/fixtures/ports")
    save_file(hub.outputs(), ROOT / "examples/support/outputs.safetensors")
