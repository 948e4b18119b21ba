name: Platforms

on: [push, pull_request]

permissions:
  contents: read

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        os: [macos-latest, windows-latest]
    runs-on: ${{ matrix.os }}
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v4
      - run: rustup default 1.95
      - uses: Swatinem/rust-cache@v2
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: cargo test --locked --no-fail-fast
      - run: python -m pip install --requirement python/tests/requirements.txt tzdata .
      # The tests that are left out need a POSIX shell, Chromium, or Linux's processes and signals.
      - run: >-
          python -m pytest python/tests/test_{drop_in,every_fixture,load,modules,objects,open,rules,save,state_dicts}.py
