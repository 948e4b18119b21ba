"""Rules: lazy changes to the names, types and shapes of a checkpoint's tensors."""

import json
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal, Self

from tensorkeep import _dtypes, _native
from tensorkeep._errors import CheckpointError

Pattern = str | re.Pattern[str]
"""A glob, which matches whole names, or a compiled regex, which matches anywhere in one."""


class Rules:
    """Each method returns these rules and one more. They apply in order, as tensors are read.

    >>> rules = Rules().subtree("state_dict").strip_prefix("module.").drop("head.*").cast("bfloat16")
    """

    def __init__(self) -> None:
        self._native = _native.Rules("version = 1")

    @classmethod
    def _of(cls, native: _native.Rules) -> Self:
        rules = cls()
        rules._native = native
        return rules

    @classmethod
    def from_toml(cls, text: str) -> Self:
        """The rules in the text of a rules file."""
        return cls._of(_native.Rules(text))

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """The rules in a rules file."""
        return cls._of(_native.Rules.load(Path(path)))

    def to_toml(self) -> str:
        return self._native.to_toml()

    def __add__(self, others: "Rules") -> Self:
        return self._of(self._native.then(others._native))

    def __bool__(self) -> bool:
        return not self._native.is_empty()

    def __repr__(self) -> str:
        return f"Rules.from_toml('''{self.to_toml()}''')" if self else "Rules()"

    def _then(self, **rule: object) -> Self:
        try:
            return self + self.from_toml(f"rules = [{_toml(rule)}]\nversion = 1")
        except CheckpointError as error:
            raise CheckpointError(str(error).removeprefix("line 1: ")) from None

    def subtree(self, path: str) -> Self:
        """Keeps what is under a dotted path, and takes the path off the names."""
        return self._then(subtree=path)

    def keep(self, pattern: Pattern) -> Self:
        return self._then(keep=pattern)

    def drop(self, pattern: Pattern) -> Self:
        return self._then(drop=pattern)

    def strip_prefix(self, prefix: str) -> Self:
        return self._then(strip_prefix=prefix)

    def add_prefix(self, prefix: str) -> Self:
        return self._then(add_prefix=prefix)

    def rename(self, regex: str, to: str) -> Self:
        """Replaces every match. In `to`, `$1` is the first group."""
        return self._then(rename={"from": regex, "to": to})

    def renumber(self, lists: Pattern) -> Self:
        """Closes the gaps in the lists whose paths match: `fc.0` and `fc.2` become `fc.0` and `fc.1`."""
        return self._then(renumber=lists)

    def cast(self, dtype: object, matching: Pattern | None = None, *, spare_norms: bool = False) -> Self:
        """Casts the float tensors that match, or all of them."""
        to = _dtypes.code(dtype)
        return self._then(cast={"to": to, "matching": matching, "floats_only": True, "spare_norms": spare_norms})

    def transpose(self, pattern: Pattern) -> Self:
        return self._then(transpose=pattern)

    def permute(self, pattern: Pattern, axes: Sequence[int]) -> Self:
        return self._then(permute={"matching": pattern, "axes": axes})

    def reshape(self, pattern: Pattern, shape: Sequence[int]) -> Self:
        return self._then(reshape={"matching": pattern, "shape": shape})

    def slice(self, pattern: Pattern, axis: int, start: int = 0, end: int | None = None) -> Self:
        return self._then(slice={"matching": pattern, "axis": axis, "start": start, "end": end})

    def rank(self, pattern: Pattern, axis: int, rank: int, of: int) -> Self:
        """Keeps one machine's share, as `torch.chunk` cuts it. Only its bytes are read."""
        return self._then(rank={"matching": pattern, "axis": axis, "rank": rank, "of": of})

    def split(self, regex: str, axis: int, to: Sequence[str], sizes: Sequence[int] | None = None) -> Self:
        """Cuts each tensor that matches into parts, named by the replacements in `to`."""
        return self._then(split={"from": regex, "axis": axis, "to": to, "sizes": sizes})

    def join(self, regexes: Sequence[str], axis: int, to: str) -> Self:
        """Joins the tensors that `to` renames alike, in the order of `regexes`."""
        return self._then(join={"from": regexes, "axis": axis, "to": to})

    def tie(self, name: str, to: str) -> Self:
        """Adds `name` as another name of `to`, if it is missing."""
        return self._then(tie={"name": name, "to": to})

    def rotary(self, pattern: Pattern, to: Literal["pairs", "halves"], head_size: int) -> Self:
        """Reorders each attention head's rows for the other kind of rotary encoding."""
        return self._then(rotary={"matching": pattern, "to": to, "head_size": head_size})

    def convention(self, pattern: Pattern, convention: Literal["pytorch", "burn"]) -> Self:
        """States which way round these linear weights are: `[out, in]` as in PyTorch, or `[in, out]` as in Burn."""
        return self._then(convention={"matching": pattern, "is": convention})

    def dequantize(self) -> Self:
        """Turns codes and scales into float weights, as the model's `config.json` describes them."""
        return self._then(dequantize={})

    def lora(self, adapter: str | os.PathLike[str], strength: float = 1.0) -> Self:
        """Merges the PEFT adapter at this path."""
        return self._then(lora={"adapter": os.fspath(adapter), "strength": float(strength)})

    def weight_norm(self) -> Self:
        """Folds each pair of a magnitude and a direction into one weight."""
        return self._then(weight_norm={})


def _toml(value: object) -> str:
    if isinstance(value, re.Pattern):
        if value.flags & ~re.UNICODE:
            raise ValueError(f"write the flags of {value!r} inside it, as in `(?i)`")
        return _toml({"regex": value.pattern})
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{key} = {_toml(item)}" for key, item in value.items() if item is not None) + "}"
    return json.dumps(value, ensure_ascii=False)
