import argparse
import json
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.numpy import load_file, save_file

from namings import by_gguf, by_order
from namings.pairs import Row

# Each with the fewest exact fits that pass. Raise them, and the table in docs/fitting.md, as inference improves.
SOURCES = (
    ("transformers and GGUF", by_gguf.pairs, 36),
    ("torchvision, timm and transformers", by_order.pairs, 34),
)
# Longer lengths are replaced by their ranks, which keeps the files small and the same lengths equal.
LONGEST_KEPT = 7
Model = dict[str, Any]


def models(rows: list[Row]) -> tuple[Model, Model]:
    long = sorted({length for row in rows for shape in row.shapes for length in shape if length > LONGEST_KEPT})
    shorter = {length: LONGEST_KEPT + 1 + rank for rank, length in enumerate(long)}
    random = np.random.default_rng(0)
    left: Model = {}
    right: Model = {}
    for row in rows:
        parts = [random.random([shorter.get(length, length) for length in shape], np.float32) for shape in row.shapes]
        for model, names in ((left, row.left), (right, row.right)):
            model.update(zip(names, parts if len(names) > 1 else [np.concatenate(parts)], strict=True))
        if row.left_is_transposed:
            left[row.left[0]] = left[row.left[0]].T.copy()
    return left, right


def outcome(command: str, source: Model, truth: Model, folder: Path) -> str:
    given, target, rules, result = (folder / name for name in ("in", "target", "rules.toml", "out.safetensors"))
    save_file(source, given, {"format": "pt"})
    save_file({name: np.zeros_like(values) for name, values in truth.items()}, target, {"format": "pt"})
    proposal = json.loads(subprocess.run([command, "fit", "--json", given, target], capture_output=True).stdout)
    rules.write_text(proposal["rules"])
    subprocess.run([command, "convert", "--force", "--rules", rules, given, result], capture_output=True, check=True)
    made = load_file(result)
    if not all(np.array_equal(made.get(name), truth[name]) for name in truth.keys() - proposal["unmatched"]):
        return "wrong"
    return "exact" if proposal["fits"] else "asks"


def main() -> int:
    parser = argparse.ArgumentParser(prog="namings", description="Scores `fit` on real models, in both directions.")
    parser.add_argument("command", help="the path of a built `tensorkeep`")
    command = parser.parse_args().command
    failures = []
    for source, pairs, least_exact in SOURCES:
        counts: Counter[str] = Counter()
        with torch.device("meta"), tempfile.TemporaryDirectory() as folder:
            for title, rows in pairs():
                left, right = models(rows)
                outcomes = [outcome(command, *sides, Path(folder)) for sides in ((left, right), (right, left))]
                counts.update(outcomes)
                print(f"{outcomes[0]:6}{outcomes[1]:6} {title}", flush=True)
        print(f"{source}: {counts['exact']} exact, {counts['asks']} ask, {counts['wrong']} wrong\n")
        if counts["wrong"] or counts["exact"] < least_exact:
            failures.append(f"FAILED {source}: none may be wrong, and at least {least_exact} must be exact")
    for failure in failures:
        print(failure, file=sys.stderr)
    return 1 if failures else 0


sys.exit(main())
