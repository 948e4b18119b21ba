"""Reading a whole checkpoint."""

from collections.abc import Mapping
from typing import Any

from tensorkeep import _checkpoint, _native, _objects
from tensorkeep._reading import Destination, Framework, Reading
from tensorkeep._rules import Rules


def load(
    source: _checkpoint.Source,
    *,
    framework: Framework = "torch",
    device: object = None,
    dtype: object = None,
    rules: Rules | None = None,
    checksums: bool = True,
    limits: Mapping[str, int] | None = None,
    allow: _checkpoint.Allow = (),
) -> Any:
    """Reads a checkpoint of any format into writable memory, on every core and against its checksums.

    A PyTorch file or a pickle gives what `torch.load(map_location="cpu")` gives, with an `Inert` object for each
    instance of an unknown class. Any other format gives a dict of dotted names and tensors, and so do `rules` and a
    checkpoint that is already open. Tied tensors share their memory. `dtype` casts the float tensors as they are read.
    """
    destination = Destination(framework, device, dtype)
    checkpoint = _checkpoint.open(source, rules=rules, checksums=checksums, limits=limits, allow=allow)._native
    checkpoint.prepare_load()
    is_flat = rules is not None or isinstance(source, _checkpoint.Checkpoint)
    if not is_flat and (objects := checkpoint.objects()):
        return _objects.rebuild(*objects, destination)
    tensors = checkpoint.tensors()
    firsts = first_of_copies(tensors)
    reading = Reading()
    read = {first: destination.start(reading, destination.cast(tensors[first])) for first in dict.fromkeys(firsts)}
    reading.finish()
    read = {first: destination.hand_over(array) for first, array in read.items()}
    return {tensor.name: read[first] for tensor, first in zip(tensors, firsts, strict=True)}


def first_of_copies(tensors: list[_native.Tensor]) -> list[int]:
    """The place of the first tensor that each is tied to. A file's word that two are copies is checked."""
    firsts = enumerate(_native.first_of_ties(tensors))
    return [first if first == place or tensors[place].equals(tensors[first]) else place for place, first in firsts]
