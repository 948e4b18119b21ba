"""Training runs that stopped after a few steps, each with the weights that its next step gives."""

from collections.abc import Callable
from copy import deepcopy

import torch
from torch import nn

from burn_references.layers import BATCH, STEPS, WIDTH, encoder, named

RATE = 0.01
MakeOptimizer = Callable[[nn.Module], torch.optim.Optimizer]


def model() -> nn.Module:
    layers = encoder(norm_first=True)
    for module in layers.modules():
        if isinstance(module, nn.Dropout):
            module.p = 0
        if isinstance(module, nn.MultiheadAttention):
            module.dropout = 0
    return named(body=layers, head=nn.Linear(WIDTH, WIDTH))


def by_rank(net: nn.Module) -> torch.optim.Optimizer:
    """Two groups, as transformers' trainer makes them."""
    groups = [{"params": [p for p in net.parameters() if p.ndim == rank]} for rank in (2, 1)]
    return torch.optim.AdamW(groups, RATE, eps=1e-3, weight_decay=0.1)


def by_layer(net: nn.Module) -> torch.optim.Optimizer:
    """Groups whose shapes don't show which layer each is."""
    groups = [{"params": list(part.parameters())} for part in (*reversed(net.body.layers), net.head)]
    return torch.optim.Adam(groups, RATE, eps=1e-3)


# A large epsilon keeps rounding noise in the gradient of the keys' bias, which is zero, from being scaled up to a step.
OPTIMIZERS: dict[str, MakeOptimizer] = {
    "adam": lambda net: torch.optim.Adam(net.parameters(), RATE, eps=1e-3),
    "named_amsgrad": lambda net: torch.optim.Adam(list(net.named_parameters())[::-1], RATE, eps=1e-3, amsgrad=True),
    "adamw_by_rank": by_rank,
    "by_layer": by_layer,
}


def runs() -> dict[str, object]:
    """`input`, and for each case `model`, `optimizer` and `next`."""
    torch.manual_seed(0)
    x = torch.randn(BATCH, STEPS, WIDTH)
    found: dict[str, object] = {"input": x}
    for case, make in OPTIMIZERS.items():
        net = model()
        optimizer = make(net)
        for batch in (3 * torch.randn_like(x), torch.randn_like(x), x):
            before = deepcopy({"model": net.state_dict(), "optimizer": optimizer.state_dict()})
            optimizer.zero_grad()
            net(batch).square().mean().backward()
            optimizer.step()
        found[case] = before | {"next": net.state_dict()}
    return found
