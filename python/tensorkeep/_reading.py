"""Reading tensors straight into memory that a framework then owns."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, get_args

from tensorkeep import _dtypes, _memory, _native
from tensorkeep._errors import CheckpointError, warn

Framework = Literal["torch", "numpy", "jax"]

STAGE_SIZE = 64 << 20

Relocation = Mapping[str, Any] | Callable[[Any, str], Any]
"""Where a storage goes, by the device that it was saved from, as `torch.load` takes it for `map_location`."""


class Reading:
    """One pass over some tensors. What it returns has its values, checked, once `finish` has returned."""

    def __init__(self) -> None:
        self._parts: list[tuple[_native.Tensor, int, Any]] = []
        self._staged: list[tuple[_native.Tensor, Any]] = []
        self._reader = _native.Reader()
        self._mapped: dict[_native.Tensor, Any] = {}

    def map(self, tensors: Sequence[_native.Tensor], device: object = None) -> None:
        """Maps those that were opened with `mmap` and can be, for `into_torch` and `into_numpy` to use in place."""
        if is_cpu(device):
            for place, pages in self._reader.map(tensors):
                self._mapped[tensors[place]] = _memory.at_address(pages.address, tensors[place].nbytes, pages)

    def into_torch(self, tensor: _native.Tensor, device: object = None) -> Any:
        import torch

        if tensor in self._mapped:
            return _torch_over(self._mapped.pop(tensor), tensor)
        dtype, shape = _dtypes.for_torch(tensor.dtype), _dtypes.torch_shape(tensor.dtype, tensor.shape)
        where = torch.device("cpu" if device is None else device)
        if where.type == "cpu" and (memory := _memory.in_huge_pages(tensor.nbytes)):
            result = _torch_over(memory, tensor)
        else:
            result = torch.empty(shape, dtype=dtype, device=where)
        self.fill_torch(tensor, result)
        return result

    def fill_torch(self, tensor: _native.Tensor, target: Any) -> None:
        """The target must be contiguous, and of the tensor's type and shape."""
        if target.is_cpu:
            self._parts.append((tensor, 0, _memory.at_address(target.data_ptr(), tensor.nbytes, target)))
        elif not target.is_meta:
            self._staged.append((tensor, target))

    def into_numpy(self, tensor: _native.Tensor) -> Any:
        import numpy

        dtype = _dtypes.for_numpy(tensor.dtype)
        if tensor in self._mapped:
            return numpy.ndarray(tensor.shape, dtype, self._mapped.pop(tensor))
        memory = _memory.in_huge_pages(tensor.nbytes)
        result = numpy.ndarray(tensor.shape, dtype, memory)
        self._parts.append((tensor, 0, _memory.at_address(result.ctypes.data, tensor.nbytes, result)))
        return result

    def into_bytes(self, tensor: _native.Tensor) -> bytearray:
        result = bytearray(tensor.nbytes)
        self._parts.append((tensor, 0, result))
        return result

    def finish(self, whole_storages: bool = True, in_place: bool = False) -> None:
        reader = self._reader
        reader.fill(self._parts, in_place)
        if self._staged:
            stage(reader, self._staged)
        self._parts, self._staged = [], []
        if overflows := self.settle(reader, whole_storages):
            warn([f"{overflows} of the finite values overflowed in a cast"])

    def settle(self, reader: _native.Reader, whole_storages: bool) -> int:
        """Checks the checksums, and returns how many values overflowed."""
        return reader.finish(whole_storages)


def is_cpu(device: object) -> bool:
    return device is None or str(device).startswith("cpu")


def _torch_over(memory: Any, tensor: _native.Tensor) -> Any:
    import torch

    flat = torch.frombuffer(memory, dtype=_dtypes.for_torch(tensor.dtype))
    return flat.view(_dtypes.torch_shape(tensor.dtype, tensor.shape)).detach()


def stage(reader: _native.Reader, targets: Sequence[tuple[_native.Tensor, Any]], size: int = STAGE_SIZE) -> None:
    """Fills tensors on a device through two buffers. On CUDA they are pinned, and one fills as the other is sent."""
    import torch

    is_cuda = all(target.is_cuda for _, target in targets)
    size = min(size, max(tensor.nbytes for tensor, _ in targets)) or 1
    buffers = [torch.empty(size, dtype=torch.uint8, device="cpu", pin_memory=is_cuda) for _ in range(2)]
    sent: list[Any] = [None, None]
    turn = 0
    for tensor, target in targets:
        for start in range(0, tensor.nbytes, size):
            turn = 1 - turn
            if sent[turn] is not None:
                sent[turn].synchronize()
            part = buffers[turn][: tensor.nbytes - start]
            reader.fill([(tensor, start, _memory.at_address(part.data_ptr(), len(part), part))], False)
            target.view(-1).view(torch.uint8)[start : start + size].copy_(part, non_blocking=is_cuda)
            if is_cuda:
                sent[turn] = torch.cuda.current_stream(target.device).record_event()
    for event in sent:
        if event is not None:
            event.synchronize()


class Destination:
    """The framework, device and float type that a caller asked for."""

    def __init__(
        self,
        framework: Framework,
        device: object = None,
        dtype: object = None,
        *,
        relocation: Relocation | None = None,
    ) -> None:
        if framework not in get_args(Framework):
            raise ValueError(f'the framework {framework!r} is none of "torch", "numpy" and "jax"')
        if framework == "numpy" and device not in (None, "cpu"):
            raise ValueError(f"NumPy has no device {device!r}")
        if relocation is not None and framework != "torch":
            raise ValueError("a dict or a function as `map_location` is only for PyTorch")
        self.framework, self.device, self.relocation = framework, device, relocation
        self.code = None if dtype is None else _dtypes.code(dtype)

    def cast(self, tensor: _native.Tensor) -> _native.Tensor:
        return tensor.cast(self.code) if self.code and tensor.is_float else tensor

    def start(self, reading: Reading, tensor: _native.Tensor) -> Any:
        """Once the reading has finished, pass the result to `hand_over`."""
        return reading.into_torch(tensor, self.device) if self.framework == "torch" else reading.into_numpy(tensor)

    def hand_over(self, array: Any, saved_on: str = "cpu") -> Any:
        if self.relocation is not None:
            return _relocated(array, saved_on, self.relocation)
        if self.framework != "jax":
            return array
        import jax
        import numpy

        device = jax.devices(self.device)[0] if isinstance(self.device, str) else self.device
        result = jax.device_put(array, device, may_alias=True)
        if result.dtype == array.dtype:
            return result
        if not numpy.array_equal(result, array, equal_nan=True):
            cure = 'set `jax_enable_x64`, or to round floats pass `dtype="float32"`'
            raise CheckpointError(f"JAX would change {array.dtype} values by making them {result.dtype}; {cure}")
        warn([f"JAX narrowed {array.dtype} to {result.dtype}, with the same values; to keep it, set `jax_enable_x64`"])
        return result


def _relocated(tensor: Any, saved_on: str, relocation: Relocation) -> Any:
    """What the relocation doesn't place goes back to the device that it was saved from."""
    import torch

    if isinstance(relocation, Mapping):
        return tensor.to(relocation.get(saved_on, saved_on))
    if (storage := relocation(tensor.untyped_storage(), saved_on)) is None:
        return tensor.to(saved_on)
    return torch.empty(0, dtype=tensor.dtype, device=storage.device).set_(storage, 0, tensor.shape, tensor.stride())
