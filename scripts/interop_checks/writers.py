"""PyTorch, NumPy and safetensors read what we write: every type, views, ties and a training checkpoint."""

import zipfile
from pathlib import Path

import torch
from safetensors.torch import save_file

from fixtures import contents, torch_quantized, torch_sparse
from interop_checks import readers
from interop_checks.command import Command
from interop_checks.verdict import compare, require
from reference import DTYPES, fingerprints

TYPES = {
    ".pt": tuple(DTYPES.values()),
    ".npz": tuple(name for name in DTYPES.values() if not name.startswith(("F4", "F8", "BF", "C32"))),
    ".safetensors": tuple(name for name in DTYPES.values() if name not in ("C32", "C128")),
}


def run(command: Command, scratch: Path) -> None:
    def converted(value: object, name: str, *options: str) -> Path:
        torch.save(value, scratch / "original.pt")
        command.convert(scratch / "original.pt", scratch / name, *options)
        return scratch / name

    for extension, types in TYPES.items():
        for name, value in {
            "types": contents.dtypes(types),
            "views": contents.views(),
            "ties": contents.ties(),
            "objects": contents.objects(),
            "training": training(),
            "module": contents.Network(),
            "sparse": {name: tensor for name, tensor in torch_sparse.coo().items() if DTYPES[tensor.dtype] in types},
            "quantized": torch_quantized.per_channel(),
            "large_encoded": large_encoded(),
        }.items():
            path = converted(value, name + extension, "--no-values")
            compare(path.name, readers.BY_EXTENSION[extension](path), fingerprints(value))
            if extension != ".safetensors":
                with zipfile.ZipFile(path) as archive:
                    require(archive.testzip() is None, f"{path.name}: `zipfile` finds every checksum right")

    for mmap in (False, True):
        loaded = torch.load(scratch / "ties.pt", weights_only=True, mmap=mmap)
        embed, head, equal = (loaded[name].data_ptr() for name in ("embed.weight", "head.weight", "equal"))
        require(embed == head != equal, f"ties.pt with mmap={mmap}: tied tensors share memory, and equal ones don't")

    deduped = fingerprints(contents.ties())
    del deduped["head.weight"]
    compare("--dedupe", readers.safetensors(converted(contents.ties(), "once.safetensors", "--dedupe")), deduped)

    save_file(contents.Network().state_dict(), scratch / "flat.safetensors")
    command.convert(scratch / "flat.safetensors", scratch / "flat.pt")
    keys = contents.Network().load_state_dict(torch.load(scratch / "flat.pt", weights_only=True))
    require(not keys.missing_keys and not keys.unexpected_keys, "flat.pt: `load_state_dict` takes it")

    model = contents.Network().layers
    model.load_state_dict(torch.load(converted(training(), "model.pt", "--subtree", "model"), weights_only=True))
    compare("the model of a training checkpoint", fingerprints(model), fingerprints(training()["model"]))


def training() -> contents.Tree:
    model = contents.Network().layers
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.125)
    model(contents.ramp(4, 2)).square().sum().backward()
    optimizer.step()
    return {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "epoch": 12}


def large_encoded() -> contents.Tree:
    """Tensors that are decoded in many blocks, which end inside a row and inside a channel."""
    values = torch.randn(402, 1005, 3, generator=torch.Generator().manual_seed(0))
    holed = values.where(values[..., :1] > 1, 0)
    tensors = {
        "coo": holed.to_sparse(2),
        "csc": holed.to_sparse_csc(dense_dim=1),
        "bsr": holed.to_sparse_bsr((2, 5), dense_dim=1),
        "quint4x2": torch.quantize_per_tensor(values, 0.3, 8, torch.quint4x2),
    }
    for axis, count in enumerate(values.shape):
        scales, zeros = torch_quantized.scales(count) / 9, torch.arange(count) % 7
        tensors[f"axis_{axis}"] = torch.quantize_per_channel(values, scales, zeros, axis, torch.qint8)
    return tensors
