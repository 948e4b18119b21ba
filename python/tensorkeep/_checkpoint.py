"""An open checkpoint, and its lazy tensors."""

import dataclasses
import html
import math
import operator
import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import IO, Any

from tensorkeep import _dtypes, _native
from tensorkeep._errors import CheckpointError, warn
from tensorkeep._reading import Destination, Framework, Reading
from tensorkeep._rules import Rules

Location = str | os.PathLike[str]
"""A file, a folder or a URL."""

Allow = str | Iterable[str]
"""Kinds of doubtful result to go ahead with, as a `RefusedError` names them."""

SHOWN_LINES = 60


class Tensor:
    """A tensor whose values are read only when asked for. Indexing it narrows what will be read.

    >>> checkpoint["fc.weight"][:4, 1].numpy()
    """

    def __init__(
        self, native: _native.Tensor, picks: tuple[range | int, ...] | None = None, owner: "Checkpoint | None" = None
    ) -> None:
        self._native, self._owner = native, owner
        self._picks = picks or tuple(map(range, native.shape))

    def __reduce__(self) -> tuple[Any, ...]:
        if self._owner is None:
            raise TypeError("this tensor belongs to no checkpoint that could be opened again; read it first")
        return _tensor_again, (self._owner, self.name, self._picks)

    @property
    def name(self) -> str:
        return self._native.name

    @property
    def dtype(self) -> str:
        """As PyTorch and NumPy spell it, such as `bfloat16`."""
        return _dtypes.NAMES.get(self._native.dtype, self._native.dtype)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(pick) for pick in self._picks if isinstance(pick, range))

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def nbytes(self) -> int:
        return self._native.nbytes * math.prod(self.shape) // max(1, math.prod(self._native.shape))

    @property
    def encoding(self) -> str | None:
        """How it is stored, if it is quantized or sparse. Reading gives its plain values."""
        return self._native.encoding

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a tensor without axes has no length")
        return self.shape[0]

    def __getitem__(self, index: Any) -> "Tensor":
        """Takes integers, slices and one `...`, as an array does."""
        keys = list(index) if isinstance(index, tuple) else [index]
        gap = next((place for place, key in enumerate(keys) if key is ...), len(keys))
        before, after = keys[:gap], keys[gap + 1 :]
        if len(before) + len(after) > self.ndim:
            raise IndexError(f"too many indices for the shape {self.shape}")
        spread = iter([*before, *[slice(None)] * (self.ndim - len(before) - len(after)), *after])
        picks = (_narrow(pick, next(spread)) if isinstance(pick, range) else pick for pick in self._picks)
        return Tensor(self._native, tuple(picks), self._owner)

    def torch(self, *, device: object = None, dtype: object = None) -> Any:
        """Reads it as a `torch.Tensor`, cast on the way if `dtype` is given."""
        return self._read("torch", device, dtype)

    def numpy(self, *, dtype: object = None) -> Any:
        """Reads it as a NumPy array. bfloat16 and the 8-bit floats need the package ml_dtypes."""
        return self._read("numpy", None, dtype)

    def jax(self, *, device: object = None, dtype: object = None) -> Any:
        """Reads it as a `jax.Array`."""
        return self._read("jax", device, dtype)

    def _read(self, framework: Framework, device: object, dtype: object) -> Any:
        ranges = [pick if isinstance(pick, range) else range(pick, pick + 1) for pick in self._picks]
        box = self._native.slice([(span[0], span[-1] + 1) if span else (0, 0) for span in ranges])
        reading, destination = Reading(), Destination(framework, device)
        box = box if dtype is None else box.cast(_dtypes.code(dtype))
        reading.map([box], device)
        array = destination.start(reading, box)
        reading.finish(whole_storages=False)
        if any(span.step > 1 for span in ranges):
            array = array[tuple(slice(None, None, span.step) for span in ranges)]
            array = array.clone() if framework == "torch" else array.copy()
        return destination.hand_over(array.reshape(self.shape) if self.ndim < len(ranges) else array)

    def __array__(self, dtype: object = None, copy: bool | None = None) -> Any:
        return self.numpy(dtype=dtype)

    def __dlpack__(self, **options: Any) -> Any:
        """NumPy exports neither bfloat16 nor the 8-bit floats, so PyTorch does it where it is in use."""
        return (self.torch() if "torch" in sys.modules else self.numpy()).__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return 1, 0  # The CPU.

    def _summary(self) -> str:
        return f"{self.dtype} {list(self.shape)}" + (f", stored as {self.encoding}" if self.encoding else "")

    def __repr__(self) -> str:
        return f"<tensorkeep.Tensor {self.name!r}: {self._summary()}>"


def _tensor_again(owner: "Checkpoint", name: str, picks: tuple[range | int, ...]) -> Tensor:
    return Tensor(owner._native.tensor(name), picks, owner)


def _narrow(pick: range, key: Any) -> range | int:
    if isinstance(key, slice):
        if pick[key].step < 0:
            raise ValueError("a step must be positive; read the tensor, and then flip it")
        return pick[key]
    if isinstance(key, bool) or not hasattr(key, "__index__"):
        raise TypeError(f"only integers, slices and `...` narrow a read, not {key!r}; read the tensor first")
    if not -len(pick) <= operator.index(key) < len(pick):
        raise IndexError(f"the index {key} is out of range for an axis of length {len(pick)}")
    return pick[operator.index(key)]


class Checkpoint(Mapping[str, Tensor]):
    """Dotted names and their lazy tensors, in the file's order. `tensorkeep.open` makes one."""

    def __init__(self, native: _native.Checkpoint, title: str, location: Location | None = None) -> None:
        self._native, self._title, self._location = native, title, location
        # What it was opened as, and the rules since.
        self._opened, self._rules = native, Rules()
        # The call that makes it again, in another process.
        self._recipe: tuple[Any, ...] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle holds where it came from and what was done to it, and none of a file's values."""
        if self._recipe is None:
            raise TypeError(f"the checkpoint {self._title!r} can't be pickled; save it, and open that")
        function, args = self._recipe
        return (function, (*args, self._native.fingerprint())) if function is _open_again else self._recipe

    def _derived(self, native: _native.Checkpoint, rules: Rules, recipe: tuple[Any, ...]) -> "Checkpoint":
        result = Checkpoint(native, self._title, self._location)
        result._opened, result._rules = self._opened, self._rules + rules
        result._recipe = recipe
        return result

    def _allowing(self, allow: Allow) -> "Checkpoint":
        kinds = [allow] if isinstance(allow, str) else list(allow)
        return self._derived(allowing(self._native, kinds), Rules(), (Checkpoint._allowing, (self, kinds)))

    def __getitem__(self, name: str) -> Tensor:
        if not isinstance(name, str):
            raise KeyError(name)
        return Tensor(self._native.tensor(name), owner=self)

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and self._native.contains(name)

    def __iter__(self) -> Iterator[str]:
        return iter(self._native.names())

    def __len__(self) -> int:
        return self._native.count()

    @property
    def format(self) -> str | None:
        """Such as `pytorch-zip` or `safetensors`."""
        return self._native.format()

    @property
    def other_values(self) -> Any:
        """All that is no tensor, such as the epoch, in plain dicts and lists. An object is a dict of attributes."""
        return self._native.values()

    @property
    def metadata(self) -> dict[str, str]:
        return self._native.metadata()

    @property
    def ties(self) -> list[list[str]]:
        """Each group of names that stand for one tensor."""
        return self._native.ties()

    @property
    def python_classes(self) -> list[str]:
        """The classes and functions that the file names."""
        return self._native.python_classes()

    def apply(self, rules: Rules) -> "Checkpoint":
        """The checkpoint that the rules make of this one. Nothing is read."""
        result, known = self._native.apply(rules._native), self._native.warnings()
        warn(warning for warning in result.warnings() if warning not in known)
        return self._derived(result, rules, (Checkpoint.apply, (self, rules)))

    def replace(self, tensors: Mapping[str, Any]) -> "Checkpoint":
        """The same checkpoint, with its side files, in which these names and those tied to them have other values.

        The tensors are not copied, so don't change them until the result is saved.
        """
        from tensorkeep import _arrays  # That module imports this one.

        tensors = dict(tensors)
        for names in self.ties:
            given = [name for name in names if name in tensors]
            if len({_arrays.identity(tensors[name]) for name in given}) > 1:
                raise CheckpointError(f"`{given[0]}` and `{given[1]}` are tied, so they can't get different tensors")
        result = self._native.replaced(_arrays.describe_named(tensors))
        return self._derived(result, Rules(), (Checkpoint.replace, (self, tensors)))

    def _heading(self) -> str:
        size = sum(tensor.nbytes for tensor in self._native.tensors())
        power = min(4, max(0, size.bit_length() - 1) // 10)
        size_text = f"{size / 1024**power:.4g} {('B', 'KiB', 'MiB', 'GiB', 'TiB')[power]}"
        return f"{self._title!r}: {self.format}, {len(self)} tensors, {size_text}"

    def _lines(self) -> list[str]:
        lines = self._native.folded([f": {Tensor(tensor)._summary()}" for tensor in self._native.tensors()])
        return lines[:SHOWN_LINES] + [f"and {len(lines) - SHOWN_LINES} more lines"] * (len(lines) > SHOWN_LINES)

    def __repr__(self) -> str:
        return "\n  ".join([f"<tensorkeep.Checkpoint {self._heading()}", *self._lines()]) + ">"

    def _repr_html_(self) -> str:
        cells = ([html.escape(cell) for cell in line.rsplit(": ", 1)] for line in self._lines())
        rows = "".join("<tr>" + "".join(f"<td>{cell}</td>" for cell in row) + "</tr>" for row in cells)
        return f"<details open><summary>{html.escape(self._heading())}</summary><table>{rows}</table></details>"


Source = Location | bytes | IO[bytes] | Checkpoint


@dataclasses.dataclass
class _Options:
    checksums: bool = True
    limits: dict[str, int] = dataclasses.field(default_factory=dict)
    all_tensors: bool = False
    hub_cache: bool | None = None
    mmap: bool = False


def allowing(checkpoint: _native.Checkpoint, allow: Allow) -> _native.Checkpoint:
    kinds = [allow] if isinstance(allow, str) else list(allow)
    return checkpoint.allowing(kinds) if kinds else checkpoint


def open(
    source: Source,
    *,
    rules: Rules | None = None,
    checksums: bool = True,
    limits: Mapping[str, int] | None = None,
    allow: Allow = (),
    all_tensors: bool = False,
    hub_cache: bool | None = None,
    mmap: bool = False,
) -> Checkpoint:
    """Opens a checkpoint of any format, and reads only its index.

    `source` is a file, a folder, an `hf://`, `https://`, `s3://`, `gs://` or `az://` URL, bytes, or a binary file,
    which is read whole. `limits` raises those that a `LimitError` names, and `allow` holds for every load and save of
    the result. `all_tensors` also names those that a pickled module's `state_dict()` leaves out. `hub_cache` says
    whether a file from the Hub is downloaded to its cache, which by default a load does.

    With `mmap`, large tensors for the CPU are mapped from local files instead of copied. They are checked and writable,
    and a write never reaches the file. Nothing may write to or truncate the files while those tensors are alive.
    """
    if isinstance(source, Checkpoint):
        allowed = source._allowing(allow) if allow else source
        return allowed.apply(rules) if rules else allowed
    checkpoint = open_quietly(source, _Options(checksums, dict(limits or {}), all_tensors, hub_cache, mmap))
    warn(checkpoint._native.warnings())
    return open(checkpoint, rules=rules, allow=allow)


def open_quietly(source: Location | bytes | IO[bytes], options: _Options | None = None) -> Checkpoint:
    """Opens a checkpoint, and leaves its warnings to the caller."""
    options, again = options or _Options(), source
    if isinstance(source, str | os.PathLike):
        location = os.fspath(source)
        checkpoint = Checkpoint(_native.Checkpoint.open(location, options), Path(source).name.partition("?")[0], source)
        again = location if "://" in location else Path(location).absolute()
    else:
        content = source.read() if hasattr(source, "read") else source
        again = content if isinstance(content, bytes) else bytes(memoryview(content))
        checkpoint = Checkpoint(_native.Checkpoint.from_bytes(again, options), "in memory")
    checkpoint._recipe = _open_again, (again, options)
    return checkpoint


def _open_again(source: Location | bytes, options: _Options, fingerprint: int) -> Checkpoint:
    checkpoint = open_quietly(source, options)
    if checkpoint._native.fingerprint() != fingerprint:
        raise CheckpointError(f"{checkpoint._title!r} has changed since the pickled checkpoint was opened")
    return checkpoint
