"""The arguments of a traced call: its tensors by name, and JSON for how they and the other values were passed."""

import inspect
import json
from collections.abc import Mapping
from typing import Any

from tensorkeep import _arrays, _native
from tensorkeep._errors import CheckpointError
from tensorkeep._reading import Reading


def described(args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[dict[str, Any], str]:
    inputs: dict[str, Any] = {}

    def describe(value: Any, name: str) -> dict[str, Any]:
        if _arrays.is_torch(value):
            inputs[name] = value
            return {"input": name}
        if isinstance(value, list | tuple):
            members = [describe(member, f"{name}.{place}") for place, member in enumerate(value)]
            return {"list" if isinstance(value, list) else "tuple": members}
        if isinstance(value, Mapping) and all(isinstance(key, str) for key in value):
            return {"dict": {key: describe(member, f"{name}.{key}") for key, member in value.items()}}
        is_plain = value is None or isinstance(value, bool | int | float | str)
        return {"value": value} if is_plain else {"object": type(value).__name__}

    by_place = [describe(value, str(place)) for place, value in enumerate(args)]
    by_keyword = {key: describe(value, key) for key, value in kwargs.items()}
    return inputs, json.dumps({"args": by_place, "kwargs": by_keyword})


def for_module(trace: _native.Trace, module: Any) -> tuple[list[Any], dict[str, Any]]:
    """The trace's arguments, on the module's device and with floats in its type."""
    reading = Reading()
    inputs = {name: reading.into_torch(tensor) for name, tensor in trace.inputs()}
    reading.finish()
    if (like := next((tensor for tensor in module.parameters() if tensor.is_floating_point()), None)) is not None:
        inputs = {name: it.to(like) if it.is_floating_point() else it.to(like.device) for name, it in inputs.items()}
    if (arguments := trace.arguments()) is None:
        return list(inputs.values()), {}

    def rebuild(described: dict[str, Any]) -> Any:
        match described:
            case {"input": name}:
                return inputs[name]
            case {"list": members}:
                return list(map(rebuild, members))
            case {"tuple": members}:
                return tuple(map(rebuild, members))
            case {"dict": members}:
                return {key: rebuild(member) for key, member in members.items()}
            case {"value": value}:
                return value
        raise CheckpointError(f"the traced call had an argument that a trace can't hold: {described}")

    try:
        call = json.loads(arguments)
        return rebuild({"list": call["args"]}), rebuild({"dict": call["kwargs"]})
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise CheckpointError(f"the trace's record of its arguments is damaged: {error!r}") from error


def call(module: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
    """A port may have other keywords than its original. It then gets their tensors in order."""
    if _accepts(module, args, kwargs):
        return module(*args, **kwargs)
    in_order = [*args, *filter(_arrays.is_torch, kwargs.values())]
    if _accepts(module, in_order, {}):
        return module(*in_order)
    given = ", ".join([*map(str, range(len(args))), *kwargs])
    raise CheckpointError(f"the module doesn't take the trace's arguments ({given}); pass `run=` to call it yourself")


def _accepts(module: Any, args: list[Any], kwargs: dict[str, Any]) -> bool:
    try:
        inspect.signature(module.forward).bind(*args, **kwargs)
    except TypeError:
        return False
    except ValueError:  # TorchScript shows no signature.
        pass
    return True
