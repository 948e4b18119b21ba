"""Element types: the library's names, and the ones that PyTorch, NumPy and JAX share."""

import importlib
from typing import Any

from tensorkeep._errors import CheckpointError

NAMES = {
    "BOOL": "bool",
    "U8": "uint8",
    "I8": "int8",
    "U16": "uint16",
    "I16": "int16",
    "U32": "uint32",
    "I32": "int32",
    "U64": "uint64",
    "I64": "int64",
    "F4": "float4_e2m1fn_x2",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E4M3FNUZ": "float8_e4m3fnuz",
    "F8_E5M2": "float8_e5m2",
    "F8_E5M2FNUZ": "float8_e5m2fnuz",
    "F8_E8M0": "float8_e8m0fnu",
    "F16": "float16",
    "BF16": "bfloat16",
    "F32": "float32",
    "F64": "float64",
    "C32": "complex32",
    "C64": "complex64",
    "C128": "complex128",
}
_CODES = {name: code for code, name in NAMES.items()}


def find_code(dtype: object) -> str | None:
    """The library's name for a framework's type, or for either kind of name."""
    name = str(getattr(dtype, "__name__", None) or getattr(dtype, "name", dtype)).removeprefix("torch.")
    return name.upper() if name.upper() in NAMES else _CODES.get(name)


def code(dtype: object) -> str:
    if found := find_code(dtype):
        return found
    raise CheckpointError(f"{dtype!r} is not an element type; those are {', '.join(NAMES.values())}")


def for_torch(code: str) -> Any:
    import torch

    if dtype := getattr(torch, NAMES.get(code, ""), None):
        return dtype
    raise CheckpointError(f"this PyTorch has no {code} values")


def for_numpy(code: str) -> Any:
    import numpy

    if code in ("F4", "C32") or code not in NAMES:
        raise CheckpointError(f"NumPy has no {code} values")
    if not code.startswith(("BF", "F8")):
        return numpy.dtype(NAMES[code])
    try:
        return numpy.dtype(getattr(importlib.import_module("ml_dtypes"), NAMES[code]))
    except ImportError as error:
        cure = 'install the package ml_dtypes, or pass `dtype="float32"`'
        raise ImportError(f"NumPy itself has no {NAMES[code]} values; {cure}") from error


def torch_shape(code: str, shape: list[int]) -> list[int]:
    """PyTorch's last axis counts pairs of 4-bit values."""
    if code != "F4":
        return shape
    if not shape or shape[-1] % 2:
        raise CheckpointError(f"PyTorch needs the last axis of F4 values to be even, and the shape is {shape}")
    return [*shape[:-1], shape[-1] // 2]


def own_shape(code: str, torch_shape: list[int]) -> list[int]:
    return [*torch_shape[:-1], 2 * (torch_shape or [1])[-1]] if code == "F4" else torch_shape
