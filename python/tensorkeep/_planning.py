"""Deciding what each of a module's parameters takes, before anything is read."""

import dataclasses
import functools
from collections.abc import Iterator
from typing import Any, Literal

from tensorkeep import _commit, _dtypes, _initial, _native, _rotary, _transformers
from tensorkeep._checks import Fit
from tensorkeep._errors import CheckpointError
from tensorkeep._reading import Reading
from tensorkeep._rules import Rules
from tensorkeep._slots import Slot
from tensorkeep._state import State
from tensorkeep._tracing import Comparison
from tensorkeep._transformers import Conversion, Translation

BATCH_COUNTER = "num_batches_tracked"
QUERY_WORDS = {"q_proj", "qkv_proj", "query_key_value"}


@dataclasses.dataclass(frozen=True, repr=False)
class Report:
    """How a checkpoint fits a module, by name. It prints on one screen."""

    ok: bool
    text: str
    applied: list[str]
    grounds: dict[str, Literal["same", "known", "inferred", "checked"]]
    """For each of those, why its tensor is right: by its name, by what is declared, by inference or by running."""
    missing: list[str]
    unused: list[str]
    wrong_shapes: list[str]
    wrong_dtypes: list[str]
    wrong_rotary_rows: list[str]
    offset_norms: list[str]
    unknown_meanings: list[str]
    cast: list[str]
    warnings: list[str]
    converted: list[str]
    """The parameters whose tensors the model's own conversions or hooks renamed or restructured."""
    ignored: list[str]
    """The tensors that the model is known not to need."""
    initialized: list[str]
    """The parameters that the checkpoint need not have, and that get the model's initial values."""
    inferred: Rules
    """The rules that were worked out and applied, on request."""
    proposal: Fit
    """For a load that fails, the rules that would help."""
    comparison: Comparison | None = None
    """For a load with `check`, the module's run beside the trace."""

    def __repr__(self) -> str:
        return self.text


class MismatchError(CheckpointError):
    """The checkpoint doesn't fit the module, which is as it was. `report` has every reason."""

    report: Report


@dataclasses.dataclass
class Options:
    infer_rules: bool
    allow_partial: bool
    allow_unused: bool
    skip_wrong_shapes: bool
    rotary: str | None
    keep_rotary_rows: bool
    cast: bool
    own_rotary: str | None = None
    """The order that the model was found to have, where `rotary` is what the caller said."""


@dataclasses.dataclass
class Plan:
    report: Report
    slots: list[Slot]
    """All of the module's, with the shapes and ties that they will have."""
    tensors: list[tuple[Slot, _native.Tensor]]
    computed: list[_commit.Change]
    conversions: list[Conversion]
    inputs: dict[str, _native.Tensor] = dataclasses.field(default_factory=dict)
    """What the conversions read."""
    for_hooks: list[str] = dataclasses.field(default_factory=list)
    """The tensors that fit no slot, and that the module's own loading code may know."""
    refusal: MismatchError | None = None
    """What to raise if it doesn't."""

    @functools.cached_property
    def made(self) -> set[str]:
        """The paths of the conversions' results."""
        return {name for conversion in self.conversions for name in conversion.targets}

    def convert(self) -> Iterator[tuple[Slot, Any]]:
        """Reads and runs one conversion at a time."""
        wanted = {slot.path: (slot, tensor) for slot, tensor in self.tensors if slot.path in self.made}
        for conversion in self.conversions:
            if wanted.keys().isdisjoint(conversion.targets):
                continue
            reading = Reading()
            sources = {name: reading.into_torch(self.inputs[name]) for name in conversion.sources}
            reading.finish()
            for name, value in conversion.run(sources.pop).items():
                if name not in wanted:
                    continue
                slot, tensor = wanted[name]
                if _dtypes.own_shape(tensor.dtype, list(value.shape)) != slot.shape:
                    raise CheckpointError(f"the model's conversion gives `{name}` the shape {list(value.shape)}")
                value = value.to(_dtypes.for_torch(tensor.dtype)).contiguous()
                # Parameters that were cut from one tensor must not share its memory.
                yield slot, value.clone() if value.nbytes < value.untyped_storage().nbytes() else value


@dataclasses.dataclass
class Planner:
    root: Any
    slots: list[Slot]
    state: State
    options: Options
    device: object

    def plan(self) -> Plan:
        """Raises `MismatchError` unless the load can go ahead."""
        checkpoint, options = self.state.checkpoint, self.options
        translation = _transformers.translate(self.root, checkpoint, self.slots, self.state.writer)
        plan = self._match(translation, dataclasses.replace(options, infer_rules=False))
        is_whole = not plan.report.missing and not plan.report.wrong_shapes
        if not plan.report.ok or (options.infer_rules and not is_whole):
            # In another code base's names, the few that the model recognizes are chance.
            if 2 * len(translation.unknown) > checkpoint.count() - len(translation.ignored):
                as_named = self._match(Translation(), options)
                # Leaving those few out is no way round what is wrong with them.
                if as_named.report.inferred or not as_named.report.ok:
                    translation, plan = Translation(), as_named
            elif options.infer_rules:
                plan = self._match(translation, options)
        if not plan.report.ok:
            plan = self._leave_to_hooks(translation, plan.report)
        plan.inputs = self._inputs(plan)
        return plan

    @functools.cached_property
    def _rotary_order(self) -> str | None:
        return _rotary.order_of(self.root)

    def _match(self, translation: Translation, options: Options) -> Plan:
        checkpoint = translation.apply(self.state.checkpoint)
        slots = [dataclasses.replace(slot) for slot in self.slots]
        checkpoint = _fit_shapes(checkpoint, slots)
        _transformers.tie_absent(self.root, slots, checkpoint.contains)
        # A checkpoint needs only one of the names of a tie.
        present = {slot.id for slot in slots if checkpoint.contains(slot.path)}
        absent = [slot for slot in slots if slot.id not in present]
        initial = self._initial_values(checkpoint, absent)
        planned = [slot for slot in slots if checkpoint.contains(slot.path) or slot.id not in present]
        planned = [slot for slot in planned if slot.path not in initial]

        native = self._native_plan(checkpoint, planned, options)
        results = set(translation.results())
        converted = [path for path in native.report()["applied"] if path in results]
        report = _report(native, converted, translation.ignored, list(initial))
        pairs = zip(planned, native.tensors(), strict=True)
        tensors = [(slot, tensor) for slot, tensor in pairs if tensor is not None]
        return Plan(report, slots, tensors, list(initial.values()), translation.conversions)

    def _native_plan(self, checkpoint: _native.Checkpoint, slots: list[Slot], options: Options) -> _native.Plan:
        """Rows that the caller's rules made into the model's queries are another code base's, as if declared so."""
        is_foreign = not QUERY_WORDS.isdisjoint(self.state.checkpoint.new_layer_words())
        declared = options.rotary or (self._rotary_order if is_foreign else None)
        return _native.Plan(
            checkpoint, slots, dataclasses.replace(options, rotary=declared, own_rotary=self._rotary_order)
        )

    def _initial_values(self, checkpoint: _native.Checkpoint, absent: list[Slot]) -> dict[str, _commit.Change]:
        """For those of the absent slots that can do without a tensor, by path."""
        import torch

        optional = list(_transformers.may_be_absent(self.root, absent))
        if self.options.allow_partial:
            optional = [slot for slot in optional if slot.tensor.is_meta]
        computed = _initial.compute(self.root, ((slot.registry, slot.key) for slot in optional), self.device)
        paths = {(id(slot.registry), slot.key): slot.path for slot in optional}
        values = {paths[id(change.registry), change.key]: change for change in computed}

        # BatchNorm once had no counter. One that the checkpoint has under another name is for inference to find.
        has_counters = any(name.endswith(BATCH_COUNTER) for name in checkpoint.names())
        for slot in absent:
            mean = slot.path.removesuffix(BATCH_COUNTER) + "running_mean"
            if slot.key == BATCH_COUNTER and (checkpoint.contains(mean) or not has_counters):
                old = slot.tensor
                value = torch.zeros_like(old, device=self.device or "cpu") if old.is_meta else old
                values[slot.path] = _commit.Change(slot.registry, slot.key, value)
        return values

    def _leave_to_hooks(self, translation: Translation, report: Report) -> Plan:
        """A module's own loading code may know the names and shapes that don't fit. Only running it can tell."""
        refusal = mismatch(report)
        prefixes = tuple(prefix for prefix, _ in _commit.loading_code(self.root))
        misfits = [*report.missing, *report.unused, *report.wrong_shapes]
        if not misfits or not all(name.startswith(prefixes) for name in misfits):
            raise refusal
        lenient = {"allow_partial": True, "allow_unused": True, "skip_wrong_shapes": True, "infer_rules": False}
        plan = self._match(translation, dataclasses.replace(self.options, **lenient))  # type: ignore[arg-type]
        found = plan.report
        plan.for_hooks, plan.refusal = [*found.unused, *found.wrong_shapes], refusal
        is_refused = not found.ok and (
            found.applied or found.wrong_dtypes or found.wrong_rotary_rows or found.unknown_meanings
        )
        if is_refused or not all(map(self.state.checkpoint.contains, plan.for_hooks)):
            raise refusal
        by_hooks = [*found.missing, *found.wrong_shapes]
        text = f"the checkpoint fits the model, whose own loading code handles {len(by_hooks)} of its parameters"
        applied, converted = found.applied + by_hooks, found.converted + by_hooks
        plan.report = dataclasses.replace(found, ok=True, text=text, applied=applied, converted=converted)
        plan.report = dataclasses.replace(
            plan.report, missing=[], unused=[], wrong_shapes=[], proposal=Fit(Rules(), [], [])
        )
        return plan

    def _inputs(self, plan: Plan) -> dict[str, _native.Tensor]:
        """The conversions' sources go through a plan of their own, which casts them, and refuses what they are not."""
        by_path = {slot.path: (slot, tensor) for slot, tensor in plan.tensors}
        checkpoint = self.state.checkpoint
        stand_ins: list[Slot] = []
        for conversion in plan.conversions:
            targets = [by_path[name] for name in conversion.targets if name in by_path]
            types = {tensor.dtype for _, tensor in targets if tensor.is_float}
            for name in conversion.sources if targets else ():
                source = checkpoint.tensor(name)
                dtype = next(iter(types)) if source.is_float and len(types) == 1 else source.dtype
                layer = "linear" if name.endswith(".weight") and targets[0][0].layer != "embedding" else "other"
                stand_ins.append(Slot(name, dtype, source.shape, len(stand_ins), layer, {}, name))
        if not stand_ins:
            return {}
        options = Options(False, False, True, False, self.options.rotary, self.options.keep_rotary_rows, True)
        native = self._native_plan(checkpoint, stand_ins, options)
        if not (report := _report(native, [], [], [])).ok:
            raise mismatch(report)
        return {slot.path: tensor for slot, tensor in zip(stand_ins, native.tensors(), strict=True) if tensor}


def _fit_shapes(checkpoint: _native.Checkpoint, slots: list[Slot]) -> _native.Checkpoint:
    """Gives lazy slots their shapes, and takes scalars in the forms that PyTorch takes."""
    rules = Rules()
    for slot in slots:
        if not checkpoint.contains(slot.path) or slot.shape:
            continue
        tensor = checkpoint.tensor(slot.path)
        if slot.is_lazy:
            slot.shape = tensor.shape
            continue
        # PyTorch had no scalars before version 0.4, and averaging checkpoints makes a float of a counter.
        if tensor.shape == [1]:
            rules = rules.reshape({"exact": slot.path}, [])
        if slot.key == BATCH_COUNTER and tensor.is_float and tensor.dtype != slot.dtype:
            rules = rules.cast(slot.tensor.dtype, {"exact": slot.path}, floats_only=False)
    return checkpoint.apply(rules._native) if rules else checkpoint


def _report(plan: _native.Plan, converted: list[str], ignored: list[str], initialized: list[str]) -> Report:
    fields = plan.report()
    fields |= {"inferred": Rules._of(fields["inferred"]), "proposal": Fit._of(fields["proposal"])}
    fields["grounds"] |= dict.fromkeys(converted, "known")
    sections = {
        "under the names and shapes that the model's own conversions give": converted,
        "ignored, as the model doesn't need them": ignored,
        "not in the checkpoint, and not required": initialized,
    }
    for title, names in sections.items():
        if names:
            fields["text"] += f"\n{title} ({len(names)}), such as {names[0]!r}"
    return Report(converted=converted, ignored=ignored, initialized=initialized, **fields)


def mismatch(report: Report) -> MismatchError:
    error = MismatchError(report.text)
    error.report = report
    return error
