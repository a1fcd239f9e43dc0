#!/usr/bin/env bash
# A trainer that depends on tokenfeed with its default features builds little, and builds cleanly.
set -euo pipefail
cd "$(dirname "$0")/../.."

crates=$(cargo tree --locked -p tokenfeed --edges normal,build --prefix none | cut -d' ' -f1,2 | sort -u)
count=$(wc -l <<<"$crates")
echo "tokenfeed's default features build $count crates"
if ((count > 90)); then
    echo "that is more than 90" >&2
    exit 1
fi
if grep -E '^(arrow|parquet|tokio|futures|async-|object_store|tokenizers|tk-|clap|cc )' <<<"$crates"; then
    echo "those belong behind a feature" >&2
    exit 1
fi
cargo clippy --locked -p tokenfeed -- -D warnings
