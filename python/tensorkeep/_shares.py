"""A training folder that many ranks write. The first holds its lock, and makes a step of their files."""

import collections
import dataclasses
import functools
import json
import math
import os
from collections.abc import Callable, Hashable
from pathlib import Path
from typing import Any, TypeVar

from tensorkeep import _dtypes, _native, _parts
from tensorkeep._background import Background
from tensorkeep._errors import CheckpointError, DamagedError
from tensorkeep._parts import Part, Shard
from tensorkeep._ranks import Ranks

T = TypeVar("T")
Place = tuple[str, str]
"""A stored part, and a tensor's name in it."""


@dataclasses.dataclass
class Offer:
    """A tensor that a rank could write."""

    name: str
    number: int
    dtype: str
    shape: list[int]
    shard: Shard | None
    identity: Hashable
    """Equal on the ranks that hold replicas or shards of the same tensor."""


Offered = dict[str, tuple[dict[str, Any], list[Offer]]]
"""One rank's nesting and tensors of each part."""
Duties = list[tuple[Place, str, int]]
"""What one rank writes: to each place, the tensor of some part that has some number."""


class SharedFolder:
    def __init__(self, folder: str, keep_last: int | None, keep_best: str | None, ranks: Ranks) -> None:
        self._ranks, self._background, self._process = ranks, Background(), os.getpid()
        self._failed_removals: list[str] = []
        self._is_open = True

        def lock() -> None:
            # It is slow to import, which had better not hold up training from the background.
            import torch.distributed.checkpoint  # noqa: F401

            self._lead = _native.Checkpointer(folder, keep_last, keep_best)

        def join() -> None:
            self._own = _native.Rank(folder, ranks.rank)

        try:
            ranks.gather(f"open {folder if '://' in folder else Path(folder).absolute()}", lambda: None)
            ranks.from_first("lock the folder", lock)
            ranks.gather("open the folder", join)
        except BaseException:
            self.close()
            raise

    def save(self, step: int, prepare: Callable[[], dict[str, Part]], metric: float | None, background: bool) -> None:
        # In the foreground, so that all ranks raise from the same call, and stay in step if they go on.
        parts: dict[str, Part] = {}
        calls = self._ranks.gather("save", lambda: parts.update(prepare()) or (step, sorted(parts)))
        for rank, call in enumerate(calls):
            if call != calls[0]:
                raise CheckpointError(
                    f"all ranks must save one step and its parts: 0 has {calls[0]}, and {rank} {call}"
                )
        write = functools.partial(self._write, step, parts, metric)
        if background:
            self._background.start(write)
        else:
            write()

    def _write(self, step: int, parts: dict[str, Part], metric: float | None) -> None:
        ranks = self._ranks
        checkpoints: dict[str, _native.Checkpoint] = {}
        nestings: dict[str, str] = {}
        shares: list[tuple[str, _native.Share]] = []

        def offer() -> Offered:
            checkpoints.update((name, part.checkpoint()) for name, part in parts.items())
            return {name: (part.nesting(), _offers(part, checkpoints[name])) for name, part in parts.items()}

        def plan() -> list[Duties]:
            duties, texts = _plan(offered)
            nestings.update(texts)
            return duties

        def list_files() -> str:
            shares.extend(_shares(duties[ranks.rank], parts, checkpoints if ranks.rank == 0 else {}))
            return self._own.files(shares, nestings or None)

        try:
            offered = ranks.gather("describe its shards", offer)
            duties = ranks.from_first("plan the save", plan)
            listed = ranks.gather("list its files", list_files)
            folder = ranks.from_first("start the step", lambda: self._lead.reserve(step, metric, listed))
            written = ranks.gather("write its shards", lambda: self._own.write(folder, shares, nestings or None))
            self._failed_removals += ranks.from_first("commit the step", lambda: self._lead.commit(folder, written))
        except BaseException as error:
            # Without a connection, some rank may still be writing. The next checkpointer then clears up.
            if ranks.rank == 0 and not isinstance(error, ConnectionError):
                self._lead.abandon()
            raise

    def find(self, best: bool, read: Callable[[dict[str, Any]], T]) -> tuple[T | None, list[str]]:
        """What `read` makes of the first step in which no rank meets damage, and the damage in those before it."""
        passed_over: list[str] = []
        results: list[T] = []

        def attempt(folder: str) -> str | None:
            results.clear()
            try:
                results.append(read(self._own.unread_step(folder)))
            except DamagedError as error:
                return str(error) if folder in str(error) else f"{folder}: {error}"
            return None

        for folder in self._ranks.from_first("list the steps", lambda: self._lead.step_folders(best)):
            damage = self._ranks.gather(f"read {folder}", functools.partial(attempt, folder))
            if not any(damage):
                return results[0], passed_over
            passed_over.append(next(filter(None, damage)))
        if passed_over:
            raise DamagedError(passed_over[0])
        return None, []

    def wait(self) -> list[str]:
        """Returns why old steps could not be removed."""
        if os.getpid() != self._process:
            raise ValueError("the checkpointer belongs to the process that this one was forked from")
        if not self._is_open:
            raise ValueError("the checkpointer is closed")
        self._background.wait()
        failures, self._failed_removals = self._failed_removals, []
        return failures

    def close(self) -> list[str]:
        """It waits for this rank's last save, and for no other call: the others may be waiting for a gradient."""
        self._is_open = False
        try:
            self._background.finish()
        finally:
            if hasattr(self, "_lead"):
                self._lead.close()
            self._ranks.close()
        return self._failed_removals


def _offers(part: Part, checkpoint: _native.Checkpoint) -> list[Offer]:
    # Nothing says whether a plain tensor is a replica, as DDP's weights are, or a rank's own, as a sampler's state is.
    plain = [number for number in range(len(part.tensors)) if number not in part.shards]
    hashes = dict(zip(plain, _native.fingerprints([part.tensors[number] for number in plain]), strict=True))
    offers = []
    for tensor in checkpoint.tensors():
        if (number := tensor.id) is None:
            continue
        shard = part.shards.get(number)
        content = (shard.shape, shard.members) if shard else (tuple(tensor.shape), hashes[number])
        offers.append(Offer(tensor.name, number, tensor.dtype, tensor.shape, shard, (tensor.dtype, content)))
    return offers


def _plan(offered: list[Offered]) -> tuple[list[Duties], dict[str, str]]:
    """Who writes what, and each part's nesting. A tensor unlike the first rank's goes in the part `rank-N`."""
    places: dict[tuple[str, str], dict[Hashable, Place]] = collections.defaultdict(dict)
    candidates: list[dict[Place, tuple[str, Offer]]] = [{} for _ in offered]
    variants: dict[str, list[str]] = collections.defaultdict(list)
    for rank, parts in enumerate(offered):
        for part, (nesting, offers) in parts.items():
            by_number: dict[int, Place] = {}
            for offer in offers:
                known = places[part, offer.name]
                new = (f"rank-{rank}", f"{part}.{offer.name}") if known else (part, offer.name)
                place = known.setdefault(offer.identity, new)
                by_number.setdefault(offer.number, place)
                candidates[rank][place] = part, offer
            variants[part].append(json.dumps(nesting | {"tensors": [by_number[n] for n in range(len(by_number))]}))

    nestings = {stored: "" for own in candidates for stored, _ in own}
    for part, texts in variants.items():
        distinct = list(dict.fromkeys(texts))
        of_ranks = {"ranks": list(map(distinct.index, texts)), "variants": list(map(json.loads, distinct))}
        nestings[part] = json.dumps({"version": _parts.VERSION, **of_ranks})
    chosen = zip(candidates, _without_replicas(candidates), strict=True)
    return [[(place, own[place][0], own[place][1].number) for place in kept] for own, kept in chosen], nestings


def _without_replicas(candidates: list[dict[Place, tuple[str, Offer]]]) -> list[list[Place]]:
    """PyTorch's planner spreads replicas over their ranks, and checks that shards cover their tensor."""
    import torch
    from torch.distributed.checkpoint import DefaultSavePlanner, SavePlan, WriteItem
    from torch.distributed.checkpoint.metadata import ChunkStorageMetadata, MetadataIndex, TensorProperties
    from torch.distributed.checkpoint.planner import TensorWriteData, WriteItemType

    def item(place: Place, offer: Offer) -> Any:
        shard = offer.shard or Shard(tuple(offer.shape), (0,) * len(offer.shape), ())
        chunk = ChunkStorageMetadata(torch.Size(shard.offsets), torch.Size(offer.shape))
        data = TensorWriteData(chunk, TensorProperties(_dtypes.for_torch(offer.dtype)), torch.Size(shard.shape))
        return WriteItem(MetadataIndex("/".join(place), shard.offsets), WriteItemType.SHARD, tensor_data=data)

    def is_idle(offer: Offer) -> bool:
        return offer.shard is not None and math.prod(offer.shape) == 0 < math.prod(offer.shard.shape)

    plans = [SavePlan([item(place, o) for place, (_, o) in own.items() if not is_idle(o)]) for own in candidates]
    plans, _ = DefaultSavePlanner(flatten_state_dict=False).create_global_plan(plans)
    names = [{item.index.fqn for item in plan.items} for plan in plans]
    return [[place for place in own if "/".join(place) in kept] for own, kept in zip(candidates, names, strict=True)]


def _shares(
    duties: Duties, parts: dict[str, Part], values: dict[str, _native.Checkpoint]
) -> list[tuple[str, _native.Share]]:
    """This rank's files. There is one for each part whose `values` it writes, even with no tensors."""
    tensors: dict[str, list[tuple[str, _native.Tensor]]] = {name: [] for name in values}
    shards: dict[str, dict[str, object]] = collections.defaultdict(dict)
    for (stored, name), part, number in duties:
        tensors.setdefault(stored, []).append((name, parts[part].tensors[number]))
        if shard := parts[part].shards.get(number):
            shards[stored][name] = {"shape": shard.shape, "offsets": shard.offsets}
    return [
        (stored, _native.Share(own, {"shards": json.dumps(shards[stored])}, values.get(stored)))
        for stored, own in tensors.items()
    ]
