"""Converting 1 GiB takes little memory, whatever it comes in and goes to."""

import json
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import save_file
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import Shard, distribute_tensor

from fixtures.contents import Tree
from fixtures.torch_distributed import save_from_two_ranks
from interop_checks import readers
from interop_checks.command import Command
from interop_checks.verdict import compare, require
from reference import fingerprints

CEILING_MIB = 128


def weights() -> Tree:
    """Four tensors of 256 MiB, so that holding any one of them breaks the ceiling.

    They repeat with a prime period, which compresses quickly and still shows a misplaced row."""
    period = torch.arange(1021, dtype=torch.float32)
    return {f"w{index}": (period + index).repeat(2**16 + 256)[: 2**26].view(2**13, 2**13) for index in range(4)}


def sharded_folder(path: Path) -> None:
    path.mkdir()
    shards = {}
    for number, (name, tensor) in enumerate(weights().items(), 1):
        shards[name] = f"model-{number:05}-of-00004.safetensors"
        save_file({name: tensor}, path / shards[name])
    (path / "model.safetensors.index.json").write_text(json.dumps({"metadata": {}, "weight_map": shards}))


def by_rows_and_by_columns(mesh: DeviceMesh) -> Tree:
    return {
        name: distribute_tensor(tensor, mesh, [Shard(index % 2)], src_data_rank=None)
        for index, (name, tensor) in enumerate(weights().items())
    }


WRITERS: dict[str, Callable[[Path], None]] = {
    "sharded": sharded_folder,
    "distributed": lambda path: save_from_two_ranks(by_rows_and_by_columns, path),
    "stored.npz": lambda path: np.savez(path, **weights()),
    "compressed.npz": lambda path: np.savez_compressed(path, **weights()),
}


def run(command: Command, scratch: Path) -> None:
    expected = fingerprints(weights())

    def convert(source: Path, extension: str) -> None:
        target = scratch / f"converted{extension}"
        peak = command.peak_mib("convert", source, target, "--allow", "pytorch-layout")
        require(peak < CEILING_MIB, f"{source.name} to {extension}: a peak of {peak:.0f} MiB")
        compare(f"{source.name} to {extension}", readers.BY_EXTENSION[extension](target), expected)
        target.unlink()

    for name, write in WRITERS.items():
        write(scratch / name)
        convert(scratch / name, ".safetensors")
    for extension in (".pt", ".npz"):
        convert(scratch / "sharded", extension)
