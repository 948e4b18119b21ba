"""Saving a training run's steps, and resuming from the latest."""

import base64
import json
import os
import random
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Literal, Self

from tensorkeep import _exiting, _members, _native, _objects, _pickling
from tensorkeep._checkpoint import Location
from tensorkeep._errors import CheckpointError, UnknownNameError, UnstorableError, warn
from tensorkeep._reading import Destination, Framework

VERSION = 1
RANDOM_STATE = "random-state"


class Step(Mapping[str, Any]):
    """A saved step, all of which has passed its checksums. Looking up a part reads its state."""

    def __init__(self, fields: dict[str, Any], framework: Framework) -> None:
        self.number: int = fields["number"]
        self.metric: float | None = fields["metric"]
        self._parts: dict[str, tuple[_native.Checkpoint, str]] = fields["parts"]
        self._framework = framework
        warn(f"passed over a damaged step: {why}" for why in fields["passed_over"])

    def __getitem__(self, name: str) -> Any:
        if name not in self._parts:
            raise UnknownNameError(f"step {self.number} has no part `{name}`, only {', '.join(self)}")
        stored, text = self._parts[name]
        nesting = json.loads(text)
        if nesting["version"] > VERSION:
            raise CheckpointError(f"step {self.number} needs a newer tensorkeep")
        by_number = {tensor.id: tensor for tensor in stored.tensors()}
        tensors = [by_number[number] for number in range(nesting["tensors"])]
        objects = _native.Checkpoint.from_pickle(base64.b64decode(nesting["pickle"]), tensors, False).objects()
        assert objects
        return _objects.rebuild(*objects, Destination("torch" if nesting["torch"] else self._framework))

    def __contains__(self, name: object) -> bool:
        return name in self._parts

    def __iter__(self) -> Iterator[str]:
        return (name for name in self._parts if name != RANDOM_STATE)

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __repr__(self) -> str:
        return f"<tensorkeep.Step {self.number}: {', '.join(self)}>"

    def restore(self, **parts: Any) -> None:
        """Gives each object its part, by `load_state_dict`, and then sets the random generators as they were."""
        states = {name: self[name] for name in parts}
        for name, state in states.items():
            _members.refuse_inert(state, name, "if it is a dataclass, import its module first")
        for name, part in parts.items():
            part.load_state_dict(states.pop(name))
        _set_random_state(self[RANDOM_STATE])


class Checkpointer:
    """Saves a run's steps in a folder or a bucket. A step appears whole or not at all, even if the run is killed.

    >>> with Checkpointer("run", keep_last=3) as checkpointer:
    ...     saved = checkpointer.resume(model=model, optimizer=optimizer)
    ...     for step in range(saved.number + 1 if saved else 0, 1000):
    ...         checkpointer.save(step, model=model, optimizer=optimizer, metric=train_one_step())

    It keeps every step unless told otherwise. Parts without PyTorch's tensors come back in those of `framework`.
    """

    def __init__(
        self,
        folder: Location,
        *,
        keep_last: int | None = None,
        keep_best: Literal["lowest", "highest"] | None = None,
        framework: Framework = "numpy",
    ) -> None:
        # The process that has to close it, while it is open.
        self._owner: int | None = None
        self._native = _native.Checkpointer(os.fspath(folder), keep_last, keep_best)
        self._framework, self._owner = framework, os.getpid()
        _exiting.close_at_exit(self)

    def save(self, step: int, *, metric: float | None = None, background: bool = True, **parts: Any) -> None:
        """Saves the parts, and the state of the random generators of Python, NumPy and PyTorch.

        A part is an object with `state_dict()`, or any state that `tensorkeep.save` takes. In the `background`, this
        returns once it has a copy, and an error comes from the next call. It first waits for the save before.
        A process that may end without Python's cleanup, such as a forked child, always saves before this returns.
        """
        self.wait()
        background = background and _exiting.will_clean_up()
        states = {name: part.state_dict() if hasattr(part, "state_dict") else part for name, part in parts.items()}
        stored = [
            _stored(name, state, background) for name, state in (states | {RANDOM_STATE: _random_state()}).items()
        ]
        self._native.save(step, stored, None if metric is None else float(metric), background)
        if not background:
            self.wait()

    def wait(self) -> None:
        """Waits for the save in the background, and raises its error if it failed."""
        _warn_of_removals(self._native.wait())

    def latest(self) -> Step | None:
        """The last step that is sound, or None if there are no steps. If all are damaged, that is an error."""
        return self._find(best=False)

    def best(self) -> Step | None:
        """The sound step with the best metric, as `keep_best` ranks them."""
        return self._find(best=True)

    def _find(self, best: bool) -> Step | None:
        self.wait()
        fields = self._native.find(best)
        return Step(fields, self._framework) if fields else None

    def resume(self, **parts: Any) -> Step | None:
        """Restores the parts and the random generators from the latest step, if there is one, and returns it."""
        if (step := self.latest()) is not None:
            step.restore(**parts)
        return step

    def close(self) -> None:
        """Waits for the last save, even through Ctrl-C, lets go of the folder, and raises the save's error if any."""
        if self._owner == os.getpid():
            self._owner = None
            _warn_of_removals(self._native.close())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        # By then no save is running, and the globals of modules may be gone.
        if not is_finalizing():
            _exiting.close_unattended(self)


def _warn_of_removals(failures: list[str]) -> None:
    warn(f"an old step could not be removed: {why}" for why in failures)


def _stored(name: str, state: object, copy: bool) -> tuple[str, _native.Checkpoint, str]:
    """A part's tensors under their dotted names, each with its number as its id, and the pickle that refers to them."""
    try:
        pickled = _pickling.pickled_to_resume(state)
    except UnstorableError as error:
        raise UnstorableError(f"in the part `{name}`, {error}") from error.__cause__
    tensors = _native.snapshot(pickled.tensors) if copy else pickled.tensors
    tensors = [tensor.with_id(number) for number, tensor in enumerate(tensors)]
    checkpoint = _native.Checkpoint.from_pickle(pickled.bytes, tensors, pickled.has_torch)
    named = {tensor.id for tensor in checkpoint.tensors()}
    unnamed = [(f"(unnamed).{tensor.id}", tensor) for tensor in tensors if tensor.id not in named]
    nesting = {
        "version": VERSION,
        "tensors": len(tensors),
        "torch": pickled.has_torch,
        "pickle": base64.b64encode(pickled.bytes).decode(),
    }
    return name, checkpoint.extended(unnamed, {}), json.dumps(nesting)


def _random_state() -> dict[str, Any]:
    state: dict[str, Any] = {"python": random.getstate()}
    if numpy := sys.modules.get("numpy"):
        kind, keys, *rest = numpy.random.get_state()
        state["numpy"] = (kind, keys.tolist(), *rest)
    if torch := sys.modules.get("torch"):
        state["torch"] = torch.get_rng_state()
        state["cuda"] = torch.cuda.get_rng_state_all() if torch.cuda.is_initialized() else []
    return state


def _set_random_state(state: dict[str, Any]) -> None:
    random.setstate(state["python"])
    if "numpy" in state:
        import numpy

        numpy.random.set_state(state["numpy"])
    if "torch" in state:
        import torch

        torch.set_rng_state(state["torch"])
        torch.cuda.set_rng_state_all(state["cuda"][: torch.cuda.device_count()])
