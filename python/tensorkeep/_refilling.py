"""Restoring a module by reading straight into its tensors. Fresh memory would cost more than a second pass does."""

from collections.abc import Mapping
from typing import Any, Self

from tensorkeep import _dtensors, _dtypes, _native
from tensorkeep._reading import Reading


class Refill:
    """A module's saved state, which is known to fit it and is yet to be read."""

    def __init__(self, pairs: list[tuple[_native.Tensor, Any]]) -> None:
        self._pairs = pairs

    @classmethod
    def of(cls, module: Any, saved: Mapping[str, _native.Tensor]) -> Self | None:
        """None unless the module has just these tensors, each as it was saved and alone in its memory on the CPU."""
        import torch

        own = module.state_dict()
        if own.keys() != saved.keys():
            return None
        by_storage: dict[int, tuple[_native.Tensor, Any]] = {}
        for name, tensor in saved.items():
            target = _dtensors.local(own[name])
            if type(target) is not torch.Tensor or target.layout != torch.strided or target.is_quantized:
                return None
            is_plain = target.is_cpu and target.is_contiguous() and not (target.is_conj() or target.is_neg())
            if not is_plain or target.dtype != _dtypes.for_torch(tensor.dtype) or list(target.shape) != tensor.shape:
                return None
            if target.numel():
                # A tied weight is read once: from its last name, as `load_state_dict` leaves it.
                storage = target.untyped_storage().data_ptr()
                _, other = by_storage.get(storage, (tensor, target))
                if (other.data_ptr(), other.shape) != (target.data_ptr(), target.shape):
                    return None
                by_storage[storage] = tensor, target
        return cls(list(by_storage.values()))

    def check(self) -> None:
        """Reads it all, and keeps nothing, so that damage shows before anything changes."""
        _native.check([tensor for tensor, _ in self._pairs])

    def run(self) -> None:
        import torch

        reading = Reading()
        for tensor, target in self._pairs:
            reading.fill_torch(tensor, target)
            torch.autograd.graph.increment_version(target)
        reading.finish(whole_storages=False, in_place=True)
