#!/usr/bin/env bash
# Installs the Python package, lints all Python in the repository, and runs the package's tests, torchrun
# and GPT-2 among them. The tests of tokenizers download five from the Hugging Face hub. Arguments go to pytest.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/../.."

target=${CARGO_TARGET_DIR:-$PWD/target}
venv=$target/python-venv
tools=("maturin~=1.16" "mypy~=2.5.0" "numpy>=2" "pytest~=9.2" "ruff~=0.17.8" "torch~=2.16.0" "transformers~=5.27.1")

if [[ ! -x $venv/bin/python || $(cat "$venv/tools" 2>/dev/null) != "${tools[*]}" ]]; then
    python3 -m venv --clear "$venv"
    "$venv/bin/pip" install --quiet --no-compile "${tools[@]}"
    echo "${tools[*]}" >"$venv/tools"
fi
export PATH=$venv/bin:$PATH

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
