#!/usr/bin/env python3
"""Streams an epoch from SeaweedFS through a proxy that fails 5% of requests, with and without delay.

Every run starts with an empty cache. The store, the proxy and the loader share this machine, so the
speeds say less than their ratio. Flags that this script does not know go to `tokenfeed bench`.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "scripts"))
sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests" / "object_storage"))
import peers
from proxy import Proxy

SHARDS = 16
# The delay in seconds, and the share of requests that fail.
NETWORKS = {"no delay, no faults": (0, 0), "no delay": (0, 0.05), "50 ms": (0.05, 0.05)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--binary", type=Path, default=peers.ROOT / "target" / "release" / "tokenfeed")
    parser.add_argument("--against", type=Path, help="another binary, which takes turns with that one")
    parser.add_argument("--mebibytes", type=int, default=1024, help="the size of the data")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--order", default="block")
    options, flags = parser.parse_known_args()
    peers.continue_with("boto3", "numpy", "pytest")
    import numpy as np
    import seaweed

    if not seaweed.program():
        sys.exit(seaweed.ABSENT)
    with tempfile.TemporaryDirectory() as folder, seaweed.running(Path(folder)) as store:
        random = np.random.default_rng(0)
        for shard in range(SHARDS):
            tokens = random.integers(0, 50257, (options.mebibytes << 19) // SHARDS, "<u2")
            store.put(f"data/{shard}.bin", tokens.tobytes())
        arguments = ["bench", f"s3://{seaweed.BUCKET}/data", "--json", "--dtype=u16", "--epochs=1"]
        arguments += ["--seq-len=1024", "--batch-size=32", f"--order={options.order}"]
        arguments += flags or ["--seconds=600"]

        def run(binary: Path, network: str, seed: int) -> list[float]:
            """The figures of one run, in the order of the table's columns."""
            delay, share = NETWORKS[network]
            with tempfile.TemporaryDirectory() as home, Proxy(store.port, delay, share, seed=seed) as proxy:
                env, start = seaweed.environment(proxy.url, Path(home)), time.perf_counter()
                report = json.loads(subprocess.check_output([binary, *arguments], env=env))
                seconds = time.perf_counter() - start
                fetched = proxy.sent / (options.mebibytes << 20)
                speed, first = report["tokens_per_second"] / 1e6, report["first_batch_seconds"]
                print(f"{network}: {speed:.1f} M tokens/s, {seconds:.2f} s", file=sys.stderr)
                return [speed, first, seconds, fetched, len(proxy.paths), proxy.failed.total()]

        runs: dict[str, list[list[float]]] = {name: [] for name in NETWORKS}
        ratios: dict[str, list[float]] = {name: [] for name in NETWORKS}
        for seed in range(options.rounds):
            for name in NETWORKS:
                runs[name].append(run(options.binary, name, seed))
                if options.against:
                    ratios[name].append(runs[name][-1][0] / run(options.against, name, seed)[0])

    print(f"medians of {options.rounds} runs")
    print(f"{'':20} M tokens/s  first batch  whole run  fetched  requests  failed  each run's M tokens/s")
    medians = {
        name: [statistics.median(row) for row in zip(*rows, strict=True)] for name, rows in runs.items()
    }
    for name, row in medians.items():
        each = " ".join(f"{run[0]:.1f}" for run in runs[name])
        figures = "{:10.1f} {:10.2f} s {:8.2f} s {:7.3f}x {:9.0f} {:7.0f}".format(*row)
        print(f"{name:20} {figures}  {each}")
    slow, fast = medians["50 ms"], medians["no delay"]
    print(
        f"with the delay: {slow[0] / fast[0]:.2f} of the speed without; {fast[2] / slow[2]:.2f} with start-up"
    )
    if options.against:
        print(f"speed, relative to {options.against}")
        for name, pairs in ratios.items():
            print(f"{name:20} {statistics.median(pairs):5.2f} ({min(pairs):.2f} to {max(pairs):.2f})")


if __name__ == "__main__":
    main()
