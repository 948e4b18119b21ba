"""Tensors that an iterator makes one at a time, as a save reaches them."""

import sys
import tempfile
import threading
from collections.abc import Iterable, Mapping, Sequence
from typing import IO, Any

from tensorkeep import _arrays, _dtypes, _native
from tensorkeep._errors import CheckpointError, UnstorableError
from tensorkeep._reading import Reading

Shapes = Mapping[str, tuple[object, Sequence[int]]]
"""The type and shape of each tensor, by name."""


class Stream:
    """A format may want its tensors in another order than they come in. Those that come early wait in `spill`."""

    def __init__(self, pairs: Iterable[tuple[str, Any]], shapes: Shapes) -> None:
        self._pairs = iter(pairs)
        self._declared = {name: (_dtypes.code(dtype), list(shape)) for name, (dtype, shape) in shapes.items()}
        self._to_come = set(shapes)
        self._spill: IO[bytes] | None = None
        self._spilled: dict[str, tuple[int, int]] = {}
        self._lock = threading.Lock()
        # The iterator runs on other threads, whose streams don't wait for what the caller has queued on its own.
        if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
            _arrays.synchronize(torch.device("cuda"))

    def tensors(self) -> dict[str, _native.Tensor]:
        def later(name: str) -> _native.Tensor:
            return _native.Tensor.on_demand(lambda: self._take(name), *self._declared[name])

        return {name: later(name) for name in self._declared}

    def close(self) -> None:
        if self._spill:
            self._spill.close()

    def _take(self, wanted: str) -> _native.Tensor:
        with self._lock:
            while wanted not in self._spilled:
                name, tensor = self._next(wanted)
                if name == wanted:
                    self._check_end()
                    return tensor
                self._set_aside(name, tensor)
            assert self._spill
            start, size = self._spilled[wanted]
            self._spill.seek(start)
            return _native.Tensor.over(self._spill.read(size), *self._declared[wanted], None)

    def _next(self, wanted: str) -> tuple[str, _native.Tensor]:
        if (pair := next(self._pairs, None)) is None:
            raise CheckpointError(f"the iterator ended without `{wanted}`")
        name, value = pair
        try:
            tensor = _arrays.describe(value)
        except TypeError as error:
            raise UnstorableError(f"`{name}` can't be saved: {error}") from error
        if name not in self._to_come:
            raise CheckpointError(f"the iterator gave `{name}` twice, or `shapes` lacks it")
        if (tensor.dtype, tensor.shape) != self._declared[name]:
            raise CheckpointError(f"`{name}` is {tensor.dtype} {tensor.shape}, not {self._declared[name]} as declared")
        self._to_come.remove(name)
        return name, tensor

    def _check_end(self) -> None:
        """Once no tensor with values is still to come, nothing else will ask the iterator for more."""
        if all(0 in self._declared[name][1] for name in self._to_come):
            for name, _ in self._pairs:
                if name not in self._to_come:
                    raise CheckpointError(f"the iterator gave `{name}` twice, or `shapes` lacks it")

    def _set_aside(self, name: str, tensor: _native.Tensor) -> None:
        reading = Reading()
        content = reading.into_bytes(tensor)
        reading.finish()
        self._spill = self._spill or tempfile.TemporaryFile()  # noqa: SIM115
        self._spilled[name] = self._spill.seek(0, 2), len(content)
        self._spill.write(content)
