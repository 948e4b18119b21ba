"""The few classes that a load makes for real. Nothing is ever imported because a file names it."""

import argparse
import collections
import datetime
import decimal
import importlib.util
import os
import pathlib
import re
import sys
import types
import uuid
import zoneinfo
from collections.abc import Callable
from typing import Any

from tensorkeep import _generators, _records
from tensorkeep._inert import InertGlobal

_TYPES = {kind.__name__: kind for kind in (bool, int, float, complex, str, bytes, list, tuple, dict, set, object)}
_TYPES |= {"long": int, "unicode": str}

# What `torch.load(weights_only=True)` calls too. They are given only storages and plain values.
TORCH_REBUILDERS = frozenset(
    f"torch._utils._rebuild_{name}"
    for name in ("tensor", "tensor_v2", "tensor_v3", "sparse_tensor", "qtensor", "nested_tensor")
)
META_REBUILDER = "torch._utils._rebuild_meta_tensor_no_storage"


def named(module: str, last: str, with_torch: bool) -> object:
    """A class or constant that the file holds as a value."""
    if module == "builtins" and last in _TYPES:
        return _TYPES[last]
    if module == "torch" and with_torch:
        import torch

        if isinstance(found := vars(torch).get(last), torch.dtype | torch.layout | torch.qscheme | torch.memory_format):
            return found
    return InertGlobal(module, last)


def find(function: str, with_torch: bool) -> Callable[..., Any] | None:
    """What makes the result of `function`. It raises `TypeError` for arguments that the real one is never given."""
    module, _, last = function.rpartition(".")
    if module.startswith("pathlib") and last.endswith(("PosixPath", "WindowsPath")):
        is_native = last == ("WindowsPath" if os.name == "nt" else "PosixPath")
        return getattr(pathlib, last if is_native else "Pure" + last.removeprefix("Pure"), None)
    if module.startswith("numpy") and last in _NUMPY and has_numpy():
        return _NUMPY[last]
    if module.startswith("torch") and with_torch:
        import torch

        if function in TORCH_REBUILDERS or function == META_REBUILDER:
            return getattr(torch._utils, last, None)
        layout = {
            "torch.serialization._get_layout": lambda name: named("torch", str.removeprefix(name, "torch."), True)
        }
        if function == "torch.torch_version.TorchVersion":
            return lambda text: torch.torch_version.TorchVersion(_text(text))
        return ({"torch.Size": torch.Size, "torch.device": torch.device} | layout).get(function)
    return _STANDARD.get(function)


def find_with_state(function: str, with_torch: bool) -> Callable[..., Any] | None:
    """Like `find`, for a maker that takes the object's state after the arguments."""
    if (function.startswith("torch") and not with_torch) or (function.startswith("numpy") and not has_numpy()):
        return None
    return _uuid if function == "uuid.UUID" else _generators.MAKERS.get(function)


def why_not_made(value: Any) -> str | None:
    """For a random generator, a date or a dataclass that a load would leave inert, what to save instead."""
    kind = type(value)
    if _generators.is_unknown_kind(value):
        return "save its state"
    if isinstance(value, (*_DATES, datetime.tzinfo)) and kind not in _DATES:
        return "use the classes of `datetime` and `zoneinfo`"
    if hasattr(kind, "__dataclass_fields__") and not _records.pickles_plainly(kind):
        return "save `dataclasses.asdict` of it"
    return None


def has_numpy() -> bool:
    return "numpy" in sys.modules or importlib.util.find_spec("numpy") is not None


def _container(kind: Callable[..., Any]) -> Callable[..., Any]:
    def make(members: object = (), *rest: object) -> Any:
        if not isinstance(members, list | tuple | dict):
            raise TypeError
        return kind(members, *rest)

    return make


def _bytes(content: object = b"", encoding: object = None) -> bytes:
    """Old protocols spell bytes as text. A number, which would ask for that much memory, is not taken."""
    if isinstance(content, str) and encoding in ("latin1", "latin-1"):
        return content.encode("latin1")
    if isinstance(content, bytes):
        return content
    raise TypeError


def _defaultdict(factory: object = None) -> Any:
    return collections.defaultdict(factory if callable(factory) else None)


def _text(given: object) -> str:
    if not isinstance(given, str):
        raise TypeError
    return given


def _moment(kind: Any) -> Callable[..., Any]:
    """A date or time is pickled as packed bytes, of which only `replace` checks every field."""
    return lambda *args: kind(*args).replace()


def _zone(key: object, _is_cached: object = True) -> zoneinfo.ZoneInfo:
    if not re.fullmatch(r"[\w+-]{1,40}(/[\w+-]{1,40}){0,3}", _text(key), re.ASCII):
        raise ValueError
    try:
        return zoneinfo.ZoneInfo(_text(key))
    except (zoneinfo.ZoneInfoNotFoundError, OSError) as error:
        raise ValueError from error


def _uuid(state: Any) -> uuid.UUID:
    return uuid.UUID(int=state["int"], is_safe=uuid.SafeUUID(state.get("is_safe")))


_DATES = (datetime.date, datetime.time, datetime.datetime, datetime.timedelta, datetime.timezone, zoneinfo.ZoneInfo)


_STANDARD: dict[str, Callable[..., Any]] = {
    **{f"builtins.{kind.__name__}": _container(kind) for kind in (list, tuple, dict, set, frozenset)},
    **{
        f"{module}.OrderedDict": _container(collections.OrderedDict)
        for module in ("UserString", "UserList", "UserDict")
    },
    "collections.OrderedDict": _container(collections.OrderedDict),
    "collections.Counter": _container(collections.Counter),
    "collections.deque": _container(collections.deque),
    "collections.defaultdict": _defaultdict,
    "builtins.bytes": _bytes,
    "builtins.bytearray": lambda *args: bytearray(_bytes(*args)),
    "_codecs.encode": _bytes,
    "builtins.complex": complex,
    "builtins.range": range,
    "builtins.xrange": range,
    "builtins.slice": slice,
    "builtins.getattr": _records.attribute,
    **{f"datetime.{kind.__name__}": _moment(kind) for kind in (datetime.date, datetime.time, datetime.datetime)},
    "datetime.timedelta": datetime.timedelta,
    "datetime.timezone": datetime.timezone,
    "zoneinfo.ZoneInfo._unpickle": _zone,
    "decimal.Decimal": lambda text: decimal.Decimal(_text(text)),
    "argparse.Namespace": argparse.Namespace,
    "types.SimpleNamespace": types.SimpleNamespace,
    "torch.Size": _container(tuple),
}


def numpy_dtype(code: object, state: object) -> Any:
    """NumPy's own `__setstate__` trusts what it is given, so the type is made by its constructor, which checks."""
    import numpy

    if not isinstance(code, str) or not re.fullmatch(r"[biufcSUOMmV]\d{1,6}", code) or not isinstance(state, tuple):
        raise TypeError
    if code[0] == "O":
        return numpy.dtype(object)
    if code[0] == "V":
        return _record_dtype(state)
    byte_order = ">" if state[1:2] == (">",) else "<"
    if code[0] not in "Mm":
        return numpy.dtype(byte_order + code)
    match state:
        case (*_, (_, (bytes(unit), int(count), *_))):
            return numpy.dtype(f"{byte_order}{code}[{count}{unit.decode()}]")
    raise TypeError


def _record_dtype(state: tuple[Any, ...]) -> Any:
    """A structured type, or the type of a field that is an array. One that holds objects stays inert."""
    import numpy

    match state:
        case (_, _, (numpy.dtype() as element, tuple(shape)), *_):
            result = numpy.dtype((element, shape))
        case (_, _, None, tuple(names), dict(fields), int(size), *_) if set(names) == set(fields):
            formats, offsets = zip(*(fields[name] for name in names), strict=True)
            if not all(isinstance(field, numpy.dtype) for field in formats):
                raise TypeError
            result = numpy.dtype({"names": names, "formats": formats, "offsets": offsets, "itemsize": size})
        case _:
            raise TypeError
    if result.hasobject:
        raise TypeError
    return result


def numpy_array(shape: Any, dtype: Any, is_fortran: object, content: object) -> Any:
    """An array of texts, dates, records or objects. Those of numbers are tensors."""
    import numpy

    if not isinstance(dtype, numpy.dtype) or dtype.hasobject != isinstance(content, list):
        raise TypeError
    if isinstance(content, list):
        return numpy.fromiter(content, object, len(content)).reshape(shape)
    flat = numpy.frombuffer(bytearray(_bytes(content, "latin1")), dtype)
    return flat.reshape(shape, order="F" if is_fortran else "C")


_NUMPY: dict[str, Callable[..., Any]] = {
    "scalar": lambda dtype, content: numpy_array((), dtype, False, content)[()],
    "_frombuffer": lambda content, dtype, shape, order: numpy_array(shape, dtype, order == "F", content),
}
