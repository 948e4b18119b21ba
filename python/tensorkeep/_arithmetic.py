"""Averaging checkpoints, and extracting an adapter from two."""

import dataclasses
from collections.abc import Iterable

from tensorkeep import _native
from tensorkeep._checkpoint import Checkpoint, Source, open
from tensorkeep._checks import _is_checkpoint, _tensors_of


@dataclasses.dataclass(frozen=True)
class Extraction:
    """A PEFT adapter, to be saved as a folder, and how near it comes."""

    adapter: Checkpoint
    errors: dict[str, float]
    """For each weight that has factors, the share of its change that they miss, in the Frobenius norm."""
    whole: list[str]
    """The other tensors that differ, which the adapter holds whole."""


def average(sources: Iterable[Source], weights: Iterable[float] | None = None) -> Checkpoint:
    """The weighted mean of checkpoints, computed as it is read. That of adapters has the mean of their updates.

    The weights are divided by their sum if that is positive, so `[1, -1]` gives a difference.
    """
    checkpoints = [open(source) for source in sources]
    shares = [1.0] * len(checkpoints) if weights is None else list(weights)
    mean = Checkpoint(_native.average([checkpoint._native for checkpoint in checkpoints], shares), "mean")
    mean._recipe = average, (checkpoints, shares)
    return mean


def extract(base: Source | object, tuned: Source | object, rank: int = 16) -> Extraction:
    """The LoRA adapter that brings `base` nearest to `tuned`. Each is a checkpoint, a module or a state."""
    is_borrowed = not (_is_checkpoint(base) and _is_checkpoint(tuned))
    adapter, errors, whole = _native.extract(_tensors_of(base), _tensors_of(tuned), rank, is_borrowed)
    return Extraction(Checkpoint(adapter, "adapter"), dict(errors), whole)
