"""A folder that we write loads in transformers, with nothing missing or left over, and computes what it should."""

import peft
import pytest
import torch
import transformers

import tensorkeep
from tensorkeep import Rules

TEXT = {"hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 3, "num_attention_heads": 2}
TEXT |= {"vocab_size": 20, "num_key_value_heads": 2, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
IDS = torch.tensor([[3, 9, 4, 7, 5, 8]])


def trained(model):
    for parameter in model.parameters():
        if parameter.requires_grad:
            torch.nn.init.normal_(parameter, std=0.3)
    return model.eval()


def saved(folder, kind, auto=transformers.AutoModelForCausalLM, **settings):
    model = trained(auto.from_config(transformers.AutoConfig.for_model(kind, **TEXT | settings)))
    model.save_pretrained(folder / "in")
    return model


def converted(folder, rules, **options):
    tensorkeep.save(tensorkeep.open(folder / "in", rules=rules), f"{folder}/out/", **options)
    kind = getattr(transformers, transformers.AutoConfig.from_pretrained(folder / "out").architectures[0])
    model, found = kind.from_pretrained(folder / "out", output_loading_info=True)
    assert not found["missing_keys"] and not found["unexpected_keys"]
    return model


def test_a_middle_layer_is_dropped_with_its_kind_of_attention(tmp_path):
    kinds = ["sliding_attention", "sliding_attention", "full_attention"]
    model = saved(tmp_path, "gemma3_text", layer_types=kinds, sliding_window=2, head_dim=8)
    model.model.layers[1].forward = lambda hidden, *_, **__: hidden
    shorter = converted(tmp_path, Rules().drop("model.layers.1.*").renumber("model.layers"))
    torch.testing.assert_close(shorter(IDS).logits, model(IDS, use_cache=False).logits)


def test_a_vocabulary_is_cut_in_every_tensor_that_has_it(tmp_path):
    model = saved(tmp_path, "bert", transformers.AutoModelForMaskedLM)
    smaller = converted(tmp_path, Rules().slice("*{word_embeddings.weight,predictions.bias}", 0, end=12))
    torch.testing.assert_close(smaller(IDS).logits, model(IDS).logits[..., :12])


def test_another_width_needs_its_key(tmp_path):
    saved(tmp_path, "llama")
    narrower = Rules().slice("*.{gate,up}_proj.weight", 0, end=8).slice("*.down_proj.weight", 1, end=8)
    with pytest.raises(tensorkeep.RefusedError, match=r"`intermediate_size`.*config=\{"):
        converted(tmp_path, narrower)
    assert converted(tmp_path, narrower, config={"intermediate_size": 8}).config.intermediate_size == 8


def test_a_head_that_a_rule_parts_from_the_embedding_is_untied(tmp_path):
    model = saved(tmp_path, "llama", tie_word_embeddings=True)
    louder = converted(tmp_path, Rules().tie("lm_head.weight", "model.embed_tokens.weight").scale("lm_head.weight", 2))
    assert not louder.config.tie_word_embeddings
    torch.testing.assert_close(louder(IDS).logits, 2 * model(IDS).logits)


@pytest.mark.parametrize(
    ("task", "auto"),
    [
        ("SEQ_CLS", transformers.AutoModelForSequenceClassification),
        ("TOKEN_CLS", transformers.AutoModelForTokenClassification),
    ],
)
def test_an_adapters_classifier_brings_its_class_and_labels(tmp_path, task, auto):
    saved(tmp_path, "llama")
    labels = dict(enumerate(["low", "middle", "high"]))
    model = auto.from_pretrained(tmp_path / "in", id2label=labels)
    adapted = trained(peft.get_peft_model(model, peft.LoraConfig(task_type=task)))
    adapted.save_pretrained(tmp_path / "adapter")
    model.config.save_pretrained(tmp_path / "adapter")
    merged = converted(tmp_path, Rules().lora(tmp_path / "adapter"))
    assert merged.config.id2label == labels
    torch.testing.assert_close(merged(IDS).logits, adapted(IDS).logits)
