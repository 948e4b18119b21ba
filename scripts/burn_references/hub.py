"""The outputs of two real models. The examples of the same names make the same inputs."""

import timm
import torch
from transformers import AutoModel


def resnet18() -> torch.Tensor:
    image = (torch.arange(3 * 64 * 64) * 37 % 101 / 50 - 1).reshape(1, 3, 64, 64)
    return timm.create_model("resnet18.a1_in1k", pretrained=True).eval()(image)


def minilm() -> torch.Tensor:
    tokens = (torch.arange(8) * 997 + 2000).reshape(1, 8)
    return AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2").eval()(tokens).last_hidden_state
