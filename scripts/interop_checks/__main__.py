import argparse
import tempfile
from pathlib import Path

from interop_checks import (
    burn,
    computed,
    editing,
    gpt2,
    llama_cpp,
    memory,
    model_folders,
    resharding,
    resuming,
    tuning,
    writers,
    zip64,
)
from interop_checks.command import Command

CHECKS = {
    "burn": burn.run,
    "tuning": tuning.run,
    "writers": writers.run,
    "resharding": resharding.run,
    "model_folders": model_folders.run,
    "editing": editing.run,
    "resuming": resuming.run,
    "memory": memory.run,
    "gpt2": gpt2.run,
    "computed": computed.run,
    "llama_cpp": llama_cpp.run,
    "zip64": zip64.run,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="interop")
    parser.add_argument("binary", type=Path, help="the tensorkeep command")
    parser.add_argument("checks", nargs="*", help=f"any of {', '.join(CHECKS)}; all by default")
    arguments = parser.parse_args()
    for name in arguments.checks or CHECKS:
        with tempfile.TemporaryDirectory() as scratch:
            CHECKS[name](Command(arguments.binary), Path(scratch))


main()
