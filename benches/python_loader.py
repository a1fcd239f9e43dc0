#!/usr/bin/env python3
"""Tokens per second at [32, 1024] in Python, beside the same loop in Rust.

    pip install .
    cargo build --release -p tokenfeed-python --no-default-features --example rust_loop
    python benches/python_loader.py

Every loop takes the ids and targets of each batch and does nothing with them, which is the worst case for
Python: any work hides its overhead. The data is a warm file of u16 tokens, read in the global order as
int64. The loops take turns, and a ratio is the median of the rounds' own ratios.
"""

import argparse
import importlib
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

ROWS, SEQ_LEN = 32, 1024
RUST_LOOP = Path(__file__).resolve().parent.parent / "target/release/examples/rust_loop"


def rust(program: Path, config: Path, steps: int) -> float:
    return float(subprocess.run([program, config, str(steps)], check=True, stdout=subprocess.PIPE).stdout)


def python(loader_class: Callable[[Path], Any], config: Path, steps: int) -> float:
    with loader_class(config) as loader:
        for count in (steps // 4, steps):  # The first pass warms up, as in the Rust loop.
            started = time.perf_counter()
            for _ids, _targets in islice(loader, count):
                pass
        return steps * ROWS * SEQ_LEN / (time.perf_counter() - started)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rust-loop", type=Path, default=RUST_LOOP)
    parser.add_argument("--tokens", type=int, default=200_000_000)
    parser.add_argument("--steps", type=int, default=25_000)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--workers", type=int, nargs="+", default=[2, 1, 0])
    parser.add_argument("--torch", action="store_true", help="also time tokenfeed.torch")
    args = parser.parse_args()
    if not args.rust_loop.exists():
        parser.error(f"{args.rust_loop} is missing; build it as --help shows")

    loops = {"Rust": partial(rust, args.rust_loop)}
    for module in ["tokenfeed", "tokenfeed.torch"][: 1 + args.torch]:
        loops[module] = partial(python, importlib.import_module(module).Loader)

    with tempfile.TemporaryDirectory() as name:
        config = Path(name) / "bench.toml"
        tokens = np.random.default_rng(0).integers(0, 50_257, args.tokens, dtype=np.uint16)
        np.save(config.with_name("tokens.npy"), tokens)
        print(f"{'workers':>7}  {'loop':<16}{'M tokens/s':>10}  of Rust (least, most)")
        for workers in args.workers:
            settings = f"seq_len = {SEQ_LEN}\nbatch_size = {ROWS}\nworkers = {workers}\n"
            config.write_text(settings + '[[source]]\npath = "tokens.npy"\n')
            rounds = [
                {name: run(config, args.steps) for name, run in loops.items()} for _ in range(args.rounds)
            ]
            for loop in loops:
                rate = statistics.median(rates[loop] for rates in rounds)
                ratios = [rates[loop] / rates["Rust"] for rates in rounds]
                spread = f"{statistics.median(ratios):.2f} ({min(ratios):.2f}, {max(ratios):.2f})"
                print(f"{workers:>7}  {loop:<16}{rate / 1e6:>10.0f}  {spread}", flush=True)


if __name__ == "__main__":
    main()
