"""In place of `safetensors.torch`: dicts of PyTorch tensors and modules, to and from safetensors."""

from collections.abc import Hashable, Mapping
from typing import Any

from tensorkeep import _arrays
from tensorkeep._checkpoint import Location
from tensorkeep._safetensors import Backend, safe_open, save, save_file

__all__ = ["load", "load_file", "load_model", "save", "save_file", "save_model"]


def load_file(filename: Location, device: object = "cpu", *, backend: Backend = "mmap") -> dict[str, Any]:
    """Every tensor of a file by its name, checked against the file's checksums."""
    return safe_open(filename, "pt", device, backend=backend).get_tensors()


def load(data: bytes) -> dict[str, Any]:
    """Like `load_file`, for a file's bytes."""
    return safe_open(data, "pt").get_tensors()


def save_model(
    model: Any, filename: Location, metadata: Mapping[str, str] | None = None, force_contiguous: bool = True
) -> None:
    """Saves a module's state with each tied tensor once. The metadata gives the names that were left out.

    `force_contiguous` has no effect, since tensors of any strides can be saved.
    """
    state = model.state_dict()
    left_out = _stand_ins(state, list(state))
    kept = {name: tensor for name, tensor in state.items() if name not in left_out}
    save_file(kept, filename, left_out | dict(metadata or {}))


def load_model(
    model: Any, filename: Location, strict: bool = True, device: object = "cpu", *, backend: Backend = "mmap"
) -> tuple[set[str], list[str]]:
    """Loads a module, of whose tied tensors the file needs only one. Returns the missing and the unexpected names."""
    state, own = load_file(filename, device, backend=backend), model.state_dict()
    stand_ins = _stand_ins(own, [name for name in own if name in state])
    # Of two different values for one tensor, one has no place.
    clashing = [
        name
        for name, first in sorted(stand_ins.items())
        if name in state and _arrays.identity(own[name]) == _arrays.identity(own[first])
        if not _have_same_bytes(state[name], state[first])
    ]
    for name in clashing:
        del state[name]
    result = model.load_state_dict(state, strict=False)
    missing, unexpected = set(result.missing_keys) - set(stand_ins), [*result.unexpected_keys, *clashing]
    if strict and (missing or unexpected):
        # PyTorch's own words, which callers look for.
        lines = [f"Error(s) in loading state_dict for {type(model).__name__}:"]
        for kind, names in (("Missing", sorted(missing)), ("Unexpected", sorted(unexpected))):
            if names:
                lines.append(f"{kind} key(s) in state_dict: " + ", ".join(f'"{name}"' for name in names))
        raise RuntimeError("\n    ".join(lines))
    return missing, unexpected


def _stand_ins(state: Mapping[str, Any], candidates: list[str]) -> dict[str, str]:
    """For each name whose values are all among those of another candidate, the first such candidate."""
    tensors = {name: value for name, value in state.items() if _arrays.is_torch(value) and _arrays.address(value)}
    wholes: dict[Hashable, str] = {}
    ties: dict[Hashable, str] = {}
    for name in sorted(tensors.keys() & candidates):
        tensor = tensors[name]
        ties.setdefault(_arrays.identity(tensor), name)
        if tensor.is_contiguous() and tensor.nbytes == tensor.untyped_storage().nbytes():
            wholes.setdefault(_storage(tensor), name)
    found = {name: wholes.get(_storage(one), ties.get(_arrays.identity(one), name)) for name, one in tensors.items()}
    return {name: first for name, first in found.items() if first != name}


def _storage(tensor: Any) -> Hashable:
    return tensor.device, _arrays.address(tensor), tensor.untyped_storage().nbytes()


def _have_same_bytes(first: Any, second: Any) -> bool:
    import torch

    is_alike = (first.shape, first.dtype) == (second.shape, second.dtype)
    return is_alike and bool(torch.equal(first.view(-1).view(torch.uint8), second.view(-1).view(torch.uint8)))
