"""Models that Burn exported load into PyTorch and transformers with nothing left over, and give the same outputs."""

import os
import subprocess
from pathlib import Path

import torch
import transformers
from torch import nn

from interop_checks.command import Command

STEPS, WIDTH = 4, 6
ROOT = Path(__file__).parents[2]


class Twin(nn.Module):
    """The model of crates/tensorkeep-burn/examples/export.rs."""

    def __init__(self) -> None:
        super().__init__()
        self.conv = nn.Conv1d(STEPS, STEPS, 1)
        self.norm = nn.BatchNorm1d(STEPS)
        self.activation = nn.PReLU(STEPS)
        self.lstm = nn.LSTM(WIDTH, WIDTH // 2, bidirectional=True, batch_first=True)
        self.gru = nn.GRU(WIDTH, WIDTH, batch_first=True)
        layer = nn.TransformerEncoderLayer(WIDTH, 2, 8, activation="gelu", batch_first=True, norm_first=True)
        self.encoder = nn.TransformerEncoder(layer, 2, enable_nested_tensor=False)
        self.head = nn.Linear(WIDTH, WIDTH)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = self.activation(self.norm(self.conv(x)))
        return self.head(self.encoder(self.gru(self.lstm(x)[0])[0]))


def check_twin(command: Command, scratch: Path) -> None:
    subprocess.run([command.binary.parents[1] / "debug/examples/export", scratch], check=True)
    twin, sample = Twin().eval(), torch.load(scratch / "sample.pt", weights_only=True)
    twin.load_state_dict(torch.load(scratch / "model.pt", weights_only=True), strict=True)
    difference = (twin(sample["input"]) - sample["output"]).abs().max().item()
    if not difference < 1e-4:
        raise SystemExit(f"FAILED Burn's export: PyTorch's output differs by {difference:.1e}")
    print(f"ok Burn's export: loads with strict=True, and the outputs differ by {difference:.1e}")


def check_ports(scratch: Path) -> None:
    """The models of crates/tensorkeep-burn/tests/burn/ports, exported after a change to every weight."""
    tests = ["cargo", "test", "--quiet", "--locked", "--workspace", "--test", "burn", "::loads_and_exports"]
    subprocess.run(tests, cwd=ROOT, env={**os.environ, "PORTS_EXPORT_FOLDER": str(scratch)}, check=True)
    samples = torch.load(ROOT / "crates/tensorkeep-burn/tests/fixtures/ports/samples.pt", weights_only=True)
    for name, sample in samples.items():
        (architecture,) = transformers.AutoConfig.from_pretrained(scratch / name).architectures
        model, findings = getattr(transformers, architecture).from_pretrained(
            scratch / name, dtype=torch.float32, output_loading_info=True
        )
        expected = torch.load(scratch / f"{name}.pt", weights_only=True)["output"]
        difference = (model.eval()(sample["input"])[0] - expected).abs().max().item()
        if any(findings.values()) or not difference < 1e-3:
            raise SystemExit(f"FAILED Burn's {name}: transformers' output differs by {difference:.1e}; {findings}")
        print(f"ok Burn's {name}: transformers loads its export, and the outputs differ by {difference:.1e}")


def run(command: Command, scratch: Path) -> None:
    check_twin(command, scratch)
    check_ports(scratch)
