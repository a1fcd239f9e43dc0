#!/usr/bin/env bash
# Installs the last commit in each way that a user would, outside the checkout, and runs the demo from each.
#
#     scripts/check_install.sh [packaged] [git] [dependent] [wheel] [pip]
#
# The builds share CARGO_TARGET_DIR (by default the checkout's), so that dependencies are compiled once.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$root/target}
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
git init --quiet --initial-branch main clone
git -C clone pull --quiet "$root" HEAD
url=file://$work/clone

demo() {
    "$@" demo | grep "steps are identical"
}

check_packaged() {
    local crates=(shard-reader shard-writer checkpoint batcher cli) patches=() folder name
    (cd clone && cargo package --quiet --no-verify --target-dir "$work/packaging" \
        -p tokenfeed "${crates[@]/#/-ptokenfeed-}")
    mkdir packaged
    for name in packaging/package/*.crate; do
        tar -xzf "$name" -C packaged
    done
    # The unpacked archives stand in for the registry.
    for folder in "$work"/packaged/*; do
        name=$(basename "${folder%-*}")
        [[ $name == tokenfeed-cli ]] || patches+=(--config "patch.crates-io.$name.path='$folder'")
    done
    cargo install --quiet --root from-packages --path packaged/tokenfeed-cli-* "${patches[@]}"
    demo from-packages/bin/tokenfeed
}

check_git() {
    cargo install --quiet --locked --root from-git --git "$url" tokenfeed-cli
    demo from-git/bin/tokenfeed
}

check_dependent() (
    cargo new --quiet --vcs none trainer
    cd trainer
    cargo add --quiet --git "$url" tokenfeed
    cp ../clone/examples/train_loop.rs src/main.rs
    seq 10000 >tokens.txt
    printf 'seq_len = 4\nepochs = 1\n[[source]]\npath = "tokens.txt"\n' >train.toml
    XDG_CACHE_HOME=$work/cache cargo run --quiet
    # The second run starts from the first one's checkpoint, and refuses it for another stream.
    XDG_CACHE_HOME=$work/cache cargo run --quiet
    sed -i.old 's/seq_len = 4/seq_len = 5/' train.toml
    { XDG_CACHE_HOME=$work/cache cargo run --quiet 2>&1 || true; } | grep -o "seq_len.*4"
)

install_python() {
    python3 -m venv "$1"
    "$1/bin/pip" install --quiet --disable-pip-version-check "$2"
    demo "$1/bin/tokenfeed"
    "$1/bin/python" -c '
import numpy, tokenfeed
ids, targets = next(tokenfeed.Loader(numpy.arange(100), seq_len=3, order="sequential"))
assert (ids.tolist(), targets.tolist()) == ([[0, 1, 2]], [[1, 2, 3]])'
}

check_wheel() {
    python3 -m venv builder
    builder/bin/pip wheel --quiet --disable-pip-version-check --no-deps --wheel-dir wheels ./clone
    install_python from-wheel wheels/*.whl
}

check_pip() {
    install_python from-pip "git+$url"
}

(($#)) || set -- packaged git dependent wheel pip
for way; do
    echo "== [${SECONDS}s] $way"
    # Cargo takes a git checkout to be unchanged, and would reuse our crates from any earlier build.
    (cd clone && cargo clean --quiet --release -p tokenfeed-shard-reader -p tokenfeed-checkpoint)
    "check_$way"
done
echo "== [${SECONDS}s] passed"
