"""GPT-2, saved by `torch.save` in both its forms, converts to each format with every hash equal to PyTorch's."""

from pathlib import Path

import torch
from transformers import AutoModelForCausalLM

from interop_checks import readers
from interop_checks.command import Command
from interop_checks.verdict import compare
from reference import fingerprints


def run(command: Command, scratch: Path) -> None:
    weights = AutoModelForCausalLM.from_pretrained("openai-community/gpt2").state_dict()
    expected = fingerprints(weights)
    for form in ("zip", "legacy"):
        saved = scratch / f"gpt2-{form}.pt"
        torch.save(weights, saved, _use_new_zipfile_serialization=form == "zip")
        compare(f"{saved.name} by tensorkeep", command.fingerprints(saved), expected)
        for extension, read in readers.BY_EXTENSION.items():
            converted = scratch / f"from-{form}{extension}"
            command.convert(saved, converted, "--allow", "pytorch-layout")
            compare(f"{converted.name} by tensorkeep", command.fingerprints(converted), expected)
            compare(f"{converted.name} by Python", read(converted), expected)
            converted.unlink()
        saved.unlink()
