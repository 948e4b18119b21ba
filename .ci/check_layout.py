"""Checks that each folder of the library imports only from those above it, and that lib.rs is the only loose file.

It reads paths that start with `crate::` or `super::`. Unit tests may use the whole crate.
"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

SOURCE = Path(__file__).resolve().parent.parent / "crates/tensorkeep/src"

# From the top. Folders in one row don't import from each other.
ROWS = [
    ["base"],
    ["io"],
    ["tensor"],
    ["checkpoint"],
    ["formats"],
    ["rules", "check"],
    ["files"],
    ["load"],
    ["training"],
]
ROW_OF = {folder: number for number, row in enumerate(ROWS) for folder in row}

STRING_OR_COMMENT = re.compile(r"""r(\#+)".*?"\1|'\\?"'|"(?:\\.|[^"\\])*"|//[^\n]*|/\*.*?\*/""", re.DOTALL)
TEST_MODULE = re.compile(r"^#\[cfg\((?:all\()?test\b[^\n]*\nmod \w+ \{.*?^\}", re.DOTALL | re.MULTILINE)


def code_of(file: Path) -> str:
    """The file without its strings, comments and tests, but with all its lines."""
    code = file.read_text()
    for pattern in (STRING_OR_COMMENT, TEST_MODULE):
        code = pattern.sub(lambda match: "\n" * match.group().count("\n"), code)
    return code


def paths_at(code: str, start: int) -> Iterator[list[str]]:
    """Each path of the tree that starts here: `a::{b, c::d}` gives `a::b` and `a::c::d`."""
    outer: list[list[str]] = []
    path: list[str] = []
    previous = "::"
    for match in re.compile(r"\w+|::|\S").finditer(code, start):
        token = match.group()
        if token == "{" and previous == "::":
            outer.append(path.copy())
        elif token in (",", "}") and outer:
            if path != outer[-1]:
                yield path
            if token == "}":
                outer.pop()
            if not outer:
                return
            path = outer[-1].copy()
        elif previous in ("::", "{", ",") and token != "::":
            path.append(token)
        elif token != "::" and not outer:
            yield path
            return
        previous = token


def homes_of_exports() -> dict[str, str]:
    """The folder of each name that lib.rs exports, since `crate::Rules` is an import from `rules` too."""
    code = code_of(SOURCE / "lib.rs")
    return {path[-1]: path[0] for match in re.finditer(r"\bcrate::", code) for path in paths_at(code, match.end())}


def upward_imports(file: Path, homes: dict[str, str]) -> Iterator[str]:
    parts = file.relative_to(SOURCE).parts
    folder = parts[0]
    depth = len(parts) - (file.name == "mod.rs")
    code = code_of(file)
    for match in re.finditer(rf"\bcrate::|(?<!::)\b(?:super::){{{depth}}}", code):
        for path in paths_at(code, match.end()):
            used = path[0] if path[0] in ROW_OF else next((homes[name] for name in path if name in homes), None)
            if used is not None and used != folder and ROW_OF[used] >= ROW_OF[folder]:
                line = code.count("\n", 0, match.start()) + 1
                yield f"{file}:{line}: `{folder}` imports `{'::'.join(path)}`, but `{used}` is not above it"


def problems() -> Iterator[str]:
    homes = homes_of_exports()
    for entry in sorted(SOURCE.iterdir()):
        if entry.name in ROW_OF:
            for file in sorted(entry.rglob("*.rs")):
                if not file.name.endswith("tests.rs"):
                    yield from upward_imports(file, homes)
        elif entry.name != "lib.rs":
            yield f"{entry}: src/ holds only lib.rs and the folders {', '.join(ROW_OF)}"


if __name__ == "__main__":
    sys.exit("\n".join(problems()) or None)
