"""Giving a module the values that were read for it: all of them, or none."""

import contextlib
import copy
import dataclasses
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from tensorkeep import _arrays, _dtensors
from tensorkeep._errors import CheckpointError
from tensorkeep._slots import Slot, modules_of, overrides

UNDERSTOOD = ("torch.nn.modules.", "torch.distributed.", "transformers.")
"""Where the loading code is whose work a load does itself, or that `from_pretrained` doesn't run either."""


@dataclasses.dataclass
class Change:
    """A new value for one parameter or buffer. Applying it again does no harm."""

    registry: dict[str, Any]
    key: str
    value: Any

    def apply(self) -> None:
        import torch

        old = self.registry[self.key]
        if torch.nn.parameter.is_lazy(old) and not old.is_meta:
            old.materialize(self.value.shape)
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
            if _dtensors.is_dtensor(slot.tensor):
                _check_shard(slot.tensor, is_retyped=dtype != slot.dtype)
                continue
            if slot.path.startswith(sharded) and _is_parameter(slot.tensor):
                raise TypeError("`fully_shard` would throw away this gathered copy; call `reshard()` first")
            if slot.is_lazy:
                continue
            if not slot.tensor.is_meta:
                _check_copy(slot.tensor, is_retyped=dtype != slot.dtype)
            elif slot.path.startswith(offloaded):
                raise TypeError("accelerate has offloaded it, and would put its old values back; load, then offload")
        except TypeError as error:
            raise CheckpointError(f"`{slot.path}` can't be loaded into: {error}") from error


def _prefixes(root: Any, is_wanted: Callable[[Any], bool]) -> tuple[str, ...]:
    """How the paths inside the wanted modules start."""
    return tuple(prefix for prefix, module in modules_of(root) if is_wanted(module))


def _is_fully_sharded(module: Any) -> bool:
    return hasattr(module, "_get_fsdp_state")


def _is_parameter(tensor: Any) -> bool:
    import torch

    return isinstance(tensor, torch.nn.Parameter)


def _check_shard(tensor: Any, is_retyped: bool) -> None:
    _dtensors.Sharding.of(tensor).bounds()
    if is_retyped:
        raise TypeError("it is a DTensor, and must keep its type; pass `cast=True`")
    _arrays.check_memory(_dtensors.local(tensor))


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
        raise TypeError("it shares its memory, which a change of type would undo; pass `cast=True`")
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
        new = _dtensors.like(old, new)
        if old.requires_grad and not (new.is_floating_point() or new.is_complex()):
            raise CheckpointError(f"`{slot.path}` needs a gradient, and so can't be {new.dtype}; pass `cast=True`")
        if old.is_meta:
            if slot.id not in replacements:
                replacements[slot.id] = torch.nn.Parameter(new, old.requires_grad) if _is_parameter(old) else new
                vars(replacements[slot.id]).update(vars(old))
            new = replacements[slot.id]
        changes.append(Change(slot.registry, slot.key, new))
    return changes


def commit(root: Any, changes: list[Change], then: Callable[[], None] | None) -> None:
    """`then` runs the module's own loading code. If that fails, all is undone."""
    if then is None:
        _apply_all(changes)
        return
    restore = backup(root)
    try:
        _apply_all(changes)
        then()
    except BaseException:
        restore()
        raise


def backup(root: Any) -> Callable[[], None]:
    """Copies a module's values, and returns what puts them back."""
    backups = [_Backup(module) for module in root.modules()]

    def restore() -> None:
        for one in backups:
            one.restore()

    return restore


class _Backup:
    """One module's attributes, tensors and extra state, without its children."""

    def __init__(self, module: Any) -> None:
        import torch

        self.module, self.attributes = module, dict(vars(module))
        self.registries = [(held, dict(held)) for held in (module._parameters, module._buffers, module._modules)]
        tensors = [*module._parameters.values(), *module._buffers.values()]
        tensors = [tensor for tensor in tensors if tensor is not None and not tensor.is_meta]
        self.lazy = [(tensor, type(tensor), tensor.data) for tensor in tensors if torch.nn.parameter.is_lazy(tensor)]
        self.values = [
            (tensor, tensor.detach().clone()) for tensor in tensors if not torch.nn.parameter.is_lazy(tensor)
        ]
        self.extra_state = []
        if overrides(module, "set_extra_state"):
            # Before its first load, a module may have none to give.
            with contextlib.suppress(Exception):
                self.extra_state.append(copy.deepcopy(module.get_extra_state()))

    def restore(self) -> None:
        import torch

        vars(self.module).clear()
        vars(self.module).update(self.attributes)
        for registry, content in self.registries:
            registry.clear()
            registry.update(content)
        for tensor, kind, data in self.lazy:
            tensor.data, tensor.__class__ = data, kind
        for tensor, value in self.values:
            with torch.inference_mode(tensor.is_inference()):
                if (tensor.shape, tensor.dtype) == (value.shape, value.dtype):
                    tensor.detach().copy_(value)
                else:
                    tensor.data = value
        for state in self.extra_state:
            # The failure to tell of is the first.
            with contextlib.suppress(Exception):
                self.module.set_extra_state(state)


def loading_code(root: Any) -> Iterator[tuple[str, str]]:
    """For each function that has a say in `load_state_dict`: how the keys that it sees start, and its Python module."""
    for prefix, module in modules_of(root):
        hooks = [*module._load_state_dict_pre_hooks.values(), *module._load_state_dict_post_hooks.values()]
        functions = [module._load_from_state_dict, *(getattr(hook, "hook", hook) for hook in hooks)]
        if module is root:
            functions.append(root.load_state_dict)
        for function in functions:
            source = str(getattr(function, "__module__", ""))
            if not source.startswith(UNDERSTOOD):
                yield prefix, source


def _apply_all(changes: list[Change]) -> None:
    """Empties the list. Ctrl-C is raised only once it has, so that the module is no mix of old and new."""
    try:
        while changes:
            changes[-1].apply()
            changes.pop()
    except (KeyboardInterrupt, SystemExit):
        _apply_all(changes)
        raise
