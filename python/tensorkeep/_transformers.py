"""What a live transformers model knows of its checkpoints: their names and layouts, its ties, and what can be left."""

import collections
import copy
import dataclasses
import re
import sys
from collections.abc import Callable, Iterator
from typing import Any, Literal

from tensorkeep import _dtypes, _native, _renaming
from tensorkeep._errors import CheckpointError
from tensorkeep._slots import Slot

Writer = Literal["save_pretrained", "state_dict"]


def models_in(module: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """The outermost transformers models, each with how its paths start."""
    if isinstance(module, getattr(sys.modules.get("transformers.modeling_utils"), "PreTrainedModel", ())):
        yield prefix, module
        return
    for name, child in module.named_children():
        yield from models_in(child, f"{prefix}{name}.")


@dataclasses.dataclass
class Conversion:
    """Some of a checkpoint's tensors, which one of the model's converters makes into some of its parameters."""

    model: Any
    prefix: str
    converter: Any
    first_target: str
    sources: dict[str, str] = dataclasses.field(default_factory=dict)
    """Their names, in order, each with the converter's pattern that it matches."""
    targets: dict[str, _native.Tensor] = dataclasses.field(default_factory=dict)
    """The type and shape of each result."""

    def run(self, take: Callable[[str], Any]) -> dict[str, Any]:
        """`take` gives a source's values. Only the converter then holds them, and frees each when it can."""
        converter = copy.deepcopy(self.converter)
        for name, pattern in self.sources.items():
            converter.add_tensor(self.first_target, name.removeprefix(self.prefix), pattern, take(name))
        results = converter.convert(self.first_target, model=self.model, config=self.model.config)
        return {self.prefix + name: value[0] if isinstance(value, list) else value for name, value in results.items()}

    def has_whole_lists(self) -> bool:
        """Whether the tensors of each pattern count from 0 with no gap. A converter would stack any that it got."""
        lists = collections.defaultdict(list)
        for name, pattern in self.sources.items():
            lists[pattern].append([int(number) for number in _renaming.NUMBER.findall(name)])
        return all(len(rows) == 1 or tuple(range(len(rows))) in zip(*rows, strict=False) for rows in lists.values())


@dataclasses.dataclass
class Translation:
    """From a checkpoint's names to the model's."""

    renamed: dict[str, str] = dataclasses.field(default_factory=dict)
    conversions: list[Conversion] = dataclasses.field(default_factory=list)
    ignored: list[str] = dataclasses.field(default_factory=list)
    unknown: list[str] = dataclasses.field(default_factory=list)
    """The tensors that the model makes nothing of."""

    def apply(self, checkpoint: _native.Checkpoint) -> _native.Checkpoint:
        """The results of conversions are placeholders."""
        consumed = [name for conversion in self.conversions for name in conversion.sources]
        changes = {**self.renamed, **dict.fromkeys([*consumed, *self.ignored])}
        if not changes:
            return checkpoint
        rules = _renaming.rules_for(checkpoint.names(), changes)
        # A layer that the model itself gives another word is still the writer's, so its values are in no doubt.
        words = {_layer_word(new) for old, new in self.renamed.items() if _layer_word(old) != _layer_word(new)}
        for word in sorted(filter(None, words)):
            rules = rules.as_is({"regex": rf"(^|\.){re.escape(word)}\.[^.]+$"})
        renamed = checkpoint.apply(rules._native)
        return renamed.extended([pair for conversion in self.conversions for pair in conversion.targets.items()], {})

    def results(self) -> list[str]:
        return [*self.renamed.values(), *(name for conversion in self.conversions for name in conversion.targets)]


def _layer_word(name: str) -> str:
    return name.rpartition(".")[0].rpartition(".")[2]


def translate(root: Any, checkpoint: _native.Checkpoint, slots: list[Slot], writer: Writer | None) -> Translation:
    """What `from_pretrained` would make of each tensor, for every transformers model in `root`. Nothing is read."""
    whole = Translation()
    for prefix, model in models_in(root):
        part = _Translator(model, prefix, checkpoint, slots).translate(writer)
        whole.renamed |= part.renamed
        whole.conversions += part.conversions
        whole.ignored += part.ignored
        whole.unknown += part.unknown
    return whole


class _Translator:
    """For one model. Its `names` and `own` paths are whole, and transformers sees them without the prefix."""

    def __init__(self, model: Any, prefix: str, checkpoint: _native.Checkpoint, slots: list[Slot]) -> None:
        self.model, self.prefix, self.checkpoint = model, prefix, checkpoint
        self.own = {slot.path: slot for slot in slots if slot.path.startswith(prefix)}
        self.names = [name for name in checkpoint.names() if name.startswith(prefix)]
        self.meanings: dict[str, str] = {}
        """What transformers calls each tensor, whether or not the model has such a parameter."""

    def translate(self, writer: Writer | None) -> Translation:
        plain, conversions = self.ask()
        if self.is_state_dict(plain, writer):
            plain, conversions = {name: name for name in self.names if name in self.own}, []
        consumed = {name for conversion in conversions for name in conversion.sources}
        made = {name for conversion in conversions for name in conversion.targets}

        # Of two tensors for one parameter, the one that has its name wins, and the other is left over.
        sources: dict[str, str] = {}
        for name in sorted(plain, key=lambda name: plain[name] != name):
            if plain[name] not in made:
                sources.setdefault(plain[name], name)
        used = consumed | set(sources.values())
        left = [name for name in self.names if name not in used]
        for name in left:
            if name in made or name in sources:
                raise CheckpointError(f"`{name}` is in the checkpoint by that name and by an older one; drop either")
            if self.fits_as_is(name):
                raise CheckpointError(f"the model converts `{name}` as it loads, and can't do so with this checkpoint")

        result = Translation({old: new for new, old in sources.items() if old != new}, conversions)
        spare = {name for tie in self.checkpoint.ties() if used.intersection(tie) for name in tie}
        filled = {self.own[name].id for name in (*sources, *made) if name in self.own}
        is_full = all(slot.id in filled for slot in self.own.values())
        # A tensor like a head that is filled only through a tie may be that head, untied and under another name.
        tied_shapes = [slot.shape for path, slot in self.own.items() if path not in sources and path not in made]
        ignorable = self.ignorable()
        for name in left:
            meaning = self.meanings.get(name, name).removeprefix(self.prefix)
            is_declared = any(pattern.search(meaning) for pattern in ignorable)
            is_unneeded = is_full and self.checkpoint.tensor(name).shape not in tied_shapes
            if is_declared or name in spare or (is_unneeded and self.is_of_other_task(name)):
                result.ignored.append(name)
            else:
                result.unknown.append(name)
        self.keep_layers_together(result)
        return result

    def ask(self) -> tuple[dict[str, str], list[Conversion]]:
        """The parameter of each tensor that is taken as it is, and the conversions of the others."""
        try:
            from transformers import conversion_mapping, core_model_loading
        except ImportError:  # Before version 5, a model declared no conversions.
            return {name: name for name in self.names if name in self.own}, []

        transforms = conversion_mapping.get_model_conversion_mapping(self.model)
        renamings = [entry for entry in transforms if isinstance(entry, core_model_loading.WeightRenaming)]
        converters = [entry for entry in transforms if isinstance(entry, core_model_loading.WeightConverter)]
        by_pattern = {pattern: converter for converter in converters for pattern in converter.source_patterns}
        own = {path.removeprefix(self.prefix): slot for path, slot in self.own.items()}

        plain: dict[str, str] = {}
        groups: dict[str, Conversion] = {}
        # Experts are stacked in this order, and some renamings depend on the names before.
        for name in sorted(self.names, key=core_model_loading.dot_natural_key):
            key = name.removeprefix(self.prefix)
            new, pattern = core_model_loading.rename_source_key(
                key, renamings, converters, self.model.base_model_prefix, own
            )
            if new not in own and key in own:
                new, pattern = key, None
            self.meanings[name] = self.prefix + new
            if new in own and pattern is None:
                plain[name] = self.prefix + new
            elif new in own:
                group = groups.setdefault(new, Conversion(self.model, self.prefix, by_pattern[pattern], new))
                group.sources[name] = pattern
        return plain, [group for group in groups.values() if self.rehearse(group, plain)]

    def rehearse(self, conversion: Conversion, plain: dict[str, str]) -> bool:
        """Runs it on the meta device, to learn its targets. One that fails or changes no value is no conversion."""
        inputs = {name: _on_meta(self.checkpoint.tensor(name)) for name in conversion.sources}
        try:
            results = conversion.run(inputs.__getitem__) if conversion.has_whole_lists() else {}
        except Exception:  # The sources are too few, or of other shapes. The report then has them as unused.
            results = {}
        first = next(iter(inputs))
        if len(inputs) == len(results) == 1 and inputs[first] is next(iter(results.values())):
            plain[first] = next(iter(results))
            return False
        for name, value in results.items():
            code = _dtypes.code(value.dtype)
            conversion.targets[name] = _native.Tensor.placeholder(code, _dtypes.own_shape(code, list(value.shape)))
        return bool(results)

    def fits_as_is(self, name: str) -> bool:
        return name in self.own and self.own[name].shape == self.checkpoint.tensor(name).shape

    def is_state_dict(self, plain: dict[str, str], writer: Writer | None) -> bool:
        """Whether the tensors are as `state_dict()` gives them. Some conversions keep a name, and would spoil those."""
        changed = [name for name, meaning in self.meanings.items() if meaning in self.own and plain.get(name) != name]
        if not changed or not all(map(self.fits_as_is, changed)):
            return False
        from transformers.core_model_loading import revert_weight_conversion

        state = {path.removeprefix(self.prefix): _on_meta(slot) for path, slot in self.own.items()}
        saved = revert_weight_conversion(self.model, state)
        saved_shapes = {self.prefix + name: list(value.shape) for name, value in saved.items()}
        if any(saved_shapes.get(name) != self.own[name].shape for name in self.names if name in self.own):
            return True
        if writer is None:
            raise CheckpointError(
                f"`save_pretrained` and `state_dict()` order the values of `{changed[0]}` differently, and the file "
                "doesn't say which wrote it; pass the model's folder for the first, or `tensorkeep.load(...)` of the "
                "file for the second"
            )
        return writer == "state_dict"

    def ignorable(self) -> list[re.Pattern[str]]:
        """What the model says that it doesn't need, and buffers that it once saved and now computes."""
        patterns = list(getattr(self.model, "_keys_to_ignore_on_load_unexpected", None) or ())
        if any(name.endswith("rotary_emb.inv_freq") for name, _ in self.model.named_buffers()):
            patterns.append(r"rotary_emb\.inv_freq$")
        return [re.compile(pattern) for pattern in patterns]

    def is_of_other_task(self, name: str) -> bool:
        """Whether it is of a head, or of the pooler under one, that this class doesn't have."""
        base = self.model.base_model_prefix
        if self.prefix or not base or not any(other.startswith(f"{base}.") for other in self.names):
            return False
        if name.startswith(f"{base}.pooler."):
            return getattr(self.model.base_model, "pooler", None) is None
        if name.startswith(f"{base}."):
            return False
        # BERT keeps both of its pretraining heads under `cls`.
        head = name.split(".")[: 2 if name.startswith("cls.") else 1]
        return not any(path.startswith(".".join(head) + ".") for path in self.own) and head[0] not in self.own

    def keep_layers_together(self, result: Translation) -> None:
        """A quantized weight's scales must stay beside it, for the plan to see that it is no plain weight."""
        layers = {old.rpartition(".")[0]: new.rpartition(".")[0] for old, new in result.renamed.items()}
        for name in result.unknown:
            layer, _, leaf = name.rpartition(".")
            new = f"{layers.get(layer)}.{leaf}"
            if layer and layer in layers and new not in self.own and not self.checkpoint.contains(new):
                result.renamed[name] = new


def _on_meta(like: _native.Tensor | Slot) -> Any:
    import torch

    shape = _dtypes.torch_shape(like.dtype, like.shape)
    return torch.empty(shape, dtype=_dtypes.for_torch(like.dtype), device="meta")


def tie_absent(root: Any, slots: list[Slot], is_present: Callable[[str], bool]) -> None:
    """Gives a slot that has no tensor the id of the one that the model declares it tied to.

    A model that was built without initializing its weights has declared its ties, and not yet made them.
    """
    by_path = {slot.path: slot for slot in slots}
    filled = {slot.id for slot in slots if is_present(slot.path)}
    for prefix, model in models_in(root):
        ties: dict[str, list[str]] = {}
        for name, source in (getattr(model, "all_tied_weights_keys", None) or {}).items():
            ties.setdefault(source, [source]).append(name)
        for names in ties.values():
            tied = [by_path[prefix + name] for name in names if prefix + name in by_path]
            first = next((slot for slot in tied if slot.id in filled), None)
            for slot in tied:
                if first and slot.id not in filled and (slot.shape, slot.dtype) == (first.shape, first.dtype):
                    slot.id = first.id


def may_be_absent(root: Any, slots: list[Slot]) -> Iterator[Slot]:
    """Those that a model says a checkpoint need not have."""
    for prefix, model in models_in(root):
        patterns = getattr(model, "_keys_to_ignore_on_load_missing", None) or ()
        unsaved = getattr(model, "_keys_to_ignore_on_save", None) or ()
        for slot in slots:
            key = slot.path.removeprefix(prefix)
            if slot.path.startswith(prefix) and (key in unsaved or any(re.search(entry, key) for entry in patterns)):
                yield slot
