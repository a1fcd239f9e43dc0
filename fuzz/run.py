#!/usr/bin/env python3
"""Builds the fuzzer and runs its targets from their seeds. Exits with 1 if any has a finding."""

import argparse
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

HERE = Path(__file__).resolve().parent
WORK = HERE / "target"
TARGETS = re.findall(r'"(\w+)" => ', (HERE / "src/main.rs").read_text())
COVERAGE = ["level=4", "inline-8bit-counters", "pc-table", "trace-compares"]


def build() -> Path:
    host = subprocess.check_output(["rustc", "--print", "host-tuple"], text=True).strip()
    flags = ["-Cpasses=sancov-module", *(f"-Cllvm-args=-sanitizer-coverage-{flag}" for flag in COVERAGE)]
    # With --target, the flags leave build scripts and macros alone.
    command = ["cargo", "build", "--release", "--target", host, "--target-dir", str(WORK)]
    subprocess.run(command, cwd=HERE, env=os.environ | {"RUSTFLAGS": " ".join(flags)}, check=True)
    return WORK / host / "release/tokenfeed-fuzz"


def cpu_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def fuzz(program: Path, target: str, seconds: float) -> bool:
    """Runs one target for `seconds` of CPU time, and says whether it found nothing."""
    corpus, findings, log = WORK / "corpus" / target, WORK / "findings", WORK / f"{target}.log"
    corpus.mkdir(parents=True, exist_ok=True)
    findings.mkdir(exist_ok=True)
    options = {
        "artifact_prefix": f"{findings}/{target}-",
        "dict": HERE / "words.dict",
        "entropic_scale_per_exec_time": 1,
        "len_control": 20,
        "max_len": 8192,
        "print_final_stats": 1,
        "print_funcs": 0,
        "report_slow_units": 600,
        # By the clock, for deadlocks. The program itself bounds an input's CPU time.
        "timeout": 600,
    }
    command = [program, corpus, *(f"-{name}={value}" for name, value in options.items())]
    memory = "/dev/shm" if os.access("/dev/shm", os.W_OK) else None
    with tempfile.TemporaryDirectory(dir=memory) as folder, log.open("w") as out:
        env = os.environ | {"FUZZ_TARGET": target, "FUZZ_SEEDS": str(corpus), "TMPDIR": folder}
        process, used = subprocess.Popen(command, env=env, stderr=out), 0.0
        while process.poll() is None:
            used = cpu_seconds(process.pid)
            if used >= seconds and "INITED" in log.read_text(errors="replace"):
                process.send_signal(signal.SIGUSR1)
            time.sleep(0.5)
    text = log.read_text(errors="replace")
    if process.returncode != 0:
        reason = re.findall(r".*(?:panicked at.*\n|asked for|took over|ERROR|written to).*", text)
        print(f"{target}: FAILED after {used:.0f} s; see {log}", *reason, sep="\n", flush=True)
        return False
    runs, edges = re.findall(r"executed_units: (\d+)", text)[-1], re.findall(r"cov: (\d+)", text)[-1]
    print(f"{target}: no finding in {used:.0f} s of CPU time, {runs} inputs, {edges} edges", flush=True)
    return True


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seconds", nargs="?", type=float, default=300, help="CPU time for each target")
    parser.add_argument("targets", nargs="*", help=f"any of {', '.join(TARGETS)}; all by default")
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="targets at a time")
    args = parser.parse_args()
    program = build()
    with ThreadPoolExecutor(args.jobs) as pool:
        passed = list(pool.map(lambda target: fuzz(program, target, args.seconds), args.targets or TARGETS))
    return int(not all(passed))


if __name__ == "__main__":
    sys.exit(main())
