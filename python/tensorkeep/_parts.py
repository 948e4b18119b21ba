"""One part of a training step on its way to disk: its tensors, and a pickle that says how they nest."""

import base64
import dataclasses
import json
from typing import Any, Self

from tensorkeep import _arrays, _dtensors, _native, _pickling
from tensorkeep._dtensors import Sharding
from tensorkeep._errors import UnstorableError

VERSION = 2
"""Of a part's nesting. It is 1 where one process saved it."""


@dataclasses.dataclass(frozen=True)
class Shard:
    """Where a rank's tensor lies in the whole, and which ranks hold the rest."""

    shape: tuple[int, ...]
    offsets: tuple[int, ...]
    members: tuple[int, ...]


@dataclasses.dataclass
class Part:
    pickle: bytes
    has_torch: bool
    tensors: list[_native.Tensor]
    """The pickle refers to them by their places, which are their *numbers*."""
    shards: dict[int, Shard]
    dtensors: dict[str, tuple[int, _dtensors.Placements | None]]
    """The number and placements of each, by its path."""

    @classmethod
    def of(cls, name: str, state: object, copy: bool) -> Self:
        shardings: dict[int, Sharding] = {}

        def describe(_: str, tensor: Any) -> _native.Tensor:
            sharding, shard = Sharding.of(tensor), _arrays.describe(_dtensors.local(tensor))
            if [end - start for start, end in sharding.bounds()] != shard.shape:
                raise TypeError("its shard's shape doesn't match its placements")
            shardings[id(shard)] = sharding
            return shard

        try:
            state, described = _dtensors.with_stand_ins(state, describe)
            pickled = _pickling.pickled_to_resume(state)
        except UnstorableError as error:
            raise UnstorableError(f"in the part `{name}`, {error}") from error.__cause__
        numbers = {id(tensor): number for number, tensor in enumerate(pickled.tensors)}
        meshes = {sharding.mesh for sharding in shardings.values()}
        members = {mesh: tuple(sorted(mesh.mesh.flatten().tolist())) for mesh in meshes}
        shards, dtensors = {}, {}
        for path, tensor in described.items():
            number, sharding = numbers[id(tensor)], shardings[id(tensor)]
            offsets = tuple(start for start, _ in sharding.bounds())
            shards[number] = Shard(sharding.shape, offsets, members[sharding.mesh])
            dtensors[path] = number, sharding.stored_placements()
        tensors = _native.snapshot(pickled.tensors) if copy else pickled.tensors
        return cls(pickled.bytes, pickled.has_torch, tensors, shards, dtensors)

    def checkpoint(self) -> _native.Checkpoint:
        """Its values, and all its tensors under their dotted names, each with its number as its id."""
        tensors = [tensor.with_id(number) for number, tensor in enumerate(self.tensors)]
        checkpoint = _native.Checkpoint.from_pickle(self.pickle, tensors, self.has_torch)
        named = {tensor.id for tensor in checkpoint.tensors()}
        return checkpoint.extended([(f"(unnamed).{t.id}", t) for t in tensors if t.id not in named], {})

    def nesting(self) -> dict[str, Any]:
        """All but where the tensors are."""
        nesting = {"torch": self.has_torch, "pickle": base64.b64encode(self.pickle).decode()}
        return nesting | ({"dtensors": self.dtensors} if self.dtensors else {})

    def whole(self, name: str) -> tuple[str, _native.Checkpoint, str]:
        """For a process that saves alone."""
        for path, (number, _) in self.dtensors.items():
            if list(self.shards[number].shape) != self.tensors[number].shape:
                cure = "all ranks must save it together"
                raise UnstorableError(f"in the part `{name}`, `{path}` is one shard of a DTensor; {cure}")
        return name, self.checkpoint(), json.dumps({"version": 1, "tensors": len(self.tensors), **self.nesting()})
