#!/usr/bin/env python3
"""Kills the real binary, fills its disk, and runs it for long. Needs Linux, and only Python's own library.

    cargo build --release && tests/torture/run.py

The defaults take a few minutes; `.ci/run` asks for less.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from random import Random

import disk
import kills
import soak
import steering
from support import Sandbox

PARTS = {"kills": kills.run, "steering": steering.run, "disk": disk.run, "soak": soak.run}
ROOT = Path(__file__).resolve().parents[2]
NAMESPACE = ["unshare", "--map-root-user", "--mount"]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--only", choices=PARTS, nargs="+", default=list(PARTS))
    parser.add_argument("--binary", type=Path, default=ROOT / "target/release/tokenfeed")
    parser.add_argument("--kills", type=int, default=1000, help="jobs to kill; builds get a tenth as many")
    parser.add_argument("--tokens", type=float, default=1e9, help="for each long run")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--may-mount", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if not args.binary.exists():
        parser.error(f"{args.binary} is missing; build it as --help shows")

    # In a mount namespace of its own, a small file system needs no root and leaves nothing behind.
    if not args.may_mount and subprocess.run([*NAMESPACE, "true"], capture_output=True).returncode == 0:
        os.execvp(NAMESPACE[0], [*NAMESPACE, sys.executable, *sys.argv, "--may-mount"])

    for name in args.only:
        started = time.monotonic()
        with tempfile.TemporaryDirectory() as folder:
            summary = PARTS[name](Sandbox(args.binary.resolve(), Path(folder)), Random(args.seed), args)
        print(f"{name} ({time.monotonic() - started:.0f} s): {summary}", flush=True)


if __name__ == "__main__":
    main()
