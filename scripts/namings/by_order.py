"""torchvision, timm and transformers beside each other. Tensors of one shape pair in the order that they are used."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

import timm
import torch
import torchvision
import transformers
from torch.utils._pytree import tree_leaves

from namings.pairs import Row, Shape, float_shapes

QUERY_KEY_VALUE = [("query", "key", "value"), ("q_proj", "k_proj", "v_proj")]
# The names and shapes of tensors that another code base may fuse.
Group = dict[str, Shape]


def classifier(kind: str, **settings: Any) -> Callable[[], Any]:
    config = transformers.AutoConfig.for_model(kind, num_labels=1000, **settings)
    return lambda: transformers.AutoModelForImageClassification.from_config(config)


# Each model's name in torchvision and in timm, where it has one with names of its own, and its maker in transformers.
MODELS: dict[str, tuple[str | None, str | None, Callable[[], Any] | None]] = {
    "bit": (None, "resnetv2_50x1_bit", classifier("bit")),
    "convnext": (None, "convnext_tiny", classifier("convnext")),
    "efficientnet": (
        "efficientnet_b0",
        "efficientnet_b0",
        classifier("efficientnet", width_coefficient=1.0, depth_coefficient=1.0, hidden_dim=1280),
    ),
    "hiera": (None, "hiera_base_224", classifier("hiera")),
    "mobilenet_v1": (None, "mobilenetv1_100", classifier("mobilenet_v1")),
    "mobilenet_v2": ("mobilenet_v2", "mobilenetv2_100", classifier("mobilenet_v2")),
    "mobilenet_v3": ("mobilenet_v3_large", "mobilenetv3_large_100", None),
    "mobilevit": (None, "mobilevit_s", classifier("mobilevit")),
    "poolformer": (None, "poolformer_s12", classifier("poolformer")),
    "resnet": ("resnet50", None, classifier("resnet")),
    "swiftformer": (None, "swiftformer_xs", classifier("swiftformer")),
    "swin": ("swin_t", "swin_tiny_patch4_window7_224", classifier("swin")),
    "vit": ("vit_b_16", "vit_base_patch16_224", classifier("vit")),
}


class Recorder(torch.overrides.TorchFunctionMode):
    """Notes the order in which a model's tensors are first computed with."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.names = {id(tensor): name for name, tensor in model.state_dict(keep_vars=True).items()}
        self.used: list[str] = []

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(function, "__name__", "") != "__get__":
            self.used += [self.names.pop(id(leaf)) for leaf in tree_leaves((args, kwargs)) if id(leaf) in self.names]
        return function(*args, **(kwargs or {}))


def with_siblings(name: str) -> list[str]:
    """The query, key and value if the tensor is one of them, and otherwise the tensor alone."""
    *path, layer, leaf = ["", *name.split(".")]
    layers = next((layers for layers in QUERY_KEY_VALUE if layer in layers), None)
    return [".".join([*path[1:], other, leaf]) for other in layers] if layers else [name]


def groups_by_kind(model: Any) -> dict[object, list[Group]]:
    with Recorder(model) as recorder:
        model.eval()(torch.zeros(1, 3, 224, 224))
    shapes = float_shapes(model)
    left = dict(shapes)
    kinds: dict[object, list[Group]] = defaultdict(list)
    for name in recorder.used:
        if name in left:
            group = {part: left.pop(part) for part in with_siblings(name) if part in left}
            leaf = next((leaf for leaf in ("running_mean", "running_var", "bias") if name.endswith(leaf)), "weight")
            is_norm = len(shapes.get(name.removesuffix(leaf) + "weight", ())) == 1
            joined = (sum(shape[0] for shape in group.values()), *shapes[name][1:])
            kinds[leaf, is_norm, tuple(length for length in joined if length != 1)].append(group)
    return kinds


def rows(left: dict[object, list[Group]], right: dict[object, list[Group]]) -> Iterator[Row]:
    # A kind that the two have in different numbers is a real difference between their models.
    for kind in [kind for kind in left if len(left[kind]) == len(right[kind])]:
        for ours, theirs in zip(left[kind], right[kind], strict=True):
            if len(ours) == len(theirs):
                yield from (Row([ours[a]], [a], [b]) for a, b in zip(ours, theirs, strict=True))
            else:
                parts = ours if len(ours) > 1 else theirs
                yield Row(list(parts.values()), list(ours), list(theirs))


def pairs() -> Iterator[tuple[str, list[Row]]]:
    for title, (in_torchvision, in_timm, in_transformers) in MODELS.items():
        models = {
            "torchvision": in_torchvision and torchvision.models.get_model(in_torchvision),
            "timm": in_timm and timm.create_model(in_timm, num_classes=1000),
            "transformers": in_transformers and in_transformers(),
        }
        sides = {base: groups_by_kind(model) for base, model in models.items() if model is not None}
        for left, right in itertools.combinations(sides, 2):
            yield f"{title}, {left} and {right}", list(rows(sides[left], sides[right]))
