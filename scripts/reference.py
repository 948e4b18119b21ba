"""What PyTorch and NumPy say a loaded checkpoint holds: the answers that tensorkeep must give."""

import hashlib
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch

DTYPES = {
    torch.bool: "BOOL",
    torch.uint8: "U8",
    torch.int8: "I8",
    torch.uint16: "U16",
    torch.int16: "I16",
    torch.uint32: "U32",
    torch.int32: "I32",
    torch.uint64: "U64",
    torch.int64: "I64",
    torch.float4_e2m1fn_x2: "F4",
    torch.float8_e4m3fn: "F8_E4M3",
    torch.float8_e4m3fnuz: "F8_E4M3FNUZ",
    torch.float8_e5m2: "F8_E5M2",
    torch.float8_e5m2fnuz: "F8_E5M2FNUZ",
    torch.float8_e8m0fnu: "F8_E8M0",
    torch.float16: "F16",
    torch.bfloat16: "BF16",
    torch.float32: "F32",
    torch.float64: "F64",
    torch.complex32: "C32",
    torch.complex64: "C64",
    torch.complex128: "C128",
}


class Fingerprint(NamedTuple):
    dtype: str
    shape: list[int]
    sha256: str | None
    """Of the values, row-major and little-endian. A meta tensor has none."""


def fingerprints(checkpoint: object) -> dict[str, Fingerprint]:
    """Every tensor in `checkpoint`, under the name that tensorkeep gives it."""
    return {".".join(path) or "tensor": _fingerprint(tensor) for path, tensor in _walk(checkpoint, (), ())}


def _fingerprint(tensor: torch.Tensor) -> Fingerprint:
    if tensor.is_quantized:
        tensor = tensor.dequantize()
    elif tensor.layout != torch.strided:
        tensor = tensor.detach().to_dense()
    dtype, shape = DTYPES[tensor.dtype], list(tensor.shape)
    if dtype == "F4":
        shape[-1] *= 2  # PyTorch counts pairs.
    if tensor.is_meta:
        return Fingerprint(dtype, shape, None)
    dense = torch.empty(tensor.numel(), dtype=tensor.dtype)
    dense.view(tensor.shape).copy_(tensor.detach())
    return Fingerprint(dtype, shape, hashlib.sha256(dense.view(torch.uint8).numpy()).hexdigest())


def _walk(node: Any, path: tuple[str, ...], parents: tuple[int, ...]) -> Iterator[tuple[tuple[str, ...], torch.Tensor]]:
    if isinstance(node, torch.Tensor):
        yield path, node
    elif isinstance(node, np.ndarray):
        if node.dtype.type.__module__ == "ml_dtypes":
            bits = torch.from_numpy(node.view(f"u{node.itemsize}").copy())
            yield path, bits.view(getattr(torch, node.dtype.name))
        elif node.dtype.kind in "biufc":
            yield path, torch.from_numpy(node.astype(node.dtype.newbyteorder("=")))
    elif id(node) not in parents:
        for key, child in _children(node):
            yield from _walk(child, (*path, str(key)), (*parents, id(node)))


def _children(node: Any) -> Iterable[tuple[object, object]]:
    if isinstance(node, torch.nn.Module):
        return list(node.state_dict().items())
    if isinstance(node, dict):
        return node.items()
    if isinstance(node, list | tuple):
        return enumerate(node)
    if isinstance(node, type):
        return ()
    slots = [(slot, getattr(node, slot)) for slot in getattr(node, "__slots__", ())]
    return [*getattr(node, "__dict__", {}).items(), *slots]
