from pathlib import Path

import pytest
import torch
import transformers
from torch import nn

import tensorkeep
from reference import fingerprints


def network():
    model = nn.ModuleDict({"embed": nn.Embedding(5, 3), "norm": nn.BatchNorm1d(3), "head": nn.Linear(3, 5)})
    model.head.weight = model.embed.weight
    return model


@pytest.fixture
def trained():
    model = network()
    model.norm(torch.randn(4, 3))
    torch.save(model.state_dict(), "model.pt")
    return model


@pytest.mark.parametrize("in_place", [False, True])
def test_parameters_stay_the_same_objects(trained, in_place):
    model = network()
    weight, address = model.head.weight, model.head.weight.data_ptr()
    report = tensorkeep.load_into(model, "model.pt", in_place=in_place)
    assert fingerprints(model) == fingerprints(trained) and len(report.applied) == 8
    assert model.embed.weight is model.head.weight is weight
    assert (weight.data_ptr() == address) == in_place


def test_a_meta_model_is_filled_cast_and_tied_from_either_name(trained):
    with torch.device("meta"):
        model = network().bfloat16()
    tensorkeep.load_into(model, "model.pt", rules=tensorkeep.Rules().drop("embed.*"))
    assert fingerprints(model) == fingerprints(trained.bfloat16())
    assert model.embed.weight is model.head.weight and model.head.weight.requires_grad


def test_a_load_that_fails_changes_nothing(trained):
    model = network()
    before, state = fingerprints(model), trained.state_dict()
    torch.save({f"module.{name}": tensor for name, tensor in state.items()}, "wrapped.pt")
    with pytest.raises(tensorkeep.MismatchError, match=r"infer_rules=True`:\s+Rules\(\)\s+.strip_prefix") as raised:
        tensorkeep.load_into(model, "wrapped.pt")
    assert "head.bias" in raised.value.report.missing

    torch.save(state | {"head.weight": torch.zeros(5, 3)}, "untied.pt")
    with pytest.raises(tensorkeep.CheckpointError, match="their values differ"):
        tensorkeep.load_into(model, "untied.pt")

    bias = state["head.bias"].numpy().tobytes()
    Path("damaged.pt").write_bytes(Path("model.pt").read_bytes().replace(bias, bytes(len(bias))))
    with pytest.raises(tensorkeep.DamagedError):
        tensorkeep.load_into(model, "damaged.pt")
    assert fingerprints(model) == before

    assert tensorkeep.load_into(model, "wrapped.pt", infer_rules=True).inferred
    assert fingerprints(model) == fingerprints(trained)


def test_what_stays_on_the_meta_device_is_told(trained):
    with torch.device("meta"):
        model = network()
        model.register_buffer("mask", torch.ones(2), persistent=False)
    with pytest.warns(tensorkeep.CheckpointWarning, match="still on the meta device, starting with `mask`"):
        tensorkeep.load_into(model, "model.pt")


def test_a_transformers_model_on_the_meta_device_gives_the_same_logits():
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = transformers.LlamaConfig(vocab_size=20, tie_word_embeddings=True, **sizes)
    original = transformers.LlamaForCausalLM(config)
    original.save_pretrained("model")
    with torch.device("meta"):
        model = transformers.LlamaForCausalLM(config)
    with pytest.raises(tensorkeep.MismatchError, match="rotary"):
        tensorkeep.load_into(model, "model", rotary="pairs")
    tensorkeep.load_into(model, "model")
    tokens = torch.arange(8)[None]
    assert model(tokens).logits.equal(original(tokens).logits)


def test_diff_fit_verify_and_salvage(trained):
    assert not tensorkeep.diff(trained, "model.pt")
    renamed = {f"model.{name}": tensor for name, tensor in trained.state_dict().items()}
    assert not tensorkeep.diff(tensorkeep.open("model.pt", rules=tensorkeep.fit("model.pt", renamed).rules), renamed)
    [changed] = tensorkeep.diff({"w": torch.ones(2)}, {"w": torch.tensor([1.0, 3.0])}).different
    assert (changed.kind, changed.first, changed.max_absolute) == ("changed", "w", 2)

    tensorkeep.save({"a": torch.ones(2), "b": torch.ones(2)}, "cut.safetensors")
    Path("cut.safetensors").write_bytes(Path("cut.safetensors").read_bytes()[:-1])
    assert tensorkeep.verify("model.pt") and list(tensorkeep.verify("cut.safetensors").damaged) == ["b"]
    assert list(tensorkeep.load(tensorkeep.salvage("cut.safetensors").checkpoint)) == ["a"]
