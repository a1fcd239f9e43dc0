#!/usr/bin/env python3
"""Runs a benchmark on this checkout and on an earlier commit in turns, and prints each case's ratio.

Both run today's benchmark code, which the earlier commit can build as long as it uses only released names.
"""

import argparse
import json
import re
import shutil
import subprocess
from pathlib import Path
from statistics import median

ROOT = Path(__file__).resolve().parent.parent


def check_out(commit: str) -> Path:
    """A copy of `commit` under `target`, with today's benchmarks."""
    folder = ROOT / "target" / "against" / commit
    folder.mkdir(parents=True, exist_ok=True)
    archive = subprocess.check_output(["git", "archive", commit], cwd=ROOT)
    subprocess.run(["tar", "--extract", "--exclude=benches"], input=archive, cwd=folder, check=True)
    shutil.copytree(ROOT / "benches", folder / "benches", dirs_exist_ok=True)
    return folder


def build(checkout: Path, bench: str) -> str:
    command = ["cargo", "bench", "-p", "tokenfeed-benches", "--bench", bench, "--no-run"]
    output = subprocess.check_output([*command, "--message-format=json", "--target-dir=target"], cwd=checkout)
    return next(path for line in output.splitlines() if (path := json.loads(line).get("executable")))


def speeds(executable: str, parts: list[str]) -> list[tuple[str, float]]:
    output = subprocess.check_output([executable, *parts], text=True)
    return [(name, float(speed)) for name, speed in re.findall(r"  (\S.*?) +([\d.]+) M tokens/s", output)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commit")
    parser.add_argument("bench", help="such as recipes or loader")
    parser.add_argument("parts", nargs="*", help="the parts of that benchmark to run (default: all)")
    parser.add_argument("--pairs", type=int, default=9)
    args = parser.parse_args()
    executables = [build(checkout, args.bench) for checkout in (ROOT, check_out(args.commit))]
    turns = [[speeds(executable, args.parts) for executable in executables] for _ in range(args.pairs)]
    for case, (name, _) in enumerate(turns[0][0] if turns else []):
        ratios = [today[case][1] / earlier[case][1] for today, earlier in turns]
        print(f"{name:52} {median(ratios):5.2f} ({min(ratios):.2f} to {max(ratios):.2f})")


if __name__ == "__main__":
    main()
