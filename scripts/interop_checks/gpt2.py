"""GPT-2, saved by `torch.save` in both its forms, converts to both formats with every hash equal to PyTorch's."""

from pathlib import Path

import torch
from transformers import AutoModelForCausalLM

from interop_checks import readers
from interop_checks.command import Command
from reference import Fingerprint, fingerprints


def run(command: Command, scratch: Path) -> None:
    weights = AutoModelForCausalLM.from_pretrained("openai-community/gpt2").state_dict()
    expected = fingerprints(weights)
    for form in ("zip", "legacy"):
        saved = scratch / f"gpt2-{form}.pt"
        torch.save(weights, saved, _use_new_zipfile_serialization=form == "zip")
        compare(f"{saved.name} by tensorkeep", command.fingerprints(saved), expected)
        for extension, read in readers.BY_EXTENSION.items():
            converted = saved.with_suffix(extension)
            command.convert(saved, converted)
            compare(f"{converted.name} by tensorkeep", command.fingerprints(converted), expected)
            compare(f"{converted.name} by Python", read(converted), expected)
            converted.unlink()
        saved.unlink()


def compare(reading: str, actual: dict[str, Fingerprint], expected: dict[str, Fingerprint]) -> None:
    if wrong := sorted(name for name in actual | expected if actual.get(name) != expected.get(name)):
        raise SystemExit(f"FAILED {reading}: these tensors differ from PyTorch's: {', '.join(wrong)}")
    print(f"ok {reading}: {len(expected)} tensors equal PyTorch's")
