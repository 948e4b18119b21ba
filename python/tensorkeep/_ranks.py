"""How the ranks of a `torch.distributed` job agree, and how each hears that another has failed."""

import collections
import pickle
import sys
from collections.abc import Callable, Sequence
from typing import Any, Self, TypeVar

from tensorkeep._errors import CheckpointError, DamagedError, LockedError, UnknownNameError, UnstorableError

T = TypeVar("T")

PASSED_ON = (DamagedError, LockedError, UnknownNameError, UnstorableError, OSError)
"""The kinds of error that keep their kind on the other ranks."""

_connections: collections.Counter[tuple[int, ...]] = collections.Counter()


class Ranks:
    """A Gloo group of its own, so that a background thread never meets the collectives of training.

    It is not registered with `torch.distributed`, and so outlasts `destroy_process_group`.
    """

    def __init__(self, members: Sequence[int] = ()) -> None:
        """All `members`, which are global ranks, must call this. With none, this process is alone."""
        self.rank, self.count = 0, max(len(members), 1)
        self._group: Any = None
        if self.count == 1:
            return
        from torch import distributed

        key = tuple(members)
        _connections[key] += 1
        store = distributed.distributed_c10d._get_default_store()
        own_store = distributed.PrefixStore(f"tensorkeep/{hash(key)}/{_connections[key]}", store)
        self.rank = key.index(distributed.get_rank())
        try:
            self._group = distributed.ProcessGroupGloo(own_store, self.rank, self.count, store.timeout)
        except RuntimeError as error:
            raise ConnectionError(f"all {self.count} ranks must make this call, and some did not: {error}") from error

    @classmethod
    def of(cls, process_group: object = None) -> Self:
        """By default the whole job's, if there is one."""
        distributed = sys.modules.get("torch.distributed")
        if distributed is None or not distributed.is_available() or not distributed.is_initialized():
            return cls()
        return cls(distributed.get_process_group_ranks(process_group or distributed.group.WORLD))

    def gather(self, topic: str, work: Callable[[], T]) -> list[T]:
        """Runs `work` on every rank, and returns each one's result. If it fails on one, this raises on all."""
        if self.count == 1:
            return [work()]
        try:
            result = work()
        except BaseException as error:
            self._tell_of(topic, error)
            raise
        answers = self._exchange((topic, None, result))
        for rank, (_, failure, _) in enumerate(answers):
            if failure:
                kind, text = failure
                raise kind(f"rank {rank} failed to {topic}: {text}")
        for rank, (other_topic, _, _) in enumerate(answers):
            if other_topic != topic:
                self.close()
                raise CheckpointError(
                    f"all ranks must agree: rank {self.rank} wants to {topic}, rank {rank} to {other_topic}"
                )
        return [result for _, _, result in answers]

    def from_first(self, topic: str, work: Callable[[], T]) -> T:
        """Runs `work` on the first rank, and gives all its result or its error."""
        results: list[Any] = self.gather(topic, work if self.rank == 0 else lambda: None)
        first: T = results[0]
        return first

    def close(self) -> None:
        """It waits for nobody. A rank that still expects this one gets a `ConnectionError`."""
        self._group = None

    def _tell_of(self, topic: str, error: BaseException) -> None:
        kind = next((kind for kind in PASSED_ON if isinstance(error, kind)), CheckpointError)
        text = str(error) if isinstance(error, CheckpointError) else f"{type(error).__name__}: {error}"
        try:
            self._exchange((topic, (kind, text), None))
        except ConnectionError as lost:
            error.add_note(str(lost))

    def _exchange(self, message: object) -> list[Any]:
        import torch

        data = bytearray(pickle.dumps(message))
        lengths = [int(length) for length in self._all_gather(torch.tensor([len(data)], device="cpu"))]
        own = torch.frombuffer(data.ljust(max(lengths)), dtype=torch.uint8)
        buffers = [bytearray(len(own)) for _ in lengths]
        self._all_gather(own, [torch.frombuffer(buffer, dtype=torch.uint8) for buffer in buffers])
        return [pickle.loads(buffer) for buffer in buffers]

    def _all_gather(self, own: Any, results: list[Any] | None = None) -> list[Any]:
        if self._group is None:
            raise ConnectionError("the connection to the other ranks has ended")
        results = results or [own.clone() for _ in range(self.count)]
        try:
            self._group.allgather([results], [own]).wait()
        except RuntimeError as error:
            # Those that wait for this rank then hear of it too.
            self.close()
            raise ConnectionError(f"another rank has died, failed or left: {error}") from error
        return results
