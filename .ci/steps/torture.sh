#!/usr/bin/env bash
# A short torture run: kills, full disks, and memory over time.
set -euo pipefail
cd "$(dirname "$0")/../.."

# The tests of the workspace have usually built it already.
[ -x target/debug/tokenfeed ] || cargo build --locked
python3 tests/torture/run.py --binary target/debug/tokenfeed --kills 128 --tokens 2e7
