"""Times the checkpointer against `torch.distributed.checkpoint`, on two ranks of FSDP2 that hold 1 GiB between them.

It needs Linux and a release build. Usage: scripts/python -m bench_ranks [FOLDER]
"""

import argparse
import ctypes
import os
import shutil
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import torch
import torch.distributed.checkpoint as dcp
from torch import distributed, nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

import tensorkeep

RANKS = 2


def seconds(work: Callable[[], object]) -> float:
    """Those of the slower rank."""
    # Or a contender would be given the pages that an earlier run freed.
    ctypes.CDLL(None).malloc_trim(0)
    distributed.barrier()
    start = time.perf_counter()
    work()
    taken = torch.tensor(time.perf_counter() - start)
    distributed.all_reduce(taken, distributed.ReduceOp.MAX)
    return float(taken)


def measure(rank: int, folder: Path, rounds: int) -> None:
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(max((os.cpu_count() or 1) // RANKS, 1))
    distributed.init_process_group("gloo", init_method=f"file://{folder}/store", rank=rank, world_size=RANKS)
    with torch.device("meta"):
        model = nn.Sequential(*(nn.Linear(2048, 4096, dtype=torch.bfloat16) for _ in range(64)))
    fully_shard(model, mesh=init_device_mesh("cpu", (RANKS,))).to_empty(device="cpu")
    for parameter in model.parameters():
        parameter.detach().to_local().view(torch.int16).random_(1 << 14)

    # Its thread needs a group of its own, as ours has.
    background_group, futures = distributed.new_group(backend="gloo"), []

    def async_save() -> None:
        state = model.state_dict()
        futures.append(dcp.async_save(state, checkpoint_id=folder / "dcp", process_group=background_group))

    def load() -> None:
        dcp.load(state := model.state_dict(), checkpoint_id=folder / "dcp")
        model.load_state_dict(state)

    with tensorkeep.Checkpointer(folder / "run", keep_last=1) as checkpointer:
        contenders: dict[str, Callable[[], object]] = {
            "the pause of a background save": lambda: checkpointer.save(0, model=model),
            "the pause of `async_save`": async_save,
            "resume": lambda: checkpointer.resume(model=model),
            "`load`": load,
        }
        runs: dict[str, list[float]] = {name: [] for name in contenders}
        for _ in range(rounds):
            if rank == 0:
                shutil.rmtree(folder / "dcp", ignore_errors=True)
            for name, work in contenders.items():
                runs[name].append(seconds(work))
                checkpointer.wait()
                while futures:
                    futures.pop().result()
    if rank == 0:
        print(f"| 1 GiB, load average {os.getloadavg()[0]:.1f} | median, ms | each |\n| --- | --- | --- |")
        for name, taken in runs.items():
            print(f"| {name} | {statistics.median(taken) * 1000:.0f} | {' '.join(f'{s * 1000:.0f}' for s in taken)} |")
    distributed.destroy_process_group()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", help="on the disk to measure")
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=arguments.folder) as scratch:
        torch.multiprocessing.spawn(measure, (Path(scratch).absolute(), arguments.rounds), RANKS)


if __name__ == "__main__":
    main()
