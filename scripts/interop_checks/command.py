"""Runs the tensorkeep command as a user would."""

import dataclasses
import json
import subprocess
from pathlib import Path

from reference import Fingerprint


@dataclasses.dataclass
class Command:
    binary: Path

    def convert(self, source: Path, target: Path) -> None:
        self._run("convert", source, target)

    def fingerprints(self, path: Path) -> dict[str, Fingerprint]:
        tensors = json.loads(self._run("inspect", path, "--json", "--hash"))["tensors"]
        return {tensor["name"]: Fingerprint(tensor["dtype"], tensor["shape"], tensor["sha256"]) for tensor in tensors}

    def _run(self, *arguments: str | Path) -> bytes:
        return subprocess.run([self.binary, *arguments], check=True, stdout=subprocess.PIPE).stdout
