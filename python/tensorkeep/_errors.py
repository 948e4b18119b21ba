"""What can go wrong with a checkpoint. Failures of the disk and the network are Python's own `OSError`s."""

import pickle
import sys
import warnings
from collections.abc import Iterable


class CheckpointError(ValueError):
    """The file is no checkpoint, or the request doesn't fit it."""


class DamagedError(CheckpointError):
    """The file is cut off or corrupted. `salvage` may rescue some of it."""


class LimitError(CheckpointError):
    """The file asks for more than one of the limits allows."""


class LockedError(CheckpointError):
    """Another checkpointer is writing to the folder."""


class RefusedError(CheckpointError):
    """The result would be a piece, a guess or a ruin. The message names what `allow` takes to go ahead."""


class UnknownClassError(CheckpointError, pickle.UnpicklingError):
    """The file holds an object that only running its class would make, where an `Inert` won't do."""


class UnknownNameError(CheckpointError, KeyError):
    """No tensor has that name."""

    def __str__(self) -> str:
        return str(self.args[0])


class UnstorableError(CheckpointError, TypeError):
    """An object can't be saved. The message gives its path."""


class CheckpointWarning(UserWarning):
    """A result may be partial, guessed at or still encoded."""


def warn(messages: Iterable[str]) -> None:
    """Gives each warning at the line that called into this package."""
    level, frame = 1, sys._getframe()
    # At exit, nothing outside the package has called.
    while frame.f_back and frame.f_globals.get("__package__") == __package__:
        level, frame = level + 1, frame.f_back
    for message in messages:
        warnings.warn(message, CheckpointWarning, stacklevel=level)
