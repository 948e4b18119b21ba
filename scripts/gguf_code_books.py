"""Extracts the code books of GGUF's IQ types, and their licence, from the `gguf` package.

Run it as `scripts/python -m gguf_code_books`. A second run gives the same bytes.
"""

from importlib.metadata import distribution
from pathlib import Path

import numpy as np
from gguf import quants

FOLDER = Path(__file__).parents[1] / "crates/tensorkeep/src/formats/gguf/quants/code_books"
TYPES = ("IQ1_S", "IQ2_XXS", "IQ2_XS", "IQ2_S", "IQ3_XXS", "IQ3_S")


def main() -> None:
    for name in TYPES:
        kind = getattr(quants, name)
        kind.init_grid()
        (FOLDER / f"{name.lower()}.bin").write_bytes(kind.grid.astype(np.int8).tobytes())
    licence = distribution("gguf").read_text("licenses/LICENSE")
    assert licence, "the package has no licence file"
    (FOLDER / "LICENSE").write_text(licence)


if __name__ == "__main__":
    main()
