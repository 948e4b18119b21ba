"""From the description of a file's Python objects to the objects themselves.

It takes two passes: one reads every tensor that the root reaches, and the other makes the objects around them.
"""

import collections
import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple

from tensorkeep import _makers, _members, _native, _records
from tensorkeep._errors import DamagedError, LimitError
from tensorkeep._inert import Inert, InertDict, InertGlobal, InertList, Recipe, attribute_parts
from tensorkeep._reading import Destination, Reading

EMBEDDED_STORAGE = "torch.storage._load_from_bytes"
LARGEST_TUPLE = 10**8
"""Tuples that share tuples can be astronomically large, and hashing one as a key would never end."""
MISFITS = (TypeError, ValueError, LookupError, ArithmeticError, AttributeError)
"""How a maker refuses what it doesn't understand, which then stays inert."""


class Call(NamedTuple):
    """The numbers are places in the list of objects."""

    function: str
    args: list[int]
    keywords: int | None
    items: list[int]
    entries: list[tuple[int, int]]
    state: int | None
    tensor: _native.Tensor | None
    callable: int
    is_new: bool
    base: int | None

    @property
    def name(self) -> str:
        return self.function.rpartition(".")[2]


def rebuild(root: int, described: list[Any], destination: Destination) -> Any:
    return _rebuild(root, _Builder(described, destination))


def rebuild_plain(root: int, described: list[Any], name: str) -> Any:
    """For what a module will compute with, and so must have no inert part."""
    result = rebuild(root, described, Destination("torch"))
    _members.refuse_inert(result, name, "if you trust the file, pass what `torch.load` gives")
    return result


def rehearse(root: int, described: list[Any], tensors: list[Any], with_torch: bool) -> Any:
    """What a load of a state that was just pickled would give, around its own `tensors`, which ids number."""
    builder = _Builder(described, Destination("torch" if with_torch else "numpy"))
    stored = ((place, one) for place, one in enumerate(described) if isinstance(one, tuple) and one[0] == "stored")
    builder.read = {place: tensors[one[1].id] for place, one in stored}
    return _rebuild(root, builder)


def _rebuild(root: int, builder: "_Builder") -> Any:
    builder.read_tensors(root)
    try:
        if not builder.with_torch:
            return builder.build(root)
        import torch

        # Indexes that point outside a sparse tensor would otherwise be trusted.
        with torch.sparse.check_sparse_tensor_invariants():
            result = builder.build(root)
            torch._utils._validate_loaded_sparse_tensors()
        return result
    except RecursionError:
        raise LimitError("the file's objects nest too deeply for Python") from None
    except (TypeError, RuntimeError) as error:
        raise DamagedError(f"the file's objects are inconsistent: {error}") from error


class _Misfit(Exception):
    """The file makes an object in a way that its real class never does."""


@contextlib.contextmanager
def _as_misfit(kinds: tuple[type[Exception], ...] = MISFITS) -> Iterator[None]:
    try:
        yield
    except (LimitError, RecursionError):
        raise
    except kinds as error:
        raise _Misfit from error


class _Builder:
    def __init__(self, described: list[Any], destination: Destination) -> None:
        self.described, self.destination = described, destination
        self.with_torch = destination.framework == "torch"
        self.read: dict[int, Any] = {}
        self.made: dict[int, Any] = {}
        self.tuple_sizes: dict[int, int] = {}

    def is_left_to_torch(self, call: Call) -> bool:
        """PyTorch's own functions keep strides, shared storages and sparse layouts, but can't cast as they read."""
        if not self.with_torch or call.function == _makers.META_REBUILDER:
            return self.with_torch
        is_cast = self.destination.code and call.tensor is not None and call.tensor.is_float
        return call.function in _makers.TORCH_REBUILDERS and not is_cast

    def is_parameter(self, call: Call) -> bool:
        return self.with_torch and call.name.startswith("_rebuild_parameter") and len(call.args) >= 2

    def read_tensors(self, root: int) -> None:
        reading, wanted, arrays = Reading(), {}, set()
        waiting, seen = [root], set(self.read)
        while waiting:
            if (place := waiting.pop()) in seen:
                continue
            seen.add(place)
            match self.described[place]:
                case ("tuple", items):
                    waiting += items
                case ("bytes", tensor):
                    self.read[place] = reading.into_bytes(tensor)
                case ("stored", tensor, storage_class, _):
                    wanted[place] = tensor if storage_class and self.with_torch else self.destination.cast(tensor)
                case ("call", *fields):
                    call = Call(*fields)
                    if call.tensor is None or self.is_left_to_torch(call) or self.is_parameter(call):
                        waiting += [*call.args, *call.items, *(part for entry in call.entries for part in entry)]
                        waiting += [
                            part for part in (call.callable, call.base, call.keywords, call.state) if part is not None
                        ]
                        continue
                    is_storage = call.function == EMBEDDED_STORAGE
                    wanted[place] = call.tensor if is_storage else self.destination.cast(call.tensor)
                    waiting += call.args[3:] if "_from_type" in call.name else []
                    if call.function.startswith("numpy.") and _makers.has_numpy():
                        arrays.add(place)

        places = sorted(wanted)  # The order of the file.
        firsts = [places[first] for first in _native.first_of_ties([wanted[place] for place in places])]
        unique = sorted(set(firsts))
        reading.map([wanted[place] for place in unique], self.destination.device)
        for place in unique:
            tensor = wanted[place]
            self.read[place] = (
                reading.into_numpy(tensor) if place in arrays else self.destination.start(reading, tensor)
            )
        reading.finish()
        for place in set(firsts) - arrays:
            self.read[place] = self.destination.hand_over(self.read[place], self.saved_on(place))
        self.read |= {place: self.read[first] for place, first in zip(places, firsts, strict=True)}

    def saved_on(self, place: int) -> str:
        """The device of the first storage that a tensor is made from."""
        waiting, seen = [place], set()
        while waiting:
            if (place := waiting.pop()) in seen:
                continue
            seen.add(place)
            match self.described[place]:
                case ("stored", _, _, device):
                    return device or "cpu"
                case ("tuple", items) | ("call", _, items, *_):
                    waiting += reversed(items)
        return "cpu"

    def count_members(self, place: int, members: list[int]) -> None:
        self.tuple_sizes[place] = size = sum(self.tuple_sizes.get(member, 1) for member in members)
        if size > LARGEST_TUPLE:
            raise LimitError(f"the file has a tuple of {size} members, counting those inside it")

    def build(self, place: int) -> Any:
        described = self.described[place]
        if not isinstance(described, tuple):
            return described
        if place in self.made:
            return self.made[place]
        result: object
        match described:
            case ("tuple", items):
                result = tuple(map(self.build, items))
                self.count_members(place, items)
            case ("global", module, name):
                result = _makers.named(module, name, self.with_torch)
            case ("bytes", _):
                result = bytes(self.read[place])
            case ("stored", _, storage_class, _):
                result = self.storage(place, storage_class) if storage_class else self.read[place]
            case _:
                return self.call(place, Call(*described[1:]))
        # One of its members may have led back to it, and made it already.
        return self.made.setdefault(place, result)

    def storage(self, place: int, storage_class: str = "") -> Any:
        values = self.read[place]
        if not self.with_torch:
            return values
        import torch

        kind = storage_class.rpartition(".")[2].removesuffix("Storage").lower()
        dtype = getattr(torch, kind) if kind.startswith(("qint", "quint")) else values.dtype
        return torch.storage.TypedStorage(wrap_storage=values.untyped_storage(), dtype=dtype, _internal=True)

    def call(self, place: int, call: Call) -> Any:
        if place in self.read:
            return self.made.setdefault(place, self.tensor(place, call))
        function, args = self.build(call.callable), tuple(map(self.build, call.args))
        if place in self.made:
            return self.made[place]
        # What `getattr` found has a name too. It never makes a tensor, since the library didn't check that call.
        if isinstance(function, InertGlobal) and not function.__python_class__.startswith(("torch", "numpy")):
            call = call._replace(function=function.__python_class__)
        if self.is_parameter(call) and not isinstance(args[0], Inert):
            self.made[place] = result = self.parameter(args[0], args[1])
            self.set_attributes(result, args[3] if len(args) > 3 else None)
            return result
        if self.is_left_to_torch(call) and (rebuilder := _makers.find(call.function, self.with_torch)):
            return self.made.setdefault(place, rebuilder(*args))
        with contextlib.suppress(_Misfit):
            if (result := self.make_known(place, call, args)) is not None:
                return result
            if (result := self.make_record(place, call, _records.imported(function), args)) is not None:
                return result
        inert = (InertDict if call.entries else InertList if call.items else Inert)(call.function, args)
        inert.__recipe__ = recipe = Recipe(function, call.is_new, self.build_any(call.base))
        self.fill(place, inert, call)
        recipe.keywords, recipe.state = self.build_any(call.keywords), self.build_any(call.state)
        recipe.items = list(map(self.build, call.items)) if call.entries else []
        return inert

    def build_any(self, place: int | None) -> Any:
        return None if place is None else self.build(place)

    def make_known(self, place: int, call: Call, args: tuple[Any, ...]) -> Any:
        if maker := _makers.find_with_state(call.function, self.with_torch):
            state = self.build_any(call.state)
            # PyTorch refuses a state, or a device that is not here, with a `RuntimeError`.
            with _as_misfit((*MISFITS, RuntimeError)):
                return self.made.setdefault(place, maker(*args, state))
        with _as_misfit():
            result = self.make(call, args)
            # What `getattr` gives is shared with the whole program.
            if result is not None and call.function == "builtins.getattr":
                return self.made.setdefault(place, result)
            return None if result is None else self.fill(place, result, call)

    def make_record(self, place: int, call: Call, kind: type | None, args: tuple[Any, ...]) -> Any:
        """An instance of one of the program's own classes that are only data."""
        if kind is None or call.items or call.entries or call.keywords is not None:
            return None
        is_new = call.is_new or call.base is not None
        if call.state is None and args:
            with _as_misfit():
                result = (_records.named_tuple if is_new else _records.member)(kind, args)
            self.count_members(place, call.args)
            return None if result is None else self.made.setdefault(place, result)
        with _as_misfit():
            record = _records.blank(kind) if is_new and not args else None
        if record is None:
            return None
        self.made[place] = record
        state = self.build_any(call.state)
        with _as_misfit():
            _records.fill(record, state)
        if call.state is not None and kind.__hash__ is not None:
            self.count_members(place, self.attributes(call.state))
        return record

    def attributes(self, state: int) -> list[int]:
        """The places of the values in the state of a record."""
        described = self.described[state]
        parts = (
            [self.described[part] for part in described[1]] if described and described[0] == "tuple" else [described]
        )
        calls = [Call(*part[1:]) for part in parts if part is not None]
        return [value for call in calls for value in (*call.items, *(value for _, value in call.entries))]

    def make(self, call: Call, args: tuple[Any, ...]) -> Any:
        if call.function == "builtins.frozenset" and call.items:
            return frozenset(map(self.build, call.items))
        if call.function.startswith("numpy.") and call.state is not None and _makers.has_numpy():
            if call.name == "dtype" and args:
                return _makers.numpy_dtype(args[0], self.build(call.state))
            if call.name == "_reconstruct" and isinstance(state := self.build(call.state), tuple):
                return _makers.numpy_array(*state[-4:])
        maker = _makers.find(call.function, self.with_torch)
        return maker(*args) if maker else None

    def fill(self, place: int, result: Any, call: Call) -> Any:
        self.made[place] = result
        if isinstance(result, set):
            set.update(result, map(self.build, call.items))
        elif isinstance(result, list | collections.deque):
            type(result).extend(result, map(self.build, call.items))  # type: ignore[arg-type]
        elif isinstance(result, dict):
            for key, value in call.entries:
                result[self.build(key)] = self.build(value)
        if hasattr(result, "__dict__"):
            for part in (call.keywords, call.state):
                self.set_attributes(result, self.build_any(part))
        return result

    @staticmethod
    def set_attributes(target: Any, state: Any) -> None:
        if (parts := attribute_parts(state)) is not None:
            for part in parts:
                vars(target).update(part or {})
        elif isinstance(target, Inert):
            target.__state__ = state

    def tensor(self, place: int, call: Call) -> Any:
        """One that the library read whole. An unknown subclass becomes a plain tensor with its attributes."""
        if call.function == EMBEDDED_STORAGE:
            return self.storage(place)
        result = self.read[place]
        if not self.with_torch or call.function.startswith("numpy."):
            return result
        result = result.detach()  # Tied tensors share their memory, and not their attributes.
        if call.name == "Parameter":
            return self.parameter(result, True)
        if "_from_type" in call.name:
            self.made[place] = result
            self.set_attributes(result, self.build(call.args[3]))
        return result

    @staticmethod
    def parameter(data: Any, requires_grad: object) -> Any:
        import torch

        is_differentiable = isinstance(data, torch.Tensor) and (data.is_floating_point() or data.is_complex())
        return torch.nn.Parameter(data, bool(requires_grad) and is_differentiable)
