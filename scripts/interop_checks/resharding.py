"""DistilGPT2, resharded from its Hub snapshot, gives the same logits in transformers."""

from pathlib import Path

import torch
from transformers import AutoModelForCausalLM
from transformers.utils import cached_file

from interop_checks import readers
from interop_checks.command import Command
from interop_checks.verdict import compare, require
from reference import fingerprints

MODEL = "distilbert/distilgpt2"


def run(command: Command, scratch: Path) -> None:
    original = AutoModelForCausalLM.from_pretrained(MODEL)
    weights = Path(cached_file(MODEL, "model.safetensors"))
    folder = scratch / "resharded"
    command.convert(weights.parent, folder, "--max-shard-size", "100MB")

    shards = sorted(folder.glob("*.safetensors"))
    stored = {name: tensor for shard in shards for name, tensor in readers.safetensors(shard).items()}
    require(len(shards) > 1, f"{MODEL} is in {len(shards)} shards")
    compare("the shards by safetensors", stored, readers.safetensors(weights))

    resharded, report = AutoModelForCausalLM.from_pretrained(folder, output_loading_info=True)
    require(not report["missing_keys"], "transformers misses no tensor")
    compare("the folder by transformers", fingerprints(resharded), fingerprints(original))
    tokens = torch.arange(0, 50_000, 2_000).unsqueeze(0)
    with torch.no_grad():
        require(torch.equal(resharded(tokens).logits, original(tokens).logits), "the logits are equal bit for bit")
