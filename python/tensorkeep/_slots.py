"""The parameters and buffers of a `torch.nn.Module`, as the planner sees them."""

import dataclasses
from collections.abc import Hashable, Iterator
from typing import Any

from tensorkeep import _arrays, _dtypes
from tensorkeep._errors import CheckpointError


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

    @property
    def tensor(self) -> Any:
        return self.registry[self.key]


def slots_of(root: Any) -> Iterator[Slot]:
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
                yield Slot(path, code, shape, tie, _layer(module), registry, key)


def _layer(module: Any) -> str:
    from torch import nn

    kinds = {"linear": nn.Linear, "embedding": nn.Embedding, "conv": nn.modules.conv._ConvNd}
    default = "norm" if "Norm" in type(module).__name__ else "other"
    return next((name for name, kind in kinds.items() if isinstance(module, kind)), default)
