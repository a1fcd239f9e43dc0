#!/usr/bin/env bash
# Runs the binary against a real S3 server on loopback.
set -euo pipefail
cd "$(dirname "$0")/../.."

if ! command -v "${TOKENFEED_WEED:-weed}" >/dev/null; then
    export TOKENFEED_WEED="${TOKENFEED_PEERS:-$PWD/target/peers}/seaweedfs/bin/weed"
    if [ ! -x "$TOKENFEED_WEED" ]; then
        micromamba create --yes --quiet --prefix "${TOKENFEED_WEED%/bin/weed}" --channel conda-forge 'seaweedfs>=4.18'
    fi
fi
python=$(cd scripts && python3 -c 'import peers; print(peers.python_with("boto3", "numpy", "pyarrow", "pytest"))')

# The tests of the workspace have usually built it already.
[ -x "${TOKENFEED_BINARY:-target/debug/tokenfeed}" ] || cargo build --locked
"$python" -m pytest -q -rs tests/object_storage
