"""The outputs of real models. The examples of the same names make the same inputs."""

import math
from typing import Any

import timm
import torch
from transformers import AutoModel, AutoModelForCausalLM, AutoModelForSpeechSeq2Seq

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
FRAMES = 16


def pattern(*shape: int) -> torch.Tensor:
    return (torch.arange(math.prod(shape)) * 37 % 101 / 50 - 1).reshape(shape)


def resnet18() -> Any:
    return timm.create_model("resnet18.a1_in1k", pretrained=True).eval()


def minilm() -> torch.Tensor:
    tokens = (torch.arange(8) * 997 + 2000).reshape(1, 8)
    return AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2").eval()(tokens).last_hidden_state


def token_ids() -> torch.Tensor:
    return (torch.arange(4) * 997 + 2000).reshape(1, 4)


def sampled(logits: torch.Tensor) -> torch.Tensor:
    """Every 128th logit of each position, which keeps the file small."""
    return logits[..., ::128].contiguous()


def language_model(name: str) -> Any:
    return AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).eval()


def whisper() -> Any:
    model = AutoModelForSpeechSeq2Seq.from_pretrained("openai/whisper-tiny").eval()
    # transformers insists on as many frames as there are positions, so the table is cut to suit a short input.
    encoder = model.model.encoder
    encoder.embed_positions = torch.nn.Embedding.from_pretrained(encoder.embed_positions.weight[: FRAMES // 2])
    encoder.config.max_source_positions = FRAMES // 2
    return model


def outputs() -> dict[str, torch.Tensor]:
    return {
        "resnet18": resnet18()(pattern(1, 3, 64, 64)),
        "minilm": minilm(),
        "smollm2": sampled(language_model(SMOLLM2)(token_ids()).logits),
        "distilgpt2": sampled(language_model("distilbert/distilgpt2")(token_ids()).logits),
        "whisper": sampled(whisper()(pattern(1, 80, FRAMES), decoder_input_ids=token_ids()).logits),
    }
