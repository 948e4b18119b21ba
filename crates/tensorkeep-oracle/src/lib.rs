//! Tests of tensorkeep against the real Burn crates. They are all in `tests/`.
