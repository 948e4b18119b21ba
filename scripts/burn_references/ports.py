"""Tiny models of random weights as transformers saves them, each with an input and its output in `samples.pt`."""

from pathlib import Path
from typing import Any

import torch
import transformers

WORDS, WIDTH, HIDDEN, LAYERS = 11, 16, 24, 2
SIZES: dict[str, Any] = {"hidden_size": WIDTH, "num_hidden_layers": LAYERS}
TEXT: dict[str, Any] = {**SIZES, "vocab_size": WORDS, "intermediate_size": HIDDEN}


def gemma3() -> Any:
    config = transformers.Gemma3TextConfig(
        **TEXT,
        num_attention_heads=4,
        num_key_value_heads=2,
        head_dim=8,
        query_pre_attn_scalar=8,
        sliding_window=3,
        layer_types=["sliding_attention", "full_attention"],
    )
    return transformers.Gemma3ForCausalLM(config)


def gpt_neox() -> Any:
    rope: Any = {"rope_type": "default", "rope_theta": 10_000.0, "partial_rotary_factor": 0.5}
    return transformers.GPTNeoXForCausalLM(
        transformers.GPTNeoXConfig(**TEXT, num_attention_heads=2, rope_parameters=rope)
    )


def mixtral() -> Any:
    config = transformers.MixtralConfig(**TEXT, num_attention_heads=2, num_key_value_heads=1, num_local_experts=3)
    return transformers.MixtralForCausalLM(config)


def dinov2() -> Any:
    config = transformers.Dinov2Config(**SIZES, num_attention_heads=2, mlp_ratio=2, image_size=8, patch_size=4)
    return transformers.Dinov2Model(config)


def wav2vec2() -> Any:
    config = transformers.Wav2Vec2Config(
        **TEXT,
        num_attention_heads=2,
        conv_dim=(8, 8, 8),
        conv_kernel=(6, 3, 3),
        conv_stride=(3, 2, 2),
        num_conv_pos_embeddings=4,
        num_conv_pos_embedding_groups=2,
    )
    return transformers.Wav2Vec2ForCTC(config)


# Each is stored in the type that its published weights have.
PORTS = {
    "gemma3": (gemma3, torch.bfloat16),
    "gpt_neox": (gpt_neox, torch.float16),
    "mixtral": (mixtral, torch.bfloat16),
    "dinov2": (dinov2, torch.float32),
    "wav2vec2": (wav2vec2, torch.float32),
}


def input_for(model: Any) -> torch.Tensor:
    if model.main_input_name == "input_ids":
        return torch.randint(WORDS, (1, 7))
    return torch.randn((1, 3, 8, 8) if model.main_input_name == "pixel_values" else (1, 90))


def write(folder: Path) -> None:
    samples = {}
    for name, (build, dtype) in PORTS.items():
        torch.manual_seed(0)
        model = build()
        # As initialized, all norms are alike and attention is nearly even, which would hide most mistakes.
        for parameter in model.parameters():
            parameter += 0.3 * torch.randn_like(parameter)
        model.to(dtype).save_pretrained(folder / name)

        saved = type(model).from_pretrained(folder / name, dtype=torch.float32).eval()
        sample = input_for(saved)
        samples[name] = {"input": sample, "output": saved(sample)[0]}
    torch.save(samples, folder / "samples.pt")
