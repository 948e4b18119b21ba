"""The random generators of Python, NumPy and PyTorch, made from their pickled states.

Each maker takes the call's arguments and then the state, and raises for what no such generator pickles as.
"""

import random
import sys
from collections.abc import Callable
from typing import Any

from tensorkeep._inert import InertGlobal

_BIT_GENERATORS = ("MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64")
_NUMPY_CLASSES = ("Generator", "RandomState", "SeedSequence", *_BIT_GENERATORS)
_LARGEST_POOL = 1024


def is_numpy(value: object) -> bool:
    """Whether it is one of NumPy's generators or a part of one, or of a subclass."""
    module = sys.modules.get("numpy.random")
    bases = ("BitGenerator", *_NUMPY_CLASSES)
    return module is not None and isinstance(value, tuple(getattr(module, name) for name in bases))


def is_unknown_kind(value: object) -> bool:
    """Whether it is a generator of a class that a load doesn't make."""
    kind = type(value)
    if is_numpy(value):
        return kind not in [getattr(sys.modules["numpy.random"], name) for name in _NUMPY_CLASSES]
    bases = (random.Random, getattr(sys.modules.get("torch"), "Generator", random.Random))
    return isinstance(value, bases) and kind not in bases


def _python(state: Any) -> random.Random:
    generator = random.Random(0)
    generator.setstate(state)
    return generator


def _torch(device: Any, state: Any) -> Any:
    import torch

    seed, offset, words = state
    if not isinstance(words, torch.Tensor):
        raise TypeError
    generator = torch.Generator(device)
    generator.__setstate__((seed, offset, words.cpu()))
    return generator


def _seed_sequence(_class: object, _layout: object, _: object, state: Any) -> Any:
    import numpy

    entropy, spawned, pool, pool_size, spawn_key = state
    if not isinstance(pool_size, int) or pool_size > _LARGEST_POOL or isinstance(entropy, range):
        raise TypeError
    result = numpy.random.SeedSequence(entropy, spawn_key=spawn_key, pool_size=pool_size, n_children_spawned=spawned)
    if not numpy.array_equal(result.pool, pool):
        raise ValueError
    return result


def _checked(state: Any) -> dict[str, Any]:
    """NumPy trusts a position, and would read outside its buffer."""
    if not isinstance(state, dict) or not isinstance(state.get("state"), dict):
        raise TypeError
    for position, end in ((state["state"].get("pos", 0), 624), (state.get("buffer_pos", 0), 4)):
        if not isinstance(position, int) or not 0 <= position <= end:
            raise ValueError
    return state


def _blank(kind: object) -> Any:
    """NumPy 1 names a bit generator by a text, and NumPy 2 by its class."""
    import numpy

    if isinstance(kind, InertGlobal) and kind.__python_class__.startswith("numpy.random."):
        kind = kind.__python_class__.rpartition(".")[2]
    if not isinstance(kind, str) or kind not in _BIT_GENERATORS:
        raise TypeError
    return getattr(numpy.random, kind)(0)


def _bit_generator(kind: object, state: Any) -> Any:
    import numpy

    result = _blank(kind)
    if not isinstance(state, tuple):
        result.state = _checked(state)
        return result
    position, seeds = state
    if not isinstance(seeds, numpy.random.SeedSequence | None):
        raise TypeError
    result.__setstate__((_checked(position), seeds))
    return result


def _bits(given: object) -> Any:
    import numpy

    return given if isinstance(given, numpy.random.BitGenerator) else _blank(given)


def _generator(bits: object, *rest: Any) -> Any:
    import numpy

    result = numpy.random.Generator(_bits(bits))
    if (state := rest[-1]) is not None:
        result.bit_generator.state = _checked(state)
    return result


def _random_state(bits: object, *rest: Any) -> Any:
    import numpy

    result = numpy.random.RandomState(_bits(bits))
    result.set_state(_checked(rest[-1]))
    return result


MAKERS: dict[str, Callable[..., Any]] = {
    "random.Random": _python,
    "torch._C.Generator": _torch,
    "numpy.random.bit_generator.__pyx_unpickle_SeedSequence": _seed_sequence,
    "numpy.random._pickle.__bit_generator_ctor": _bit_generator,
    "numpy.random._pickle.__generator_ctor": _generator,
    "numpy.random._pickle.__randomstate_ctor": _random_state,
}
