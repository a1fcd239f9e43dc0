#!/usr/bin/env python3
"""Compares tokenfeed with other loaders, and writes docs/comparison.md and docs/comparison.svg.

The first run installs the peers and prepares their data, about 16 GB in all, under target/peers or
$TOKENFEED_PEERS. It needs Linux, Rust and Python 3.11.
"""

import argparse
import os
import sys
import tempfile
import time
from contextlib import ExitStack, closing
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "scripts"))
import install
import peers

LARGE_STEPS, SMALL_STEPS = 8192, 128
STARTED = time.monotonic()


def say(text: str) -> None:
    print(f"[{time.monotonic() - STARTED:3.0f} s] {text}", flush=True)


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    names = ", ".join(install.ADAPTERS)
    parser.add_argument(
        "--only", nargs="+", choices=install.ADAPTERS, metavar="NAME", help=f"write nothing, and run: {names}"
    )
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--seconds", type=float, default=0.5, help="for each rate in a round")
    parser.add_argument("--cores", type=int, default=2, help="every process is held to this many")
    parser.add_argument("--prepare", action="store_true", help="install, build and write the data, then stop")
    parser.add_argument("--no-build", action="store_true", help="use tokenfeed as it was last built")
    args = parser.parse_args()
    if min(args.rounds, args.seconds, args.cores) <= 0:
        parser.error("--rounds, --seconds and --cores must be more than 0")
    if args.no_build and not install.RUST_PEER.exists():
        parser.error("--no-build: tokenfeed has not been built yet")
    return args


def main() -> None:
    args = arguments()
    peers.continue_with(*install.CURRENT)
    import chart
    import page
    from contender import RATES, Contender
    from corpus import Corpus
    from documents import Documents
    from packed import PackedRecipe

    names = [name for name in install.ADAPTERS if name in (args.only or install.ADAPTERS)]
    large, small = (Corpus(install.HOME, steps) for steps in (LARGE_STEPS, SMALL_STEPS))
    documents = Documents(install.HOME)
    if not args.no_build and any(name.startswith("tokenfeed") for name in names):
        install.tokenfeed()
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: args.cores])

    with tempfile.TemporaryDirectory() as scratch, ExitStack() as stack:
        contenders = [stack.enter_context(closing(Contender(n, large, small, Path(scratch)))) for n in names]
        for contender in contenders:
            say(f"preparing {contender.name}")
            contender.prepare()
        if args.prepare:
            return

        def tune(recipe: Contender | PackedRecipe) -> None:
            for settings, trial in recipe.figures.tune(recipe.time):
                rates = ", ".join(f"{trial[rate] / 1e6:.1f} M" for rate in RATES)
                say(f"{recipe.figures.name} {settings}: {rates}")

        for contender in contenders:
            contender.warm()
            tune(contender)
            contender.check()
            if contender.figures.about["resumes"]:
                contender.go_deep()
                contender.compare_resumes()
        packers = [PackedRecipe(c, documents) for c in contenders if c.figures.about["packed"]]
        say("the packed recipe")
        for packer in packers:
            tune(packer)
        for number in range(args.rounds):
            say(f"round {number + 1} of {args.rounds}")
            for contender in contenders:
                contender.round(args.seconds)
            for packer in packers:
                packer.figures.measure(packer.time, args.seconds)

    figures, packed = ([recipe.figures for recipe in recipes] for recipes in (contenders, packers))
    say(f"done\n\n{page.tables(figures)}\n\n{page.packed_table(packed)}")
    if not args.only:
        docs = peers.ROOT / "docs"
        (docs / "comparison.md").write_text(page.page(figures, packed, args.seconds), encoding="utf-8")
        (docs / "comparison.svg").write_text(chart.chart(figures), encoding="utf-8")


if __name__ == "__main__":
    main()
