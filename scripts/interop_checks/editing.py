"""`edit` changes what it is told to, and PyTorch finds all else as it was."""

import argparse
import collections
import copy
import pickle
import shutil
import warnings
from pathlib import Path

import numpy as np
import torch

from fixtures import contents
from interop_checks.command import Command
from interop_checks.memory import weights
from interop_checks.verdict import require
from sameness import assert_same

FIXTURES = Path(__file__).parents[2] / "crates/tensorkeep/tests/fixtures"
CEILING_MIB = 32


def run(command: Command, scratch: Path) -> None:
    warnings.simplefilter("ignore")
    no_change(command, scratch)
    for protocol, is_zip in ((2, True), (2, False), (4, True)):
        changes(command, scratch / "state.pt", protocol, is_zip)
    memory(command, scratch / "large.pt")


def load(path: Path, weights_only: bool = False) -> object:
    if path.suffix == ".pkl":
        return pickle.loads(path.read_bytes(), encoding="latin1")
    return torch.load(path, weights_only=weights_only, encoding="latin1")


def no_change(command: Command, scratch: Path) -> None:
    families = ("torch_zip", "torch_legacy", "torch_tar", "torch_sparse", "torch_quantized", "plain_pickle")
    originals = [path for family in families for path in sorted((FIXTURES / family).glob("*.p*"))]
    safe = 0
    for original in originals:
        edited = scratch / original.name
        shutil.copy(original, edited)
        command.edit(edited)
        assert_same(load(edited), load(original))
        try:
            load(original, weights_only=True)
        except (pickle.UnpicklingError, RuntimeError):
            continue
        load(edited, weights_only=True)
        safe += 1
    require(safe > 0, f"{len(originals)} files load the same after an empty edit, {safe} of them in the safe mode")


def state() -> contents.Tree:
    model, shared = contents.Network().state_dict(), [1, 2]
    model["layers.1._extra_state"] = {"calls": 3}
    return {
        "model": model,
        "by_number": {0: {"step": torch.tensor(1.0)}, 1: {"step": torch.tensor(2.0)}},
        "betas": (0.9, 0.99),
        "tags": {"a"},
        "shared": [shared, shared],
        "array": np.arange(4, dtype="<f4"),
        "args": argparse.Namespace(lr=0.5, name="run"),
        "module": torch.nn.Linear(2, 2),
        **contents.parameters(),
    }


def changes(command: Command, path: Path, protocol: int, is_zip: bool) -> None:
    torch.save(state(), path, pickle_protocol=protocol, _use_new_zipfile_serialization=is_zip)
    original = path.read_bytes()

    def start() -> contents.Tree:
        path.write_bytes(original)
        loaded: contents.Tree = torch.load(path, weights_only=False)
        return loaded

    def check(expected: object, *options: str) -> None:
        command.edit(path, *options)
        assert_same(load(path), expected)
        require(True, f"protocol {protocol}, {'zip' if is_zip else 'legacy'}: {' '.join(options)}")

    expected = start()
    expected["args"].lr, expected["betas"], expected["new"] = 0.25, (0.8, 0.99), {"list": [1, None]}
    expected["shared"][0].append(3)
    del expected["args"].name, expected["by_number"][0]
    settings = ("args.lr=0.25", "betas.0=0.8", 'new={"list": [1, null]}', "shared.0=[1, 2, 3]")
    check(expected, "--unset=args.name", "--unset=by_number.0", *(f"--set={setting}" for setting in settings))

    expected = start()
    old = expected["model"]
    expected["model"] = collections.OrderedDict((key.replace("layers.1", "norm"), old[key]) for key in old)
    versions = ((key.replace("layers.1", "norm"), version) for key, version in old._metadata.items())
    expected["model"]._metadata = collections.OrderedDict(versions)
    check(expected, "--rename", r"layers\.1", "norm")

    check(start()["model"], "--subtree", "model")

    expected = start()
    expected["module"].half()
    expected["array"] = expected["array"].astype("<f2")
    for name in ("parameter", "frozen", "with_state", "subclass", "buffer"):
        expected[name].data = expected[name].data.half().contiguous()
    # The counters under `by_number` stay as they are.
    for name, tensor in copy.copy(expected["model"]).items():
        if torch.is_tensor(tensor) and tensor.is_floating_point():
            expected["model"][name] = tensor.half()
    check(expected, "--cast", "f16")


def memory(command: Command, path: Path) -> None:
    torch.save({"model": weights(), "epoch": 1}, path)
    for options in (["--set", "epoch=2"], ["--cast", "bf16"]):
        peak = command.peak_mib("edit", path, *options)
        require(peak < CEILING_MIB, f"edit {' '.join(options)} on 1 GiB: a peak of {peak:.0f} MiB")
    edited = torch.load(path, weights_only=True, mmap=True)
    require(edited["epoch"] == 2 and edited["model"]["w3"].equal(weights()["w3"].bfloat16()), "both edits are there")
