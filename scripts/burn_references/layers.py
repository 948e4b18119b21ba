"""Small PyTorch layers with random weights, and what each makes of one input."""

from collections import OrderedDict
from collections.abc import Callable

import torch
from torch import nn
from transformers.pytorch_utils import Conv1D

BATCH, STEPS, WIDTH = 2, 4, 6
Forward = Callable[[nn.Module, torch.Tensor], torch.Tensor]


def plain(layer: nn.Module, x: torch.Tensor) -> torch.Tensor:
    return layer(x)


def recurrent(layer: nn.Module, x: torch.Tensor) -> torch.Tensor:
    return layer(x)[0]


def named(**layers: nn.Module) -> nn.Module:
    return nn.Sequential(OrderedDict(layers))


def encoder(norm_first: bool) -> nn.Module:
    layer = nn.TransformerEncoderLayer(WIDTH, 2, 8, activation="gelu", batch_first=True, norm_first=norm_first)
    return nn.TransformerEncoder(layer, 2, enable_nested_tensor=False)


def decoder(norm_first: bool) -> nn.Module:
    layer = nn.TransformerDecoderLayer(WIDTH, 2, 8, activation="gelu", batch_first=True, norm_first=norm_first)
    return nn.TransformerDecoder(layer, 1)


def tied() -> nn.Module:
    model = named(embedding=nn.Embedding(WIDTH, WIDTH), output=nn.Linear(WIDTH, WIDTH, bias=False))
    model.output.weight = model.embedding.weight
    return model


def cases() -> dict[str, tuple[nn.Module, Forward]]:
    return {
        "square": (nn.Linear(WIDTH, WIDTH), plain),
        "oblong": (nn.Linear(WIDTH, 3), plain),
        "mlp": (named(up=nn.Linear(WIDTH, 8), down=nn.Linear(8, WIDTH), mix=nn.Linear(WIDTH, WIDTH)), plain),
        "conv1d_mlp": (named(up=Conv1D(8, WIDTH), down=nn.Linear(8, WIDTH), mix=Conv1D(WIDTH, WIDTH)), plain),
        "rnn": (nn.RNN(WIDTH, 3, batch_first=True), recurrent),
        "lstm": (nn.LSTM(WIDTH, WIDTH, batch_first=True), recurrent),
        "stacked_lstm": (nn.LSTM(WIDTH, 3, num_layers=2, batch_first=True), recurrent),
        "bilstm": (nn.LSTM(WIDTH, 3, bidirectional=True, batch_first=True), recurrent),
        "stacked_bilstm": (nn.LSTM(WIDTH, 3, num_layers=2, bidirectional=True, batch_first=True), recurrent),
        "gru": (nn.GRU(WIDTH, WIDTH, batch_first=True), recurrent),
        "bigru": (nn.GRU(WIDTH, 3, bidirectional=True, batch_first=True), recurrent),
        "attention": (nn.MultiheadAttention(WIDTH, 2, batch_first=True), lambda layer, x: layer(x, x, x)[0]),
        "encoder": (encoder(norm_first=False), plain),
        "encoder_norm_first": (encoder(norm_first=True), plain),
        "decoder": (decoder(norm_first=False), lambda layer, x: layer(x, x * x)),
        "decoder_norm_first": (decoder(norm_first=True), lambda layer, x: layer(x, x * x)),
        "batch_norm": (nn.BatchNorm1d(STEPS), plain),
        "group_norm": (nn.GroupNorm(2, STEPS), plain),
        "instance_norm": (nn.InstanceNorm1d(STEPS, affine=True), plain),
        "layer_norm": (nn.LayerNorm(WIDTH), plain),
        "rms_norm": (nn.RMSNorm(WIDTH, eps=1e-5), plain),
        "prelu": (nn.PReLU(STEPS), plain),
        "conv": (nn.Conv1d(STEPS, STEPS, 3), plain),
        "tied": (tied(), lambda layer, _: layer(torch.tensor([[0, 5, 2]]))),
    }


def tensors() -> dict[str, torch.Tensor]:
    """`input`, and for each case `CASE.weights.*` and `CASE.output`."""
    torch.manual_seed(0)
    x = torch.randn(BATCH, STEPS, WIDTH)
    found = {"input": x}
    for case, (layer, forward) in cases().items():
        # Norms start as ones and zeros, which would hide a mix-up between them.
        for name, tensor in layer.state_dict().items():
            if tensor.is_floating_point():
                tensor.uniform_(0.5 if name.endswith("running_var") else -1, 1)
        found |= {f"{case}.weights.{name}": tensor.clone() for name, tensor in layer.state_dict().items()}
        found[f"{case}.output"] = forward(layer.eval(), x).contiguous()
    return found
