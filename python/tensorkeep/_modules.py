"""Loading into a `torch.nn.Module`."""

import dataclasses
from collections.abc import Hashable, Iterator
from typing import Any, Literal

from tensorkeep import _arrays, _checkpoint, _dtypes, _native
from tensorkeep._checks import Fit
from tensorkeep._errors import CheckpointError, warn
from tensorkeep._reading import Reading
from tensorkeep._rules import Rules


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


@dataclasses.dataclass
class _Slot:
    """One name of a parameter or buffer. Tied ones have the same `id`."""

    path: str
    dtype: str
    shape: list[int]
    id: int
    layer: str
    registry: dict[str, Any]
    key: str

    @property
    def tensor(self) -> Any:
        return self.registry[self.key]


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
) -> Report:
    """Loads a checkpoint of any format into a `torch.nn.Module`, all or nothing. Raises `MismatchError` if it can't.

    Parameters stay the same objects, on the same devices, and stay tied. Those on the meta device are replaced by ones
    on `device`, which is the CPU by default. Tensors are cast to their parameters' types unless `cast` is false.

    `infer_rules` works out renames, transpositions and splits, and applies them if there is no doubt. `in_place` reads
    into the memory that the parameters have, and so needs no more; but a read that fails then leaves some changed.
    """
    checkpoint = _checkpoint.open(source, rules=rules)
    slots = list(_slots(module))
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

    checkpoint._native.prepare_load()
    values = _read(_one_for_each_tie(planned, plan.tensors()), device, in_place)
    _remake_meta_buffers(module, device)
    _commit(slots, values, in_place)
    told = checkpoint._native.warnings()
    warn([*(warning for warning in report.warnings if warning not in told), *_left_undone(module)])
    return report


def _plan(module: Any, checkpoint: _native.Checkpoint, slots: list[_Slot], options: _Options) -> _native.Plan:
    """Most of the models in transformers have their rotary rows in halves, so only other rows are worth a warning."""
    if options.rotary is None and hasattr(getattr(module, "config", None), "model_type"):
        usual = _native.Plan(checkpoint, slots, dataclasses.replace(options, rotary="halves", infer_rules=False))
        if (report := usual.report())["ok"] and not (options.infer_rules and report["missing"]):
            return usual
    return _native.Plan(checkpoint, slots, options)


def _slots(root: Any) -> Iterator[_Slot]:
    """What `state_dict()` names."""
    ids: dict[Hashable, int] = {}
    for prefix, module in root.named_modules(remove_duplicate=False):
        for registry in (module._parameters, module._buffers):
            for key, tensor in registry.items():
                if tensor is None or key in module._non_persistent_buffers_set:
                    continue
                path = f"{prefix}.{key}" if prefix else key
                try:
                    _arrays.check_torch(tensor)
                    code, identity = _dtypes.code(tensor.dtype), _arrays.identity(tensor)
                except (TypeError, ValueError, RuntimeError) as error:
                    raise CheckpointError(f"`{path}` can't be loaded into: {error}") from error
                shape, tie = _dtypes.own_shape(code, list(tensor.shape)), ids.setdefault(identity, len(ids))
                yield _Slot(path, code, shape, tie, _layer(module), registry, key)


def _layer(module: Any) -> str:
    from torch import nn

    kinds = {"linear": nn.Linear, "embedding": nn.Embedding, "conv": nn.modules.conv._ConvNd}
    default = "norm" if "Norm" in type(module).__name__ else "other"
    return next((name for name, kind in kinds.items() if isinstance(module, kind)), default)


def _one_for_each_tie(slots: list[_Slot], tensors: list[_native.Tensor | None]) -> list[tuple[_Slot, _native.Tensor]]:
    chosen: dict[int, tuple[_Slot, _native.Tensor]] = {}
    for slot, tensor in zip(slots, tensors, strict=True):
        if tensor is None:
            continue
        first_slot, first = chosen.setdefault(slot.id, (slot, tensor))
        if first is not tensor and first.name != tensor.name and not first.equals(tensor):
            names = f"`{first_slot.path}` and `{slot.path}`"
            raise CheckpointError(f"the module ties {names}, but their values differ; untie them, or drop one")
    return list(chosen.values())


def _read(chosen: list[tuple[_Slot, _native.Tensor]], device: object, in_place: bool) -> dict[int, Any]:
    """The new values by id, bar those that were read in place."""
    reading, values = Reading(), {}
    for slot, tensor in chosen:
        old = slot.tensor.detach()
        if in_place and not old.is_meta and old.is_contiguous() and slot.dtype == tensor.dtype:
            reading.fill_torch(tensor, old)
        else:
            values[slot.id] = reading.into_torch(tensor, device if old.is_meta else old.device)
    reading.finish(in_place=in_place)
    return values


def _commit(slots: list[_Slot], values: dict[int, Any], in_place: bool) -> None:
    import torch

    replacements: dict[int, Any] = {}
    for slot in slots:
        old, new = slot.tensor, values.get(slot.id)
        if new is None or old is replacements.get(slot.id):
            continue
        if old.is_meta:
            is_parameter = isinstance(old, torch.nn.Parameter)
            new = torch.nn.Parameter(new, old.requires_grad) if is_parameter else new
            vars(new).update(vars(old))
            slot.registry[slot.key] = replacements.setdefault(slot.id, new)
        elif old.dtype == new.dtype and (in_place or not old.is_contiguous()):
            old.detach().copy_(new)  # It keeps its memory, or a layout such as channels last.
        else:
            old.data = new


def _remake_meta_buffers(root: Any, device: object) -> None:
    """No checkpoint has a buffer that isn't persistent, but a transformers model knows how to compute its own."""
    import torch

    if not (initialize := getattr(root, "_init_weights", None)):
        return
    for module in root.modules():
        transient = {key: module._buffers.get(key) for key in module._non_persistent_buffers_set}
        meta = {key: buffer for key, buffer in transient.items() if buffer is not None and buffer.is_meta}
        # It would also initialize any parameter that has values.
        if not meta or not all(parameter.is_meta for parameter in module.parameters()):
            continue
        # Whatever it computes is the same from both starts.
        runs = []
        for start in (0, 1):
            module._buffers |= {key: torch.full_like(old, start, device=device or "cpu") for key, old in meta.items()}
            with torch.no_grad():
                initialize(module)
            runs.append({key: module._buffers[key] for key in meta})
        module._buffers |= {key: old for key, old in meta.items() if not runs[0][key].equal(runs[1][key])}


def _left_undone(root: Any) -> Iterator[str]:
    import torch

    if meta := [name for name, tensor in (*root.named_parameters(), *root.named_buffers()) if tensor.is_meta]:
        yield f"{len(meta)} of the module's tensors are still on the meta device, starting with `{meta[0]}`"
    for name, module in root.named_modules():
        if type(module).set_extra_state is not torch.nn.Module.set_extra_state:
            yield f"the extra state of `{name}` is not loaded; for that, use `load_state_dict(tensorkeep.load(...))`"
