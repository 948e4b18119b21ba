"""The source of a load, as `load_state_dict` sees it: tensors for the slots, and entries for anything else."""

import dataclasses
import functools
import os
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from tensorkeep import _checkpoint, _native, _objects, _pickling, _renaming
from tensorkeep._checkpoint import Checkpoint
from tensorkeep._reading import Reading
from tensorkeep._rules import Rules
from tensorkeep._transformers import Writer

VERSIONS = "_metadata"
"""The attribute in which a state dict keeps the version of each module that saved into it."""
Entries = dict[str, Callable[[], Any]]
"""Values by their paths, each to be made when it is called."""


@dataclasses.dataclass
class State:
    checkpoint: _native.Checkpoint
    """Without the tensors that are in the entries."""
    entries: Entries
    versions: Callable[[], Any]
    writer: Writer | None
    is_borrowed: bool


def of(
    source: Any,
    rules: Rules | None,
    allow: _checkpoint.Allow,
    keys: list[str],
    wants_versions: bool,
    mmap: bool = False,
) -> State:
    """`keys` are those of the module's state that are not slots."""
    leaves = {key.rpartition(".")[2] for key in keys}
    found: Entries = {}
    writer: Writer | None = "save_pretrained" if _is_in_model_folder(source) else None
    if is_borrowed := isinstance(source, Mapping) and not isinstance(source, Checkpoint):
        pickled = _pickling.pickled(_without_entries(source, "", leaves, found), nested=False)
        source = Checkpoint(_native.Checkpoint.from_pickle(pickled.bytes, pickled.tensors, pickled.has_torch), "state")
        writer = "state_dict"
    checkpoint = _checkpoint.open(source, rules=rules, allow=allow, mmap=mmap)
    native = checkpoint._native
    if not keys and not wants_versions:
        return State(native, {}, lambda: None, writer, is_borrowed)

    if not is_borrowed and (objects := checkpoint._opened.objects()):
        found = dict(_entries_in_file(*objects, leaves))
    # A tensor goes through the rules itself.
    found = _renamed({path: make for path, make in found.items() if not checkpoint._opened.contains(path)}, checkpoint)
    entries = {key: found[key] for key in keys if key in found}
    entries |= {key: functools.partial(_read_one, native, key) for key in keys if native.contains(key)}
    insides = tuple(f"{key}." for key in entries)
    if taken := [name for name in native.names() if name in entries or name.startswith(insides)]:
        native = native.apply(_renaming.rules_for(native.names(), dict.fromkeys(taken))._native)
    return State(native, entries, found.get(VERSIONS, lambda: None), writer, is_borrowed)


def read(checkpoint: _native.Checkpoint, names: list[str]) -> dict[str, Any]:
    reading = Reading()
    values = {name: reading.into_torch(checkpoint.tensor(name)) for name in names}
    reading.finish()
    return values


def _read_one(checkpoint: _native.Checkpoint, name: str) -> Any:
    return read(checkpoint, [name])[name]


def _is_in_model_folder(source: object) -> bool:
    if isinstance(source, Checkpoint):
        source = source._location
    if not isinstance(source, str | os.PathLike):
        return False
    path = Path(source)
    folder = path.parent if path.name == "model.safetensors" else path
    return os.fspath(source).startswith("hf://") or (folder / "config.json").is_file()


def _without_entries(state: Mapping[Any, Any], prefix: str, leaves: set[str], found: Entries) -> dict[Any, Any]:
    """Moves to `found` the values whose keys end in one of `leaves`. They need not be fit to pickle."""
    if hasattr(state, VERSIONS):
        found[prefix + VERSIONS] = functools.partial(getattr, state, VERSIONS)
    rest = {}
    for key, value in state.items():
        if str(key).rpartition(".")[2] in leaves:
            found[f"{prefix}{key}"] = functools.partial(state.__getitem__, key)
            # Another module may have a parameter whose name ends alike.
            if not _is_plain_tensor(value):
                continue
        is_nested = isinstance(value, Mapping)
        rest[key] = _without_entries(value, f"{prefix}{key}.", leaves, found) if is_nested else value
    return rest


def _is_plain_tensor(value: Any) -> bool:
    import torch

    return isinstance(value, torch.Tensor) and not value.is_quantized


def _entries_in_file(root: int, described: list[Any], leaves: set[str]) -> Iterator[tuple[str, Callable[[], Any]]]:
    """The same in the nested dicts of a pickle, of which nothing else is read."""

    def call_at(place: int | None) -> _objects.Call | None:
        found = None if place is None else described[place]
        return _objects.Call(*found[1:]) if isinstance(found, tuple) and found[0] == "call" else None

    def entries_of(call: _objects.Call | None) -> list[tuple[str, int]]:
        pairs = call.entries if call else []
        return [(str(described[key]), value) for key, value in pairs if isinstance(described[key], str | int)]

    waiting, seen = [("", root)], set()
    while waiting:
        prefix, place = waiting.pop()
        if place in seen or (call := call_at(place)) is None:
            continue
        seen.add(place)
        wanted = [(key, value) for key, value in entries_of(call_at(call.state)) if key == VERSIONS]
        for key, value in entries_of(call):
            if key.rpartition(".")[2] in leaves:
                wanted.append((key, value))
            else:
                waiting.append((f"{prefix}{key}.", value))
        for key, value in wanted:
            yield prefix + key, functools.partial(_objects.rebuild_plain, value, described, prefix + key)


def _renamed(found: Entries, checkpoint: Checkpoint) -> Entries:
    """Under the names that the checkpoint's rules give them. An empty tensor goes through in the place of each."""
    if not checkpoint._rules or not found:
        return found
    first_id = 1 + max((tensor.id or 0 for tensor in checkpoint._opened.tensors()), default=0)
    makers = dict(enumerate(found.values(), first_id))
    empty = _native.Tensor.over(bytearray(), "U8", [0], None)
    marks = [(path, empty.with_id(number)) for number, path in enumerate(found, first_id)]
    result = checkpoint._opened.extended(marks, {}).apply(checkpoint._rules._native)
    return {tensor.name: makers[tensor.id] for tensor in result.tensors() if tensor.id in makers}
