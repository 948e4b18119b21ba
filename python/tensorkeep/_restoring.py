"""Giving a run's objects their saved states: all of them, on every rank, or none."""

import contextlib
import copy
import random
import sys
from collections.abc import Iterator, Mapping
from typing import Any

from tensorkeep import _arrays, _commit, _dtensors, _native, _slots
from tensorkeep._errors import CheckpointError
from tensorkeep._ranks import Ranks
from tensorkeep._refilling import Refill

RANDOM_STATE = "random-state"
PER_ELEMENT = ("exp_avg", "exp_avg_sq", "momentum_buffer", "square_avg")
"""The states of PyTorch's optimizers that have their parameter's shape."""


def _is(part: object, module: str, name: str) -> bool:
    return isinstance(part, getattr(sys.modules.get(module), name, ()))


def _is_module(part: object) -> bool:
    return _is(part, "torch.nn", "Module")


def _is_optimizer(part: object) -> bool:
    return _is(part, "torch.optim", "Optimizer")


def _unwrapped(part: Any) -> Any:
    """Without DDP's prefix, a step resumes under any kind of parallelism, or none."""
    return part.module if _is(part, "torch.nn.parallel", "DistributedDataParallel") else part


def state_of(part: Any) -> Any:
    return _unwrapped(part).state_dict() if hasattr(part, "state_dict") else part


class Target:
    """The tensors that an object has now, which say how their saved values are to be sharded."""

    def __init__(self, part: Any) -> None:
        self._part = _unwrapped(part)
        self._tensors: dict[str, Any] = {}
        # An optimizer has no state before its first step, and keeps it by its parameter's place.
        self._parameters = _parameters_of(part) if _is_optimizer(part) else []
        if _dtensors.are_in_use():
            # Before its first load, an object may have no state to give.
            with contextlib.suppress(Exception):
                self._tensors = _dtensors.tensors_in(state_of(part))

    def meshes(self) -> list[Any]:
        return [t.device_mesh for t in (*self._tensors.values(), *self._parameters) if _dtensors.is_dtensor(t)]

    def tensor_at(self, path: str, shape: list[int]) -> Any:
        """The one that a saved tensor replaces or belongs to, if any."""
        if path in self._tensors and self._tensors[path].ndim == len(shape):
            return self._tensors[path]
        match path.split("."):
            case ["state", place, key, *_] if place.isdigit() and int(place) < len(self._parameters) and key != "step":
                parameter = self._parameters[int(place)]
                if list(parameter.shape) == shape or not _dtensors.is_dtensor(parameter):
                    return parameter
        return None

    def has_shapes(self, shapes: Mapping[str, list[int]]) -> bool:
        """Whether each tensor that is sharded has the whole shape of its saved one."""
        return all(list(tensor.shape) == shapes.get(path) for path, tensor in self._tensors.items())

    def refill(self, saved: Mapping[str, _native.Tensor]) -> Refill | None:
        """If the part is a module that runs no code of its own to save or load, and so needs no state dict."""
        if not _is_module(self._part) or not _loads_as_pytorch_does(self._part):
            return None
        import torch

        # What such code gives may be a copy, and not the module's own memory.
        own = {id(tensor) for tensor in (*self._part.parameters(), *self._part.buffers())}
        state = self._part.state_dict(keep_vars=True).values()
        if any(id(tensor) not in own or torch.nn.parameter.is_lazy(tensor) for tensor in state):
            return None
        return Refill.of(self._part, saved)

    def tolerates(self, differing: set[str]) -> bool:
        """Whether one rank's state will do for another. Running statistics differ, and DDP itself takes the first's."""
        if not _is_module(self._part):
            return False
        return differing <= {name for name, _ in self._part.named_buffers(remove_duplicate=False)}


def _parameters_of(optimizer: Any) -> list[Any]:
    return [parameter for group in optimizer.param_groups for parameter in group["params"]]


def restore(parts: dict[str, Any], states: dict[str, Any], ranks: Ranks) -> None:
    """What can be checked is checked first. The rest is undone if it fails."""
    parts = {name: _receiver(part, states[name]) for name, part in parts.items()}
    is_foreseeable = all(map(_loads_as_pytorch_does, parts.values()))
    # These are sure to load once they are checked, so they go last and need no copy to go back to.
    last = {name: part for name, part in parts.items() if is_foreseeable and _is_module(part)}
    backups: list[tuple[Any, Any]] = []

    def check() -> None:
        for name, part in parts.items():
            if problem := next(_problems(part, states[name]), None):
                raise CheckpointError(f"nothing was restored: the saved `{name}` doesn't fit, since {problem}")

    def load() -> None:
        for name, part in parts.items():
            if name not in last:
                with contextlib.suppress(Exception):
                    backups.append((part, _backup(part)))
                _load(part, states.pop(name))

    ranks.gather("check the parts", check)
    try:
        ranks.gather("restore the parts", load)
    except BaseException:
        for part, backup in backups:
            # The failure to tell of is the first.
            with contextlib.suppress(Exception):
                part.load_state_dict(backup)
        raise
    for name, part in last.items():
        _load(part, states.pop(name))
    if RANDOM_STATE in states:
        _set_random_state(states[RANDOM_STATE])


def _load(part: Any, state: Any) -> None:
    if isinstance(state, Refill):
        state.run()
    else:
        part.load_state_dict(state)


def _receiver(part: Any, state: Any) -> Any:
    """A step from an earlier release has DDP's prefix."""
    inner = _unwrapped(part)
    if inner is not part and isinstance(state, Mapping) and list(state) == list(part.state_dict()):
        return part
    return inner


def _loads_as_pytorch_does(part: Any) -> bool:
    if _is_module(part):
        return not any(_commit.loading_code(part)) and not _slots.extra_state_keys(part)
    return str(getattr(getattr(part, "load_state_dict", None), "__module__", "")).startswith("torch.")


def _backup(part: Any) -> Any:
    state = part.state_dict()
    # An optimizer's load replaces its tensors, and leaves the old ones as they were.
    if _is_optimizer(part) and _loads_as_pytorch_does(part):
        return state
    tensors = _dtensors.tensors_in(state).values()
    # The device may have no room for a second copy.
    copies = {
        id(t): t.detach().to("cpu", copy=True) for t in tensors if _is_module(part) and type(t).__name__ == "Tensor"
    }
    return copy.deepcopy(state, copies)


def _problems(part: Any, state: Any) -> Iterator[str]:
    if not hasattr(part, "load_state_dict"):
        yield f"a {type(part).__name__} has no `load_state_dict`; look its part up in the step instead"
    elif isinstance(state, Refill) or not _loads_as_pytorch_does(part):
        return
    elif not isinstance(state, Mapping):
        yield f"it is a {type(state).__name__}, and not a state dict"
    elif _is_module(part):
        yield from _module_problems(part, state)
    elif _is_optimizer(part):
        yield from _optimizer_problems(part, state)


def _module_problems(module: Any, state: Mapping[str, Any]) -> Iterator[str]:
    import torch

    own = module.state_dict(keep_vars=True)
    yield from (f"it lacks `{key}`" for key in own if key not in state)
    yield from (f"the module has no `{key}`" for key in state if key not in own)
    for key, tensor in own.items():
        if not _arrays.is_torch(tensor) or torch.nn.parameter.is_lazy(tensor):
            continue
        if not _arrays.is_torch(state[key]):
            yield f"its `{key}` is no tensor"
        elif state[key].shape != tensor.shape:
            yield f"its `{key}` has the shape {list(state[key].shape)}, and the module's {list(tensor.shape)}"
        elif tensor.is_meta and not state[key].is_meta:
            yield f"the module's `{key}` is on the meta device; call `to_empty` first"


def _optimizer_problems(optimizer: Any, state: Mapping[str, Any]) -> Iterator[str]:
    if "param_groups" not in state or "state" not in state:
        yield "it is not an optimizer's state"
    saved, own = (
        [len(group["params"]) for group in groups] for groups in (state["param_groups"], optimizer.param_groups)
    )
    if saved != own:
        yield f"its groups have {saved} parameters, and the optimizer's {own}"
    places = [place for group in state["param_groups"] for place in group["params"]]
    for place, parameter in zip(places, _parameters_of(optimizer), strict=True):
        for key, value in state["state"].get(place, {}).items():
            is_known = (
                key in PER_ELEMENT and _arrays.is_torch(value) and "Uninitialized" not in type(parameter).__name__
            )
            if is_known and type(optimizer).__module__.startswith("torch.optim") and value.shape != parameter.shape:
                yield f"`{key}` of parameter {place} has the shape {list(value.shape)}, not {list(parameter.shape)}"


def random_state() -> dict[str, Any]:
    state: dict[str, Any] = {"python": random.getstate()}
    if numpy := sys.modules.get("numpy"):
        kind, keys, *rest = numpy.random.get_state()
        state["numpy"] = (kind, keys.tolist(), *rest)
    if torch := sys.modules.get("torch"):
        state["torch"] = torch.get_rng_state()
        state["cuda"] = torch.cuda.get_rng_state_all() if torch.cuda.is_initialized() else []
    return state


def _set_random_state(state: dict[str, Any]) -> None:
    random.setstate(state["python"])
    if "numpy" in state:
        import numpy

        numpy.random.set_state(state["numpy"])
    if "torch" in state:
        import torch

        torch.set_rng_state(state["torch"])
        torch.cuda.set_rng_state_all(state["cuda"][: torch.cuda.device_count()])
