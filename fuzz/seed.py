"""Fills fuzz/corpus from the library's fixtures."""

import hashlib
import zipfile
from collections.abc import Iterable
from pathlib import Path

FUZZ = Path(__file__).resolve().parent
FIXTURES = FUZZ.parent / "crates/tensorkeep/tests/fixtures"

# Each fits the checkpoint in targets/rules.rs, so that it is applied and not only parsed.
RULES = [
    "{ subtree = 'a' }, { renumber = '*' }, { add_prefix = 'm.' }, { strip_prefix = 'm.' }",
    "{ keep = '{a,cube}*' }, { drop = { regex = '2' } }, { rename = { from = '(w)eight$', to = '$1' } }",
    "{ cast = { to = 'I8', from = 'F32', matching = '*' } }, { transpose = 'a.*' }",
    "{ permute = { matching = 'cube', axes = [2, 0, 1] } }, { reshape = { matching = '*', shape = [1, -1] } }",
    "{ slice = { matching = '{cube,empty}', axis = 1, start = 1, end = 3 } }",
    "{ split = { from = 'cube', axis = 2, to = ['q', 'k'], sizes = [3, 1] } }",
    "{ join = { from = ['a.0.weight', 'a.2.weight', 'empty'], axis = 0, to = 'all' } }, { transpose = 'all' }",
    "{ convention = { matching = 'a.*', is = 'burn' } }, { tie = { name = 'b', to = 'cube' } }",
]


def paths(*globs: str) -> list[Path]:
    return [path for glob in globs for path in FIXTURES.glob(glob) if path.name != "expected.json"]


def files(*globs: str) -> list[bytes]:
    return [path.read_bytes() for path in paths(*globs)]


def main_pickle(path: Path) -> bytes:
    with zipfile.ZipFile(path) as archive:
        return archive.read(next(name for name in archive.namelist() if name.endswith("/data.pkl")))


def export_listing(path: Path) -> bytes:
    with zipfile.ZipFile(path) as archive:
        return archive.read("model/data/weights/model_weights_config.json")


def header_and_data(safetensors: bytes) -> bytes:
    end = 8 + int.from_bytes(safetensors[:8], "little")
    return safetensors[8:end] + b"\0" + safetensors[end:]


def seed(target: str, inputs: Iterable[bytes]) -> None:
    folder = FUZZ / "corpus" / target
    folder.mkdir(parents=True, exist_ok=True)
    for content in inputs:
        (folder / hashlib.sha1(content).hexdigest()).write_bytes(content)


if __name__ == "__main__":
    seed("torch_zip", files("*/*.pt", "gzipped/*.pt.gz", "torch_export/*"))
    seed("torch_pickle", (main_pickle(path) for path in paths("*/*.pt") if path.stem != "crc_off"))
    seed("pickle_stream", files("plain_pickle/*", "torch_legacy/*", "*/legacy.pth", "gzipped/*.pth.gz"))
    seed("pickle_stream", files("other_arrays/*.pkl", "joblib/*"))
    seed("torch_export", map(export_listing, paths("torch_export/model.pt2")))
    seed("torch_tar", files("torch_tar/*"))
    seed("safetensors", map(header_and_data, files("safetensors/*", "tensorkeep/*.safetensors")))
    seed("burnpack", files("*/*.bpk"))
    seed("burn_record", files("burn_records/*"))
    seed("archive", files("archives/*"))
    seed("flax", files("flax/*"))
    seed("hdf5", files("hdf5/*.h5"))
    seed("onnx", files("onnx/**/*.onnx"))
    seed("gguf", files("gguf/**/*.gguf"))
    seed("numpy", files("numpy/*"))
    seed("shard_index", files("model_folders/*/*.index.json"))
    seed("distributed", files("torch_distributed/two_ranks/.metadata"))
    seed("rules", files("tensorkeep/*.toml") + [f"version = 1\nrules = [{rules}]".encode() for rules in RULES])
    whole = files("torch_zip/*.pt", "torch_legacy/*", "tensorkeep/*.bpk", "tensorkeep/*.safetensors")
    seed("salvage", whole + [file[: len(file) * 7 // 8] for file in whole])
