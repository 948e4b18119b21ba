"""Every kind of fixture through `load`, and then through `save` and `load` again."""

import re

import numpy as np
import pytest
from conftest import FIXTURES, listed

import tensorkeep
from reference import fingerprints

FAMILIES = sorted(manifest.parent.name for manifest in FIXTURES.glob("*/expected.json"))
pytestmark = pytest.mark.filterwarnings("ignore")

UNREADABLE = "can't be decoded|a link into the file|a shape but no data"
UNSTORABLE = "whose class was not loaded|it is quantized|safetensors can't hold C|has no tensors"


def found_in(state):
    return {name: list(fingerprint) for name, fingerprint in fingerprints(state).items()}


def has_all_values(expected):
    return all(digest is not None for *_, digest in expected.values())


def assert_holds(state, expected):
    """Inert objects have their tensors under other names, and a quantized module has its scales as plain numbers."""
    found = found_in(state)
    assert all(found[name] == expected[name] for name in found.keys() & expected.keys())
    wanted = {digest for name, (*_, digest) in expected.items() if not name.endswith(("scale", "zero_point"))}
    assert wanted <= {digest for *_, digest in found.values()}


@pytest.mark.parametrize(("path", "expected"), listed(*FAMILIES))
def test_load_gives_the_values_of_the_writer(path, expected):
    if not has_all_values(expected):
        with pytest.raises(tensorkeep.CheckpointError, match=UNREADABLE):
            tensorkeep.load(tensorkeep.open(path))
        return
    assert found_in(tensorkeep.load(tensorkeep.open(path))) == expected
    assert_holds(tensorkeep.load(path), expected)


@pytest.mark.parametrize(("path", "expected"), [case for case in listed(*FAMILIES) if has_all_values(case.values[1])])
@pytest.mark.parametrize("name", ["again.pt", "again.safetensors"])
def test_what_was_loaded_is_saved_right_or_refused(path, expected, name, tmp_path):
    state = tensorkeep.load(path)
    try:
        tensorkeep.save(state, name)
    except tensorkeep.CheckpointError as error:
        assert re.search(UNSTORABLE, str(error)), error
        assert not list(tmp_path.iterdir())
    else:
        assert_holds(tensorkeep.load(name), expected)


def test_joblib_keeps_its_nesting_and_other_values():
    state = tensorkeep.load(FIXTURES / "joblib/plain.joblib")
    assert (state["epoch"], state["labels"].tolist(), state["objects"][0]) == (3, ["cat", "horse"], "text")
    assert (state["records"].dtype.names, state["dates"].dtype) == (("left", "threshold"), np.dtype("M8[s]"))
