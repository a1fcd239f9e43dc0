# Sourced by the steps that need PyTorch. It installs the tools once, puts them on PATH, and sets `target`.
target=${CARGO_TARGET_DIR:-$PWD/target}
venv=$target/python-venv
tools=(
    "accelerate~=1.16.0" "jax~=0.10.2" "lightning~=2.6.6" "maturin~=1.16" "mypy~=2.5.0" "numpy>=2" "pytest~=9.2"
    "ruff~=0.17.8" "torch~=2.16.0" "transformers~=5.27.1"
)

if [[ ! -x $venv/bin/python || $(cat "$venv/tools" 2>/dev/null) != "${tools[*]}" ]]; then
    python3 -m venv --clear "$venv"
    "$venv/bin/pip" install --quiet --no-compile "${tools[@]}"
    echo "${tools[*]}" >"$venv/tools"
fi
export PATH=$venv/bin:$PATH
