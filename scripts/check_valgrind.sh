#!/usr/bin/env bash
# Runs the copy kernels under valgrind, at every length and alignment. Only an optimised build is vectorised.
set -euo pipefail
cd "$(dirname "$0")/.."

host=$(rustc -vV | sed -n 's/^host: //p')
cargo test --release --locked -p tokenfeed-batcher --lib \
    --config "target.$host.runner = 'valgrind --error-exitcode=1 --partial-loads-ok=no --redzone-size=128'" \
    -- --exact fill::kernel::tests::every_width_equals_the_scalar_twin_at_every_length_and_alignment | tee /dev/stderr |
    grep "1 passed" >/dev/null
