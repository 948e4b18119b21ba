"""A nested state as a pickle, with its tensors set aside for the library to write."""

import collections
import dataclasses
import datetime
import io
import pickle
from collections.abc import Hashable
from typing import Any

from tensorkeep import _arrays, _generators, _makers, _members, _memory, _native, _objects
from tensorkeep._checkpoint import Checkpoint, Tensor
from tensorkeep._errors import UnstorableError
from tensorkeep._inert import Inert
from tensorkeep._inert_pickler import InertPickler

# What `torch.save` uses, and the only one that `weights_only=True` reads.
PROTOCOL = 2
REFUSALS = (pickle.PicklingError, TypeError, AttributeError, ValueError, RuntimeError)


class _MetInert(Exception):
    pass


class Pickled(pickle.Pickler):
    """With `keeps_arrays`, NumPy's arrays stay in the pickle, as `torch.save` leaves them.

    A `nested` one will be loaded as objects, so a generator, date or dataclass that wouldn't come back is refused.
    """

    def __init__(self, state: object, nested: bool, keeps_arrays: bool = False) -> None:
        self._file = io.BytesIO()
        super().__init__(self._file, PROTOCOL)
        self.tensors: list[_native.Tensor] = []
        self.has_torch = self.has_numpy = False
        # Whether it holds a dataclass or an inert object, whose code expects its arrays as they were.
        self.has_classes = False
        # Whether it holds more than tensors, plain values and containers.
        self.has_objects = False
        self._is_nested, self._keeps_arrays = nested, keeps_arrays
        # Each holds its tensor too, so that no other gets its address.
        self._numbers: dict[Hashable, tuple[int, object]] = {}
        self._generator_arrays: dict[int, object] = {}
        try:
            self.dump(state)
        except _MetInert:
            self._file, self.tensors, self._numbers = io.BytesIO(), [], {}
            self.has_classes = self.has_objects = True
            InertPickler(self._file, PROTOCOL, self).dump(state)

    @property
    def bytes(self) -> bytes:
        return self._file.getvalue()

    def persistent_id(self, value: Any) -> tuple[int, bool] | None:
        if type(value) in (str, int, float, bool, tuple, list, dict):
            return None
        if isinstance(value, Inert):
            raise _MetInert
        if isinstance(value, Checkpoint):
            raise TypeError("it is an open checkpoint; pass `dict` of it")
        if id(value) in self._generator_arrays or not self._is_set_aside(value):
            return None
        identity = _arrays.identity(value)
        if identity not in self._numbers:
            self._numbers[identity] = len(self.tensors), value
            self.tensors.append(_arrays.describe(value))
        return self._numbers[identity][0], getattr(value, "requires_grad", False)

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if kind is collections.OrderedDict or value is collections.OrderedDict:
            return NotImplemented
        self.has_objects = True
        self.has_torch |= kind.__module__ in ("torch", "torch._C", "torch.torch_version")
        self.has_classes |= dataclasses.is_dataclass(kind)
        if self._is_nested and (cure := _makers.why_not_made(value)):
            raise TypeError(f"a {kind.__name__} can be restored only by running its code; {cure}")
        if kind in (datetime.datetime, datetime.time):
            return value.__reduce_ex__(4)  # Older protocols lose which of a repeated hour it is in.
        if _generators.is_numpy(value):
            reduced = value.__reduce_ex__(PROTOCOL)
            self._keep_arrays(reduced[2:])
            return reduced
        return NotImplemented

    def _keep_arrays(self, state: object) -> None:
        """A generator takes its state only as NumPy's arrays, so those never become tensors."""
        if _arrays.is_numpy(state):
            self._generator_arrays[id(state)] = state
        elif isinstance(state, dict | tuple):
            for _, member in _members.members(state):
                self._keep_arrays(member)

    def as_loaded(self) -> Any:
        """What a load of it would give. No tensor is read."""
        tensors = [tensor.with_id(number) for number, tensor in enumerate(self.tensors)]
        objects = _native.Checkpoint.from_pickle(self.bytes, tensors, False).objects()
        assert objects
        return _objects.rehearse(*objects, [value for _, value in self._numbers.values()], self.has_torch)

    def _is_set_aside(self, value: Any) -> bool:
        if _arrays.is_torch(value):
            import torch

            self.has_torch = True
            _arrays.check_torch(value)
            # These pickle as calls around plain tensors, or around none.
            return not (isinstance(value, torch.nn.Parameter) or value.is_meta or value.layout != torch.strided)
        if type(value).__module__ == "torch.storage":
            raise TypeError("it is a storage; save a tensor that views it")
        if _arrays.is_numpy(value) and value.dtype.kind in "biufc" and value.dtype.isbuiltin != 2:
            self.has_numpy = True
            return not self._keeps_arrays
        return _arrays.is_numpy(value) or _arrays.is_jax(value) or isinstance(value, Tensor | _native.Tensor)


@_memory.collector_paused()
def pickled(state: object, nested: bool, is_file: bool = True) -> Pickled:
    """In a `nested` state that has PyTorch's tensors, NumPy's arrays stay arrays. Otherwise they are tensors too.

    A file gives its tensors back as PyTorch's, so there they also stay arrays beside the instances of classes.
    """
    try:
        result = Pickled(state, nested)
        keeps_arrays = nested and result.has_numpy and (result.has_torch or (is_file and result.has_classes))
        return Pickled(state, nested, keeps_arrays=True) if keeps_arrays else result
    except REFUSALS as error:
        path = ".".join(_path_to_refusal(state, nested, set()))
        raise UnstorableError(f"{f'`{path}`' if path else 'the state'} can't be saved: {error}") from error


def pickled_to_resume(state: object) -> Pickled:
    """Refuses a state of which a load would give anything back inert, since no run could go on from that."""
    result = pickled(state, nested=True, is_file=False)
    if result.has_objects and (found := _members.find_inert(result.as_loaded())):
        path, kind = found
        why = f"a {kind!r} can be restored only by running its code; save plain values or a dataclass in its place"
        raise UnstorableError(f"{f'`{path}`' if path else 'the state'} can't be saved: {why}")
    return result


def _path_to_refusal(value: object, nested: bool, ancestors: set[int]) -> list[str]:
    ancestors.add(id(value))
    for key, member in _members.members(value):
        # What leads back to an ancestor would fail for that ancestor's sake.
        if id(member) not in ancestors:
            try:
                Pickled(member, nested)
            except REFUSALS:
                return [str(key), *_path_to_refusal(member, nested, ancestors)]
    return []
