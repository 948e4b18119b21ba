# Builds the wheel and the command for each platform, and tries each before it keeps it. Nothing is published.
name: Artifacts

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  build:
    strategy:
      fail-fast: false
      matrix:
        include:
          - { os: ubuntu-22.04, name: linux-x86_64 }
          - { os: ubuntu-22.04-arm, name: linux-aarch64 }
          - { os: macos-latest, name: macos-aarch64 }
          - { os: macos-15-intel, name: macos-x86_64 }
          - { os: windows-latest, name: windows-x86_64 }
    runs-on: ${{ matrix.os }}
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v4
      - run: rustup default 1.95
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - name: Build the command
        run: cargo install --locked --path crates/tensorkeep-cli --root built
      - name: Build the wheel
        uses: PyO3/maturin-action@v1
        with:
          args: --release --locked --out wheels
          manylinux: "2_28"
          rust-toolchain: "1.95"
      - name: Convert the sample with each
        run: |
          python -m pip install wheels/*.whl
          built/bin/tensorkeep convert samples/spirals.pt by-command.safetensors
          python -m tensorkeep convert samples/spirals.pt by-wheel.safetensors
          cmp by-command.safetensors by-wheel.safetensors
      - name: Pack the command, so that it stays executable
        run: tar --create --gzip --file "tensorkeep-${{ matrix.name }}.tar.gz" LICENSE-* -C built/bin .
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.name }}
          path: |
            tensorkeep-*.tar.gz
            wheels/*.whl
          if-no-files-found: error
