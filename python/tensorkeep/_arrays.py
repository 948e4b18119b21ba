"""A framework's tensors as the library's, with no copy where they lie in this process's memory."""

import functools
import math
import sys
from collections.abc import Hashable, Mapping
from typing import Any

from tensorkeep import _dtypes, _memory, _native
from tensorkeep._checkpoint import Tensor
from tensorkeep._errors import UnstorableError

SAVED_AS = "_tensorkeep_saved_as"
"""The attribute of a tensor that stands in for a DTensor: the description to save in its place."""


def _is_instance(value: object, module: str, name: str) -> bool:
    """No framework is imported for this: one that isn't in use has no tensors."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def is_torch(value: object) -> bool:
    return _is_instance(value, "torch", "Tensor")


def is_numpy(value: Any) -> bool:
    """Whether it is a plain array of numbers. A masked one is more than its values."""
    is_array = _is_instance(value, "numpy", "ndarray") and not _is_instance(value, "numpy.ma", "MaskedArray")
    return is_array and _dtypes.find_code(value.dtype) is not None


def is_jax(value: object) -> bool:
    return _is_instance(value, "jax", "Array")


def address(tensor: Any) -> int:
    """Where a PyTorch tensor's storage lies, or 0 if it has none: on a lazy device, in a wrapper, or once freed."""
    try:
        return int(tensor.untyped_storage().data_ptr())
    except RuntimeError:
        return 0


def identity(value: Any) -> Hashable:
    """Equal for tied tensors. One that has no address is tied only to itself."""
    if is_torch(value) and value.numel() and not value.is_meta and (start := address(value)):
        layout = value.storage_offset(), value.dtype, value.shape, value.stride()
        return value.device, start, layout, value.is_conj(), value.is_neg()
    return id(value)


def check_torch(tensor: Any) -> None:
    """Refuses a tensor whose values are not simply those of its memory."""
    import torch

    if tensor.is_quantized:
        raise TypeError("it is quantized; use `tensor.dequantize()`")
    is_wrapper = type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__
    if is_wrapper or hasattr(tensor, "__tensor_flatten__") or tensor.is_nested:
        raise TypeError(f"a {type(tensor).__name__} of this kind has no values of its own; use a plain tensor")


def check_memory(tensor: Any) -> None:
    """Refuses a tensor whose memory is not there to be read or written. A lazy device makes its values on demand."""
    import torch

    if tensor.layout != torch.strided:
        raise TypeError(f"its layout is {tensor.layout}; use `tensor.to_dense()`")
    if not tensor.numel() or not (tensor.is_cpu or tensor.is_cuda):
        return
    end = tensor.storage_offset() * tensor.element_size() + _bytes_spanned(tensor)
    # FSDP, for one, frees a tensor's storage and leaves its shape.
    if not address(tensor) or end > tensor.untyped_storage().nbytes():
        raise TypeError("it has no memory: its storage has been freed, or it is inside a `torch.func` transform")


def synchronize(device: Any) -> None:
    """Waits for what this thread has queued on a device. Streams are thread-local, so a worker's copy would not."""
    import torch

    backend: Any = getattr(torch, device.type, None)
    if hasattr(backend, "current_stream"):
        backend.current_stream(device).synchronize()
    elif hasattr(backend, "synchronize"):
        backend.synchronize()


def describe(value: Any) -> _native.Tensor:
    """What needs a copy gets it only when a save reaches it."""
    if isinstance(value, _native.Tensor):
        return value
    if isinstance(value, Tensor):
        is_whole = list(value.shape) == value._native.shape
        return value._native if is_whole else _later(value, value.torch if "torch" in sys.modules else value.numpy)
    if is_torch(value):
        return getattr(value, SAVED_AS, None) or _torch(value)
    import numpy

    if is_jax(value):
        return _later(value, lambda: numpy.asarray(value))
    if not is_numpy(value):
        raise TypeError(f"a {type(value).__name__} is no tensor")
    width = value.itemsize
    if not value.dtype.isnative or any(stride < 0 or stride % width for stride in value.strides):
        return _later(value, lambda: value.astype(value.dtype.newbyteorder("="), order="C"))
    strides = [stride // width for stride in value.strides]
    memory = _memory.at_address(value.ctypes.data, _reach(value.shape, strides) * width, value)
    return _native.Tensor.over(memory, _dtypes.code(value.dtype), list(value.shape), strides)


def describe_named(tensors: Mapping[str, Any]) -> list[tuple[str, _native.Tensor]]:
    """Tied tensors get one description, and so stay tied."""
    described: dict[Hashable, _native.Tensor] = {}
    result, values = [], dict(tensors)
    for name, value in values.items():
        try:
            if (key := identity(value)) not in described:
                described[key] = describe(value)
        except (TypeError, RuntimeError) as error:
            raise UnstorableError(f"`{name}` can't be saved: {error}") from error
        result.append((name, described[key]))
    return result


_torch_code = functools.cache(_dtypes.code)


def _torch(tensor: Any) -> _native.Tensor:
    check_torch(tensor)
    check_memory(tensor)
    tensor, code = tensor.detach(), _torch_code(tensor.dtype)
    shape, is_packed = _dtypes.own_shape(code, list(tensor.shape)), code == "F4"
    if tensor.is_meta:
        return _native.Tensor.placeholder(code, shape)
    if not tensor.is_cpu:
        synchronize(tensor.device)
    if not tensor.is_cpu or tensor.is_conj() or tensor.is_neg() or (is_packed and not tensor.is_contiguous()):
        return _native.Tensor.on_demand(
            lambda: _torch(tensor.resolve_conj().resolve_neg().contiguous().cpu()), code, shape
        )
    memory = _memory.at_address(tensor.data_ptr(), _bytes_spanned(tensor), tensor)
    return _native.Tensor.over(memory, code, shape, None if tensor.is_contiguous() else list(tensor.stride()))


def _bytes_spanned(tensor: Any) -> int:
    return int(tensor.nbytes if tensor.is_contiguous() else _reach(tensor.shape, tensor.stride()) * tensor.itemsize)


def _later(like: Any, make: Any) -> _native.Tensor:
    return _native.Tensor.on_demand(lambda: describe(make()), _dtypes.code(like.dtype), list(like.shape))


def _reach(shape: Any, strides: Any) -> int:
    """How many elements lie from the first to the last."""
    if math.prod(shape) == 0:
        return 0
    return int(1 + sum((length - 1) * stride for length, stride in zip(shape, strides, strict=True)))
