#!/usr/bin/env python3
"""Builds one dataset on a Ray cluster: a task for each part, then the join.

    python ray_build.py --parts 64 -- '/data/*.jsonl.zst' --out /data/tokens --tokenizer /data/tokenizer.json

What follows `--` goes to `tokenfeed build`. Every node needs the `tokenfeed` command, and must see the
input and output at the same paths. A part whose worker or node dies is run again elsewhere, and goes
on from its last whole shard; so does every part when this script is run again.
"""

import argparse
import ctypes
import os
import signal
import subprocess
import sys

import ray

PR_SET_PDEATHSIG = 1


class KilledError(Exception):
    """The build was killed, as for lack of memory. Unlike bad input, that is worth another try."""


def run_build(binary: str, arguments: list[str], folder: str) -> str:
    def die_with_parent() -> None:
        # A build that outlived its worker would keep the part's lock from the next try.
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)

    result = subprocess.run(
        [binary, "build", *arguments],
        cwd=folder if os.path.isdir(folder) else None,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        preexec_fn=die_with_parent if sys.platform == "linux" else None,
    )
    if result.returncode < 0:
        raise KilledError(f"tokenfeed was killed by signal {-result.returncode}")
    if result.returncode > 0:
        raise RuntimeError(result.stderr.strip())
    notes = [line for line in result.stderr.splitlines() if not line[:1].isdigit()]  # all but progress
    return "\n".join([*notes, result.stdout.strip()])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--parts", type=int, required=True, help="pieces to build; a few for each task slot")
    parser.add_argument("--cpus", type=int, default=1, help="cores for each part (default: 1)")
    parser.add_argument("--retries", type=int, default=3, help="tries after a part is killed (default: 3)")
    parser.add_argument(
        "--address", help="the cluster (default: RAY_ADDRESS, a running one, or a new local one)"
    )
    parser.add_argument("--binary", default="tokenfeed", help="the command on the nodes")
    parser.add_argument("build", nargs="+", help="arguments of `tokenfeed build`, after --")
    args = parser.parse_args()

    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    ray.init(address=args.address, include_dashboard=False)
    task = ray.remote(run_build).options(
        num_cpus=args.cpus, max_retries=args.retries, retry_exceptions=[KilledError]
    )
    pending = {}
    for number in range(1, args.parts + 1):
        part = ["--part", f"{number}/{args.parts}", "--threads", str(args.cpus)]
        pending[task.remote(args.binary, [*args.build, *part], os.getcwd())] = number
    failed = []
    while pending:
        [finished], _ = ray.wait(list(pending))
        number = pending.pop(finished)
        try:
            print(f"part {number}: {ray.get(finished)}", file=sys.stderr)
        except ray.exceptions.RayError as error:
            # The other parts go on, so that their work is there for the next run.
            print(f"part {number} failed: {getattr(error, 'cause', error)}", file=sys.stderr)
            failed.append(number)
    if failed:
        sys.exit(f"parts {sorted(failed)} failed, so nothing was published; run this again to go on")
    try:
        print(ray.get(task.remote(args.binary, [*args.build, "--join"], os.getcwd())))
    except ray.exceptions.RayError as error:
        sys.exit(f"the join failed: {getattr(error, 'cause', error)}")


if __name__ == "__main__":
    main()
