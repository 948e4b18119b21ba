"""A saved step, and reading its parts back for this rank."""

import base64
import copy
import json
from collections.abc import Iterator, Mapping
from typing import Any, Self

from tensorkeep import _dtensors, _members, _native, _objects, _parts, _restoring
from tensorkeep._dtensors import Sharding
from tensorkeep._errors import CheckpointError, UnknownNameError
from tensorkeep._ranks import Ranks
from tensorkeep._reading import Destination, Framework
from tensorkeep._restoring import RANDOM_STATE


class Step(Mapping[str, Any]):
    """A saved step, all of which has passed its checksums. Looking up a part reads its state."""

    def __init__(self, fields: dict[str, Any], framework: Framework, ranks: Ranks) -> None:
        self.number: int = fields["number"]
        self.metric: float | None = fields["metric"]
        self._stored: dict[str, _native.Checkpoint] = {name: stored for name, (stored, _) in fields["parts"].items()}
        # One that has no text holds what a rank has of its own in the other parts.
        self._nestings = {name: json.loads(text) for name, (_, text) in fields["parts"].items() if text}
        if any(nesting["version"] > _parts.VERSION for nesting in self._nestings.values()):
            raise CheckpointError(f"step {self.number} needs a newer tensorkeep")
        self.world_size: int = max((len(nesting.get("ranks", [0])) for nesting in self._nestings.values()), default=1)
        """How many ranks saved it."""
        self._framework, self._ranks = framework, ranks
        self._rank, self._is_resized = ranks.rank, ranks.count != self.world_size
        self._meshes: list[Any] = []

    def __getitem__(self, name: str) -> Any:
        return self._read(name, None)

    def __contains__(self, name: object) -> bool:
        return name in self._nestings

    def __iter__(self) -> Iterator[str]:
        return (name for name in self._nestings if name != RANDOM_STATE)

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __repr__(self) -> str:
        return f"<tensorkeep.Step {self.number}: {', '.join(self)}>"

    def of_rank(self, rank: int) -> Self:
        """The step as one of the ranks saved it, for the parts in which they differ."""
        if not 0 <= rank < self.world_size:
            raise ValueError(f"step {self.number} was saved by {self.world_size} ranks, and has no rank {rank}")
        step = copy.copy(self)
        step._rank, step._is_resized = rank, False
        return step

    def restore(self, **parts: Any) -> None:
        """Gives each object its part, by `load_state_dict`, and then sets the random generators as they were.

        If one part doesn't fit, on any rank, all are left as they were.
        """
        states: dict[str, Any] = {}
        self._ranks.gather(f"read step {self.number}", lambda: states.update(self._states_for(parts)))
        _restoring.restore(parts, states, self._ranks)

    def _states_for(self, parts: dict[str, Any]) -> dict[str, Any]:
        targets = {name: _restoring.Target(part) for name, part in parts.items()}
        self._meshes = list(dict.fromkeys(mesh for target in targets.values() for mesh in target.meshes()))
        states = {name: self._read(name, target) for name, target in targets.items()}
        for name, state in states.items():
            _members.refuse_inert(state, name, "if it is a dataclass, import its module first")
        # A rank that is new keeps its own seed, or it would draw the same numbers as another.
        if self._rank < self.world_size:
            states[RANDOM_STATE] = self.of_rank(self._rank)[RANDOM_STATE]
        return states

    def _check_others(self, parts: dict[str, Any]) -> None:
        """Reads this rank's turn of the tensors that restoring these parts doesn't."""
        others = [tensor for name, stored in self._stored.items() if name not in parts for tensor in stored.tensors()]
        _native.check(others[self._ranks.rank :: self._ranks.count])

    def _read(self, name: str, target: _restoring.Target | None) -> Any:
        nesting, tensors = self._as_this_rank_saved(name, target)
        pickle = base64.b64decode(nesting["pickle"])
        shardings: dict[str, Sharding] = {}
        if target or _dtensors.are_in_use():
            whole = [tensor.with_id(number) for number, tensor in enumerate(tensors)]
            flat = _native.Checkpoint.from_pickle(pickle, whole, False)
            numbers = {tensor.name: tensor.id for tensor in flat.tensors() if tensor.id is not None}
            places = {path: (number, None) for path, number in numbers.items()} | nesting.get("dtensors", {})
            for path, (number, placements) in places.items():
                if sharding := self._sharding(path, whole[number].shape, placements, target):
                    shardings[path], tensors[number] = sharding, whole[number].slice(sharding.bounds())
            fits = target and not flat.values() and target.has_shapes({p: whole[n].shape for p, n in numbers.items()})
            if target and fits and (refill := target.refill({path: tensors[n] for path, n in numbers.items()})):
                # One process has read all of the step already, to find a sound one.
                if self._ranks.count > 1:
                    refill.check()
                return refill
        objects = _native.Checkpoint.from_pickle(pickle, tensors, False).objects()
        assert objects
        state = _objects.rebuild(*objects, Destination("torch" if nesting["torch"] else self._framework))
        if not shardings:
            return state
        return _dtensors.replaced(
            state, lambda path, shard: shardings[path].wrap(shard) if path in shardings else shard
        )

    def _sharding(
        self, path: str, shape: list[int], saved: _dtensors.Placements | None, target: _restoring.Target | None
    ) -> Sharding | None:
        """Like the tensor whose place it takes. Failing that as it was saved, on the mesh of the restored parts."""
        like = target.tensor_at(path, shape) if target else None
        if like is not None:
            return Sharding.of(like, shape) if _dtensors.is_dtensor(like) else None
        meshes = [mesh for mesh in self._meshes if saved is not None and mesh.ndim == len(saved)]
        return Sharding.restored(meshes[0], saved, shape) if saved is not None and len(meshes) == 1 else None

    def _as_this_rank_saved(
        self, name: str, target: _restoring.Target | None
    ) -> tuple[dict[str, Any], list[_native.Tensor]]:
        """A part's nesting, and its tensors by their numbers. They are whole, and yet to be read."""
        if name not in self._nestings:
            raise UnknownNameError(f"step {self.number} has no part `{name}`, only {', '.join(self)}")
        nesting = self._nestings[name]
        if nesting["version"] == 1:
            by_number = {tensor.id: tensor for tensor in self._stored[name].tensors()}
            return nesting, [by_number[number] for number in range(nesting["tensors"])]
        variants = nesting["variants"]
        if self._is_resized and len(variants) > 1 and not (target and target.tolerates(_differing(name, variants))):
            raise CheckpointError(
                f"the {self.world_size} ranks that saved step {self.number} differ in `{name}`, so it can't be "
                f"given to {self._ranks.count}; resume without it, and take it from `step.of_rank(rank)[{name!r}]`"
            )
        own = variants[nesting["ranks"][self._rank if self._rank < self.world_size else 0]]
        return own, [self._stored[part].tensor(stored_name) for part, stored_name in own["tensors"]]


def _differing(name: str, variants: list[dict[str, Any]]) -> set[str]:
    """The paths of the tensors that some rank has of its own."""
    places = (place for variant in variants for place in variant["tensors"])
    return {stored_name.removeprefix(f"{name}.") for part, stored_name in places if part != name}
