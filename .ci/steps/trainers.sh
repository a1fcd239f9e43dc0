#!/usr/bin/env bash
# The candle and burn adapters, which are too slow to build for the default tests. Their tests run the
# examples, which must learn, and end with the same weights after kills. The Llama is compared with transformers'.
set -euo pipefail
cd "$(dirname "$0")/../.."

# Named together, they share one build of their dependencies.
packages=(--locked -p tokenfeed-candle -p tokenfeed-burn)
cargo clippy "${packages[@]}" --all-targets -- -D warnings
RUSTDOCFLAGS="-D warnings" cargo doc "${packages[@]}" --no-deps
cargo test "${packages[@]}" -- --show-output

source .ci/python-tools.sh
python -m pytest --quiet -rfEs crates/candle/tests
