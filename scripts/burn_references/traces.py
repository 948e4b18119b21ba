"""Records traces. It needs the package: `scripts/python -m pip install .`

Usage: scripts/python -m burn_references.traces [FOLDER]

A folder gets those of the real models that the examples `faults` and `nameless` take. Without one, it remakes the
tests' trace of the tiny GPT-NeoX.
"""

import sys
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM

import tensorkeep
from burn_references import hub

PORTS = Path(__file__).parents[2] / "crates/tensorkeep-burn/tests/fixtures/ports"


def write_real(folder: Path) -> None:
    traces = {
        "resnet18": tensorkeep.trace(hub.resnet18(), hub.pattern(1, 3, 64, 64)),
        "whisper": tensorkeep.trace(hub.whisper(), hub.pattern(1, 80, hub.FRAMES), decoder_input_ids=hub.token_ids()),
        "smollm2": tensorkeep.trace(hub.language_model(hub.SMOLLM2), hub.token_ids()),
    }
    folder.mkdir(parents=True, exist_ok=True)
    for name, trace in traces.items():
        tensorkeep.save(trace, folder / f"{name}.safetensors")


def write_tiny() -> None:
    model = AutoModelForCausalLM.from_pretrained(PORTS / "gpt_neox", dtype=torch.float32)
    tokens = torch.load(PORTS / "samples.pt")["gpt_neox"]["input"]
    tensorkeep.save(tensorkeep.trace(model, tokens), PORTS / "gpt_neox.trace.safetensors")


if __name__ == "__main__":
    if len(sys.argv) > 1:
        write_real(Path(sys.argv[1]))
    else:
        write_tiny()
