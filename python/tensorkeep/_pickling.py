"""A nested state as a pickle, with its tensors set aside for the library to write."""

import io
import pickle
from collections.abc import Hashable, Iterable, Mapping
from typing import Any

from tensorkeep import _arrays, _native
from tensorkeep._checkpoint import Tensor
from tensorkeep._errors import UnstorableError
from tensorkeep._inert import Inert

# What `torch.save` uses, and the only one that `weights_only=True` reads.
PROTOCOL = 2
REFUSALS = (pickle.PicklingError, TypeError, AttributeError, ValueError, RuntimeError)


class Pickled(pickle.Pickler):
    """With `keeps_arrays`, NumPy's arrays stay in the pickle, as `torch.save` leaves them."""

    def __init__(self, state: object, keeps_arrays: bool = False) -> None:
        self._file = io.BytesIO()
        super().__init__(self._file, PROTOCOL)
        self.tensors: list[_native.Tensor] = []
        self.has_torch = self.has_numpy = False
        self._keeps_arrays = keeps_arrays
        # Each holds its tensor too, so that no other gets its address.
        self._numbers: dict[Hashable, tuple[int, object]] = {}
        self.dump(state)

    @property
    def bytes(self) -> bytes:
        return self._file.getvalue()

    def persistent_id(self, value: Any) -> tuple[int, bool] | None:
        if type(value) in (str, int, float, bool, tuple, list, dict):
            return None
        if isinstance(value, Inert):
            cure = "leave it out, or change the file with `tensorkeep edit`, which keeps it"
            raise TypeError(f"it stands for a {value.__python_class__!r}, whose class was not loaded; {cure}")
        if not self._is_set_aside(value):
            return None
        identity = _arrays.identity(value)
        if identity not in self._numbers:
            self._numbers[identity] = len(self.tensors), value
            self.tensors.append(_arrays.describe(value))
        return self._numbers[identity][0], getattr(value, "requires_grad", False)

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


def pickled(state: object, nested: bool) -> Pickled:
    """In a `nested` file that has PyTorch's tensors, NumPy's arrays stay arrays. Otherwise they are tensors too."""
    try:
        result = Pickled(state)
        return Pickled(state, keeps_arrays=True) if nested and result.has_torch and result.has_numpy else result
    except REFUSALS as error:
        path = ".".join(_path_to_refusal(state, set()))
        raise UnstorableError(f"{f'`{path}`' if path else 'the state'} can't be saved: {error}") from error


def _path_to_refusal(value: object, ancestors: set[int]) -> list[str]:
    ancestors.add(id(value))
    for key, member in _members(value):
        # What leads back to an ancestor would fail for that ancestor's sake.
        if id(member) not in ancestors:
            try:
                Pickled(member)
            except REFUSALS:
                return [str(key), *_path_to_refusal(member, ancestors)]
    return []


def _members(value: object) -> Iterable[tuple[object, object]]:
    if isinstance(value, Inert) or _arrays.is_torch(value):
        return ()
    if isinstance(value, Mapping):
        return value.items()
    if isinstance(value, list | tuple):
        return enumerate(value)
    return () if isinstance(value, type) else getattr(value, "__dict__", {}).items()
