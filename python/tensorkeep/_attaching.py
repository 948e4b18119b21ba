"""Taking over the checkpoints of a trainer."""

from typing import TypeVar

Trainer = TypeVar("Trainer")


def attach(trainer: Trainer) -> Trainer:
    """Gives a Lightning or transformers `Trainer` saves that are checksummed, run in the background and survive a kill.

    The files keep that trainer's names and formats, and resuming passes over a damaged checkpoint. Returns `trainer`.
    """
    for kind in type(trainer).__mro__:
        package = kind.__module__.removesuffix(".trainer").removesuffix(".trainer")
        if kind.__name__ == "Trainer" and package == "transformers":
            from tensorkeep._trainer import Saves

            Saves.attach(trainer)
            return trainer
        if kind.__name__ == "Trainer" and package in ("lightning.pytorch", "pytorch_lightning"):
            from tensorkeep._lightning import CheckpointIO

            CheckpointIO.attach(trainer)
            return trainer
    raise TypeError(f"a {type(trainer).__name__} is the `Trainer` of neither Lightning nor transformers")
