"""`save` and `load_into` with DTensors, which every rank of their meshes calls."""

import contextlib
import contextvars
import functools
import itertools
import os
import threading
from collections.abc import Callable
from typing import Any, TypeVar, cast

from tensorkeep import _arrays, _dtensors, _dtypes, _native
from tensorkeep._ranks import Ranks
from tensorkeep._reading import Reading

Function = TypeVar("Function", bound=Callable[..., Any])

_loading: contextvars.ContextVar[Ranks | None] = contextvars.ContextVar("loading", default=None)


def gathering(save: Function) -> Function:
    """The first rank saves, and all ranks gather one tensor at a time for it."""

    @functools.wraps(save)
    def save_on_all_ranks(state: Any, path: Any, **options: Any) -> Any:
        found = _dtensors.tensors_in(state) if _dtensors.are_in_use() else {}
        sharded = {name: tensor for name, tensor in found.items() if _dtensors.is_dtensor(tensor)}
        if not sharded:
            return save(state, path, **options)
        with contextlib.closing(Ranks(_dtensors.members(list(sharded.values())))) as ranks:
            target = os.fspath(path) if isinstance(path, str | os.PathLike) else "a file"
            ranks.gather(f"save {len(sharded)} DTensors to {target}", lambda: _check(sharded))
            if ranks.rank == 0:
                return _lead(ranks, state, lambda whole: save(whole, path, **options))
            while isinstance(order := ranks.from_first("save", lambda: None), str):
                sharded[order].detach().full_tensor()
            return order

    return cast(Function, save_on_all_ranks)


def _check(sharded: dict[str, Any]) -> None:
    """Describing a shard also waits for the caller's stream, which the thread that gathers it would not."""
    _dtensors.with_stand_ins(sharded, lambda _, tensor: _arrays.describe(_dtensors.local(tensor)))


def _lead(ranks: Ranks, state: Any, save: Callable[[Any], Any]) -> Any:
    """Tells the others the path of each tensor that the save reaches, and at last its outcome."""
    one_at_a_time = threading.Lock()

    def describe(path: str, tensor: Any) -> _native.Tensor:
        def gather() -> _native.Tensor:
            with one_at_a_time:
                ranks.from_first("save", lambda: path)
                return _arrays.describe(tensor.detach().full_tensor().cpu().clone())

        code = _dtypes.code(tensor.dtype)
        return _native.Tensor.on_demand(gather, code, _dtypes.own_shape(code, list(tensor.shape)))

    return ranks.from_first("save", lambda: save(_dtensors.with_stand_ins(state, describe)[0]))


def pooling(load_into: Function) -> Function:
    """Connects the ranks for `reading`. One that fails leaves, and the others raise before they change anything."""

    @functools.wraps(load_into)
    def load_on_all_ranks(module: Any, source: Any, **options: Any) -> Any:
        tensors = itertools.chain(module.parameters(), module.buffers()) if _dtensors.are_in_use() else ()
        if not (sharded := list(filter(_dtensors.is_dtensor, tensors))):
            return load_into(module, source, **options)
        with contextlib.closing(Ranks(_dtensors.members(sharded))) as ranks:
            token = _loading.set(ranks)
            try:
                return load_into(module, source, **options)
            finally:
                _loading.reset(token)

    return cast(Function, load_on_all_ranks)


def reading() -> Reading:
    """For the one pass in which a load reads its parameters."""
    ranks = _loading.get()
    return Reading() if ranks is None else _PooledReading(ranks)


class _PooledReading(Reading):
    """A checksum covers a whole tensor. The ranks add up those of their shares, so that none reads another's."""

    def __init__(self, ranks: Ranks) -> None:
        super().__init__()
        self._ranks = ranks

    def settle(self, reader: _native.Reader, whole_storages: bool) -> int:
        for ranges in self._ranks.gather("read its shards", reader.ranges):
            reader.adopt(ranges)
        return self._ranks.gather("check its shards", lambda: reader.finish(whole_storages))[self._ranks.rank]
