"""Values that no checkpoint need have, since the model computes them as it initializes itself."""

from collections.abc import Iterable, Iterator
from typing import Any

from tensorkeep._commit import Change

Place = tuple[int, str]
"""The `id` of a module's dict of parameters or of buffers, and a key in it."""


def meta_buffers(root: Any) -> Iterator[tuple[dict[str, Any], str]]:
    """The buffers that are not persistent, and have no values."""
    for module in root.modules():
        for key in module._non_persistent_buffers_set:
            if (buffer := module._buffers.get(key)) is not None and buffer.is_meta:
                yield module._buffers, key


def compute(root: Any, wanted: Iterable[tuple[dict[str, Any], str]], device: object) -> list[Change]:
    """The values of those wanted tensors that `_init_weights` sets, and not at random. The module is untouched."""
    import torch

    registries = {(id(registry), key): registry for registry, key in wanted}
    if not registries:
        return []
    with torch.random.fork_rng(devices=[]), torch.no_grad(), torch.device("cpu"):
        first, second = (_initialize(root, None, set(registries), start)[1] for start in (0, 1))
    changes = []
    for place, value in first.items():
        if place in second and not value.is_meta and value.equal(second[place]):
            registry, key = registries[place], place[1]
            old = registry[key]
            value = value.detach().to(device=(device or "cpu") if old.is_meta else old.device)
            if old.is_meta and isinstance(old, torch.nn.Parameter):
                value = torch.nn.Parameter(value, old.requires_grad)
            changes.append(Change(registry, key, value))
    return changes


def _initialize(module: Any, owner: Any, wanted: set[Place], start: int) -> tuple[Any, dict[Place, Any]]:
    """Initializes a copy in which only the wanted tensors have memory, filled with `start`. Gives it, and those."""
    copy = object.__new__(type(module))
    vars(copy).update(vars(module), _modules={}, _parameters={}, _buffers={})
    vars(copy)["_non_persistent_buffers_set"] = set(module._non_persistent_buffers_set)
    # Each sub-model knows its own layers.
    owner = copy if hasattr(type(module), "_init_weights") else owner

    values: dict[Place, Any] = {}
    for name, child in module._modules.items():
        copy._modules[name], inside = (None, {}) if child is None else _initialize(child, owner, wanted, start)
        values |= inside
    own = {}
    for registry, copied in ((module._parameters, copy._parameters), (module._buffers, copy._buffers)):
        for key, tensor in registry.items():
            is_wanted = (id(registry), key) in wanted
            copied[key] = None if tensor is None else _stand_in(tensor, start if is_wanted else None)
            if is_wanted:
                own[id(registry), key] = copied
    if owner is not None and (values or own):
        try:
            owner._init_weights(copy)
        except Exception:  # It needs values that the copy lacks, and may have done half of its work.
            return copy, {}
    return copy, values | {place: copied[place[1]] for place, copied in own.items()}


def _stand_in(tensor: Any, start: int | None) -> Any:
    import torch

    shape = () if torch.nn.parameter.is_lazy(tensor) else tensor.shape
    result = torch.full(shape, start or 0, dtype=tensor.dtype, device="meta" if start is None else "cpu")
    if isinstance(tensor, torch.nn.Parameter):
        result = torch.nn.Parameter(result, requires_grad=False)
    # transformers' functions skip what is marked so.
    result._is_hf_initialized = start is None
    return result
