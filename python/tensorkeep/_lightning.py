"""Lightning's checkpoints. It imports neither of Lightning's two packages, so that it serves both."""

import contextlib
import functools
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tensorkeep._background import Background, deferred_save
from tensorkeep._checkpoint import Location, open
from tensorkeep._checks import verify
from tensorkeep._errors import CheckpointError, DamagedError, LimitError, warn

OWN_WRITERS = ("FSDPStrategy", "ModelParallelStrategy", "DeepSpeedStrategy", "XLAStrategy", "SingleDeviceXLAStrategy")
"""The strategies whose checkpoints don't simply go through `checkpoint_io`."""
UPLOADS = ("_log_model", "_log_model_checkpoints", "_log_checkpoint")
"""The attributes by which loggers say that they upload checkpoints."""
ABANDONED_AFTER = 3600
"""Seconds without a write, after which a temporary file is a killed save's, and no other run's."""


class CheckpointIO:
    """It has the methods of Lightning's class of that name, and leaves loading and removing to the one it replaces."""

    def __init__(self, trainer: Any) -> None:
        self._trainer, self._original = trainer, trainer.strategy.checkpoint_io
        self._background = Background()
        self._changing: set[str] = set()

    @classmethod
    def attach(cls, trainer: Any) -> None:
        strategy = trainer.strategy
        if isinstance(strategy.checkpoint_io, cls):
            return
        if any(kind.__name__ in OWN_WRITERS for kind in type(strategy).__mro__):
            raise CheckpointError(f"{type(strategy).__name__} writes its checkpoints itself; use a `Checkpointer`")
        if (plugin := type(strategy.checkpoint_io).__name__) != "TorchCheckpointIO":
            raise CheckpointError(f"the trainer already saves through a {plugin}; leave that plugin out")
        strategy.checkpoint_io = cls(trainer)

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Location, storage_options: object = None) -> None:
        if storage_options is not None:
            raise TypeError("`storage_options` is not supported")
        # The best checkpoint and `last.ckpt` come in a row, and the second should not wait for the first.
        self._background.wait(leaving=2)
        if "://" not in (absolute := os.fspath(path)):
            absolute = str(Path(path).absolute())
            _prepare_folder(Path(absolute).parent)
        self._start(path, deferred_save(checkpoint, absolute, is_nested=True))
        if not self._may_lag(path):
            self.teardown()

    def remove_checkpoint(self, path: Location) -> None:
        self._start(path, functools.partial(self._original.remove_checkpoint, path))
        if self._trainer.state.status != "running":
            self.teardown()

    def load_checkpoint(self, path: Location, *arguments: Any, **options: Any) -> Any:
        self.teardown()
        if damage := _damage(path):
            if not self._is_last(Path(path)) or (earlier := _latest_sound(Path(path).parent)) is None:
                raise DamagedError(damage)
            warn([f"skipped a damaged checkpoint, for {earlier.name}: {damage}"])
            path = earlier
        return self._original.load_checkpoint(path, *arguments, **options)

    def teardown(self) -> None:
        self._changing.clear()
        self._background.finish()

    def _start(self, path: Location, job: Callable[[], object]) -> None:
        self._background.start(job)
        self._changing.add(os.fspath(path))
        for callback in self._trainer.checkpoint_callbacks:
            if hasattr(callback, "file_exists") and "file_exists" not in vars(callback):
                callback.file_exists = functools.partial(self._file_exists, callback)

    def _may_lag(self, path: Location) -> bool:
        """Not if the file may be used as soon as the call returns: by the program, by a logger, or through a link."""

        def is_saving(callback: Any) -> bool:
            package = getattr(getattr(callback, "_save_checkpoint", None), "__module__", "").partition(".")[0]
            if package not in ("lightning", "pytorch_lightning") or callback.save_last == "link":
                return False
            return os.fspath(path) in (callback.best_model_path, callback.last_model_path, *callback.best_k_models)

        trainer = self._trainer
        is_uploaded = any(getattr(logger, name, False) for logger in trainer.loggers for name in UPLOADS)
        return (
            trainer.state.status == "running" and not is_uploaded and any(map(is_saving, trainer.checkpoint_callbacks))
        )

    def _file_exists(self, callback: Any, path: Location, trainer: Any) -> Any:
        """A callback picks a name that is free, and must not take one whose file is still on its way."""
        if os.fspath(path) in self._changing:
            self.teardown()
        return type(callback).file_exists(callback, path, trainer)

    def _is_last(self, path: Path) -> bool:
        """Whether it stands for the latest checkpoint. No other may be replaced by another."""
        names = (getattr(callback, "CHECKPOINT_NAME_LAST", "last") for callback in self._trainer.checkpoint_callbacks)
        is_fitting = self._trainer.state.fn == "fit"
        return is_fitting and any(path.stem == name or path.stem.startswith(f"{name}-v") for name in names)


def _prepare_folder(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for leftover in folder.glob(".tensorkeep-*.tmp"):
        with contextlib.suppress(OSError):
            if leftover.stat().st_mtime < time.time() - ABANDONED_AFTER:
                leftover.unlink()


def _damage(path: Location) -> str | None:
    try:
        is_sound = verify(path)
    except LimitError:
        raise
    except CheckpointError as error:
        # A local file that is no checkpoint is ruined. A URL may be of a kind that only Lightning reads.
        return str(error) if isinstance(error, DamagedError) or Path(path).is_file() else None
    return None if is_sound else f"{os.fspath(path)} is truncated, or fails its checksums"


def _latest_sound(folder: Path) -> Path | None:
    """Of those that training can go on from."""
    files = [path for path in folder.glob("*.ckpt") if path.is_file()]
    for path in sorted(files, key=lambda path: path.stat().st_mtime_ns, reverse=True):
        if not _damage(path) and "optimizer_states" in open(path).other_values:
            return path
    return None
