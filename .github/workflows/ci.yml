name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  tests:
    name: Tests on ${{ matrix.os }}
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04, ubuntu-24.04-arm, macos-15]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install stable --profile minimal && rustup default stable
      - uses: Swatinem/rust-cache@v2
      # Some tests hold many ranks in one process, and macOS allows 256 open files at first.
      - run: ulimit -n 4096 && cargo test --workspace
      - run: cargo run --release -- perf -n 2
      - run: scripts/archive
      - uses: actions/upload-artifact@v4
        with:
          name: coll-${{ matrix.os }}
          path: target/coll-*.tar.gz

  all-checks:
    name: Every check, on Debian
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    container:
      # Clippy's lints and the API snapshot go by this version of Rust.
      image: rust:1.95-bookworm
      # Some tests make network, mount and PID namespaces.
      options: --privileged --init --shm-size 2g
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # Cargo clones the checkout, which must not be shallow.
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - run: git config --global --add safe.directory '*'
      - run: rustup component add clippy rustfmt
      - run: .ci/run
