"""Saving, whole or not at all."""

import contextlib
import dataclasses
import os
from collections.abc import Iterator, Mapping
from pathlib import PurePath
from typing import Any, Literal

from tensorkeep import _native, _pickling
from tensorkeep._checkpoint import Checkpoint, Location
from tensorkeep._errors import warn
from tensorkeep._streaming import Shapes, Stream

TORCH_SUFFIXES = (".pt", ".pth", ".bin", ".ckpt")


@dataclasses.dataclass
class _Options:
    format: str | None
    keep_structure: bool
    overwrite: bool
    dedupe: bool
    max_shard_size: int | None


def save(
    state: Any,
    path: Location,
    *,
    format: Literal["pt", "safetensors", "bpk", "npz"] | None = None,
    metadata: Mapping[str, str] | None = None,
    max_shard_size: int | None = None,
    dedupe: bool = False,
    overwrite: bool = True,
    shapes: Shapes | None = None,
) -> None:
    """Saves PyTorch, NumPy or JAX tensors and the values around them, with checksums and with no second copy.

    The format follows from the extension unless it is given. A .pt keeps the nesting, as `torch.save` does, and other
    formats get dotted names. When this returns the file is whole and on disk; if it fails, the old one is untouched.

    `state` may be an open `Checkpoint`, which is streamed. With `shapes`, it is an iterator of names and tensors, which
    may come to more than fits in memory. `max_shard_size`, in bytes, makes a folder of safetensors shards. `dedupe`
    stores tied tensors once, and only tensorkeep then restores their other names.
    """
    is_torch = format == "pt" or (format is None and PurePath(path).suffix.lower() in TORCH_SUFFIXES)
    with contextlib.ExitStack() as cleanup:
        if shapes is not None:
            state = cleanup.enter_context(contextlib.closing(Stream(state, shapes))).tensors()
        elif isinstance(state, Iterator):
            raise TypeError(
                "an iterator needs `shapes`, the type and shape of each tensor, as in {'w': ('float32', [2])}"
            )
        if isinstance(state, Checkpoint):
            checkpoint, is_nested = state._native, False
        else:
            pickled, is_nested = _pickling.pickled(state, nested=is_torch), is_torch
            checkpoint = _native.Checkpoint.from_pickle(pickled.bytes, pickled.tensors, pickled.has_torch)
        if metadata:
            checkpoint = checkpoint.extended([], dict(metadata))
        warn(_native.save(checkpoint, os.fspath(path), _Options(format, is_nested, overwrite, dedupe, max_shard_size)))
