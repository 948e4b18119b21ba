"""One model under two namings."""

from dataclasses import dataclass
from typing import Any

Shape = tuple[int, ...]


@dataclass
class Row:
    """The same values under two names. A side with fewer names than `shapes` joins the parts along the first axis."""

    shapes: list[Shape]
    left: list[str]
    right: list[str]
    left_is_transposed: bool = False


def float_shapes(model: Any) -> dict[str, Shape]:
    tensors = model.state_dict().items()
    return {name: tuple(tensor.shape) for name, tensor in tensors if tensor.is_floating_point() and tensor.dim()}
