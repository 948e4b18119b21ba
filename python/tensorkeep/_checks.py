"""Comparing, verifying, salvaging and fitting checkpoints."""

import dataclasses
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, Self

from tensorkeep import _checkpoint, _native, _pickling
from tensorkeep._checkpoint import Checkpoint, Location, Source
from tensorkeep._pages import Pictured
from tensorkeep._rules import Rules


@dataclasses.dataclass(frozen=True)
class Difference:
    """One tensor that differs: its name on each side, and how far apart the values are if they can be compared."""

    kind: Literal["added", "removed", "renamed", "transposed", "reshaped", "retyped", "changed"]
    first: str | None
    second: str | None
    max_absolute: float | None
    max_relative: float | None
    cosine: float | None
    relative_change: float | None
    """The norm of the difference, over the first's."""
    norm_ratio: float | None
    """The second's norm over the first's."""
    parameter: str | None
    """For an optimizer's state, the name of its parameter, where the file settles it."""


@dataclasses.dataclass(frozen=True)
class Diff(Pictured):
    """It is true if anything differs."""

    same: int
    different: list[Difference]

    def __bool__(self) -> bool:
        return bool(self.different)


@dataclasses.dataclass(frozen=True)
class Verification:
    """It is true if the file is sound. An `unchecked` tensor is all there, but has no checksum."""

    sound: bool
    checked: list[str]
    unchecked: list[str]
    damaged: dict[str, str]
    file_damage: list[str]
    warnings: list[str]

    def __bool__(self) -> bool:
        return self.sound


@dataclasses.dataclass(frozen=True)
class Salvaged:
    """The tensors that are whole, and the account of the others."""

    checkpoint: Checkpoint
    verification: Verification


@dataclasses.dataclass(frozen=True)
class Fit:
    """Rules that make a checkpoint fit a target, the matches that could go several ways, and what has none."""

    rules: Rules
    doubts: list[str]
    unmatched: list[str]

    @classmethod
    def _of(cls, fields: dict[str, Any]) -> Self:
        return cls(Rules._of(fields["rules"]), fields["doubts"], fields["unmatched"])


def _is_checkpoint(source: object) -> bool:
    return isinstance(source, str | os.PathLike | bytes | Checkpoint) or hasattr(source, "read")


def _tensors_of(source: object) -> _native.Checkpoint:
    """A checkpoint, or what is in memory: a module or a state."""
    if _is_checkpoint(source):
        return _checkpoint.open(source)._native  # type: ignore[arg-type]
    pickled = _pickling.pickled(source.state_dict() if hasattr(source, "state_dict") else source, nested=False)
    return _native.Checkpoint.from_pickle(pickled.bytes, pickled.tensors, pickled.has_torch)


def _title_of(source: object) -> str:
    if isinstance(source, str | os.PathLike):
        return Path(source).name.partition("?")[0]
    return source._title if isinstance(source, Checkpoint) else type(source).__name__


def diff(first: Source | object, second: Source | object, *, atol: float = 0.0, rtol: float = 0.0) -> Diff:
    """Compares the tensors of two checkpoints, modules or states, streaming both. NaN equals NaN."""
    is_borrowed = not (_is_checkpoint(first) and _is_checkpoint(second))
    native = _native.Diff(_tensors_of(first), _tensors_of(second), atol, rtol, is_borrowed)
    title = f"{_title_of(first)} → {_title_of(second)}"
    return Diff(native.same(), [Difference(**fields) for fields in native.different()])._drawn_by(
        lambda: native.page(title)
    )


def verify(path: Location, *, limits: Mapping[str, int] | None = None) -> Verification:
    """Reads every byte against every checksum. Damage is a finding, and no error."""
    return Verification(**_native.verify(os.fspath(path), dict(limits or {})))


def salvage(path: Location, *, limits: Mapping[str, int] | None = None) -> Salvaged:
    """Finds the whole tensors of a cut-off or corrupted file. Pass its `checkpoint` to `load` or `save`."""
    checkpoint, verification = _native.salvage(os.fspath(path), dict(limits or {}))
    return Salvaged(Checkpoint(checkpoint, "salvaged"), Verification(**verification))


def fit(source: Source | object, target: Source | object) -> Fit:
    """Works out the rules that give `source` the names and shapes of `target`, such as a module on the meta device."""
    return Fit._of(_native.fit(_tensors_of(source), _tensors_of(target)))
