"""PyTorch and NumPy read our zip files with a member larger than 4 GiB, and another that starts beyond it."""

from pathlib import Path

import numpy as np
import torch

from interop_checks.command import Command
from interop_checks.verdict import require


def run(command: Command, scratch: Path) -> None:
    row = torch.arange(2**17 + 1)
    tensors = {"large": row.expand(2**12, -1), "after": torch.arange(5)}  # Small until it is written out in full.
    torch.save(tensors, scratch / "expanded.pt")
    for target, load in (
        (scratch / "large.pt", lambda path: torch.load(path, weights_only=True, mmap=True)),
        (scratch / "large.pt", lambda path: torch.load(path, weights_only=True)),
        (scratch / "large.npz", lambda path: {name: torch.from_numpy(array) for name, array in np.load(path).items()}),
    ):
        if not target.exists():
            command.convert(scratch / "expanded.pt", target)
        loaded = load(target)
        same = all(torch.equal(loaded[name], tensor) for name, tensor in tensors.items())
        size = target.stat().st_size
        require(same and size > 2**32, f"{target.name}: {size} bytes read back equal")
        del loaded
