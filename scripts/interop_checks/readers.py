"""Readers of our output formats that share no code with tensorkeep."""

import hashlib
import struct
from pathlib import Path

import cbor2
import numpy as np
import torch
from safetensors.torch import load_file

from reference import Fingerprint, fingerprints


def safetensors(path: Path) -> dict[str, Fingerprint]:
    return fingerprints(load_file(path))


def pytorch(path: Path) -> dict[str, Fingerprint]:
    return fingerprints(torch.load(path, weights_only=True, mmap=True))


def npz(path: Path) -> dict[str, Fingerprint]:
    with np.load(path, allow_pickle=False) as arrays:
        return fingerprints(dict(arrays))


def burnpack(path: Path) -> dict[str, Fingerprint]:
    with path.open("rb") as file:
        magic, version, length = struct.unpack("<4sHI", file.read(10))
        if (magic, version) != (b"NRUB", 1):
            raise SystemExit(f"{path.name} is not a burnpack of version 1")
        tensors = cbor2.loads(file.read(length))["tensors"]
        data_start = (file.tell() + 255) // 256 * 256

        def sha256(start: int, end: int) -> str:
            file.seek(data_start + start)
            return hashlib.sha256(file.read(end - start)).hexdigest()

        return {
            name: Fingerprint(tensor["dtype"], tensor["shape"], sha256(*tensor["data_offsets"]))
            for name, tensor in tensors.items()
        }


BY_EXTENSION = {".safetensors": safetensors, ".bpk": burnpack, ".pt": pytorch, ".npz": npz}
