"""Times the Python package against PyTorch and the safetensors loaders, on 1 GiB. It needs Linux and a release build.

Usage: scripts/python -m bench_python [FOLDER] [--only first|load|save|small]
"""

import argparse
import contextlib
import ctypes
import multiprocessing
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

IDLE_SECONDS = 9
"""Long enough for a virtual machine to hand its free memory back to the host."""
FIRST_LOADS = ["tensorkeep.load, .pt, mmap", "tensorkeep.load, .pt", "torch.load"]
PARTS = ["first", "load", "save", "small"]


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
        "tensorkeep.load, .pt, mmap": lambda: tensorkeep.load(pt, mmap=True),
        "torch.load": lambda: torch.load(pt),
        "torch.load, mmap, each page touched": lambda: touched(torch.load(pt, mmap=True)),
        "tensorkeep.load, safetensors": lambda: tensorkeep.load(flat),
        "tensorkeep.load, safetensors, mmap": lambda: tensorkeep.load(flat, mmap=True),
        "the same without checksums, touched": lambda: touched(tensorkeep.load(flat, mmap=True, checksums=False)),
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


def small_tensors(folder: Path) -> dict[str, Timed]:
    state = {f"layers.{number // 100}.experts.{number % 100}.weight": torch.randn(8, 8) for number in range(100_000)}
    torch.save(state, folder / "small.pt")
    safetensors.torch.save_file(state, folder / "small.safetensors")
    return {
        "100,000 tensors: tensorkeep.load, .pt": lambda: tensorkeep.load(folder / "small.pt"),
        "100,000 tensors: torch.load": lambda: torch.load(folder / "small.pt"),
        "100,000 tensors: tensorkeep.load, safetensors": lambda: tensorkeep.load(folder / "small.safetensors"),
        "100,000 tensors: tensorkeep.save, .pt": lambda: tensorkeep.save(state, folder / "out.pt"),
        "100,000 tensors: torch.save": lambda: torch.save(state, folder / "out.pt"),
        "100,000 tensors: tensorkeep.save, safetensors": lambda: tensorkeep.save(state, folder / "out.safetensors"),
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


def after_idling(folder: Path, name: str) -> tuple[float, float, float]:
    time.sleep(IDLE_SECONDS)
    return measure(loads(folder)[name])


def compare_first_loads(folder: Path, rounds: int) -> None:
    """Each is the first load of a new process."""
    runs: dict[str, list[tuple[float, float, float]]] = {name: [] for name in FIRST_LOADS}
    for _ in range(rounds):
        for name, measured in runs.items():
            with multiprocessing.get_context("fork").Pool(1) as process:
                measured.append(process.apply(after_idling, (folder, name)))
    report({f"first load: {name}": measured for name, measured in runs.items()})


def compare(contenders: dict[str, Timed], rounds: int, settle: Timed = lambda: None, warm: bool = False) -> None:
    """They take turns, so that a busy spell of the machine falls on all alike.

    A `warm` run follows one that doesn't count, which pays for how the last contender left free memory.
    """
    runs: dict[str, list[tuple[float, float, float]]] = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, work in contenders.items():
            with contextlib.suppress(ModuleNotFoundError):
                if warm:
                    measure(work)
                runs[name].append(measure(work))
            settle()
    report(runs)


def report(runs: dict[str, list[tuple[float, float, float]]]) -> None:
    for name, measured in runs.items():
        if not measured:
            print(f"{name} is not installed", file=sys.stderr)
            continue
        seconds, cpu_seconds, peak = map(statistics.median, zip(*measured, strict=True))
        spread = f"{min(measured)[0] * 1000:.0f} to {max(measured)[0] * 1000:.0f}"
        print(f"| {name} | {seconds * 1000:.0f} ({spread}) | {cpu_seconds * 1000:.0f} | {peak:.0f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", help="on the disk to measure")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=arguments.folder) as scratch:
        folder, state = Path(scratch), weights()
        torch.save(state, folder / "model.pt")
        tensorkeep.save(state, folder / "model.safetensors")
        os.sync()
        print("| 1 GiB, medians | ms | CPU ms | peak MiB |\n| --- | --- | --- | --- |")
        if "first" in arguments.only:
            compare_first_loads(folder, arguments.rounds)
        if "load" in arguments.only:
            compare(loads(folder), arguments.rounds, warm=True)
        if "save" in arguments.only:
            with tensorkeep.Checkpointer(folder / "run") as checkpointer:
                compare(saves(folder, state, checkpointer), arguments.rounds, settle=checkpointer.wait)
        if "small" in arguments.only:
            compare(small_tensors(folder), arguments.rounds)


main()
