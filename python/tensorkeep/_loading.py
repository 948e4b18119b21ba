"""Reading a whole checkpoint."""

from collections.abc import Mapping
from typing import Any

from tensorkeep import _checkpoint, _members, _memory, _native, _objects
from tensorkeep._reading import Destination, Framework, Reading
from tensorkeep._rules import Rules


def load(
    source: _checkpoint.Source,
    map_location: Any = None,
    *,
    framework: Framework = "torch",
    device: object = None,
    dtype: object = None,
    rules: Rules | None = None,
    checksums: bool = True,
    limits: Mapping[str, int] | None = None,
    allow: _checkpoint.Allow = (),
    weights_only: bool | None = None,
    mmap: bool | None = None,
) -> Any:
    """Reads a checkpoint of any format into writable memory, on every core and against its checksums.

    A PyTorch file or a pickle gives what `torch.load(map_location="cpu")` gives, with an `Inert` object for each
    instance of an unknown class. Any other format gives a dict of dotted names and tensors, and so do `rules` and a
    checkpoint that is already open. Tied tensors share their memory. `dtype` casts the float tensors as they are read.

    `map_location` is as for `torch.load`. Nothing in a file is run whatever `weights_only` is, but if it is true an
    unknown class is an error. `mmap` is as for `open`.
    """
    if map_location is not None and device is not None:
        raise TypeError("pass `map_location` or `device`, not both")
    relocation = map_location if isinstance(map_location, Mapping) or callable(map_location) else None
    if map_location is not None and relocation is None:
        device = map_location if framework == "torch" else str(map_location)
    destination = Destination(framework, device, dtype, relocation=relocation)
    opened = _checkpoint.open(source, rules=rules, checksums=checksums, limits=limits, allow=allow, mmap=bool(mmap))
    checkpoint = opened._native
    checkpoint.prepare_load()
    is_flat = rules is not None or isinstance(source, _checkpoint.Checkpoint)
    with _memory.collector_paused():
        if is_flat or not (objects := checkpoint.objects()):
            return _read_flat(checkpoint.tensors(), destination)
        state = _objects.rebuild(*objects, destination)
    if weights_only:
        _members.refuse_inert(state, "", "to get its attributes without its code, leave out `weights_only=True`")
    return state


def _read_flat(tensors: list[_native.Tensor], destination: Destination) -> dict[str, Any]:
    firsts = first_of_copies(tensors)
    reading = Reading()
    wanted = {first: destination.cast(tensors[first]) for first in firsts}
    reading.map(list(wanted.values()), destination.device)
    read = {first: destination.start(reading, tensor) for first, tensor in wanted.items()}
    reading.finish()
    read = {first: destination.hand_over(array) for first, array in read.items()}
    return {tensor.name: read[first] for tensor, first in zip(tensors, firsts, strict=True)}


def first_of_copies(tensors: list[_native.Tensor]) -> list[int]:
    """The place of the first tensor that each is tied to. A file's word that two are copies is checked."""
    firsts = enumerate(_native.first_of_ties(tensors))
    return [first if first == place or tensors[place].equals(tensors[first]) else place for place, first in firsts]
