"""Saving a training run's steps, and resuming from the latest."""

import os
import sys
from collections.abc import Callable
from typing import Any, Literal, Self

from tensorkeep import _exiting, _native, _restoring
from tensorkeep._checkpoint import Location
from tensorkeep._errors import warn
from tensorkeep._parts import Part
from tensorkeep._ranks import Ranks
from tensorkeep._reading import Framework
from tensorkeep._shares import SharedFolder
from tensorkeep._steps import Step


class Checkpointer:
    """Saves a run's steps in a folder or a bucket. A step appears whole or not at all, even if the run is killed.

    >>> with Checkpointer("run", keep_last=3) as checkpointer:
    ...     saved = checkpointer.resume(model=model, optimizer=optimizer)
    ...     for step in range(saved.number + 1 if saved else 0, 1000):
    ...         checkpointer.save(step, model=model, optimizer=optimizer, metric=train_one_step())

    It keeps every step unless told otherwise. Parts without PyTorch's tensors come back in those of `framework`.

    Under `torch.distributed`, every rank of `process_group`, by default the whole job, makes the same calls, and each
    writes its share. With `distributed=False`, this process has the folder to itself.
    """

    def __init__(
        self,
        folder: Location,
        *,
        keep_last: int | None = None,
        keep_best: Literal["lowest", "highest"] | None = None,
        framework: Framework = "numpy",
        process_group: object = None,
        distributed: bool = True,
    ) -> None:
        # The process that has to close it, while it is open.
        self._owner: int | None = None
        self._ranks = Ranks.of(process_group) if distributed else Ranks()
        self._folder: _native.Checkpointer | SharedFolder
        if self._ranks.count == 1:
            self._folder = _native.Checkpointer(os.fspath(folder), keep_last, keep_best)
        else:
            self._folder = SharedFolder(os.fspath(folder), keep_last, keep_best, self._ranks)
        self._framework, self._owner = framework, os.getpid()
        _exiting.close_at_exit(self)

    def save(self, step: int, *, metric: float | None = None, background: bool = True, **parts: Any) -> None:
        """Saves the parts, and the state of the random generators of Python, NumPy and PyTorch.

        A part is an object with `state_dict()`, or any state that `tensorkeep.save` takes. In the `background`, this
        returns once it has a copy, and an error comes from the next call. It first waits for the save before.
        A process that may end without Python's cleanup, such as a forked child, always saves before this returns.
        """
        self.wait()
        background = background and _exiting.will_clean_up()
        # A loss is usually a tensor that still has its graph.
        if metric is not None:
            metric = float(metric.item() if hasattr(metric, "item") else metric)

        def prepare() -> dict[str, Part]:
            states = {name: _restoring.state_of(part) for name, part in parts.items()}
            states[_restoring.RANDOM_STATE] = _restoring.random_state()
            return {name: Part.of(name, state, copy=background) for name, state in states.items()}

        if isinstance(self._folder, SharedFolder):
            self._folder.save(step, prepare, metric, background)
        else:
            self._folder.save(step, [part.whole(name) for name, part in prepare().items()], metric, background)
        if not background:
            self.wait()

    def wait(self) -> None:
        """Waits for the save in the background, and raises its error if it failed."""
        _warn_of_removals(self._folder.wait())

    def latest(self) -> Step | None:
        """The last step that is sound, or None if there are no steps. If all are damaged, that is an error."""
        return self._find(best=False)[0]

    def best(self) -> Step | None:
        """The sound step with the best metric, as `keep_best` ranks them."""
        return self._find(best=True)[0]

    def resume(self, **parts: Any) -> Step | None:
        """Restores the parts and the random generators from the latest step, if there is one, and returns it.

        If one part doesn't fit, on any rank, all are left as they were.
        """
        step, states = self._find(best=False, parts=parts)
        if step is not None:
            _restoring.restore(parts, states, self._ranks)
        return step

    def _find(self, best: bool, parts: dict[str, Any] | None = None) -> tuple[Step | None, dict[str, Any]]:
        """The first sound step, and the states in it for `parts`."""
        self.wait()

        def read(fields: dict[str, Any]) -> tuple[Step | None, dict[str, Any]]:
            step = Step(fields, self._framework, self._ranks)
            if isinstance(self._folder, SharedFolder):
                step._check_others(parts or {})
            return step, {} if parts is None else step._states_for(parts)

        if isinstance(self._folder, SharedFolder):
            found, passed_over = self._folder.find(best, read)
        elif fields := self._folder.find(best):
            found, passed_over = read(fields), fields["passed_over"]
        else:
            return None, {}
        warn(f"skipped a damaged step: {why}" for why in passed_over)
        return found or (None, {})

    def close(self) -> None:
        """Waits for the last save, even through Ctrl-C, lets go of the folder, and raises the save's error if any."""
        if self._owner == os.getpid():
            self._owner = None
            _warn_of_removals(self._folder.close())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        # By then no save is running, and the globals of modules may be gone.
        if not is_finalizing():
            _exiting.close_unattended(self)


def _warn_of_removals(failures: list[str]) -> None:
    warn(f"an old step could not be removed: {why}" for why in failures)
