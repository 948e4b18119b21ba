"""Loading into a `torch.nn.Module`."""

import collections
import dataclasses
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Literal

from tensorkeep import (
    _arrays,
    _checkpoint,
    _collective,
    _commit,
    _dtensors,
    _initial,
    _native,
    _proving,
    _slots,
    _state,
    _tracing,
)
from tensorkeep._errors import CheckpointError, warn
from tensorkeep._planning import Options, Plan, Planner, Report
from tensorkeep._reading import is_cpu
from tensorkeep._rules import Rules
from tensorkeep._slots import Slot


@_collective.pooling
def load_into(
    module: Any,
    source: _checkpoint.Source | Mapping[str, Any],
    *,
    rules: Rules | None = None,
    infer_rules: bool = False,
    allow_partial: bool = False,
    allow_unused: bool = False,
    skip_wrong_shapes: bool = False,
    rotary: Literal["pairs", "halves"] | None = None,
    keep_rotary_rows: bool = False,
    cast: bool = True,
    device: object = None,
    in_place: bool = False,
    mmap: bool = False,
    allow: _checkpoint.Allow = (),
    check: _checkpoint.Source | None = None,
    run: Callable[..., Any] | None = None,
    tolerance: float | None = None,
) -> Report:
    """Loads a checkpoint of any format into a `torch.nn.Module`, all or nothing. Raises `MismatchError` if it can't.

    `source` may also be a state dict. A transformers model takes what `from_pretrained` takes.

    Values are copied into the parameters' memory, as `load_state_dict` does. Those on the meta device are replaced by
    ones on `device`, which is the CPU by default. Tensors are cast to their parameters' types unless `cast` is false.

    `infer_rules` works out renames, transpositions and splits, and applies them if there is no doubt. `in_place` reads
    into the memory that the parameters have, and so needs no more; but a read that fails then leaves some changed.
    `mmap` is as for `open`: parameters on the meta device then become the file's own pages.

    `check` is a `trace` of the original model. The module is run on its inputs, with each answer to each doubt, and is
    loaded only if it then matches. `run(module, *args, **kwargs)` runs a module that takes those inputs in another way,
    and `tolerance` is that of `compare`.
    """
    if check is None and (run is not None or tolerance is not None):
        raise TypeError("`run` and `tolerance` are for a load with `check`")
    slots, other_keys = _slots.describe(module)
    state = _state.of(source, rules, allow, other_keys, any(_commit.loading_code(module)), mmap)
    options = Options(infer_rules, allow_partial, allow_unused, skip_wrong_shapes, rotary, keep_rotary_rows, cast)
    planner = Planner(module, slots, state, options, device)
    if check is None:
        return _load(planner, in_place)
    planner.options = dataclasses.replace(options, infer_rules=True)
    return _proving.load(planner, _tracing.read(check, tolerance), run, lambda it, warn: _load(it, in_place, warn))


def _load(planner: Planner, in_place: bool, warn: _proving.Warn = warn) -> Report:
    module, state, options, device = planner.root, planner.state, planner.options, planner.device
    plan = planner.plan()

    chosen = _one_for_each_tie(plan)
    new_types = {slot.id: tensor.dtype for slot, tensor in chosen}
    filled = [slot for slot in plan.slots if slot.id in new_types]
    _commit.check_writable(module, ((slot, new_types[slot.id]) for slot in filled))
    computed = plan.computed + _initial.compute(module, _initial.meta_buffers(module), device)
    undone = list(_left_undone(module, [*filled, *computed], state))
    if undone and not (options.allow_partial or options.skip_wrong_shapes):
        raise CheckpointError(f"nothing was loaded: {undone[0]}, or pass `allow_partial=True`")

    state.checkpoint.prepare_load()
    entries = {key: read() for key, read in state.entries.items()} | _state.read(state.checkpoint, plan.for_hooks)
    # A state dict may view the very memory that would be read into, and hooks may yet refuse the checkpoint.
    in_place = in_place and not state.is_borrowed and plan.refusal is None
    in_place_ids = _single_tensors(filled) if in_place else set()
    values = _read(plan, chosen, device, in_place_ids)
    changes = _commit.changes_for(plan.slots, values) + computed
    # A program may have made warnings errors, and those too must leave the module as it was.
    told = state.checkpoint.warnings()
    warn([*(warning for warning in plan.report.warnings if warning not in told), *undone])

    def run_own_code() -> None:
        loaded = [slot for slot in plan.slots if slot.id in new_types or slot.path in plan.report.initialized]
        given: Any = collections.OrderedDict((slot.path, slot.tensor.detach().clone()) for slot in loaded)
        given.update(entries)
        given._metadata = state.versions()
        if plan.refusal is None and (undone or len(loaded) < len(plan.slots)):
            module.load_state_dict(given, strict=False)
            return
        try:
            module.load_state_dict(given)
        except Exception as error:
            if plan.refusal is None:
                raise
            raise plan.refusal from error

    # PyTorch's own code changes no value that fits as it is.
    has_own_code = any(not source.startswith("torch.") for _, source in _commit.loading_code(module))
    _commit.commit(module, changes, run_own_code if has_own_code or entries or plan.refusal else None)
    return plan.report


def _one_for_each_tie(plan: Plan) -> list[tuple[Slot, _native.Tensor]]:
    """A conversion's result has no values yet, and is compared once it has."""
    chosen: dict[int, tuple[Slot, _native.Tensor]] = {}
    for slot, tensor in sorted(plan.tensors, key=lambda pair: pair[0].path in plan.made):
        first_slot, first = chosen.setdefault(slot.id, (slot, tensor))
        if slot.path not in plan.made and first.name != tensor.name and not first.equals(tensor):
            raise _untied(first_slot, slot)
    return list(chosen.values())


def _untied(first: Slot, second: Slot) -> CheckpointError:
    names = f"`{first.path}` and `{second.path}`"
    return CheckpointError(f"the module ties {names}, but their values differ; untie them, or drop one")


def _single_tensors(slots: list[Slot]) -> set[int]:
    """The ids whose slots all have one memory, which a tie that is only declared has not."""
    memories = collections.defaultdict(set)
    for slot in slots:
        if not slot.is_lazy:
            memories[slot.id].add(_arrays.identity(slot.tensor))
    return {tie for tie, found in memories.items() if len(found) == 1}


def _read(plan: Plan, chosen: list[tuple[Slot, _native.Tensor]], device: object, in_place: set[int]) -> dict[int, Any]:
    """The new values by id, bar those that were read in place."""
    reading, fresh = _collective.reading(), {}
    for slot, tensor in chosen:
        if slot.path in plan.made:
            continue
        old = slot.tensor
        if slot.id in in_place and _arrays.address(old) and old.is_contiguous() and slot.dtype == tensor.dtype:
            reading.fill_torch(tensor, old.detach())
        else:
            fresh[slot.id] = _dtensors.share_of(tensor, old), _device_for(slot, device)
    reading.map([tensor for tensor, where in fresh.values() if is_cpu(where)])
    values = {tie: reading.into_torch(tensor, where) for tie, (tensor, where) in fresh.items()}
    reading.finish(in_place=bool(in_place))

    firsts = {slot.id: slot for slot, _ in chosen}
    names = collections.Counter(slot.id for slot, _ in plan.tensors)
    later = []
    for slot, value in plan.convert():
        if firsts[slot.id] is not slot:
            later.append((slot, value))
        elif slot.id in in_place and names[slot.id] == 1 and _arrays.address(slot.tensor):
            _commit.Change(slot.registry, slot.key, value).apply()
        else:
            values[slot.id] = value.to(_device_for(slot, device) or "cpu")
    for slot, value in later:
        if not value.equal(values.get(slot.id, firsts[slot.id].tensor).to(value)):
            raise _untied(firsts[slot.id], slot)
    return values


def _device_for(slot: Slot, device: object) -> object:
    """Where a slot's new value waits. That of a lazy device waits on the CPU."""
    if slot.tensor.is_meta:
        return device
    return slot.tensor.device if not slot.is_lazy and _arrays.address(slot.tensor) else None


def _left_undone(root: Any, filled: list[Slot | _commit.Change], state: _state.State) -> Iterator[str]:
    """What the module will still lack once these have their values."""
    done = {id(place.registry[place.key]) for place in filled}
    tensors = (*root.named_parameters(), *root.named_buffers())
    if meta := [name for name, tensor in tensors if tensor.is_meta and id(tensor) not in done]:
        cure = "give them values first"
        yield f"{len(meta)} of the module's tensors stay on the meta device, starting with `{meta[0]}`; {cure}"
    for key in _slots.extra_state_keys(root):
        if key not in state.entries:
            yield f"the checkpoint lacks the extra state `{key}`; use a .pt or a state dict that has it"
