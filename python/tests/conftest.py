import json
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
FIXTURES = ROOT / "crates/tensorkeep/tests/fixtures"


def listed(*families):
    """The fixtures of these families, each with the type, shape and hash that its writer gives every tensor."""
    manifests = [FIXTURES / family / "expected.json" for family in families]
    return [
        pytest.param(manifest.parent / name, tensors, id=f"{manifest.parent.name}/{name}")
        for manifest in manifests
        for name, tensors in json.loads(manifest.read_text()).items()
    ]


class Holder:
    def __init__(self, state=None):
        self.state = state

    def state_dict(self):
        return self.state

    def load_state_dict(self, state):
        self.state = state


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
