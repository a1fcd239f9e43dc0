#!/usr/bin/env bash
# The fuzz targets are a workspace of their own, and must keep compiling. `fuzz/run.py` runs them.
set -euo pipefail
cd "$(dirname "$0")/../../fuzz"

cargo fmt --check
cargo clippy --locked --all-targets --target-dir ../target -- -D warnings
