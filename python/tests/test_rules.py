"""Python has every rule that a rules file has, and its advice is Python."""

import re

import pytest
import torch
from conftest import ROOT

import tensorkeep
from tensorkeep import Rules


@pytest.mark.parametrize("text", re.findall(r"```toml\n(.*?)```", (ROOT / "docs/rules.md").read_text(), re.S))
def test_rules_print_as_the_code_that_makes_them(text):
    more = Rules().rotary("q", "halves", 8, rotated=4, heads=2, axis=1).cast("int8", floats_only=False)
    rules = Rules.from_toml(text) + more.dequantize(bits=4, sym=True).drop(re.compile(r"\d\"$"))
    assert eval(repr(rules)).to_toml() == rules.to_toml()


def test_the_inverse_takes_a_result_back():
    tensorkeep.save({"model.qkv": torch.arange(12.0).reshape(6, 2)}, "in.safetensors")
    original = tensorkeep.open("in.safetensors")
    rules = Rules().strip_prefix("model.").split("qkv", 0, ["q", "k", "v"]).transpose({"exact": "k"})
    assert not tensorkeep.diff(original.apply(rules).apply(rules.inverse(original)), original)


def test_the_rules_in_a_report_can_be_pasted():
    model = torch.nn.ModuleDict({"fc": torch.nn.Linear(2, 3)})
    tensorkeep.save({"net.dense.weight": torch.ones(2, 3), "net.dense.bias": torch.ones(3)}, "in.safetensors")
    with pytest.raises(tensorkeep.MismatchError, match="infer_rules=True") as raised:
        tensorkeep.load_into(model, "in.safetensors")
    code = re.search(r"Rules\(\)(\n +\..*)+", str(raised.value))[0]
    assert tensorkeep.load_into(model, "in.safetensors", rules=eval(f"({code})")).ok


def test_an_idle_rule_is_named_as_it_was_written():
    tensorkeep.save({"w": torch.ones(1)}, "in.pt")
    with pytest.warns(tensorkeep.CheckpointWarning, match=re.escape('cast("F16", "x") matched nothing')):
        tensorkeep.open("in.pt", rules=Rules().cast("float16", "x"))
