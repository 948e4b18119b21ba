"""Merged, averaged and extracted adapters, against what PEFT computes."""

import copy

import peft
import pytest
import torch
import transformers
from torch import nn

import tensorkeep
from tensorkeep import Rules

SMALL = {"hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 2, "num_attention_heads": 2}
TEXT = SMALL | {"vocab_size": 20, "num_key_value_heads": 2, "head_dim": 8, "pad_token_id": 0}
VISION = SMALL | {"image_size": 16, "patch_size": 8}
EXPERTS = TEXT | {"num_local_experts": 3, "num_experts_per_tok": 2}
FUSED = ["mlp.experts.gate_up_proj", "mlp.experts.down_proj"]
pytestmark = pytest.mark.filterwarnings("ignore")


def mixtral(**settings):
    return transformers.MixtralForCausalLM(transformers.MixtralConfig(**EXPERTS | settings))


def gpt_oss():
    return transformers.GptOssForCausalLM(transformers.GptOssConfig(**EXPERTS))


def gemma():
    config = transformers.Gemma3Config(text_config=TEXT, vision_config=VISION, mm_tokens_per_image=4)
    return transformers.Gemma3ForConditionalGeneration(config)


def vit():
    return transformers.ViTModel(transformers.ViTConfig(**VISION))


def tuned(base, config, folder):
    """Saves an adapter with random values, and returns the model that PEFT merges it into."""
    model = peft.get_peft_model(base, config)
    for parameter in model.parameters():
        if parameter.requires_grad:
            nn.init.normal_(parameter, std=0.3)
    model.save_pretrained(folder)
    return model.merge_and_unload()


def loader(model):
    model.save_pretrained("base")
    return lambda folder="base": type(model).from_pretrained(folder)


@pytest.mark.parametrize(
    ("make", "settings"),
    [
        (mixtral, {"target_modules": "all-linear"}),
        (lambda: mixtral(intermediate_size=8), {"target_modules": [], "target_parameters": FUSED[:1]}),
        (gpt_oss, {"target_modules": [], "target_parameters": FUSED}),
        (gemma, {"target_modules": ["q_proj", "v_proj"], "use_dora": True}),
        (vit, {"target_modules": r"layers\.1\..*(o_proj|fc2)"}),
    ],
    ids=["single experts", "square experts", "stacked experts", "renamed towers", "renamed layers"],
)
def test_an_adapter_merges_into_the_weights_as_they_are_stored(make, settings):
    load = loader(make())
    expected = tuned(load(), peft.LoraConfig(r=2, lora_alpha=3, **settings), "adapter")
    tensorkeep.save(tensorkeep.open("base", rules=Rules().lora("adapter")), "out/")
    torch.testing.assert_close(load("out").state_dict(), expected.state_dict())


@pytest.mark.parametrize("stays_tied", [False, True])
def test_a_trained_copy_of_a_tied_embedding_keeps_the_adapted_outputs(stays_tied):
    load = loader(transformers.LlamaForCausalLM(transformers.LlamaConfig(**TEXT, tie_word_embeddings=True)))
    config = peft.LoraConfig(modules_to_save=["embed_tokens"], ensure_weight_tying=stays_tied)
    expected, ids = tuned(load(), config, "adapter"), torch.tensor([[3, 9, 4]])
    tensorkeep.save(tensorkeep.open("base", rules=Rules().lora("adapter")), "out/")
    torch.testing.assert_close(load("out")(ids).logits, expected(ids).logits)


@pytest.mark.parametrize("kind", [peft.LoHaConfig, peft.LoKrConfig])
@pytest.mark.parametrize("has_core", [False, True])
def test_loha_and_lokr_merge(kind, has_core):
    base = nn.ModuleDict({"linear": nn.Linear(24, 36), "conv": nn.Conv2d(24, 36, 3)})
    tensorkeep.save(base.state_dict(), "base.safetensors")
    expected = tuned(base, kind(r=2, alpha=3, target_modules=list(base), use_effective_conv2d=has_core), "adapter")
    merged = tensorkeep.load("base.safetensors", rules=Rules().lora("adapter"))
    torch.testing.assert_close(dict(merged), dict(expected.state_dict()))


def test_peft_loads_the_mean_of_adapters_of_experts():
    load = loader(mixtral())
    a, b = (tuned(load(), peft.LoraConfig(r=r, target_modules="all-linear"), f"r{r}").state_dict() for r in (2, 3))
    tensorkeep.save(tensorkeep.average(["r2", "r3"], [3, -1]), "mean/")
    mean = peft.PeftModel.from_pretrained(load(), "mean").merge_and_unload().state_dict()
    torch.testing.assert_close(dict(mean), {name: 1.5 * a[name] - 0.5 * b[name] for name in a})


def test_peft_loads_an_extracted_adapter():
    base = nn.ModuleDict({"linear": nn.Linear(8, 12), "conv": nn.Conv2d(4, 6, 3), "norm": nn.LayerNorm(8)})
    config = peft.LoraConfig(r=2, target_modules=["linear", "conv"], bias="all")
    expected = tuned(copy.deepcopy(base), config, "adapter")
    extracted = tensorkeep.extract(base, expected, rank=3)
    assert sorted(extracted.whole) == ["conv.bias", "linear.bias", "norm.bias"]
    tensorkeep.save(extracted.adapter, "extracted/")
    found = peft.PeftModel.from_pretrained(base, "extracted").merge_and_unload()
    torch.testing.assert_close(found.state_dict(), expected.state_dict())


def test_an_extractions_error_is_nearly_the_least_that_its_rank_allows():
    change = torch.randn(60, 40) / torch.arange(1, 41)
    singular = torch.linalg.svdvals(change)
    errors = tensorkeep.extract({"fc.weight": torch.zeros(60, 40)}, {"fc.weight": change}, rank=5).errors
    assert errors == {"fc.weight": pytest.approx(float(singular[5:].norm() / singular.norm()), rel=1e-3)}
