#!/usr/bin/env python3
"""Runs examples/cluster/ray_build.py on a local Ray, and kills a worker half way through a part.

The dataset must equal that of an undisturbed run byte for byte, and hold the documents of a build
that was not in parts. Ray listens on loopback only, with usage statistics off. Linux only.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import peers

ALONE = {
    "RAY_USAGE_STATS_ENABLED": "0",
    # Despite its name, this is what makes Ray take 127.0.0.1 for the node's address on any system.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
}


def files(folder: Path) -> dict[Path, bytes]:
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def kill_a_worker(driver: subprocess.Popen[str], out: Path) -> None:
    """Waits until one of the driver's builds has finished shards, and kills the worker that runs it."""
    import psutil

    while driver.poll() is None:
        family = psutil.Process(driver.pid).children(recursive=True)
        for process in family:
            try:
                command = process.cmdline()
                if "--part" not in command:
                    continue
                part = command[command.index("--part") + 1].replace("/", "-of-")
                journal = (out / "tokenfeed.tmp" / f"part-{part}" / "journal.log").read_text()
                if journal.count("\n") < 3 or '{"done"' in journal:
                    continue
                process.suspend()
                worker = process.parent()
            except (OSError, psutil.Error):
                continue
            assert worker is not None and worker.name().startswith("ray::"), worker
            pids = {member.pid for member in family}
            sockets = [s for s in psutil.net_connections() if s.pid in pids and s.status == "LISTEN"]
            assert sockets and all(s.laddr and s.laddr.ip.endswith("127.0.0.1") for s in sockets), sockets
            worker.kill()
            print(f"killed the worker of part {part}; Ray had {len(sockets)} listeners, all on loopback")
            return
        time.sleep(0.002)
    sys.exit("the build ended before a worker could be killed")


def main() -> None:
    args = peers.parser(__doc__).parse_args()
    peers.continue_with("ray==2.61.0", "numpy", "psutil")
    with tempfile.TemporaryDirectory() as name:
        work = Path(name)
        source = work / "in.jsonl"
        source.write_bytes(peers.json_lines(peers.sample(args.text, 8_000_000)))

        def start(out: str) -> subprocess.Popen[str]:
            script = peers.ROOT / "examples" / "cluster" / "ray_build.py"
            ours = ["--parts", "4", "--address", "local", "--binary", str(args.binary.resolve())]
            theirs = [str(source), "--out", str(work / out), "--shard-tokens", "4000"]
            environment = os.environ | ALONE | {"RAY_TMPDIR": name}
            command = [sys.executable, str(script), *ours, "--", *theirs]
            return subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True)

        disturbed = start("disturbed")
        try:
            kill_a_worker(disturbed, work / "disturbed")
        finally:
            log = disturbed.communicate(timeout=300)[1]
        assert disturbed.returncode == 0 and "going on from an earlier run" in log, log
        calm = start("calm")
        log = calm.communicate(timeout=300)[1]
        assert calm.returncode == 0 and files(work / "disturbed") == files(work / "calm"), log
        peers.build(args.binary, source, "--out", work / "whole")
        assert peers.stored_documents(work / "disturbed") == peers.stored_documents(work / "whole")
        print("the part went on from its shards, and the dataset is that of an undisturbed build")

        with source.open("a") as lines:
            lines.write("broken\n")
        bad = start("bad")
        log = bad.communicate(timeout=300)[1]
        assert bad.returncode == 1 and "broken JSON" in log and "parts [4] failed" in log, log
        assert not (work / "bad" / "tokenfeed.json").exists()
        print("a bad line fails its part, and nothing is published")


if __name__ == "__main__":
    main()
