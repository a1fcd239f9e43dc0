#!/usr/bin/env bash
# In the large crates, a module imports only from the layers below it, so modules can form no circle.
set -euo pipefail
cd "$(dirname "$0")/../.."

python3 scripts/check_layers.py crates/shard-reader crates/shard-writer crates/batcher
