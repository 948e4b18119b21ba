"""Real processes that are cheap to start: each is forked from one that has imported the frameworks."""

import datetime
import multiprocessing
import os
import sys
import tempfile
import warnings

KILLS = int(os.environ.get("KILLS", "2"))
"""How many times each test kills its run."""
PATIENCE = 240

context = multiprocessing.get_context("forkserver")
context.set_forkserver_preload(
    [
        "pytest",
        "torch._dynamo",
        "torch.distributed.checkpoint",
        "torch.distributed.fsdp",
        "transformers.trainer",
        "transformers.models.llama.modeling_llama",
        "lightning.pytorch",
        "deepspeed",  # accelerate imports it, if it is installed.
    ]
)


def start(function, *arguments, ranks=0):
    """With `ranks`, so many processes run it as one job on loopback."""
    store = f"{tempfile.mkdtemp(dir='.')}/store"
    processes = [
        context.Process(target=_main, args=(function, arguments, os.path.abspath(store), rank, ranks))  # noqa: PTH100
        for rank in range(max(ranks, 1))
    ]
    for process in processes:
        process.start()
    return processes


def exit_codes(processes):
    """None for one that hangs."""
    for process in processes:
        process.join(PATIENCE)
    codes = [process.exitcode for process in processes]
    for process in processes:
        process.kill()
    return codes


def run(function, *arguments, ranks=0):
    assert set(exit_codes(start(function, *arguments, ranks=ranks))) == {0}


def _main(function, arguments, store, rank, ranks):
    import torch

    import tensorkeep

    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    warnings.simplefilter("error", tensorkeep.CheckpointWarning)
    # These stand for programs of their own, and so save in the background.
    tensorkeep._exiting.will_clean_up = lambda: True
    if ranks:
        os.environ["GLOO_SOCKET_IFNAME"] = "lo" if sys.platform == "linux" else "lo0"
        timeout = datetime.timedelta(seconds=2 * PATIENCE)
        torch.distributed.init_process_group("gloo", f"file://{store}", timeout, ranks, rank)
    function(*arguments)
