"""Trains the model in samples/, which tells two interleaved spirals apart: `scripts/python -m train_sample`."""

import itertools
import json
import math
from pathlib import Path

import torch
from torch import nn

SAMPLES = Path(__file__).parents[1] / "samples"
WIDTHS = [2, 24, 24, 2]
EPOCHS = 1500
LEARNING_RATE = 0.01


class Classifier(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(inputs, outputs) for inputs, outputs in itertools.pairwise(WIDTHS))

    def forward(self, points: torch.Tensor) -> torch.Tensor:
        for layer in self.layers[:-1]:
            points = layer(points).relu()
        return self.layers[-1](points)


def spirals(count: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Noisy points on two arms of one and a half turns, and the arm of each."""
    arms = torch.arange(count) % 2
    radius = 0.1 + 0.9 * torch.rand(count)
    angle = math.pi * (3 * radius + arms)
    points = radius[:, None] * torch.stack([angle.cos(), angle.sin()], dim=1)
    return points + 0.03 * torch.randn(count, 2), arms


def train() -> Classifier:
    model = Classifier()
    optimizer = torch.optim.Adam(model.parameters(), lr=LEARNING_RATE)
    points, arms = spirals(1000)
    for _ in range(EPOCHS):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(points), arms).backward()
        optimizer.step()
    return model


def main() -> None:
    torch.manual_seed(0)
    torch.set_num_threads(1)
    model = train()
    points, arms = spirals(1000)
    logits = model(points).detach()
    accuracy = int((logits.argmax(dim=1) == arms).sum()) / len(arms)
    print(f"accuracy on {len(arms)} new points: {accuracy:.1%}")

    config = {"widths": WIDTHS, "activation": "relu", "learning_rate": LEARNING_RATE}
    checkpoint = {"state_dict": model.state_dict(), "epoch": EPOCHS, "accuracy": accuracy, "config": config}
    torch.save(checkpoint, SAMPLES / "spirals.pt")
    torch.save(checkpoint, SAMPLES / "spirals-legacy.pt", _use_new_zipfile_serialization=False)
    rows = ({"input": points[i].tolist(), "label": int(arms[i]), "logits": logits[i].tolist()} for i in range(8))
    (SAMPLES / "spirals.predictions.json").write_text("[\n " + ",\n ".join(map(json.dumps, rows)) + "\n]\n")


if __name__ == "__main__":
    main()
