"""Walking a nested state, to say where in it something lies."""

import collections
import dataclasses
import types
from collections.abc import Iterable, Mapping
from typing import Any

from tensorkeep import _arrays
from tensorkeep._errors import UnknownClassError
from tensorkeep._inert import Inert

_LEAVES = (str, bytes, int, float, type, types.NoneType)


def members(value: Any) -> Iterable[tuple[object, object]]:
    """What it holds, each with its key, index or attribute."""
    if isinstance(value, _LEAVES) or _arrays.is_torch(value):
        return
    if isinstance(value, Mapping):
        yield from value.items()
        yield from (("(a key)", key) for key in value if not isinstance(key, _LEAVES))
    elif isinstance(value, list | tuple | set | frozenset | collections.deque):
        yield from enumerate(value)
    elif type(value).__module__ == "numpy" and getattr(value, "dtype", None) == "O":
        yield from enumerate(value.flat)
    if isinstance(value, collections.defaultdict):
        yield "default_factory", value.default_factory
    if dataclasses.is_dataclass(type(value)) and not hasattr(value, "__dict__"):
        yield from ((field.name, getattr(value, field.name, None)) for field in dataclasses.fields(value))
    yield from getattr(value, "__dict__", {}).items()


def find_inert(state: object, name: str = "") -> tuple[str, str] | None:
    """The path and the class of the first inert object in a state that is called `name`."""
    waiting, seen = collections.deque([(name, state)]), set()
    while waiting:
        path, value = waiting.popleft()
        if isinstance(value, Inert):
            return path, value.__python_class__
        if id(value) not in seen:
            seen.add(id(value))
            inside = ((key, member) for key, member in members(value) if not isinstance(member, _LEAVES))
            waiting += ((f"{path}.{_label(key)}" if path else _label(key), member) for key, member in inside)
    return None


def _label(key: object) -> str:
    return str(key) if isinstance(key, str | int) else f"(a {type(key).__name__})"


def refuse_inert(state: object, name: str, cure: str) -> None:
    if found := find_inert(state, name):
        path, kind = found
        raise UnknownClassError(
            f"{f'`{path}`' if path else 'the file'} holds a {kind!r}, whose class is not run; {cure}"
        )
