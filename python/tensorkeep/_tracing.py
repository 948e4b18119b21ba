"""Recording a run of a `torch.nn.Module`, and comparing two runs."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, Self

from tensorkeep import _arguments, _arrays, _checkpoint, _native
from tensorkeep._checkpoint import Checkpoint, Source
from tensorkeep._pages import Pictured


class LayerPair(NamedTuple):
    """A value of the port, its like in the reference, and the relative error between them."""

    layer: str
    reference: str
    error: float
    agrees: bool


@dataclasses.dataclass(frozen=True, repr=False)
class Comparison(Pictured):
    """How a port's run stands to the reference's. It prints on one screen, and is true if they differ."""

    text: str
    first: str | None
    """The path of the port's first module whose input agrees and whose output doesn't. Its root is `(model)`."""
    cause: str | None
    """A word for why, such as `epsilon`, if the numbers show it. The text says more."""
    layers: list[LayerPair]

    @classmethod
    def _of(cls, fields: dict[str, Any]) -> Self:
        layers = [LayerPair(*pair) for pair in fields["layers"]]
        return cls(fields["text"], fields["first"], fields["cause"], layers)._drawn_by(lambda: fields["page"])

    def __bool__(self) -> bool:
        return self.first is not None

    def __repr__(self) -> str:
        return self.text


def trace(module: Any, /, *args: Any, **kwargs: Any) -> Checkpoint:
    """Runs `module(*args, **kwargs)`, and records the inputs, and each layer's inputs and outputs in call order.

    The module runs in evaluation mode and without gradients, and is then as it was. Of a large activation the trace
    keeps a sample and statistics. `save` it like any checkpoint.
    """
    inputs, arguments = _arguments.described(args, kwargs)
    source = _native.Trace.of_inputs([(name, _arrays.describe(value)) for name, value in inputs.items()], arguments)
    return Checkpoint(record(module, source, lambda: module(*args, **kwargs)).checkpoint(), "trace")


def compare(reference: Source, port: Source, *, tolerance: float | None = None) -> Comparison:
    """Finds the first layer at which two traces part, by their values and order and not by names.

    `tolerance` is the relative error that a layer may have. By default it is what rounding in the runs' types explains.
    Traces of different inputs, or with nothing in common, raise `CheckpointError`.
    """
    return Comparison._of(read(reference, tolerance).compare(read(port)))


def read(source: Source, tolerance: float | None = None) -> _native.Trace:
    return _native.Trace.read(_checkpoint.open(source)._native, tolerance)


def record(root: Any, source: _native.Trace, run: Callable[[], Any]) -> _native.Trace:
    """`run` calls the module on the inputs of `source`."""
    import torch

    recorder = _native.Recorder(source)

    def enter(path: str, _: Any, args: Any, kwargs: Any) -> None:
        recorder.enter(path, list(_tensors_in((args, kwargs))))

    def leave(_: Any, __: Any, output: Any) -> None:
        recorder.leave(list(_tensors_in(output)))

    with contextlib.ExitStack() as undo, torch.no_grad():
        undo.enter_context(_exactly(root))
        for path, module in root.named_modules():
            # TorchScript takes no hooks, and so shows only the output.
            if module is not root and not isinstance(module, torch.jit.ScriptModule):
                undo.enter_context(module.register_forward_pre_hook(functools.partial(enter, path), with_kwargs=True))
                undo.enter_context(module.register_forward_hook(leave, always_call=True))
        return recorder.finish(list(_tensors_in(run())))


@contextlib.contextmanager
def _exactly(root: Any) -> Iterator[None]:
    """Without dropout, and without the TF32 that GPUs put in the place of float32."""
    import torch

    with contextlib.ExitStack() as undo:
        for module in root.modules():
            undo.callback(setattr, module, "training", module.training)
            module.training = False
        if torch.cuda.is_initialized():
            for backend in (torch.backends.cudnn, torch.backends.cuda.matmul):
                undo.callback(setattr, backend, "allow_tf32", backend.allow_tf32)
                backend.allow_tf32 = False
        yield


def _tensors_in(value: Any) -> Iterator[_native.Tensor]:
    if _arrays.is_torch(value):
        # A sparse, nested or quantized tensor has no plain values to compare.
        with contextlib.suppress(TypeError):
            if not value.is_meta:
                yield _arrays.describe(value)
    elif isinstance(value, Mapping | list | tuple):
        for member in value.values() if isinstance(value, Mapping) else value:
            yield from _tensors_in(member)
    elif dataclasses.is_dataclass(value):
        yield from _tensors_in([getattr(value, field.name, None) for field in dataclasses.fields(value)])
