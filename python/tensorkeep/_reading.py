"""Reading tensors straight into memory that a framework then owns."""

from collections.abc import Sequence
from typing import Any, Literal, get_args

from tensorkeep import _dtypes, _memory, _native
from tensorkeep._errors import CheckpointError, warn

Framework = Literal["torch", "numpy", "jax"]

STAGE_SIZE = 64 << 20


class Reading:
    """One pass over some tensors. What `add` returns has its values, checked, once `finish` has returned."""

    def __init__(self) -> None:
        self._parts: list[tuple[_native.Tensor, int, Any]] = []
        self._staged: list[tuple[_native.Tensor, Any]] = []

    def into_torch(self, tensor: _native.Tensor, device: object = None) -> Any:
        import torch

        dtype, shape = _dtypes.for_torch(tensor.dtype), _dtypes.torch_shape(tensor.dtype, tensor.shape)
        where = torch.device("cpu" if device is None else device)
        if where.type == "cpu" and (memory := _memory.in_huge_pages(tensor.nbytes)):
            result = torch.frombuffer(memory, dtype=dtype).view(shape).detach()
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
        memory = _memory.in_huge_pages(tensor.nbytes)
        result = numpy.ndarray(tensor.shape, dtype, memory)
        self._parts.append((tensor, 0, _memory.at_address(result.ctypes.data, tensor.nbytes, result)))
        return result

    def into_bytes(self, tensor: _native.Tensor) -> bytearray:
        result = bytearray(tensor.nbytes)
        self._parts.append((tensor, 0, result))
        return result

    def finish(self, whole_storages: bool = True, in_place: bool = False) -> None:
        reader = _native.Reader()
        reader.fill(self._parts, in_place)
        if self._staged:
            stage(reader, self._staged)
        self._parts, self._staged = [], []
        if overflows := reader.finish(whole_storages):
            warn([f"{overflows} of the finite values overflowed in a cast"])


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

    def __init__(self, framework: Framework, device: object = None, dtype: object = None) -> None:
        if framework not in get_args(Framework):
            raise ValueError(f'the framework {framework!r} is none of "torch", "numpy" and "jax"')
        if framework == "numpy" and device not in (None, "cpu"):
            raise ValueError(f"NumPy has no device {device!r}")
        self.framework, self.device = framework, device
        self.code = None if dtype is None else _dtypes.code(dtype)

    def cast(self, tensor: _native.Tensor) -> _native.Tensor:
        return tensor.cast(self.code) if self.code and tensor.is_float else tensor

    def start(self, reading: Reading, tensor: _native.Tensor) -> Any:
        """Once the reading has finished, pass the result to `hand_over`."""
        return reading.into_torch(tensor, self.device) if self.framework == "torch" else reading.into_numpy(tensor)

    def hand_over(self, array: Any) -> Any:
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
