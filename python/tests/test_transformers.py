"""A transformers model takes what `from_pretrained` takes."""

import copy

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file
from torch import nn
from transformers import conversion_mapping, core_model_loading
from transformers.initialization import no_init_weights

import tensorkeep
from reference import fingerprints
from tensorkeep import _rotary

SIZES = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
TEXT = SIZES | {"vocab_size": 20, "num_key_value_heads": 2, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
VISION = SIZES | {"image_size": 8, "patch_size": 4}
EXPERT = "model.layers.0.block_sparse_moe.experts.{}.w2.weight"


def built(kind, auto=transformers.AutoModelForCausalLM, **settings):
    model = auto.from_config(transformers.AutoConfig.for_model(kind, **(settings or TEXT))).eval()
    for parameter in model.parameters():
        nn.init.normal_(parameter)
    return model


def blank(model, device="meta", kind=None):
    with torch.device(device):
        return (kind or type(model))(copy.deepcopy(model.config)).eval()


def everything(model):
    return fingerprints(dict(model.state_dict()) | dict(model.named_buffers()))


def mixtral():
    return built("mixtral", **TEXT, num_local_experts=12)


def gemma_with_vision():
    parts = {"text_config": TEXT | {"head_dim": 8}, "vision_config": VISION}
    return built("gemma3", transformers.AutoModelForImageTextToText, **parts, mm_tokens_per_image=4)


MODELS = {
    "stacked": mixtral,
    "renamed": lambda: built("vit", transformers.AutoModelForImageClassification, **VISION),
    "nested": gemma_with_vision,
    "cut and permuted": lambda: built("nomic_bert", transformers.AutoModelForMaskedLM, **SIZES, vocab_size=20),
}


@pytest.mark.parametrize(("device", "in_place"), [("meta", False), ("cpu", False), ("cpu", True)])
@pytest.mark.parametrize("kind", MODELS)
def test_a_saved_model_loads_by_default(kind, device, in_place):
    (original := MODELS[kind]()).save_pretrained("in")
    model = blank(original, device)
    random_state = torch.get_rng_state()
    report = tensorkeep.load_into(model, "in", in_place=in_place)
    assert everything(model) == everything(original) and torch.get_rng_state().equal(random_state)
    assert report.converted and set(report.converted) <= set(report.applied) <= set(model.state_dict())


def test_a_model_inside_a_module_is_asked_too():
    (original := mixtral()).save_pretrained("in")
    model = nn.ModuleDict({"policy": blank(original).bfloat16()})
    tensorkeep.load_into(model, "in", rules=tensorkeep.Rules().add_prefix("policy."))
    assert fingerprints(model.policy) == fingerprints(original.bfloat16())


@pytest.mark.parametrize("fault", ["missing", "gap", "overflow", "codes"])
def test_experts_that_are_not_the_models_change_nothing(fault):
    (original := mixtral()).save_pretrained("in")
    state, fifth = load_file("in/model.safetensors"), EXPERT.format(5)
    if fault == "overflow":
        state[fifth] += 1e9
    elif fault == "codes":
        for name in map(EXPERT.format, range(12)):
            state |= {name: state[name].to(torch.float8_e4m3fn), f"{name}_scale": torch.tensor(2.0)}
    else:
        state[EXPERT.format(12) if fault == "gap" else "other"] = state.pop(fifth)
    save_file(state, "in/model.safetensors")
    model = blank(original, "cpu").half()
    before = fingerprints(model)
    with pytest.raises(tensorkeep.CheckpointError):
        tensorkeep.load_into(model, "in", allow_unused=True)
    assert fingerprints(model) == before


def test_a_conversion_that_keeps_its_name_spares_a_state_dict():
    class Turned(transformers.LlamaModel):
        pass

    converter = core_model_loading.WeightConverter("o_proj.weight", "o_proj.weight", [core_model_loading.Transpose()])
    conversion_mapping.register_checkpoint_conversion_mapping("Turned", [converter], overwrite=True)
    (original := Turned(transformers.LlamaConfig(**TEXT))).save_pretrained("in")
    for source in ("in", original.state_dict()):
        tensorkeep.load_into(model := blank(original), source)
        assert fingerprints(model) == fingerprints(original)
    torch.save(original.state_dict(), "in.pt")
    with pytest.raises(tensorkeep.CheckpointError, match="doesn't say which wrote it"):
        tensorkeep.load_into(blank(original), "in.pt")


def test_the_base_model_is_found_with_or_without_a_head():
    (original := built("llama")).save_pretrained("in")
    report = tensorkeep.load_into(base := blank(original.model), "in")
    assert everything(base) == everything(original.model) and report.ignored == ["lm_head.weight"]

    base.save_pretrained("base")
    with pytest.raises(tensorkeep.MismatchError) as raised:
        tensorkeep.load_into(blank(original), "base")
    assert raised.value.report.missing == ["lm_head.weight"]
    with pytest.raises(tensorkeep.MismatchError, match="unused"):
        tensorkeep.load_into(built("llama", transformers.AutoModel, **TEXT | {"num_hidden_layers": 1}), "in")


@pytest.mark.parametrize("device", ["meta", "cpu"])
def test_a_tie_that_is_only_declared_is_filled(device):
    original = built("llama", **TEXT, tie_word_embeddings=True)
    state = original.model.state_dict()
    with no_init_weights():
        model = blank(original, device)
    save_file(state, "in.safetensors")
    tensorkeep.load_into(model, "in.safetensors", in_place=True)
    assert fingerprints(model) == fingerprints(original)


def test_an_untied_head_of_another_name_is_not_ignored():
    model = built("llama", **TEXT, tie_word_embeddings=True)
    state = model.model.state_dict(prefix="model.") | {"output.weight": torch.ones(20, 16)}
    with pytest.raises(tensorkeep.MismatchError, match="output"):
        tensorkeep.load_into(model, state)


def test_old_names_and_spare_tensors_pass_without_a_warning():
    original = built("bert", transformers.AutoModelForPreTraining)
    state = {name.replace("Norm.weight", "Norm.gamma"): value for name, value in original.state_dict().items()}
    report = tensorkeep.load_into(model := blank(original, kind=transformers.BertForMaskedLM), state)
    assert fingerprints(model.bert.encoder) == fingerprints(original.bert.encoder)
    assert len(report.ignored) == 4 and not report.warnings

    original = built("gpt2")
    report = tensorkeep.load_into(blank(original), original.transformer.state_dict() | {"h.0.attn.bias": torch.ones(1)})
    assert report.ignored == ["h.0.attn.bias"]


def test_what_may_be_absent_is_initialized_unless_at_random():
    sizes = {"d_model": 16, "vocab_size": 20, "encoder_layers": 1, "decoder_layers": 1, "tie_word_embeddings": False}
    original = built("bart", transformers.AutoModelForSeq2SeqLM, **sizes)
    state, model = original.state_dict(), blank(original)
    del state["final_logits_bias"]
    assert tensorkeep.load_into(model, state).initialized == ["final_logits_bias"]
    assert fingerprints(model) == fingerprints(original)
    del state["lm_head.weight"]
    model._keys_to_ignore_on_load_missing.add("lm_head")
    with pytest.raises(tensorkeep.MismatchError, match="lm_head"):
        tensorkeep.load_into(model, state)


@pytest.mark.parametrize(
    ("kind", "order"),
    [("llama", "halves"), ("gpt_neox", "halves"), ("cohere", "pairs"), ("glm", "pairs"), ("gpt2", None)],
)
def test_the_rotary_order_is_the_one_that_the_model_computes_with(kind, order):
    assert _rotary.order_of(built(kind)) == order


def test_rows_in_the_other_order_are_refused_under_any_name():
    (original := built("llama")).save_pretrained("in")
    rules = tensorkeep.Rules().rotary("*.{q,k}_proj.weight", "pairs", 8)
    with pytest.raises(tensorkeep.MismatchError, match="rotary"):
        tensorkeep.load_into(blank(original.model), "in", rules=rules)
    tensorkeep.load_into(model := blank(original.model), "in", rules=rules, infer_rules=True)
    assert fingerprints(model) == fingerprints(original.model)
