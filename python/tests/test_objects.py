"""What comes back is what was saved, and the unknown is written back as it came. Python's pickle is the oracle."""

import collections
import dataclasses
import datetime
import decimal
import enum
import pickle
import random
import sys
import uuid
import zoneinfo
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
import torch
from conftest import Holder

import tensorkeep

RUNS = []


class Colour(enum.Enum):
    RED = "red"


class Access(enum.Flag):
    READ = 1
    WRITE = 2


class Point(NamedTuple):
    x: int
    y: int


@dataclasses.dataclass
class Config:
    colour: Colour
    inner: object

    def __post_init__(self):
        RUNS.append("__post_init__")

    @dataclasses.dataclass(frozen=True, slots=True)
    class Frozen:
        depth: int


@dataclasses.dataclass
class WithSetState:
    depth: int

    def __setstate__(self, state):
        RUNS.append("__setstate__")


def through_a_file(state):
    tensorkeep.save(state, "a.pt", allow="empty")
    return tensorkeep.load("a.pt")


def through_a_checkpointer(state):
    with tensorkeep.Checkpointer("run") as checkpointer:
        checkpointer.save(1, part=Holder(state))
        checkpointer.resume(part=(holder := Holder()))
    return holder.state


both_ways = pytest.mark.parametrize("through", [through_a_file, through_a_checkpointer])


@both_ways
def test_values_come_back_without_running_their_classes(through):
    zone = datetime.timezone(datetime.timedelta(hours=2), "two")
    values = [
        *(datetime.date(2020, 2, 29), datetime.time(1, 2, tzinfo=zone), datetime.timedelta(1, 2, 3), datetime.UTC),
        datetime.datetime(2020, 10, 25, 2, 30, fold=1, tzinfo=zoneinfo.ZoneInfo("Europe/Paris")),
        *(decimal.Decimal("1.50"), uuid.UUID(int=7), torch.__version__, torch.float16),
        *(Point(1, 2), Access.READ | Access.WRITE, {Config.Frozen(1): 2}, Config(Colour.RED, Config.Frozen(3))),
    ]
    RUNS.clear()
    back = through({"values": values})["values"]
    assert (back, repr(back), RUNS) == (values, repr(values), [])


@both_ways
@pytest.mark.parametrize("beside", [None, torch.ones(1)])
def test_numpy_generators_go_on_where_they_were(through, beside):
    kinds = (np.random.PCG64, np.random.PCG64DXSM, np.random.MT19937, np.random.Philox, np.random.SFC64)
    generators = [np.random.Generator(kind(5)) for kind in kinds] + [np.random.RandomState(5)]
    for generator in generators:
        generator.standard_normal()
    generators[0].spawn(2)
    back = through({"generators": generators, "beside": beside})["generators"]
    for ours, theirs in zip(back, generators, strict=True):
        assert type(ours) is type(theirs) and list(ours.standard_normal(700)) == list(theirs.standard_normal(700))
    assert back[0].spawn(1)[0].random() == generators[0].spawn(1)[0].random()


@both_ways
def test_other_generators_go_on_where_they_were(through):
    state = {"torch": torch.Generator().manual_seed(3), "python": random.Random(3)}

    def draw(state):
        return torch.randn(1, generator=state["torch"]).item(), state["python"].gauss(), state["torch"].initial_seed()

    draw(state)
    assert draw(through(state)) == draw(state)


class Day(datetime.date):
    pass


@both_ways
@pytest.mark.parametrize("value", [WithSetState(1), Day(2020, 1, 1), type("Dice", (random.Random,), {})()])
def test_one_that_would_not_come_back_is_refused(through, value):
    with pytest.raises(tensorkeep.UnstorableError, match=r"`deep\.0`.*only by running its code"):
        through({"deep": [value]})


@pytest.mark.parametrize("value", [Holder(), torch.relu, Config(Colour.RED, Holder()), collections.defaultdict(Holder)])
def test_a_checkpointer_refuses_all_that_would_come_back_inert(value):
    with pytest.raises(tensorkeep.UnstorableError, match="`deep"):
        through_a_checkpointer({"deep": value})


def test_a_dataclass_is_never_imported_and_its_hooks_never_run(monkeypatch):
    torch.save([WithSetState(1), Config.Frozen(2)], "a.pt")
    RUNS.clear()
    assert isinstance(tensorkeep.load("a.pt")[0], tensorkeep.Inert) and not RUNS
    monkeypatch.delitem(sys.modules, __name__)
    assert isinstance(tensorkeep.load("a.pt")[1], tensorkeep.Inert) and __name__ not in sys.modules


def test_a_generator_whose_position_is_outside_its_buffer_stays_inert():
    bits = np.random.MT19937(1)
    bits.state = {"bit_generator": "MT19937", "state": {"key": bits.state["state"]["key"], "pos": 1 << 30}}
    torch.save(bits, "a.pt")
    assert isinstance(tensorkeep.load("a.pt"), tensorkeep.Inert)


class Plain:
    def __init__(self, needed):
        self.needed = needed

    class Inner:
        pass


class Slots:
    __slots__ = ("__dict__", "slot")


class Called:
    def __init__(self, given):
        self.made_by_init = given

    def __reduce__(self):
        return Called, (self.made_by_init,)


class Packed:
    def __getstate__(self):
        return [self.a, "packed"]

    def __setstate__(self, state):
        self.a = state[0]


class Keywords:
    def __new__(cls, *, size):
        self = super().__new__(cls)
        self.size = size
        return self

    def __getnewargs_ex__(self):
        return (), {"size": self.size}


class Settings(dict):
    pass


class Steps(list):
    pass


@pytest.mark.parametrize("protocol", [0, 2, 5])
def test_unknown_objects_are_written_as_they_came_with_their_changes(protocol):
    plain, packed, slots = Plain(np.arange(3)), Packed(), Slots()
    plain.itself, plain.inner, packed.a, slots.slot, slots.other = plain, Plain.Inner(), 1, 2, 3
    state = {"plain": plain, "again": plain, "called": Called(4), "packed": packed, "function": Path.touch}
    state |= {"settings": Settings(a=1), "steps": Steps([1]), "factory": collections.defaultdict(Packed)}
    if protocol:
        state |= {"slots": slots, "keywords": Keywords(size=5)}
    Path("in.pkl").write_bytes(pickle.dumps(state, protocol))
    loaded = tensorkeep.load("in.pkl")
    loaded["plain"].added, loaded["settings"]["b"] = 6, 7
    loaded["steps"].append(8)
    if protocol:
        loaded["slots"].slot = 9
    tensorkeep.save(loaded, "out.pt")

    back = torch.load("out.pt", weights_only=False)
    assert {key: type(value) for key, value in back.items()} == {key: type(value) for key, value in state.items()}
    assert back["plain"] is back["again"] is back["plain"].itself and type(back["plain"].inner) is Plain.Inner
    assert (type(back["plain"].needed), back["plain"].added) == (np.ndarray, 6)
    assert (back["called"].made_by_init, back["packed"].a, back["function"]) == (4, 1, Path.touch)
    assert (back["settings"], back["steps"], back["factory"].default_factory) == ({"a": 1, "b": 7}, [1, 8], Packed)
    if protocol:
        assert (back["slots"].slot, vars(back["slots"]), back["keywords"].size) == (9, {"other": 3}, 5)


def test_a_whole_pickled_model_is_changed_without_its_code():
    model = torch.nn.Sequential(torch.nn.TransformerEncoderLayer(4, 2, 8), torch.nn.Linear(4, 2)).eval()
    torch.save(model, "in.pt")
    loaded = tensorkeep.load("in.pt")
    loaded._modules["1"]._parameters["bias"].data += 1
    tensorkeep.save(loaded, "out.pt")
    inputs = torch.randn(3, 4)
    torch.testing.assert_close(torch.load("out.pt", weights_only=False)(inputs), model(inputs) + 1)
