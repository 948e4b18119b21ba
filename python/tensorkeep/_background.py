"""Saves that run, one after another, while training goes on."""

import collections
import contextlib
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from tensorkeep import _native, _pickling
from tensorkeep._checkpoint import Checkpoint, Location
from tensorkeep._saving import save


class Background:
    """A job runs only if those before it succeeded, so that nothing old is removed after a save has failed."""

    def __init__(self) -> None:
        self._jobs: collections.deque[Future[object]] = collections.deque()
        self._worker: ThreadPoolExecutor | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        """A spawned process starts with none of these jobs."""
        return Background, ()

    def start(self, job: Callable[[], object]) -> None:
        previous = self._jobs[-1] if self._jobs else None

        def run() -> None:
            if previous:
                previous.result()
            job()

        self._worker = self._worker or ThreadPoolExecutor(1, "tensorkeep")
        self._jobs.append(self._worker.submit(run))

    def wait(self, leaving: int = 0) -> None:
        """Until at most so many jobs are left. It raises the error of any that has failed, once."""
        while self._jobs and (len(self._jobs) > leaving or self._jobs[0].done()):
            if error := self._jobs[0].exception():
                self._jobs.clear()
                raise error
            self._jobs.popleft()
        if self._worker and not self._jobs:
            # A process that forks later must not count on this thread.
            self._worker.shutdown()
            self._worker = None

    def finish(self) -> None:
        """Like `wait`, but Ctrl-C takes effect only once all has ended."""
        try:
            self.wait()
        except KeyboardInterrupt:
            with contextlib.suppress(KeyboardInterrupt):
                self.finish()
            raise


def deferred_save(state: object, path: Location, is_nested: bool, metadata: Any = None) -> Callable[[], object]:
    """Copies the state now. The result saves that copy: as a .pt if `is_nested`, or else as safetensors."""
    pickled = _pickling.pickled(state, is_nested)
    copy = _native.Checkpoint.from_pickle(pickled.bytes, _native.snapshot(pickled.tensors), pickled.has_torch)
    return lambda: save(
        Checkpoint(copy, "state"),
        path,
        format="pt" if is_nested else "safetensors",
        metadata=metadata,
        keep_structure=is_nested,
        allow="empty",
    )
