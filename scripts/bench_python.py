"""Times the Python package against PyTorch and the safetensors loaders, on 1 GiB. It needs Linux and a release build.

Usage: scripts/python -m bench_python [FOLDER]
"""

import argparse
import contextlib
import ctypes
import os
import re
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

import tensorkeep

State = dict[str, Any]
Timed = Callable[[], object]


def weights() -> State:
    """Shaped like a transformer: 16 layers of 64 MiB, in matrices of 8 and 16 MiB and a few vectors."""
    layer = {"q": (2048, 2048), "k": (2048, 2048), "v": (2048, 2048), "o": (2048, 2048), "norm": (2048,)}
    layer |= {"up": (4096, 2048), "down": (2048, 4096)}
    values = torch.randn(4096 * 2048).bfloat16()
    return {
        f"layers.{number}.{name}.weight": values[: torch.Size(shape).numel()].view(shape).clone()
        for number in range(16)
        for name, shape in layer.items()
    }


def touched(state: State) -> State:
    """A mapped tensor costs nothing until its pages are used."""
    for tensor in state.values():
        tensor.view(-1)[::2048].sum()
    return state


def with_fastsafetensors(path: Path) -> State:
    from fastsafetensors import SafeTensorsFileLoader, SingleGroup

    loader = SafeTensorsFileLoader(SingleGroup(), "cpu", nogds=True)
    loader.add_filenames({0: [str(path)]})
    files = loader.copy_files_to_device()
    return {"owner": files, **{name: files.get_tensor(name) for name in loader.get_keys()}}


def with_runai(path: Path) -> State:
    from runai_model_streamer import SafetensorsStreamer

    with SafetensorsStreamer() as streamer:
        streamer.stream_file(str(path))
        # Its tensors view a buffer that it uses again, so its manual has them cloned.
        return {name: tensor.clone() for name, tensor in streamer.get_tensors()}


def loads(folder: Path) -> dict[str, Timed]:
    pt, flat = folder / "model.pt", folder / "model.safetensors"
    return {
        "tensorkeep.load, .pt": lambda: tensorkeep.load(pt),
        "torch.load": lambda: torch.load(pt),
        "torch.load, mmap, each page touched": lambda: touched(torch.load(pt, mmap=True)),
        "tensorkeep.load, safetensors": lambda: tensorkeep.load(flat),
        "safetensors, pread": lambda: safetensors.torch.load_file(flat, backend="pread"),
        "safetensors, mmap, each page touched": lambda: touched(safetensors.torch.load_file(flat)),
        "fastsafetensors": lambda: with_fastsafetensors(flat),
        "Run:ai streamer": lambda: with_runai(flat),
    }


def saves(folder: Path, state: State, checkpointer: tensorkeep.Checkpointer) -> dict[str, Timed]:
    def save_file_and_sync() -> None:
        safetensors.torch.save_file(state, folder / "out.safetensors")
        with (folder / "out.safetensors").open("rb") as file:
            os.fsync(file.fileno())

    return {
        "tensorkeep.save": lambda: tensorkeep.save(state, folder / "out.safetensors"),
        "save_file and a sync": save_file_and_sync,
        "the pause of a background save": lambda: checkpointer.save(0, model=state),
        "one copy of the state": lambda: [tensor.clone() for tensor in state.values()],
    }


def memory_mib(field: str) -> float:
    found = re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())
    assert found
    return int(found[1]) / 1024


def measure(work: Timed) -> tuple[float, float, float]:
    """The seconds that pass, the seconds of CPU time, and how many MiB the peak lies above the start."""
    # Or a contender would be given the pages that an earlier run freed, which a program's first load is not.
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before, start, cpu_start = memory_mib("VmRSS"), time.perf_counter(), time.process_time()
    _freed_after_the_clock_stops = work()
    return time.perf_counter() - start, time.process_time() - cpu_start, memory_mib("VmHWM") - before


def compare(contenders: dict[str, Timed], rounds: int, settle: Timed = lambda: None) -> None:
    """They take turns, so that a busy spell of the machine falls on all alike."""
    runs: dict[str, list[tuple[float, float, float]]] = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, work in contenders.items():
            with contextlib.suppress(ModuleNotFoundError):
                runs[name].append(measure(work))
            settle()
    for name, measured in runs.items():
        if not measured:
            print(f"{name} is not installed", file=sys.stderr)
            continue
        seconds, cpu_seconds, peak = map(statistics.median, zip(*measured, strict=True))
        print(f"| {name} | {seconds * 1000:.0f} | {cpu_seconds * 1000:.0f} | {peak:.0f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", help="on the disk to measure")
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=arguments.folder) as scratch:
        folder, state = Path(scratch), weights()
        torch.save(state, folder / "model.pt")
        tensorkeep.save(state, folder / "model.safetensors")
        os.sync()
        print("| 1 GiB, medians | ms | CPU ms | peak MiB |\n| --- | --- | --- | --- |")
        compare(loads(folder), arguments.rounds)
        with tensorkeep.Checkpointer(folder / "run") as checkpointer:
            compare(saves(folder, state, checkpointer), arguments.rounds, settle=checkpointer.wait)


main()
