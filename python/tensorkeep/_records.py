"""The program's own classes that are only data: dataclasses, named tuples and enums.

A class is found only in a module that is already imported. Its instance is filled in directly, so that no `__new__`,
`__init__`, `__post_init__` or `__setstate__` is run on what a file says.
"""

import dataclasses
import enum
import inspect
import sys
import types
from typing import Any

from tensorkeep._inert import InertGlobal

_STATE_SETTERS = (None, getattr(dataclasses, "_dataclass_setstate", None))
"""The second is what a frozen dataclass with slots gets. Its state is the list of its fields' values."""


def imported(named: object) -> type | None:
    """The class that a file names. Looking it up statically keeps a lazy module from importing anything."""
    if not isinstance(named, InertGlobal) or (found := sys.modules.get(named.__python_module__)) is None:
        return None
    for name in named.qualified_name().split("."):
        found = inspect.getattr_static(found, name, None)
    return found if issubclass(type(found), type) else None  # type: ignore[return-value]


def pickles_plainly(kind: Any) -> bool:
    """Whether an instance is its attributes and nothing more, with no code of its own to make or end it."""
    hooks = ("__new__", "__reduce__", "__reduce_ex__")
    has_hooks = any(getattr(kind, hook) is not getattr(object, hook) for hook in hooks) or hasattr(kind, "__del__")
    return not has_hooks and getattr(kind, "__setstate__", None) in _STATE_SETTERS


def blank(kind: type) -> Any:
    """An instance without attributes, of a dataclass or of a class that the program has told PyTorch to trust."""
    serialization = sys.modules.get("torch.serialization")
    is_trusted = any(kind is trusted for trusted in getattr(serialization, "get_safe_globals", list)())
    if (dataclasses.is_dataclass(kind) or is_trusted) and pickles_plainly(kind):
        return object.__new__(kind)
    return None


def fill(record: Any, state: Any) -> None:
    """Raises `TypeError` if the state is not one that the class pickles as."""
    kind = type(record)
    if isinstance(state, list) and dataclasses.is_dataclass(kind) and hasattr(kind, "__setstate__"):
        state = dict(zip((field.name for field in dataclasses.fields(kind)), state, strict=True))
    for part in state if isinstance(state, tuple) and len(state) == 2 else (state,):
        if not isinstance(part, dict | None):
            raise TypeError
        for name, value in (part or {}).items():
            if isinstance(slot := inspect.getattr_static(kind, name, None), types.MemberDescriptorType):
                slot.__set__(record, value)
            else:
                vars(record)[name] = value


def named_tuple(kind: Any, args: tuple[Any, ...]) -> Any:
    is_named_tuple = issubclass(kind, tuple) and isinstance(getattr(kind, "_fields", None), tuple)
    if is_named_tuple and len(kind._fields) == len(args) and not hasattr(kind, "__del__"):
        return tuple.__new__(kind, args)
    return None


def member(kind: Any, args: tuple[Any, ...]) -> Any:
    """The member of an enum that has this value."""
    if not issubclass(kind, enum.Enum) or len(args) != 1:
        return None
    for candidate in kind.__members__.values():
        if type(candidate._value_) is type(args[0]) and candidate._value_ == args[0]:
            return candidate
    # Only the standard library's own code may combine flags.
    missing = inspect.getattr_static(kind, "_missing_")
    return kind._missing_(args[0]) if missing is vars(enum.Flag)["_missing_"] else None


def attribute(owner: object, name: object) -> Any:
    """What `getattr` stands for in a pickle: a member of an enum, or a class or method inside a class."""
    if not isinstance(owner, InertGlobal) or not isinstance(name, str) or not name.isidentifier():
        raise TypeError
    kind = imported(owner)
    if kind is not None and issubclass(kind, enum.Enum) and name in kind.__members__:
        return kind.__members__[name]
    return InertGlobal(owner.__python_module__, f"{owner.qualified_name()}.{name}")
