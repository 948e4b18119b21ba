"""Loading into a `torch.nn.Module`."""

import dataclasses
from collections.abc import Iterator
from typing import Any, Literal

from tensorkeep import _arrays, _checkpoint, _commit, _native
from tensorkeep._checks import Fit
from tensorkeep._errors import CheckpointError, warn
from tensorkeep._reading import Reading
from tensorkeep._rules import Rules
from tensorkeep._slots import Slot, slots_of


@dataclasses.dataclass(frozen=True, repr=False)
class Report:
    """How a checkpoint fits a module, by name. It prints on one screen."""

    ok: bool
    text: str
    applied: list[str]
    missing: list[str]
    unused: list[str]
    wrong_shapes: list[str]
    wrong_dtypes: list[str]
    wrong_rotary_rows: list[str]
    cast: list[str]
    warnings: list[str]
    inferred: Rules
    """The rules that were worked out and applied, on request."""
    proposal: Fit
    """For a load that fails, the rules that would help."""

    def __repr__(self) -> str:
        return self.text


class MismatchError(CheckpointError):
    """The checkpoint doesn't fit the module, which is as it was. `report` has every reason."""

    report: Report


@dataclasses.dataclass
class _Options:
    infer_rules: bool
    allow_partial: bool
    allow_unused: bool
    skip_wrong_shapes: bool
    rotary: str | None
    keep_rotary_rows: bool
    cast: bool


def load_into(
    module: Any,
    source: _checkpoint.Source,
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
    allow: _checkpoint.Allow = (),
) -> Report:
    """Loads a checkpoint of any format into a `torch.nn.Module`, all or nothing. Raises `MismatchError` if it can't.

    Values are copied into the parameters' memory, as `load_state_dict` does. Those on the meta device are replaced by
    ones on `device`, which is the CPU by default. Tensors are cast to their parameters' types unless `cast` is false.

    `infer_rules` works out renames, transpositions and splits, and applies them if there is no doubt. `in_place` reads
    into the memory that the parameters have, and so needs no more; but a read that fails then leaves some changed.
    """
    checkpoint = _checkpoint.open(source, rules=rules, allow=allow)
    slots = list(slots_of(module))
    # A checkpoint needs only one of the names of a tie.
    present = {slot.id for slot in slots if slot.path in checkpoint}
    planned = [slot for slot in slots if slot.path in checkpoint or slot.id not in present]
    options = _Options(infer_rules, allow_partial, allow_unused, skip_wrong_shapes, rotary, keep_rotary_rows, cast)
    plan = _plan(module, checkpoint._native, planned, options)
    fields = plan.report()
    report = Report(inferred=Rules._of(fields.pop("inferred")), proposal=Fit._of(fields.pop("proposal")), **fields)
    if not report.ok:
        error = MismatchError(report.text)
        error.report = report
        raise error

    chosen = _one_for_each_tie(planned, plan.tensors())
    new_types = {slot.id: tensor.dtype for slot, tensor in chosen}
    filled = [slot for slot in slots if slot.id in new_types]
    _commit.check_writable(module, ((slot, new_types[slot.id]) for slot in filled))
    buffers = _remade_meta_buffers(module, device)
    undone = list(_left_undone(module, [*filled, *buffers]))
    if undone and not (allow_partial or skip_wrong_shapes):
        raise CheckpointError(f"nothing was loaded: {undone[0]}, or pass `allow_partial=True`")

    checkpoint._native.prepare_load()
    changes = _commit.changes_for(slots, _read(chosen, device, in_place)) + buffers
    # A program may have made warnings errors, and those too must leave the module as it was.
    told = checkpoint._native.warnings()
    warn([*(warning for warning in report.warnings if warning not in told), *undone])
    _commit.commit(module, filled, changes)
    return report


def _plan(module: Any, checkpoint: _native.Checkpoint, slots: list[Slot], options: _Options) -> _native.Plan:
    """Most of the models in transformers have their rotary rows in halves, so only other rows are worth a warning."""
    if options.rotary is None and hasattr(getattr(module, "config", None), "model_type"):
        usual = _native.Plan(checkpoint, slots, dataclasses.replace(options, rotary="halves", infer_rules=False))
        if (report := usual.report())["ok"] and not (options.infer_rules and report["missing"]):
            return usual
    return _native.Plan(checkpoint, slots, options)


def _one_for_each_tie(slots: list[Slot], tensors: list[_native.Tensor | None]) -> list[tuple[Slot, _native.Tensor]]:
    chosen: dict[int, tuple[Slot, _native.Tensor]] = {}
    for slot, tensor in zip(slots, tensors, strict=True):
        if tensor is None:
            continue
        first_slot, first = chosen.setdefault(slot.id, (slot, tensor))
        if first is not tensor and first.name != tensor.name and not first.equals(tensor):
            names = f"`{first_slot.path}` and `{slot.path}`"
            raise CheckpointError(f"the module ties {names}, but their values differ; untie them, or drop one")
    return list(chosen.values())


def _read(chosen: list[tuple[Slot, _native.Tensor]], device: object, in_place: bool) -> dict[int, Any]:
    """The new values by id, bar those that were read in place."""
    reading, values = Reading(), {}
    for slot, tensor in chosen:
        old = slot.tensor.detach()
        if old.is_meta:
            values[slot.id] = reading.into_torch(tensor, device)
        elif not _arrays.address(old):
            values[slot.id] = reading.into_torch(tensor)
        elif in_place and old.is_contiguous() and slot.dtype == tensor.dtype:
            reading.fill_torch(tensor, old)
        else:
            values[slot.id] = reading.into_torch(tensor, old.device)
    reading.finish(in_place=in_place)
    return values


def _remade_meta_buffers(root: Any, device: object) -> list[_commit.Change]:
    """No checkpoint has a buffer that isn't persistent, but a transformers model knows how to compute its own."""
    import torch

    changes: list[_commit.Change] = []
    if not (initialize := getattr(root, "_init_weights", None)):
        return changes
    for module in root.modules():
        transient = {key: module._buffers.get(key) for key in module._non_persistent_buffers_set}
        meta = {key: buffer for key, buffer in transient.items() if buffer is not None and buffer.is_meta}
        # It would also initialize any parameter that has values.
        if not meta or not all(parameter.is_meta for parameter in module.parameters()):
            continue
        # Whatever it computes is the same from both starts.
        runs, before = [], dict(module._buffers)
        try:
            for start in (0, 1):
                for key, old in meta.items():
                    module._buffers[key] = torch.full_like(old, start, device=device or "cpu")
                with torch.no_grad():
                    initialize(module)
                runs.append({key: module._buffers[key] for key in meta})
        finally:
            module._buffers.update(before)
        changes += [
            _commit.Change(module._buffers, key, new) for key, new in runs[0].items() if new.equal(runs[1][key])
        ]
    return changes


def _left_undone(root: Any, filled: list[Slot | _commit.Change]) -> Iterator[str]:
    """What the module will still lack once these have their values."""
    import torch

    done = {id(place.registry[place.key]) for place in filled}
    tensors = (*root.named_parameters(), *root.named_buffers())
    if meta := [name for name, tensor in tensors if tensor.is_meta and id(tensor) not in done]:
        cure = "give them values first"
        yield f"{len(meta)} of the module's tensors stay on the meta device, starting with `{meta[0]}`; {cure}"
    for name, module in root.named_modules():
        if type(module).set_extra_state is not torch.nn.Module.set_extra_state:
            yield f"the extra state of `{name}` can't be loaded; for that, use `load_state_dict(tensorkeep.load(...))`"
