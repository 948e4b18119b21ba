"""`load_into` takes what a strict `load_state_dict` takes."""

import copy
import fractions

import pytest
import torch
from torch import nn
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper

import tensorkeep
from reference import fingerprints
from tensorkeep import _renaming


class Noted(nn.Linear):
    note = None

    def get_extra_state(self):
        return self.note

    def set_extra_state(self, state):
        if isinstance(state, str):
            raise TypeError("no texts")
        self.note = state


class Versioned(nn.Linear):
    """Its first version called the bias `offset`, and stored the weight negated."""

    _version = 2

    def _load_from_state_dict(self, state, prefix, metadata, *rest):
        if metadata.get("version", 1) < 2:
            state[f"{prefix}bias"] = state.pop(f"{prefix}offset")
            state[f"{prefix}weight"] = -state[f"{prefix}weight"]
        super()._load_from_state_dict(state, prefix, metadata, *rest)


def noted(note):
    model = nn.Sequential(Noted(2, 2))
    model[0].note = note
    return model


def wrapped():
    return nn.Sequential(checkpoint_wrapper(nn.Sequential(nn.Linear(2, 2), checkpoint_wrapper(Versioned(2, 2)))))


def normalized():
    return nn.utils.parametrizations.weight_norm(nn.Linear(2, 3))


def spectral():
    return nn.utils.spectral_norm(nn.Linear(2, 3))


def observer(seen=None):
    model = torch.ao.quantization.PerChannelMinMaxObserver()
    if seen is not None:
        model(seen)
    return model


def old_norm():
    return {name: torch.rand(2) for name in ("weight", "bias", "running_mean", "running_var")}


PAIRS = {
    "wrapped": lambda: (wrapped(), wrapped().state_dict()),
    "lazy": lambda: (nn.LazyLinear(3), nn.Linear(2, 3).state_dict()),
    "lazy norm": lambda: (nn.LazyBatchNorm1d(), nn.BatchNorm1d(2).state_dict()),
    "old norm": lambda: (nn.BatchNorm1d(2), old_norm()),
    "averaged counter": lambda: (nn.BatchNorm1d(2), old_norm() | {"num_batches_tracked": torch.tensor([3.0])}),
    "new version": lambda: (Versioned(2, 2), Versioned(2, 2).state_dict()),
    "old version": lambda: (Versioned(2, 2), {"weight": torch.rand(2, 2), "offset": torch.rand(2)}),
    "old weight norm": lambda: (
        normalized(),
        {"weight_g": torch.rand(3, 1), "weight_v": torch.rand(3, 2), "bias": torch.rand(3)},
    ),
    "spectral norm": lambda: (spectral(), spectral().state_dict()),
    "growing buffers": lambda: (observer(), observer(torch.rand(3, 2)).state_dict()),
}


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("from_file", [False, True])
@pytest.mark.parametrize("kind", PAIRS)
def test_the_result_is_that_of_load_state_dict(kind, from_file):
    (model, state), (expected, _) = PAIRS[kind](), PAIRS[kind]()
    expected.load_state_dict(copy.deepcopy(state))
    torch.save(state, "in.pt")
    report = tensorkeep.load_into(model, "in.pt" if from_file else state)
    assert fingerprints(model) == fingerprints(expected)
    assert report.ok and not report.missing and not report.unused


@pytest.mark.parametrize("in_place", [False, True])
def test_what_the_hooks_do_not_know_either_is_undone(in_place):
    model = Versioned(2, 2)
    before = fingerprints(model)
    torch.save({"weight": torch.ones(2, 2), "offset": torch.ones(2), "stray": torch.ones(1)}, "in.pt")
    with pytest.raises(tensorkeep.MismatchError, match="stray"):
        tensorkeep.load_into(model, "in.pt", in_place=in_place)
    assert fingerprints(model) == before


def test_a_state_dict_may_view_the_modules_own_memory():
    model = nn.Sequential(nn.Linear(2, 2, bias=False), nn.Linear(2, 2, bias=False))
    first, second = (layer.weight.detach().clone() for layer in model)
    tensorkeep.load_into(model, {"0.weight": model[1].weight, "1.weight": model[0].weight}, in_place=True)
    assert model[0].weight.equal(second) and model[1].weight.equal(first)


@pytest.mark.parametrize("from_file", [False, True])
@pytest.mark.parametrize("note", [None, (1, {2: "a"}), torch.arange(3), {"scale": torch.ones(2), "step": 4}], ids=repr)
def test_extra_state_follows_the_rules(note, from_file):
    state = {"average": noted(0).state_dict(), "model": noted(note).state_dict()}
    torch.save(state, "in.pt")
    rules = tensorkeep.Rules().subtree("model").rename("^0", "layer")
    model = nn.ModuleDict({"layer": noted(7)[0]})
    tensorkeep.load_into(
        model, tensorkeep.open("in.pt").apply(rules) if from_file else state, rules=None if from_file else rules
    )
    assert repr(model.layer.note) == repr(note) and model.layer.weight.equal(state["model"]["0.weight"])


def test_extra_state_of_an_unknown_class_needs_a_state_dict():
    state, model = noted(fractions.Fraction(1, 3)).state_dict(), noted(None)
    torch.save(state, "in.pt")
    with pytest.raises(tensorkeep.CheckpointError, match="Fraction"):
        tensorkeep.load_into(model, "in.pt")
    tensorkeep.load_into(model, state)
    assert model[0].note == fractions.Fraction(1, 3)


def test_extra_state_that_is_refused_undoes_all():
    model = nn.Sequential(nn.LazyLinear(2), *noted(1), *noted(2))
    weight = model[1].weight.detach().clone()
    with pytest.raises(TypeError, match="no texts"):
        tensorkeep.load_into(model, nn.Sequential(nn.Linear(2, 2), *noted(3), *noted("text")).state_dict())
    assert model[0].has_uninitialized_params() and model[1].weight.equal(weight) and model[1].note == 1


def test_names_change_all_at_once():
    changes = {"a.1.norm1": "a.1.norm2", "a.1.norm2": "a.1.norm1", "a.2.norm1": "b$1.0", "x[0]": None}
    names = [*changes, "a.3.norm1", "x[1]"]
    tensorkeep.save({name: torch.tensor(place) for place, name in enumerate(names)}, "in.safetensors")
    result = tensorkeep.load("in.safetensors", rules=_renaming.rules_for(names, changes))
    expected = {changes.get(name, name): place for place, name in enumerate(names) if name != "x[0]"}
    assert {name: int(place) for name, place in result.items()} == expected
