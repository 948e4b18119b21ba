"""Rules: lazy changes to the names, types and shapes of a checkpoint's tensors."""

import operator
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

from tensorkeep import _dtypes, _native

if TYPE_CHECKING:
    from tensorkeep._checkpoint import Checkpoint

Pattern = str | re.Pattern[str] | Mapping[Literal["regex", "exact"], str]
"""A glob, which matches whole names; a regex, which matches anywhere in one; or `{"exact": name}`."""


class Rules:
    """Each method returns these rules and one more. They apply in order, as tensors are read.

    >>> rules = Rules().subtree("state_dict").strip_prefix("module.").drop("head.*").cast("bfloat16")
    """

    def __init__(self) -> None:
        self._native = _native.Rules([])
        # The call that makes them again, if they hold an open adapter, which a rules file can't.
        self._recipe: tuple[Any, ...] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return self._recipe or (type(self).from_toml, (self.to_toml(),))

    @classmethod
    def _of(cls, native: _native.Rules) -> Self:
        rules = cls()
        rules._native = native
        return rules

    @classmethod
    def from_toml(cls, text: str) -> Self:
        """The rules in the text of a rules file."""
        return cls._of(_native.Rules.from_toml(text))

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """The rules in a rules file."""
        return cls._of(_native.Rules.load(Path(path)))

    def to_toml(self) -> str:
        return self._native.to_toml()

    def __add__(self, others: "Rules") -> Self:
        result = self._of(self._native.then(others._native))
        if self._recipe or others._recipe:
            result._recipe = operator.add, (self, others)
        return result

    def __bool__(self) -> bool:
        return not self._native.is_empty()

    def __repr__(self) -> str:
        return "Rules()" + "".join(self._native.calls())

    def _then(self, **rule: object) -> Self:
        return self + Rules._of(_native.Rules([_data(rule)]))

    def inverse(self, checkpoint: "Checkpoint") -> Self:
        """The rules that take what these make of `checkpoint` back to its names, shapes, layouts and types."""
        return self._of(self._native.inverse(checkpoint._native))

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

    def cast(
        self,
        dtype: object,
        matching: Pattern | None = None,
        *,
        only_from: object = None,
        floats_only: bool = True,
        spare_norms: bool = False,
    ) -> Self:
        """Casts the float tensors that match, or else all of the model's, which leaves out an optimizer's."""
        types = {"to": _dtypes.code(dtype), "from": None if only_from is None else _dtypes.code(only_from)}
        return self._then(cast={**types, "matching": matching, "floats_only": floats_only, "spare_norms": spare_norms})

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

    def stack(self, lists: Pattern) -> Self:
        """Makes one layer of each list whose path matches: `experts.0.w` and `experts.1.w` become `experts.w`."""
        return self._then(stack=lists)

    def unstack(self, lists: Pattern) -> Self:
        return self._then(unstack=lists)

    def reorder(self, pattern: Pattern, axis: int, order: Sequence[int]) -> Self:
        """Puts the equal parts of an axis in another order. `[1, 0]` swaps halves."""
        return self._then(reorder={"matching": pattern, "axis": axis, "order": order})

    def regroup(self, pattern: Pattern, axis: int, heads: int, parts: Sequence[int]) -> Self:
        """Gathers the parts of a tensor that has each head's together. `parts` are their relative lengths."""
        return self._then(regroup={"matching": pattern, "axis": axis, "heads": heads, "parts": parts})

    def interleave(self, pattern: Pattern, axis: int, heads: int, parts: Sequence[int]) -> Self:
        """Undoes `regroup`."""
        return self._then(interleave={"matching": pattern, "axis": axis, "heads": heads, "parts": parts})

    def add(self, pattern: Pattern, value: float) -> Self:
        """Adds a constant. Like the next three, it gives float32 for any narrower type."""
        return self._then(add={"matching": pattern, "value": float(value)})

    def scale(self, pattern: Pattern, by: float) -> Self:
        return self._then(scale={"matching": pattern, "by": float(by)})

    def log_negative(self, pattern: Pattern) -> Self:
        """Takes `log(-x)` of each value."""
        return self._then(log_negative=pattern)

    def negative_exp(self, pattern: Pattern) -> Self:
        """Takes `-exp(x)` of each value."""
        return self._then(negative_exp=pattern)

    def as_is(self, pattern: Pattern) -> Self:
        """States that the model takes these values as they are, which answers a doubt about what they mean."""
        return self._then(as_is=pattern)

    def tie(self, name: str, to: str) -> Self:
        """Adds `name` as another name of `to`, if it is missing."""
        return self._then(tie={"name": name, "to": to})

    def rotary(
        self,
        pattern: Pattern,
        to: Literal["pairs", "halves"],
        head_size: int,
        *,
        rotated: int | None = None,
        heads: int | None = None,
        axis: int | None = None,
    ) -> Self:
        """Reorders each attention head's rows for the other kind of rotary encoding.

        Only the first `rotated` rows of the first `heads` heads move, if those are given. The heads lie along `axis`.
        """
        extent = {"head_size": head_size, "rotated": rotated, "heads": heads, "axis": axis}
        return self._then(rotary={"matching": pattern, "to": to, **extent})

    def convention(self, pattern: Pattern, convention: Literal["pytorch", "burn"]) -> Self:
        """States which way round these linear weights are: `[out, in]` as in PyTorch, or `[in, out]` as in Burn."""
        return self._then(convention={"matching": pattern, "is": convention})

    def dequantize(self, **settings: object) -> Self:
        """Turns codes and scales into float weights, as the model's `config.json` describes them.

        `settings` take the place of its `quantization_config`, and `dtype` among them is the type of the weights.
        """
        return self._then(dequantize=settings)

    def lora(
        self, adapter: "str | os.PathLike[str] | Checkpoint", strength: float = 1.0, through: "Rules | None" = None
    ) -> Self:
        """Merges a LoRA, DoRA, LoHa or LoKr adapter of PEFT, diffusers, kohya, ComfyUI or MLX.

        If it was trained on the same model under other names, `through` makes that model of the base, as the rules of
        `fit` do. The result has the base's own names.
        """
        if isinstance(adapter, str | os.PathLike) and through is None:
            return self._then(lora={"adapter": os.fspath(adapter), "strength": float(strength)})
        from tensorkeep._checkpoint import open  # That module imports this one.

        opened = open(adapter)
        result = self._of(self._native.lora(opened._native, strength, (through or Rules())._native))
        result._recipe = Rules.lora, (self, opened, strength, through)
        return result

    def weight_norm(self) -> Self:
        """Folds each pair of a magnitude and a direction into one weight."""
        return self._then(weight_norm={})


def _data(value: object) -> object:
    """As a rules file has it, where a regex is a table and what is not given is left out."""
    if isinstance(value, re.Pattern):
        if value.flags & ~re.UNICODE:
            raise ValueError(f"write the flags of {value!r} inside it, as in `(?i)`")
        return {"regex": value.pattern}
    if isinstance(value, Mapping):
        return {key: _data(item) for key, item in value.items() if item is not None}
    return value
