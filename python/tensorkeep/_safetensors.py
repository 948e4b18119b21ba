"""The interface of the package safetensors, over our reads and saves."""

import io
import numbers
import pickle
from collections.abc import Callable, Mapping
from typing import IO, Any, Literal, Self

from tensorkeep import _arrays, _checkpoint, _native, _saving
from tensorkeep._checkpoint import Location, Tensor
from tensorkeep._errors import CheckpointError, UnstorableError
from tensorkeep._reading import Destination, Framework, Reading

Backend = Literal["mmap", "pread"]
"""Both read into memory that the tensors own, against the checksums."""

_FRAMEWORKS: dict[str, Framework] = {
    **dict.fromkeys(("pt", "torch", "pytorch"), "torch"),
    **dict.fromkeys(("np", "numpy"), "numpy"),
    **dict.fromkeys(("flax", "jax"), "jax"),
}


class Slice:
    """A tensor of which indexing reads only a part."""

    def __init__(self, tensor: _native.Tensor, read: Callable[[Tensor], Any]) -> None:
        self._tensor, self._read = tensor, read

    def get_shape(self) -> list[int]:
        return self._tensor.shape

    def get_dtype(self) -> str:
        """As the header spells it, such as `BF16`."""
        return self._tensor.dtype

    def __getitem__(self, index: Any) -> Any:
        whole, keys = Tensor(self._tensor), index if isinstance(index, tuple) else (index,)
        if self._tensor.dtype != "F4" and all(map(_narrows, keys)):
            return self._read(whole[index])
        return self._read(whole)[index]


def _narrows(key: object) -> bool:
    if isinstance(key, slice):
        return key.step is None or key.step > 0
    return key is ... or (isinstance(key, numbers.Integral) and not isinstance(key, bool))


class safe_open:
    """As `safetensors.safe_open`, for a file of any format, a folder or a URL.

    >>> with safe_open("model.safetensors", framework="pt") as file:
    ...     rows = file.get_slice("wte.weight")[:4]
    """

    def __init__(
        self,
        filename: Location | bytes | IO[bytes],
        framework: str,
        device: object = "cpu",
        *,
        backend: Backend = "mmap",
    ) -> None:
        if framework not in _FRAMEWORKS:
            raise CheckpointError(f"the framework {framework!r} is none of {', '.join(_FRAMEWORKS)}")
        if backend not in ("mmap", "pread"):
            raise CheckpointError(f"the backend {backend!r} is neither mmap nor pread")
        is_default = _FRAMEWORKS[framework] == "jax" and device == "cpu"
        self._destination = Destination(_FRAMEWORKS[framework], None if is_default else device)
        # Its callers go through a model's shards one by one, and know what their tensors mean.
        self._opened: _native.Checkpoint | None = _checkpoint.open_quietly(filename)._native.allowing(["piece"])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._opened = None

    @property
    def _file(self) -> _native.Checkpoint:
        if self._opened is None:
            raise CheckpointError("the file is closed")
        return self._opened

    def keys(self) -> list[str]:
        """The names, sorted."""
        return sorted(self._file.names())

    def offset_keys(self) -> list[str]:
        """The names, in the order in which the file stores their values."""
        tensors = self._file.tensors()
        if self._file.format() == "safetensors":
            tensors.sort(key=lambda tensor: tensor.offset or 0)
        return [tensor.name for tensor in tensors]

    def metadata(self) -> dict[str, str] | None:
        return self._file.metadata() or None

    def get_tensor(self, name: str) -> Any:
        return self._read(Tensor(self._file.tensor(name)))

    def get_slice(self, name: str) -> Slice:
        return Slice(self._file.tensor(name), self._read)

    def get_tensors(self) -> dict[str, Any]:
        """All of them, read on every core. Each has memory of its own, even if it was saved tied."""
        checkpoint, reading = self._file, Reading()
        checkpoint.prepare_load()
        read = {name: self._destination.start(reading, checkpoint.tensor(name)) for name in self.offset_keys()}
        reading.finish()
        return {name: self._destination.hand_over(array) for name, array in read.items()}

    def _read(self, tensor: Tensor) -> Any:
        return tensor._read(self._destination.framework, self._destination.device, None)


def save_file(
    tensors: Mapping[str, Any], filename: Location | IO[bytes], metadata: Mapping[str, str] | None = None
) -> None:
    """Saves tensors by name as safetensors, whatever the extension: whole or not at all, and with checksums."""
    if not isinstance(tensors, Mapping):
        raise UnstorableError(f"expected a dict of names and tensors, not a {type(tensors).__name__}")
    if not all(isinstance(text, str) for text in [*tensors, *(metadata or {}), *(metadata or {}).values()]):
        raise UnstorableError("the names of tensors, and the keys and values of metadata, must be strings")
    described = _arrays.describe_named({name: tensors[name] for name in sorted(tensors)})
    # As in safetensors, only the caller's metadata says whose layouts these are.
    is_pytorch = (metadata or {}).get("format") == "pt"
    empty = _native.Checkpoint.from_pickle(pickle.dumps({}, 2), [], is_pytorch)
    checkpoint = _checkpoint.Checkpoint(empty.extended(described, {}), "tensors")
    _saving.save(checkpoint, filename, format="safetensors", metadata=metadata, allow="empty")


def save(tensors: Mapping[str, Any], metadata: Mapping[str, str] | None = None) -> bytes:
    """The bytes that `save_file` would write."""
    with io.BytesIO() as buffer:
        save_file(tensors, buffer, metadata)
        return buffer.getvalue()
