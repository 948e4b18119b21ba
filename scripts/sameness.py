"""Whether two loaded checkpoints are the same in every way that a program could tell."""

import struct
from typing import Any

import numpy as np
import torch

from reference import fingerprints


class Different(AssertionError):
    pass


def assert_same(actual: object, expected: object) -> None:
    """Compares classes, order, attributes, the bits of every value, and which objects and storages are shared."""
    _Comparison().compare(actual, expected, "the root")


class _Comparison:
    def __init__(self) -> None:
        # Each holds the objects too, so that their addresses aren't used again.
        self.partners: dict[int, tuple[object, object]] = {}
        self.storages: dict[int, int] = {}

    def compare(self, actual: Any, expected: Any, path: str) -> None:
        def require(holds: bool, what: str) -> None:
            if not holds:
                raise Different(f"{path}: {what}")

        require(type(actual) is type(expected), f"a {type(actual)} for a {type(expected)}")
        if isinstance(expected, float):
            return require(struct.pack("d", actual) == struct.pack("d", expected), f"{actual} for {expected}")
        if isinstance(expected, int | str | bytes | type | None | torch.dtype | torch.layout | set | frozenset) or (
            callable(expected) and hasattr(expected, "__qualname__")
        ):
            return require(actual == expected, f"{actual!r} for {expected!r}")
        if isinstance(expected, tuple) and not hasattr(expected, "__dict__"):
            require(len(actual) == len(expected), f"{len(actual)} items for {len(expected)}")
            for index, (ours, theirs) in enumerate(zip(actual, expected, strict=True)):
                self.compare(ours, theirs, f"{path}.{index}")
            return None
        if id(expected) in self.partners:
            return require(self.partners[id(expected)][0] is actual, "it is no longer shared")
        self.partners[id(expected)] = actual, expected

        if isinstance(expected, torch.Tensor) and _has_storage(expected) and expected.numel():
            address, old_address = (tensor.untyped_storage()._cdata for tensor in (actual, expected))
            require(self.storages.setdefault(old_address, address) == address, "its storage is no longer shared")
        ours, theirs = _parts(actual), _parts(expected)
        require(list(ours) == list(theirs), f"the parts {list(ours)} for {list(theirs)}")
        for name in theirs:
            self.compare(ours[name], theirs[name], f"{path}.{name}")
        return None


def _is_wrapper(tensor: torch.Tensor) -> bool:
    """Whether its values lie in its attributes, as a DTensor's do."""
    return hasattr(tensor, "__tensor_flatten__")


def _has_storage(tensor: torch.Tensor) -> bool:
    return tensor.layout == torch.strided and not tensor.is_nested and not _is_wrapper(tensor)


def _parts(value: Any) -> dict[str, object]:
    if isinstance(value, torch.Tensor) and not _is_wrapper(value):
        is_strided = _has_storage(value)
        try:
            values: object = str(fingerprints(value.as_subclass(torch.Tensor) if is_strided else value))
        except (KeyError, RuntimeError):  # A type without arithmetic, or a nested tensor.
            values = bytes(value.untyped_storage()) if is_strided else repr(value)
        return {
            "kind": str((value.dtype, value.layout, value.device, value.requires_grad)),
            "strides": (value.stride(), value.storage_offset()) if is_strided else None,
            "values": values,
            "attributes": vars(value),
        }
    if isinstance(value, torch.TypedStorage | torch.UntypedStorage):
        return {"bytes": bytes(value.untyped())}
    if isinstance(value, np.ndarray | np.generic):
        values = value.tolist() if value.dtype.hasobject else value.tobytes()
        return {"type": str(value.dtype), "shape": value.shape, "values": values}
    if type(value) is list:
        return {str(index): item for index, item in enumerate(value)}
    if type(value) is dict:
        return {"keys": tuple(value)} | {f"{index}:{key}"[:60]: item for index, (key, item) in enumerate(value.items())}
    # All that pickle would store of it: the call, its arguments, the state, the items and the entries.
    stored = value.__reduce_ex__(4)
    if isinstance(stored, str):
        return {"name": stored}
    return {"call": stored[:3], "members": tuple(tuple(members or ()) for members in stored[3:5])}
