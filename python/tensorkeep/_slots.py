"""The parameters and buffers of a `torch.nn.Module`, as the planner sees them."""

import copy
import dataclasses
from collections.abc import Hashable, Iterator
from typing import Any

from tensorkeep import _arrays, _dtensors, _dtypes
from tensorkeep._errors import CheckpointError

CHECKPOINT_WRAPPER = "_checkpoint_wrapped_module."


@dataclasses.dataclass
class Slot:
    """One name of a parameter or buffer. Tied ones have the same `id`."""

    path: str
    dtype: str
    shape: list[int]
    id: int
    layer: str
    registry: dict[str, Any]
    key: str
    is_lazy: bool = False
    """It takes its shape from what is loaded."""
    norm_adds_one: bool | None = None

    @property
    def tensor(self) -> Any:
        return self.registry[self.key]


def describe(root: Any) -> tuple[list[Slot], list[str]]:
    """What `state_dict()` names: the slots, and the keys of all else, such as extra state."""
    slots = list(_registered(root))
    state = _customized_state(root)
    # A hook may have given a tensor another name than its path.
    own = {slot.path for slot in slots if state.get(slot.path) is slot.tensor}
    other_names: dict[int, list[str]] = {}
    for name, value in state.items():
        if name not in own:
            other_names.setdefault(id(value), []).append(name)
    for slot in slots:
        if slot.path not in own and (names := other_names.get(id(slot.tensor))):
            slot.path = names.pop(0)
    paths = {slot.path for slot in slots}
    return slots, [key for key in dict.fromkeys([*state, *extra_state_keys(root)]) if key not in paths]


def modules_of(root: Any) -> Iterator[tuple[str, Any]]:
    """Each module, with how its keys start."""
    for path, module in root.named_modules(remove_duplicate=False):
        yield f"{path}.".replace(CHECKPOINT_WRAPPER, "") if path else "", module


def overrides(module: Any, method: str) -> bool:
    import torch

    return getattr(type(module), method) is not getattr(torch.nn.Module, method)


def extra_state_keys(root: Any) -> list[str]:
    return [f"{prefix}_extra_state" for prefix, module in modules_of(root) if overrides(module, "set_extra_state")]


def _customized_state(root: Any) -> dict[str, Any]:
    """`state_dict()`, if code of the module's own has a say in it."""
    modules = list(root.modules())
    # FSDP's would gather the weights from every rank.
    if any(type(module).__module__.startswith("torch.distributed.fsdp") for module in modules):
        return {}
    methods = ("state_dict", "_save_to_state_dict")
    if not any(module._state_dict_hooks or any(overrides(module, name) for name in methods) for module in modules):
        return {}
    try:
        return dict(root.state_dict(keep_vars=True))
    except Exception:  # A module that is yet to be loaded may be unable to save.
        return {}


def _registered(root: Any) -> Iterator[Slot]:
    import torch

    ids: dict[Hashable, int] = {}
    for prefix, module in modules_of(root):
        for registry in (module._parameters, module._buffers):
            for key, tensor in registry.items():
                if tensor is None or key in module._non_persistent_buffers_set:
                    continue
                path = prefix + key
                if torch.nn.parameter.is_lazy(tensor):
                    tie = ids.setdefault(id(tensor), len(ids))
                    yield Slot(path, _dtypes.code(tensor.dtype), [], tie, _layer(module), registry, key, is_lazy=True)
                    continue
                try:
                    _arrays.check_torch(local := _dtensors.local(tensor))
                    code, identity = _dtypes.code(tensor.dtype), _arrays.identity(local)
                except (TypeError, ValueError, RuntimeError) as error:
                    raise CheckpointError(f"`{path}` can't be loaded into: {error}") from error
                shape, tie = _dtypes.own_shape(code, list(tensor.shape)), ids.setdefault(identity, len(ids))
                layer = _layer(module)
                adds_one = _adds_one(module) if layer == "norm" and key == "weight" else None
                yield Slot(path, code, shape, tie, layer, registry, key, norm_adds_one=adds_one)


def _layer(module: Any) -> str:
    from torch import nn

    kinds = {"linear": nn.Linear, "embedding": nn.Embedding, "conv": nn.modules.conv._ConvNd}
    default = "norm" if "Norm" in type(module).__name__ else "other"
    return next((name for name, kind in kinds.items() if isinstance(module, kind)), default)


def _adds_one(norm: Any) -> bool | None:
    """Whether a norm multiplies by 1 + its weight, as Gemma's does: a copy with zero weights then passes something."""
    import torch

    if type(norm).__module__.startswith("torch."):
        return False
    if norm._buffers or norm._modules or norm.weight.ndim != 1:
        return None
    blank = copy.copy(norm)
    try:
        with torch.device("cpu"), torch.no_grad():
            blank._parameters = {
                key: old if old is None else torch.zeros(old.shape) for key, old in norm._parameters.items()
            }
            return bool(type(norm).forward(blank, torch.arange(float(len(norm.weight)))[None, None]).any())
    except Exception:  # It takes other arguments, or other shapes.
        return None
