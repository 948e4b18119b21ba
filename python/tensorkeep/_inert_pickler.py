"""Writing an inert object as the calls that it came as. Python's fast pickler can only name classes that it imports."""

import copy
import copyreg
import pickle
from collections.abc import Callable
from typing import IO, Any

from tensorkeep._inert import Inert, InertGlobal, Recipe, attribute_parts

BATCH = 1000
_OLD_MODULES = {"builtins": "__builtin__", "copyreg": "copy_reg"}
"""Protocol 2 has the names of Python 2."""


class InertPickler(pickle._Pickler):
    # The members of the base class that its stubs leave out.
    write: Callable[[bytes], object]
    get: Callable[[int], bytes]
    memoize: Callable[[object], None]
    memo: dict[int, tuple[int, object]]

    def __init__(self, file: IO[bytes], protocol: int, hooks: Any) -> None:
        super().__init__(file, protocol)
        vars(self).update(persistent_id=hooks.persistent_id, reducer_override=hooks.reducer_override)

    def save(self, value: Any, save_persistent_id: bool = True) -> None:
        if not isinstance(value, Inert):
            super().save(value, save_persistent_id)  # type: ignore[misc]
        elif id(value) in self.memo:
            self.write(self.get(self.memo[id(value)][0]))
        elif isinstance(value, InertGlobal):
            self._save_global(value)
        elif value.__recipe__ is None:
            raise TypeError(f"it is a placeholder for a {value.__python_class__!r}, and came from no file")
        else:
            self._save_instance(value, value.__recipe__)

    def _save_global(self, value: InertGlobal) -> None:
        module, (outer, _, name) = value.__python_module__, value.qualified_name().rpartition(".")
        if "\n" in value.__python_class__ or value.__python_class__.startswith("copyreg.extension_"):
            raise TypeError(f"the name {value.__python_class__!r} can't be written")
        if outer:
            self._call(getattr, (InertGlobal(module, outer), name))
        else:
            self.write(pickle.GLOBAL + f"{_OLD_MODULES.get(module, module)}\n{name}\n".encode())
        self.memoize(value)

    def _call(self, function: object, args: tuple[Any, ...], opcode: bytes = pickle.REDUCE) -> None:
        self.save(function)
        self.save(args)
        self.write(opcode)

    def _save_instance(self, value: Inert, recipe: Recipe) -> None:
        args, attributes = tuple(value.__args__ or ()), vars(value)
        items = list(value) if isinstance(value, list) else recipe.items
        entries = list(dict.items(value)) if isinstance(value, dict) else []
        if recipe.base is not None:
            self._call(vars(copyreg)["_reconstructor"], (recipe.callable, recipe.base, _content(value, recipe.base)))
            items, entries = [], []
        elif recipe.keywords:
            keywords = {name: attributes.get(name, old) for name, old in recipe.keywords.items()}
            self._call(vars(copyreg)["__newobj_ex__"], (recipe.callable, args, keywords))
        else:
            self._call(recipe.callable, args, pickle.NEWOBJ if recipe.is_new else pickle.REDUCE)
        # One of its arguments led back to it, and so wrote it already.
        if id(value) in self.memo:
            self.write(pickle.POP + self.get(self.memo[id(value)][0]))
            return
        self.memoize(value)
        self._add([(item,) for item in items], pickle.APPENDS)
        self._add(entries, pickle.SETITEMS)
        if (state := _state(value, recipe)) is not None:
            self.save(state)
            self.write(pickle.BUILD)

    def _add(self, members: list[Any], opcode: bytes) -> None:
        for start in range(0, len(members), BATCH):
            self.write(pickle.MARK)
            for member in members[start : start + BATCH]:
                for part in member:
                    self.save(part)
            self.write(opcode)


def _content(value: Any, base: object) -> object:
    """What the built-in base of an object of protocol 0 or 1 is made from."""
    if base is object:
        return None
    if base is dict or base is list:
        return base(value) if isinstance(value, base) else base()
    if base is tuple:
        return value.__args__
    if len(value.__args__) == 1:
        return value.__args__[0]
    raise TypeError(f"it is a placeholder for a {value.__python_class__!r} whose content was not kept")


def _state(value: Inert, recipe: Recipe) -> Any:
    """The state that it came with, in the same form, with the changes to its attributes."""
    old_parts = attribute_parts(recipe.state)
    old = {name: member for part in old_parts or () for name, member in (part or {}).items()}
    keywords = recipe.keywords or {}
    now = {name: member for name, member in vars(value).items() if name in old or name not in keywords}
    if value.__state__ is not None or old_parts is None:
        if now:
            raise TypeError(f"a {value.__python_class__!r} has its state in `__state__`, and can't hold attributes")
        return value.__state__
    if now.keys() == old.keys() and all(now[name] is old[name] for name in now):
        return recipe.state
    if len(old_parts) == 1:
        return _refilled(old_parts[0], now)
    slots = {name: now.pop(name) for name in old_parts[1] or () if name in now}
    if old_parts[0] is None and old_parts[1]:
        # It has no `__dict__`, so a new attribute can only be a slot.
        return None, _refilled(old_parts[1], slots | now)
    return _refilled(old_parts[0], now), old_parts[1] and _refilled(old_parts[1], slots)


def _refilled(old: dict[Any, Any] | None, content: dict[Any, Any]) -> dict[Any, Any]:
    """A dict of the same class as `old`."""
    if old is None or isinstance(old, Inert):
        return content
    result = copy.copy(old)
    result.clear()
    result.update(content)
    return result
