"""Saving, whole or not at all."""

import contextlib
import dataclasses
import io
import json
import os
from collections.abc import Iterable, Iterator, Mapping
from typing import IO, Any, Literal

from tensorkeep import _collective, _native, _pickling
from tensorkeep._checkpoint import Allow, Checkpoint, Location, allowing
from tensorkeep._errors import warn
from tensorkeep._streaming import Shapes, Stream


@dataclasses.dataclass(frozen=True)
class GgufTensor:
    """One tensor of a GGUF that was saved."""

    name: str
    stored_as: str
    """Its type as ggml spells it, such as `Q4_K`."""
    bytes: int
    error: float | None
    """The norm of what quantizing changed, over that of the weights. It is `None` unless this save quantized it."""


@dataclasses.dataclass(frozen=True)
class Saved:
    """The account of a save."""

    bytes: int
    warnings: list[str]
    values: list[str]
    """The top-level keys of the values that were written with the tensors."""
    values_left_behind: list[str]
    decoded: list[str]
    """The quantized or sparse tensors that were written as their plain values."""
    side_files: list[str]
    """The files that were copied beside the weights of a model's folder."""
    config_keys: list[str]
    """The keys of `config.json` that were changed to match the tensors."""
    left_behind: list[str]
    removed: list[str]
    """The side files of a replaced model that the new one doesn't have."""
    gguf_tensors: list[GgufTensor]


@dataclasses.dataclass
class _Options:
    format: str | None
    keep_structure: bool
    values: bool | None
    include: list[str]
    overwrite: bool
    dedupe: bool
    max_shard_size: int | None
    part: tuple[int, int] | None
    strict: bool
    config: list[tuple[str, str]]
    quantize: str | None


@_collective.gathering
def save(
    state: Any,
    path: Location | IO[bytes],
    *,
    format: Literal["pt", "safetensors", "bpk", "npz", "gguf"] | None = None,
    quantize: Literal["F32", "F16", "BF16", "Q8_0", "Q4_0", "Q4_K_M", "Q5_K_M", "Q6_K"] | None = None,
    metadata: Mapping[str, str] | None = None,
    max_shard_size: int | None = None,
    dedupe: bool = False,
    overwrite: bool = True,
    shapes: Shapes | None = None,
    values: bool | None = None,
    keep_structure: bool = False,
    include: str | Iterable[str] = (),
    config: Mapping[str, Any] | None = None,
    part: tuple[int, int] | None = None,
    allow: Allow = (),
    strict: bool = False,
) -> Saved:
    """Saves PyTorch, NumPy or JAX tensors and the values around them, with checksums and with no second copy.

    The format follows from the extension unless it is given. A .pt keeps the nesting, as `torch.save` does, and other
    formats get dotted names. When this returns the file is whole and on disk; if it fails, the old one is untouched.
    `path` may also be a binary file object, which gets a .pt unless its name or `format` says otherwise.

    `state` may be an open `Checkpoint`, which is streamed. With `shapes`, it is an iterator of names and tensors, which
    may come to more than fits in memory. `max_shard_size`, in bytes, makes a folder of safetensors shards. `dedupe`
    stores tied tensors once, and only tensorkeep then restores their other names.

    The values of an open `Checkpoint` go into a weights file only with `values=True`, since they can hold tokens.
    `keep_structure` changes nothing in its file but what rules did. `include` has globs for more side files to copy
    into a folder, and `config` dotted keys to set in its `config.json`. With `part`, a rank and the number of ranks,
    it writes one machine's shards. `allow` names the kinds of doubtful result to go ahead with, and `strict` refuses a
    save that has any warning.

    A .gguf takes a `Checkpoint` that was opened with its configuration and tokenizer, and `quantize` names its type.
    """
    is_path = isinstance(path, str | os.PathLike)
    if not is_path and not hasattr(path, "write"):
        raise TypeError(f"a {type(path).__name__} is neither a path nor a binary file")
    name = os.fspath(path) if isinstance(path, str | os.PathLike) else str(getattr(path, "name", ""))
    named = _native.save_format(name)
    # PyTorch's tutorial saves its training checkpoints as .tar.
    is_pt_by_custom = named is None and name.endswith(".tar") and not isinstance(state, Checkpoint)
    chosen = format or ("pt" if is_pt_by_custom else None if is_path else named or "pt")
    is_torch = (chosen or named) == "pt"
    with contextlib.ExitStack() as cleanup:
        if shapes is not None:
            state = cleanup.enter_context(contextlib.closing(Stream(state, shapes))).tensors()
        elif isinstance(state, Iterator):
            raise TypeError(
                "an iterator needs `shapes`, the type and shape of each tensor, as in {'w': ('float32', [2])}"
            )
        if isinstance(state, Checkpoint):
            checkpoint, is_nested = state._native, keep_structure
        else:
            pickled, is_nested = _pickling.pickled(state, nested=is_torch), is_torch
            checkpoint = _native.Checkpoint.from_pickle(pickled.bytes, pickled.tensors, pickled.has_torch)
        if metadata:
            checkpoint = checkpoint.extended([], dict(metadata))
        globs = [include] if isinstance(include, str) else list(include)
        keys = [(key, json.dumps(value)) for key, value in (config or {}).items()]
        options = _Options(
            chosen, is_nested, values, globs, overwrite, dedupe, max_shard_size, part, strict, keys, quantize
        )
        target = name if is_path else cleanup.enter_context(_writer(path, seeks=chosen in ("safetensors", "bpk")))
        fields = _native.save(allowing(checkpoint, allow), target, options)
    fields["gguf_tensors"] = [GgufTensor(*tensor) for tensor in fields["gguf_tensors"]]
    saved = Saved(**fields)
    warn(saved.warnings)
    if saved.decoded:
        warn([f"quantized or sparse tensors were saved as plain values, starting with {saved.decoded[0]!r}"])
    return saved


@contextlib.contextmanager
def _writer(file: Any, seeks: bool) -> Iterator[Any]:
    """A format that `seeks` back to its header is put together in memory, unless the file is known to allow that."""
    is_plain = isinstance(file, io.BytesIO | io.FileIO | io.BufferedWriter | io.BufferedRandom)
    if not seeks or (is_plain and file.seekable() and "a" not in getattr(file, "mode", "")):
        yield file
        return
    yield (buffer := io.BytesIO())
    rest = buffer.getbuffer()
    while rest:
        count = file.write(rest)
        rest = rest[count if isinstance(count, int) else len(rest) :]
