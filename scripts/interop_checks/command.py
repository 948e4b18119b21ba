"""Runs the tensorkeep command as a user would."""

import dataclasses
import json
import subprocess
import sys
from pathlib import Path

from reference import Fingerprint

# A child's peak starts from its parent's size, so a fresh interpreter starts the command. Linux counts in KiB.
PRINT_PEAK = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


@dataclasses.dataclass
class Command:
    binary: Path

    def convert(self, source: Path, target: Path, *options: str) -> None:
        self._run("convert", source, target, *options)

    def convert_to_folder(self, source: Path, folder: Path, *options: str) -> None:
        self._run("convert", source, f"{folder}/", *options)

    def edit(self, path: Path, *options: str) -> None:
        self._run("edit", path, *options)

    def peak_mib(self, *words: str | Path) -> float:
        """The most memory that a run with these arguments holds at once."""
        arguments = [sys.executable, "-S", "-c", PRINT_PEAK, self.binary, *words]
        # The figure comes after whatever the program prints.
        return int(subprocess.check_output(list(map(str, arguments))).split()[-1]) / 1024

    def fingerprints(self, path: Path) -> dict[str, Fingerprint]:
        tensors = json.loads(self._run("inspect", path, "--json", "--hash"))["tensors"]
        return {tensor["name"]: Fingerprint(tensor["dtype"], tensor["shape"], tensor["sha256"]) for tensor in tensors}

    def _run(self, *arguments: str | Path) -> bytes:
        return subprocess.run([self.binary, *arguments], check=True, stdout=subprocess.PIPE).stdout
