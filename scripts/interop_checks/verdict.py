"""How a check says what it found."""

from reference import Fingerprint


def require(holds: bool, claim: str) -> None:
    if not holds:
        raise SystemExit(f"FAILED {claim}")
    print(f"ok {claim}", flush=True)


def compare(reading: str, actual: dict[str, Fingerprint], expected: dict[str, Fingerprint]) -> None:
    if wrong := sorted(name for name in actual | expected if actual.get(name) != expected.get(name)):
        raise SystemExit(f"FAILED {reading}: these tensors differ from the original: {', '.join(wrong)}")
    require(bool(expected), f"{reading}: {len(expected)} tensors equal the original")
