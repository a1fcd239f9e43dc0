#!/usr/bin/env bash
# The candle and burn adapters, which are too slow to build for the default tests. Their tests run the
# examples: the GPT is killed three times and must end with the same weights, and the burn model must learn.
set -euo pipefail
cd "$(dirname "$0")/../.."

# Named together, they share one build of their dependencies.
packages=(--locked -p tokenfeed-candle -p tokenfeed-burn)
cargo clippy "${packages[@]}" --all-targets -- -D warnings
RUSTDOCFLAGS="-D warnings" cargo doc "${packages[@]}" --no-deps
cargo test "${packages[@]}" -- --show-output
