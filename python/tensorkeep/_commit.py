"""Giving a module the values that were read for it: all of them, or none."""

import dataclasses
from collections.abc import Callable, Iterable
from typing import Any

from tensorkeep import _arrays
from tensorkeep._errors import CheckpointError
from tensorkeep._slots import Slot


@dataclasses.dataclass
class Change:
    """A new value for one parameter or buffer. Applying it again does no harm."""

    registry: dict[str, Any]
    key: str
    value: Any

    def apply(self) -> None:
        import torch

        old = self.registry[self.key]
        if old.is_meta or self.value.is_meta or old is self.value:
            self.registry[self.key] = self.value
        elif old.dtype != self.value.dtype:
            old.data = self.value.to(old.device)
        else:
            # FSDP, shared memory, flat buffers and CUDA graphs all rely on a parameter keeping its memory.
            with torch.inference_mode(old.is_inference()):
                old.detach().copy_(self.value)


def check_writable(root: Any, filled: Iterable[tuple[Slot, str]]) -> None:
    """Refuses what would fail half way, or never reach the module's computation. Each slot has its new type."""
    offloaded, sharded = _prefixes(root, _offloads), _prefixes(root, _is_fully_sharded)
    for slot, dtype in filled:
        try:
            if slot.path.startswith(sharded):
                raise TypeError("`fully_shard` would throw away this gathered copy; load, then shard")
            if not slot.tensor.is_meta:
                _check_copy(slot.tensor, is_retyped=dtype != slot.dtype)
            elif slot.path.startswith(offloaded):
                raise TypeError("accelerate has offloaded it, and would put its old values back; load, then offload")
        except TypeError as error:
            raise CheckpointError(f"`{slot.path}` can't be loaded into: {error}") from error


def _prefixes(root: Any, is_wanted: Callable[[Any], bool]) -> tuple[str, ...]:
    """How the paths inside the wanted modules start."""
    modules = root.named_modules(remove_duplicate=False)
    return tuple(f"{name}." if name else "" for name, module in modules if is_wanted(module))


def _is_fully_sharded(module: Any) -> bool:
    return hasattr(module, "_get_fsdp_state")


def _offloads(module: Any) -> bool:
    hook = getattr(module, "_hf_hook", None)
    return any(getattr(part, "offload", False) for part in _chained(hook))


def _chained(hook: Any) -> list[Any]:
    return [hook, *(part for inner in getattr(hook, "hooks", ()) for part in _chained(inner))]


def _check_copy(tensor: Any, is_retyped: bool) -> None:
    _arrays.check_memory(tensor)
    if not is_retyped:
        if any(length > 1 and stride == 0 for length, stride in zip(tensor.shape, tensor.stride(), strict=True)):
            raise TypeError("it is expanded, so that its elements share memory; clone it first")
        return
    is_part = _arrays.address(tensor) and tensor.nbytes < tensor.untyped_storage().nbytes()
    if is_part or (tensor.is_cpu and tensor.is_shared()) or getattr(tensor, "_fsdp_flattened", False):
        raise TypeError("it shares its memory, and with another type would leave that; pass `cast=True`")
    if tensor.requires_grad and not tensor.is_leaf:
        raise TypeError("it is a view of another parameter, and must keep its type; pass `cast=True`")


def changes_for(slots: list[Slot], values: dict[int, Any]) -> list[Change]:
    """`values` are by the slots' ids. A tensor on the meta device has no memory to copy into, and is replaced."""
    import torch

    changes: list[Change] = []
    replacements: dict[int, Any] = {}
    for slot in slots:
        old, new = slot.tensor, values.get(slot.id)
        if new is None:
            continue
        if old.requires_grad and not (new.is_floating_point() or new.is_complex()):
            raise CheckpointError(f"`{slot.path}` needs a gradient, and so can't be {new.dtype}; pass `cast=True`")
        if old.is_meta:
            if slot.id not in replacements:
                is_parameter = isinstance(old, torch.nn.Parameter)
                replacements[slot.id] = torch.nn.Parameter(new, old.requires_grad) if is_parameter else new
                vars(replacements[slot.id]).update(vars(old))
            new = replacements[slot.id]
        changes.append(Change(slot.registry, slot.key, new))
    return changes


def commit(root: Any, filled: list[Slot], changes: list[Change]) -> None:
    """If the module has loading code of its own, that then runs on the `filled` slots, and may fail."""
    import torch

    if not any(_has_loading_code(module) for module in root.modules()):
        _apply_all(changes)
        return
    undo = [Change(change.registry, change.key, _backup(change.registry[change.key])) for change in changes]
    try:
        _apply_all(changes)
        state = {slot.path: slot.tensor.detach().clone() for slot in filled}
        torch.nn.Module.load_state_dict(root, state, strict=False)
    except BaseException:
        _apply_all(undo)
        raise


def _backup(tensor: Any) -> Any:
    return tensor if tensor.is_meta else tensor.detach().clone()


def _has_loading_code(module: Any) -> bool:
    """PyTorch's own hooks only rename, or bring old versions up to date."""
    hooks = [*module._load_state_dict_pre_hooks.values(), *module._load_state_dict_post_hooks.values()]
    functions = [module._load_from_state_dict, *(getattr(hook, "hook", hook) for hook in hooks)]
    return any(not str(getattr(function, "__module__", "")).startswith("torch.") for function in functions)


def _apply_all(changes: list[Change]) -> None:
    """Empties the list. Ctrl-C is raised only once it has, so that the module is no mix of old and new."""
    try:
        while changes:
            changes[-1].apply()
            changes.pop()
    except (KeyboardInterrupt, SystemExit):
        _apply_all(changes)
        raise
