"""Following a run over its checkpoints, and pages to look at."""

import dataclasses
import os
from collections.abc import Iterable, Mapping

from tensorkeep import _checkpoint, _checks, _native
from tensorkeep._checkpoint import Location, Source
from tensorkeep._pages import Page, Pictured
from tensorkeep._rules import Rules

SHOWN_TENSORS = 10


@dataclasses.dataclass(frozen=True)
class TensorTrack:
    """One tensor over a series. Each list has an entry for every input, which is `None` where there is no figure."""

    name: str
    parameter: str | None
    """For an optimizer's state, the name of its parameter, where the file settles it."""
    since: str | None
    """The input at which it jumped, or stopped being finite."""
    not_finite_since: str | None
    jump: float
    """Its largest change, as a multiple of its usual one."""
    norms: list[float | None]
    changes: list[float | None]
    """The norm of its difference from the input before, over the norm that it had there."""
    nans: list[int | None]
    infinities: list[int | None]


@dataclasses.dataclass(frozen=True, repr=False)
class Track(Pictured):
    """The inputs in order, and the tensors with the most disturbed first."""

    inputs: list[str]
    tensors: list[TensorTrack]

    def __repr__(self) -> str:
        disturbed = [f"{tensor.name!r} since {tensor.since!r}" for tensor in self.tensors if tensor.since is not None]
        counts = f"{len(self.tensors)} tensors over {len(self.inputs)} checkpoints, {len(disturbed)} disturbed"
        return "\n  ".join([f"<tensorkeep.Track: {counts}", *disturbed[:SHOWN_TENSORS]]) + ">"


def track(series: Location | Iterable[Location] | Mapping[str, Source], *, rules: Rules | None = None) -> Track:
    """Follows each tensor's norm, change and non-finite values over a run, in one streamed pass.

    `series` is a training folder, or paths, which are taken in the order of their numbers. A mapping gives names and
    whatever `open` takes, in its own order. `rules` apply to each checkpoint.
    """
    sources: list[tuple[Source, str]]
    if isinstance(series, Mapping):
        sources = [(source, str(name)) for name, source in series.items()]
    else:
        paths = [series] if isinstance(series, str | os.PathLike) else series
        sources = list(_native.series([os.fspath(path) for path in paths]))
    inputs = [name for _, name in sources]

    def open_input(place: int) -> _native.Checkpoint:
        return _checkpoint.open(sources[place][0], rules=rules)._native

    native = _native.Track(inputs, open_input)
    tensors = [TensorTrack(**fields) for fields in native.tensors()]
    return Track(inputs, tensors)._drawn_by(lambda: native.page(open_input))


def inspect(source: Source | object) -> Page:
    """Reads a checkpoint, a module or a state, and gives the page of its tensors' statistics and plots."""
    return Page(_native.checkpoint_page(_checks._title_of(source), _checks._tensors_of(source)))
