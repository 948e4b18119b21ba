"""Traces, `compare` and `check=`: a Llama of transformers against one written here, with faults planted in it."""

import copy
import dataclasses
import json
import subprocess
import sys
from collections.abc import Callable

import pytest
import torch
import transformers
from torch import nn
from torch.nn import functional

import tensorkeep

IDS = torch.tensor([[3, 9, 4, 17, 5, 8, 2, 11]])
WIDTH, HIDDEN, HEAD = 32, 48, 8
NAMES = {
    "model.embed_tokens": "tokens",
    "model.layers": "blocks",
    "input_layernorm": "a",
    "post_attention_layernorm": "b",
    "self_attn.q_proj": "wq",
    "self_attn.k_proj": "wk",
    "self_attn.v_proj": "wv",
    "self_attn.o_proj": "wo",
    "mlp.gate_proj": "left",
    "mlp.up_proj": "right",
    "mlp.down_proj": "down",
    "model.norm": "final_norm",
    "lm_head": "head",
}


@dataclasses.dataclass
class Habits:
    pairs: bool = False
    base: float = 1e4
    activation: Callable = functional.silu
    attention: tuple = ("wq", "wk", "wv", "wo")


class Block(nn.Module):
    def __init__(self, habits):
        super().__init__()
        self.a, self.b = nn.RMSNorm(WIDTH, 1e-6), nn.RMSNorm(WIDTH, 1e-6)
        for name in habits.attention:
            self.add_module(name, nn.Linear(WIDTH, WIDTH, bias=False))
        self.left, self.right = (nn.Linear(WIDTH, HIDDEN, bias=False) for _ in range(2))
        self.down, self.habits = nn.Linear(HIDDEN, WIDTH, bias=False), copy.copy(habits)

    def rotated(self, x):
        angles = torch.arange(x.shape[2])[:, None] * self.habits.base ** (-torch.arange(0, HEAD, 2) / HEAD)
        one, two = (x[..., 0::2], x[..., 1::2]) if self.habits.pairs else x.chunk(2, -1)
        return torch.cat([one * angles.cos() - two * angles.sin(), one * angles.sin() + two * angles.cos()], -1).to(x)

    def forward(self, x):
        normed, (*projections, output) = self.a(x), map(self.get_submodule, self.habits.attention)
        q, k, v = (layer(normed).unflatten(-1, (-1, HEAD)).transpose(1, 2) for layer in projections)
        heads = functional.scaled_dot_product_attention(self.rotated(q), self.rotated(k), v, is_causal=True)
        x = x + output(heads.transpose(1, 2).flatten(2))
        normed = self.b(x)
        return x + self.down(self.habits.activation(self.left(normed)) * self.right(normed))


class Port(nn.Module):
    """Its names don't say which norm comes first, or which projection is the gate."""

    def __init__(self, **habits):
        super().__init__()
        self.tokens, self.blocks = nn.Embedding(64, WIDTH), nn.Sequential(*(Block(Habits(**habits)) for _ in range(3)))
        self.final_norm, self.head = nn.RMSNorm(WIDTH, 1e-6), nn.Linear(WIDTH, 64, bias=False)

    def forward(self, ids):
        return self.head(self.final_norm(self.blocks(self.tokens(ids))))


def shaken(model):
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += 0.1 * torch.randn_like(parameter)
    return model.eval()


@pytest.fixture(scope="module")
def original():
    torch.manual_seed(0)
    sizes = {"hidden_size": WIDTH, "intermediate_size": HIDDEN, "num_hidden_layers": 3, "num_attention_heads": 4}
    return shaken(transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=64, **sizes)))


@pytest.fixture(scope="module")
def folder(original, tmp_path_factory):
    original.save_pretrained(path := tmp_path_factory.mktemp("llama"))
    return path


@pytest.fixture(scope="module")
def reference(original):
    return tensorkeep.trace(original, input_ids=IDS, use_cache=False)


@pytest.fixture
def port(original):
    state = original.state_dict()
    for old, new in NAMES.items():
        state = {name.replace(old, new): tensor for name, tensor in state.items()}
    (port := Port()).load_state_dict(state)
    return port


def compared(reference, port, *inputs):
    return tensorkeep.compare(reference, tensorkeep.trace(port, *inputs or [IDS]))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_a_sound_port_agrees(reference, port, dtype):
    comparison = compared(reference, port.to(dtype))
    assert comparison.first is None, comparison
    assert ("blocks.2.left", "model.layers.2.mlp.gate_proj") in [pair[:2] for pair in comparison.layers]


def hooked(layer, change):
    return lambda block: getattr(block, layer).register_forward_hook(lambda _, __, output: change(output))


def exchange(first, second):
    return lambda block: block._modules.update({first: getattr(block, second), second: getattr(block, first)})


FAULTS = [
    (lambda block: setattr(block.b, "eps", 1e-3), ".b", "epsilon is larger in the port, by about 1e-3"),
    (lambda block: setattr(block.habits, "activation", functional.gelu), "", "computes SiLU, and the port GELU"),
    (lambda block: setattr(block.habits, "pairs", True), "", "the rotary order: the port has pairs"),
    (lambda block: setattr(block.habits, "base", 5e5), "", "base is 500000 in the port, and 10000"),
    (lambda block: block.a.weight.data.add_(1), ".a", "only the port adds 1"),
    (lambda block: block.wk.weight.data.copy_(block.wk.weight.T.clone()), ".wk", "a transposition"),
    (lambda block: block.wo.weight.data.mul_(2), ".wo", "times 2.0000"),
    (lambda block: block.wq.weight.data.fill_(torch.nan), ".wq", "NaN"),
    (lambda block: setattr(block.down, "bias", nn.Parameter(torch.randn(WIDTH))), ".down", "bias"),
    (exchange("left", "right"), "", "gate and up are swapped"),
    (exchange("a", "b"), ".a", "another norm's weight"),
]


@pytest.mark.parametrize("block", [0, 2])
@pytest.mark.parametrize(("plant", "layer", "cause"), FAULTS, ids=[cause for *_, cause in FAULTS])
def test_a_fault_is_found_and_explained(reference, port, block, plant, layer, cause):
    plant(port.blocks[block])
    comparison = compared(reference, port)
    assert comparison.first == f"blocks.{block}{layer}" and cause in str(comparison), comparison


def test_a_fault_is_followed_past_a_layer_that_takes_it_and_does_not_use_it(original, reference):
    faulty = copy.deepcopy(original)
    faulty.model.embed_tokens.weight.data += 0.05
    comparison = compared(reference, faulty)
    assert (comparison.first, comparison.cause) == ("model.embed_tokens", "offset"), comparison


def test_a_last_step_that_is_missing_or_extra_differs(original, port):
    hidden = tensorkeep.trace(original.model, IDS)
    assert compared(hidden, port).first is None
    port.head = nn.Identity()
    assert compared(hidden, port).first is None
    port.head = nn.Tanh()
    assert compared(hidden, port).first == "head"
    port.head = port.final_norm = nn.Identity()
    assert compared(hidden, port).cause == "missing_step"


class Apply(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


@pytest.mark.parametrize("size", [6, 90])
def test_axes_may_move_and_large_values_are_sampled(size):
    torch.manual_seed(0)
    convolutions = [nn.Conv2d(3, 24, 1), nn.Conv2d(24, 24, 1), nn.Conv2d(24, 5, 1)]
    first = nn.Sequential(convolutions[0], nn.ReLU(inplace=True), convolutions[1], nn.GELU(), convolutions[2])
    second = nn.Sequential(Apply(lambda x: x.flatten(2).mT), *copy.deepcopy(first))
    for place, convolution in zip((1, 3, 5), convolutions, strict=True):
        second[place] = nn.Linear(convolution.in_channels, convolution.out_channels)
        second[place].load_state_dict({"weight": convolution.weight.flatten(1), "bias": convolution.bias})
    reference = tensorkeep.trace(first, image := torch.randn(2, 3, size, size))
    assert max(tensor.nbytes for name, tensor in reference.items() if name.startswith("layers.")) <= 4 << 14
    assert compared(reference, second, image).first is None
    second[4] = nn.SiLU()
    comparison = compared(reference, second, image)
    assert comparison.first == "4", comparison


def test_fused_layers_and_split_heads_are_paired(reference, port):
    class Fused(Block):
        def forward(self, x):
            parts = self.qkv(self.a(x)).chunk(3, -1)
            q, k, v = (self.split(part.unflatten(-1, (-1, HEAD)).transpose(1, 2)) for part in parts)
            heads = functional.scaled_dot_product_attention(self.rotated(q), self.rotated(k), v, is_causal=True)
            x = x + self.wo(heads.transpose(1, 2).flatten(2))
            return x + self.down(functional.silu(self.left(self.b(x))) * self.right(self.b(x)))

    for block in port.blocks:
        block.__class__, block.split, block.qkv = Fused, nn.Identity(), nn.Linear(WIDTH, 3 * WIDTH, bias=False)
        block.qkv.weight.data = torch.cat([block.wq.weight, block.wk.weight, block.wv.weight])
    comparison = compared(reference, port)
    paired = {pair.layer for pair in comparison.layers}
    assert comparison.first is None and {"blocks.1.qkv", "input of blocks.1.split"} <= paired
    port.blocks[1].qkv.weight.data[WIDTH:-WIDTH] *= 2
    assert compared(reference, port).first.startswith("blocks.1")


def test_other_inputs_and_other_models_are_errors(original, reference, port, folder):
    with pytest.raises(tensorkeep.CheckpointError, match="different inputs"):
        compared(reference, port, IDS + 1)
    with pytest.raises(tensorkeep.CheckpointError, match="nothing in common"):
        compared(reference, transformers.LlamaForCausalLM(original.config))
    with pytest.raises(tensorkeep.CheckpointError, match="not a trace"):
        tensorkeep.compare(reference, folder)


def test_tracing_leaves_the_module_as_it_was():
    model = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Dropout())
    tensorkeep.trace(model, torch.randn(3, 4))
    with pytest.raises(RuntimeError, match="shapes"):
        tensorkeep.trace(model, torch.randn(3, 5))
    assert all(part.training and not part._forward_hooks and not part._forward_pre_hooks for part in model.modules())
    assert model[1].num_batches_tracked == 0


def test_the_command_compares_saved_traces(reference, port, tmp_path):
    tensorkeep.save(reference, tmp_path / "a.safetensors")
    port.blocks[1].b.eps = 1e-2
    tensorkeep.save(tensorkeep.trace(port, IDS), tmp_path / "b.pt")
    command = [sys.executable, "-m", "tensorkeep", "compare", "a.safetensors", "b.pt", "--json"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True)
    found = json.loads(done.stdout)
    assert (done.returncode, found["first"], found["difference"]["cause"]) == (1, "blocks.1.b", "epsilon")


@pytest.mark.parametrize("habits", [{}, {"pairs": True, "attention": ("red", "green", "blue", "white")}])
def test_a_check_settles_every_doubt_and_gives_rules_to_keep(original, folder, reference, habits):
    with torch.device("meta"):
        port = Port(**habits)
    report = tensorkeep.load_into(port, folder, check=reference)
    torch.testing.assert_close(port(IDS), original(IDS).logits, atol=1e-4, rtol=0)
    assert set(report.grounds.values()) == {"checked"}, report

    tensorkeep.load_into(again := Port(**habits), folder, rules=tensorkeep.Rules.from_toml(report.inferred.to_toml()))
    assert not tensorkeep.diff(again, port)


def to_pairs(rows):
    return rows.unflatten(0, (-1, 2, HEAD // 2)).transpose(1, 2).flatten(0, 2)


HIDDEN_CHOICES = {
    "rotary": lambda name, state: to_pairs(state[name]) if "q_proj" in name or "k_proj" in name else state[name],
    "transposed": lambda name, state: state[name].T if "o_proj" in name else state[name],
    "halves": lambda name, state: state[name].roll(HIDDEN // 2, 0) if "up_proj" in name else state[name],
    "offset": lambda name, state: state[name] - 1 if "norm" in name else state[name],
    "exchanged": lambda name, state: state[name.replace("gate", "x").replace("up", "gate").replace("x_", "up_")],
}


@pytest.mark.parametrize("kind", HIDDEN_CHOICES)
def test_a_check_finds_what_names_and_shapes_hide(original, reference, kind):
    state = original.state_dict()
    changed = {name: HIDDEN_CHOICES[kind](name, state) for name in state}
    tensorkeep.load_into(model := transformers.LlamaForCausalLM(original.config), changed, check=reference)
    assert not tensorkeep.diff(model, original, atol=1e-6)


def test_a_port_that_computes_otherwise_is_left_as_it_was(folder, reference):
    port = Port(activation=functional.relu)
    before = copy.deepcopy(port)
    with pytest.raises(tensorkeep.MismatchError, match="the reference computes SiLU, and the port ReLU") as caught:
        tensorkeep.load_into(port, folder, check=reference)
    assert caught.value.report.comparison.first == "blocks.0" and not tensorkeep.diff(port, before)


def test_an_error_in_the_run_leaves_the_module_as_it_was(port, folder, reference):
    before = copy.deepcopy(shaken(port))
    with pytest.raises(ZeroDivisionError):
        tensorkeep.load_into(port, folder, check=reference, run=lambda *_, **__: 1 / 0)
    assert not tensorkeep.diff(port, before)


def test_a_trace_that_cannot_tell_the_answers_apart_settles_nothing(original, folder):
    with pytest.raises(tensorkeep.MismatchError, match="doesn't show which answer is right"):
        tensorkeep.load_into(Port(), folder, check=tensorkeep.trace(original, IDS[:, :1]))
