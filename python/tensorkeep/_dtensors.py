"""DTensors: which box of a tensor this rank holds. PyTorch works that out, and this module only asks."""

import copy
import dataclasses
import sys
from collections.abc import Callable, Hashable
from typing import Any, Self

from tensorkeep import _arrays, _native
from tensorkeep._errors import UnstorableError

Placements = list[int | None]
"""As stored: for each axis of a mesh, the tensor's axis that is sharded over it, or None if it is replicated."""


def are_in_use() -> bool:
    return "torch.distributed.tensor" in sys.modules


def is_dtensor(value: object) -> bool:
    return isinstance(value, getattr(sys.modules.get("torch.distributed.tensor"), "DTensor", ()))


def local(tensor: Any) -> Any:
    """This rank's shard of a DTensor, or any other tensor itself."""
    return tensor._local_tensor if is_dtensor(tensor) else tensor


def members(tensors: list[Any]) -> list[int]:
    """The global ranks of their meshes."""
    meshes = {tensor.device_mesh for tensor in tensors}
    return sorted({rank for mesh in meshes for rank in mesh.mesh.flatten().tolist()})


@dataclasses.dataclass(frozen=True)
class Sharding:
    """How a tensor is spread over a mesh."""

    mesh: Any
    placements: tuple[Any, ...]
    shape: tuple[int, ...]

    @classmethod
    def of(cls, tensor: Any, shape: list[int] | None = None) -> Self:
        return cls(tensor.device_mesh, tuple(tensor.placements), tuple(tensor.shape if shape is None else shape))

    @classmethod
    def restored(cls, mesh: Any, stored: Placements, shape: list[int]) -> Self:
        from torch.distributed.tensor import Replicate, Shard

        return cls(mesh, tuple(Replicate() if axis is None else Shard(axis) for axis in stored), tuple(shape))

    def stored_placements(self) -> Placements | None:
        """None if one is of a rarer kind."""
        from torch.distributed.tensor import Replicate, Shard

        if any(type(placement) not in (Replicate, Shard) for placement in self.placements):
            return None
        return [getattr(placement, "dim", None) for placement in self.placements]

    def bounds(self) -> list[tuple[int, int]]:
        """Where this rank's shard starts and ends on each axis."""
        from torch.distributed.tensor._utils import compute_local_shape_and_global_offset

        if self.mesh.get_coordinate() is None:
            raise TypeError("this rank is not in its mesh")
        if any(placement.is_partial() for placement in self.placements):
            raise TypeError("it holds partial sums; `redistribute` it first")
        if not self._is_one_box():
            raise TypeError("its shards interleave; `redistribute` it first")
        sizes, offsets = compute_local_shape_and_global_offset(self.shape, self.mesh, self.placements)
        return [(start, start + size) if size else (0, 0) for start, size in zip(offsets, sizes, strict=True)]

    def _is_one_box(self) -> bool:
        """FSDP over tensor parallelism has a strided shard, which the later shards of that axis make whole."""
        for place, placement in enumerate(self.placements):
            pieces = getattr(placement, "split_factor", 1)
            for later, other in enumerate(self.placements[place + 1 :], place + 1):
                if pieces > 1 and getattr(other, "dim", None) == placement.dim:
                    pieces /= self.mesh.size(later)
            if pieces > 1:
                return False
        return True

    def wrap(self, shard: Any) -> Any:
        import torch
        from torch.distributed.tensor import DTensor

        like = torch.empty(self.shape, device="meta")
        result = DTensor.from_local(shard.detach(), self.mesh, self.placements, shape=like.shape, stride=like.stride())
        return result.requires_grad_(shard.requires_grad)


def share_of(tensor: _native.Tensor, parameter: Any) -> _native.Tensor:
    """What this rank must read of a whole tensor to fill a parameter."""
    return tensor.slice(Sharding.of(parameter).bounds()) if is_dtensor(parameter) else tensor


def like(parameter: Any, value: Any) -> Any:
    """The parameter's new value, from its shard or from the whole."""
    if not is_dtensor(parameter):
        return value
    sharding = Sharding.of(parameter)
    if value.shape != local(parameter).shape:
        value = value[tuple(slice(*bounds) for bounds in sharding.bounds())].clone()
    return sharding.wrap(value)


def replaced(state: Any, replace: Callable[[str, Any], Any], path: str = "", above: tuple[int, ...] = ()) -> Any:
    """Gives `replace` each tensor in nested dicts, lists and tuples, with its path. Only what changes is copied."""
    if _arrays.is_torch(state):
        return replace(path, state)
    if not isinstance(state, dict | list | tuple) or id(state) in above:
        return state
    changes = {}
    for key, old in state.items() if isinstance(state, dict) else enumerate(state):
        if type(old) not in (int, float, str):
            new = replaced(old, replace, f"{path}.{key}" if path else str(key), (*above, id(state)))
            if new is not old:
                changes[key] = new
    if not changes:
        return state
    if isinstance(state, tuple):
        items = [changes.get(place, old) for place, old in enumerate(state)]
        return getattr(state, "_make", type(state))(items)
    result = copy.copy(state)
    for key, new in changes.items():
        result[key] = new
    return result


def tensors_in(state: object) -> dict[str, Any]:
    """By their dotted paths."""
    found: dict[str, Any] = {}

    def note(path: str, tensor: Any) -> Any:
        found[path] = tensor
        return tensor

    replaced(state, note)
    return found


def with_stand_ins(state: object, describe: Callable[[str, Any], _native.Tensor]) -> tuple[Any, dict[str, Any]]:
    """A state in which each DTensor is saved as `describe` says, and those descriptions by their paths."""
    if not are_in_use():
        return state, {}
    import torch

    stand_ins: dict[Hashable, Any] = {}
    described: dict[str, _native.Tensor] = {}

    def stand_in(path: str, tensor: Any) -> Any:
        if not is_dtensor(tensor):
            return tensor
        tie = _arrays.identity(local(tensor))
        if tie not in stand_ins:
            stand_ins[tie] = torch.empty(0, device="cpu", requires_grad=tensor.requires_grad)
            try:
                setattr(stand_ins[tie], _arrays.SAVED_AS, describe(path, tensor))
            except TypeError as error:
                raise UnstorableError(f"`{path}` can't be saved: {error}") from error
        described[path] = getattr(stand_ins[tie], _arrays.SAVED_AS)
        return stand_ins[tie]

    return replaced(state, stand_in), described
