#!/usr/bin/env bash
# Installs the Python package, lints all Python in the repository, and runs the package's tests, torchrun
# and the trainers among them. The tests of tokenizers download five from the Hugging Face hub. Arguments go to pytest.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/../.."

source .ci/python-tools.sh

ruff check .
mypy

# The batches are compared with the Rust binary's. With both packages named, its dependencies get the
# features that they have in the extension, and are compiled once for the two.
cargo build --locked -p tokenfeed-python -p tokenfeed-cli --bin tokenfeed
MATURIN_PEP517_ARGS="--profile dev --locked" \
    pip install --quiet --no-build-isolation --no-deps --force-reinstall .

python -m mypy.stubtest tokenfeed._native
TOKENFEED_BIN=$target/debug/tokenfeed python -m pytest --quiet -rfEs "$@"

cargo clippy --locked -p tokenfeed-python --all-targets -- -D warnings
