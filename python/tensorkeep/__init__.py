"""Open any model checkpoint lazily and without running anything in it, and save it so that it can't be lost.

>>> state = tensorkeep.load("train.ckpt")  # nested, as `torch.load` gives it
>>> tensorkeep.save(state, "train.pt")  # whole or not at all
>>> rows = tensorkeep.open("model.safetensors")["fc.weight"][:4].numpy()  # reads only those rows
"""

from tensorkeep import flax as flax
from tensorkeep import numpy as numpy
from tensorkeep import torch as torch
from tensorkeep._arithmetic import Extraction, average, extract
from tensorkeep._attaching import attach
from tensorkeep._checkpoint import Checkpoint, Tensor, open
from tensorkeep._checks import Diff, Difference, Fit, Salvaged, Verification, diff, fit, salvage, verify
from tensorkeep._errors import (
    CheckpointError,
    CheckpointWarning,
    DamagedError,
    LimitError,
    LockedError,
    RefusedError,
    UnknownClassError,
    UnknownNameError,
    UnstorableError,
)
from tensorkeep._inert import Inert
from tensorkeep._loading import load
from tensorkeep._looking import TensorTrack, Track, inspect, track
from tensorkeep._modules import load_into
from tensorkeep._native import VERSION
from tensorkeep._pages import Page
from tensorkeep._planning import MismatchError, Report
from tensorkeep._rules import Rules
from tensorkeep._safetensors import safe_open
from tensorkeep._saving import GgufTensor, Saved, save
from tensorkeep._steps import Step
from tensorkeep._tracing import Comparison, LayerPair, compare, trace
from tensorkeep._training import Checkpointer

__version__ = VERSION
__all__ = [
    "Checkpoint",
    "CheckpointError",
    "CheckpointWarning",
    "Checkpointer",
    "Comparison",
    "DamagedError",
    "Diff",
    "Difference",
    "Extraction",
    "Fit",
    "GgufTensor",
    "Inert",
    "LayerPair",
    "LimitError",
    "LockedError",
    "MismatchError",
    "Page",
    "RefusedError",
    "Report",
    "Rules",
    "Salvaged",
    "Saved",
    "Step",
    "Tensor",
    "TensorTrack",
    "Track",
    "UnknownClassError",
    "UnknownNameError",
    "UnstorableError",
    "Verification",
    "attach",
    "average",
    "compare",
    "diff",
    "extract",
    "fit",
    "inspect",
    "load",
    "load_into",
    "open",
    "safe_open",
    "salvage",
    "save",
    "trace",
    "track",
    "verify",
]
