"""Checks that all that was released is still there: the published crates' items and features, and the command's flags.

    .ci/with-platforms python3 .ci/check_api.py target/debug/tensorkeep

With `--print` it prints today's listing, which replaces released-api.txt at a release. Between releases, edit a line
there only for a change that every caller survives, such as a parameter that became more general.
"""

import argparse
import json
import os
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from api_listing import Crate, Json

HERE = Path(__file__).resolve().parent
RELEASED = HERE / "released-api.txt"

# The same build as in `platforms`, so that the dependencies are checked once. `remote` adds no item.
TARGET = "x86_64-pc-windows-msvc"
BUILD = ["--target", TARGET, "--workspace", "--exclude", "tensorkeep-python", "--no-default-features"]
FEATURES = ["--features", "tensorkeep/ndarray,tensorkeep-burn/training"]


def output_of(*command: str) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def crate_lines() -> Iterator[str]:
    # The wrapper unlocks JSON for rustdoc alone. Setting its variable for Cargo would rebuild every dependency.
    rustdoc = {"RUSTDOC": str(HERE / "unstable-rustdoc")}
    subprocess.run(["cargo", "doc", "--locked", "--no-deps", *BUILD, *FEATURES], check=True, env=os.environ | rustdoc)

    workspace = json.loads(output_of("cargo", "metadata", "--no-deps", "--format-version", "1"))
    for package in workspace["packages"]:
        if package["publish"] != []:
            yield from package_lines(package, Path(workspace["target_directory"]))


def package_lines(package: Json, built: Path) -> Iterator[str]:
    for feature in package["features"]:
        yield f"feature {package['name']}/{feature}"
        for other in turned_on_by(feature, package["features"]):
            yield f"feature {package['name']}/{feature} turns on {other}"
    for target in package["targets"]:
        # Macros are built for the host.
        folder = {"lib": built / TARGET, "proc-macro": built}.get(target["kind"][0])
        if folder is not None and target["doc"]:
            yield from Crate(json.loads((folder / "doc" / f"{target['name']}.json").read_text())).lines()


def turned_on_by(feature: str, features: dict[str, list[str]]) -> Iterator[str]:
    for other in features[feature]:
        if other in features:
            yield other
            yield from turned_on_by(other, features)


def command_lines(program: str) -> Iterator[str]:
    commands = output_of(program, "-h").partition("Commands:\n")[2].partition("\n\n")[0]
    for command in re.findall(r"^  (?!help\b)(\S+)", commands, re.MULTILINE):
        yield f"command {command}"
        options = re.findall(r"^ {2,6}(?:(-\w), )?(--[\w-]+)((?: <\S+>)*)", output_of(program, command, "-h"), re.M)
        for short, long, values in options:
            for flag in filter(None, (short, long)):
                yield f"command {command} {flag}{' VALUE' * len(values.split())}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("program", help="the built command")
    parser.add_argument("--print", action="store_true")
    arguments = parser.parse_args()

    today = {*crate_lines(), *command_lines(arguments.program)}
    if arguments.print:
        print("\n".join(sorted(today)))
        return
    released = RELEASED.read_text().splitlines()
    if broken := [line for line in released if line not in today]:
        sys.exit("\n    ".join(["These were released, and are gone or changed:", *broken]))
    print(f"All {len(released)} lines of {RELEASED.name} hold.")


if __name__ == "__main__":
    main()
