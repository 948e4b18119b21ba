"""What stands for an object whose class is not run."""

import dataclasses
import reprlib
from typing import Any


@dataclasses.dataclass
class Recipe:
    """How the file made an object, beyond what its `Inert` shows, so that a save can write the same."""

    callable: Any
    is_new: bool
    """Whether the class is not called, and only its `__new__` is."""
    base: Any
    keywords: dict[Any, Any] | None = None
    state: Any = None
    items: list[Any] = dataclasses.field(default_factory=list)
    """What was appended to one that is also a dict."""


def attribute_parts(state: Any) -> tuple[Any, ...] | None:
    """The dicts of a state that is attributes: one dict, or a pair of that and the slots. Either may be None."""
    parts = state if isinstance(state, tuple) and len(state) == 2 else (state,)
    if not all(part is None or isinstance(part, dict) for part in parts):
        return None
    names = [name for part in parts for name in part or ()]
    return parts if len(set(names)) == len(names) else None


class Inert:
    """An instance of a class that the file names, with its attributes and none of its code.

    `__python_class__` is the name of the class, or of the function that would have made it. `__args__` is what that
    would have been called with, or None if this is the class itself. `__state__` is a state that is not attributes.
    An instance of a subclass of `dict` or `list` is one of those too. A save writes it as it came, with the changes
    to its attributes and members.
    """

    __python_class__: str
    __args__: tuple[Any, ...] | None
    __state__: Any
    __recipe__: Recipe | None

    def __new__(cls, python_class: str = "", args: tuple[Any, ...] | None = None) -> "Inert":
        return super().__new__(_Instance if cls is Inert else cls)

    def __init__(self, python_class: str = "", args: tuple[Any, ...] | None = None) -> None:
        self.__python_class__, self.__args__, self.__state__ = python_class, args, None
        self.__recipe__ = None

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        raise AttributeError(f"the inert {self.__python_class__!r} has attributes but no code, so no {name!r}")

    @reprlib.recursive_repr()
    def __repr__(self) -> str:
        parts = [reprlib.repr(arg) for arg in self.__args__ or ()]
        parts += [f"{name}={reprlib.repr(value)}" for name, value in vars(self).items()]
        if isinstance(self, dict | list):
            parts.append(reprlib.repr(dict(self) if isinstance(self, dict) else list(self)))
        call = "" if self.__args__ is None else f"({', '.join(parts)})"
        return f"<inert {repr(self.__python_class__)[1:-1]}{call}>"


# In slots, so that `vars` gives only the object's own attributes.
_SLOTS = ("__args__", "__python_class__", "__recipe__", "__state__")


class _Instance(Inert):
    __slots__ = _SLOTS

    def __getitem__(self, index: int) -> Any:
        """A named tuple has its items as its arguments."""
        return (self.__args__ or ())[index]


class InertGlobal(Inert):
    """A class or a function itself."""

    __slots__ = (*_SLOTS, "__python_module__")

    def __init__(self, module: str = "", name: str = "") -> None:
        super().__init__(f"{module}.{name}")
        self.__python_module__ = module

    def qualified_name(self) -> str:
        return self.__python_class__[len(self.__python_module__) + 1 :]

    def __call__(self, *_: object, **__: object) -> Any:
        """Being callable lets it stay the factory of a `defaultdict`."""
        raise TypeError(f"the inert {self.__python_class__!r} has no code to call")


class InertDict(Inert, dict[Any, Any]):
    __slots__ = _SLOTS


class InertList(Inert, list[Any]):
    __slots__ = _SLOTS
