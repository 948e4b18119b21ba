"""The order in which a transformers model expects its rotary rows, found by running its own rotation."""

import inspect
import re
from collections.abc import Callable, Iterator
from typing import Any

from tensorkeep import _transformers

ROTATION = re.compile(r"apply_.*(rotary|rope)")
HEAD_SIZE = 8
ORDER_BY_PARTNER = {1: "pairs", HEAD_SIZE // 2: "halves"}


def order_of(root: Any) -> str | None:
    """It is `None` if the model rotates nothing, or not all in one way that is understood."""
    modules = [pair for prefix, model in _transformers.models_in(root) for pair in model.named_modules(prefix=prefix)]
    # Of a model that also sees or hears, a checkpoint describes only the language model's rows.
    of_language = [(path, module) for path, module in modules if "language_model" in path]
    classes = {type(module) for _, module in of_language or modules}
    orders = {_order(rotation) for kind in classes for rotation in _rotations(kind)}
    return orders.pop() if len(orders) == 1 else None


def _rotations(kind: Any) -> Iterator[Callable[..., Any]]:
    """The rotary functions that a class's `forward` names. Its file may define others."""
    forward = inspect.unwrap(kind.forward)
    if inspect.isfunction(forward):
        names = filter(ROTATION.search, forward.__code__.co_names)
        yield from (forward.__globals__[name] for name in names if name in forward.__globals__)


def _order(rotation: Callable[..., Any]) -> str | None:
    """A quarter turn takes the first row to where no turn leaves its partner."""
    for angle_count in (HEAD_SIZE, HEAD_SIZE // 2):
        try:
            still, turned = _turn(rotation, angle_count, 1.0, 0.0), _turn(rotation, angle_count, 0.0, 1.0)
        except Exception:  # It takes other arguments, or other shapes.
            continue
        partners = [row for row in range(HEAD_SIZE) if still[row].abs().equal(turned[0].abs())]
        return ORDER_BY_PARTNER.get(partners[0]) if len(partners) == 1 else None
    return None


def _turn(rotation: Callable[..., Any], angle_count: int, cos: float, sin: float) -> Any:
    """What becomes of each unit vector when every angle is the same."""
    import torch

    with torch.device("cpu"):
        angles = {"cos": cos, "sin": sin, "freqs_cis": complex(cos, sin)}
        arguments = {}
        # The package `kernels` makes a module of the function.
        for name, parameter in inspect.signature(getattr(rotation, "forward", rotation)).parameters.items():
            if name in angles:
                arguments[name] = torch.full((1, 1, angle_count), angles[name])
            elif parameter.default is parameter.empty:
                arguments[name] = torch.eye(HEAD_SIZE).view(HEAD_SIZE, 1, 1, HEAD_SIZE)
        result = rotation(**arguments)
    return (result[0] if isinstance(result, tuple) else result).reshape(HEAD_SIZE, HEAD_SIZE)
