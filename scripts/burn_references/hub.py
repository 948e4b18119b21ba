"""The outputs of real models. The examples of the same names make the same inputs."""

import timm
import torch
from transformers import AutoModel, AutoModelForCausalLM, AutoModelForSpeechSeq2Seq


def resnet18() -> torch.Tensor:
    image = (torch.arange(3 * 64 * 64) * 37 % 101 / 50 - 1).reshape(1, 3, 64, 64)
    return timm.create_model("resnet18.a1_in1k", pretrained=True).eval()(image)


def minilm() -> torch.Tensor:
    tokens = (torch.arange(8) * 997 + 2000).reshape(1, 8)
    return AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2").eval()(tokens).last_hidden_state


def token_ids() -> torch.Tensor:
    return (torch.arange(4) * 997 + 2000).reshape(1, 4)


def sampled(logits: torch.Tensor) -> torch.Tensor:
    """Every 128th logit of each position, which keeps the file small."""
    return logits[..., ::128].contiguous()


def language_model(name: str) -> torch.Tensor:
    return sampled(AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).eval()(token_ids()).logits)


def whisper() -> torch.Tensor:
    model = AutoModelForSpeechSeq2Seq.from_pretrained("openai/whisper-tiny").eval()
    # transformers insists on as many frames as there are positions, so the table is cut to suit a short input.
    frames, encoder = 16, model.model.encoder
    encoder.embed_positions = torch.nn.Embedding.from_pretrained(encoder.embed_positions.weight[: frames // 2])
    encoder.config.max_source_positions = frames // 2
    spectrum = (torch.arange(80 * frames) * 37 % 101 / 50 - 1).reshape(1, 80, frames)
    return sampled(model(spectrum, decoder_input_ids=token_ids()).logits)


def outputs() -> dict[str, torch.Tensor]:
    return {
        "resnet18": resnet18(),
        "minilm": minilm(),
        "smollm2": language_model("HuggingFaceTB/SmolLM2-135M-Instruct"),
        "distilgpt2": language_model("distilbert/distilgpt2"),
        "whisper": whisper(),
    }
