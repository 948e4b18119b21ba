"""In place of `safetensors.numpy`: dicts of NumPy arrays, to and from safetensors."""

from typing import Any

from tensorkeep._checkpoint import Location
from tensorkeep._safetensors import Backend, safe_open, save, save_file

__all__ = ["load", "load_file", "save", "save_file"]


def load_file(filename: Location, *, backend: Backend = "mmap") -> dict[str, Any]:
    """Every tensor of a file by its name, checked against the file's checksums."""
    return safe_open(filename, "numpy", backend=backend).get_tensors()


def load(data: bytes) -> dict[str, Any]:
    """Like `load_file`, for a file's bytes."""
    return safe_open(data, "numpy").get_tensors()
