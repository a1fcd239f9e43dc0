"""Kills and a full disk, while checkpoints are saved and datasets are built."""

import json
import os
import shutil
import subprocess
import time
from collections import Counter
from contextlib import suppress

from support import counting, kill

FULL = "No space left on device"
BUILD = "build in.jsonl --shard-tokens 40000 --overwrite --out"


def run(box, random, args):
    (box / "disk").mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=8m", "none", box / "disk"]
    is_small = args.may_mount and subprocess.run(mount, capture_output=True).returncode == 0
    rounds = max(args.kills // 10, 1)
    try:
        saved = saves(box, random, rounds) if is_small else "SKIPPED the full disk: cannot mount one here"
        return f"{saved}; {builds(box, random, rounds, is_small)}"
    finally:
        if is_small:
            subprocess.run(["umount", box / "disk"], check=True)


def leave_room(box, room):
    """Fills the small disk until `room` bytes are free; None empties it again."""
    (box / "disk/ballast").unlink(missing_ok=True)
    if room is not None:
        with suppress(OSError), (box / "disk/ballast").open("wb") as ballast:
            os.posix_fallocate(ballast.fileno(), 0, shutil.disk_usage(box / "disk").free - room)


def saves(box, random, rounds):
    # With so many shards a checkpoint takes several pages, and a write can fail half way.
    box.shards("data", counting(random, 100_000, 6000, 50), range(10, 6000, 10))
    dump = "dump data --dtype u32 --seq-len 8 --batch-size 2 --steps"
    resume = f"{dump} 3 --checkpoint disk/c"
    kept = box.text(resume)
    for _ in range(rounds):
        before = (box / "disk/c").read_bytes()
        leave_room(box, random.randrange(len(before)) // 4096 * 4096)
        status, _, errors = box.attempt(resume)
        assert status == 1 and FULL in errors and "disk/c" in errors, errors
        assert (box / "disk/c").read_bytes() == before
        assert sorted(os.listdir(box / "disk")) == ["ballast", "c"]
        leave_room(box, None)
        kept += box.text(resume)
    assert kept == box.text(f"{dump} {3 * (rounds + 1)}")
    return f"{rounds} saves met a full disk and left the old checkpoint"


def files(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


def builds(box, random, rounds, is_small):
    """Replaces a dataset, through one mishap after another. Each must leave the old one or the new."""
    texts = [random.randbytes(random.randrange(600)).hex() for _ in range(1000)]
    (box / "in.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
    (box / "old.txt").write_text("old")
    old = [*b"old", 256]
    new = [token for text in texts if text for token in (*text.encode(), 256)]
    old, new = ("".join(f"{token}\n" for token in tokens) for tokens in (old, new))
    started = time.monotonic()
    box.text(f"{BUILD} whole")
    duration, whole, mishaps = time.monotonic() - started, files(box / "whole"), Counter()

    while mishaps["kills"] < rounds:
        shutil.rmtree(box / "disk/out", ignore_errors=True)
        box.text("build old.txt --out disk/out")
        for _ in range(3):
            if is_small and random.randrange(2):
                leave_room(box, random.randrange(len(new) // 4))
                status, _, errors = box.attempt(f"{BUILD} disk/out")
                assert status == 0 or (status == 1 and FULL in errors), errors
                leave_room(box, None)
                mishaps["full disks"] += status
            else:
                process = box.start(f"{BUILD} disk/out")
                time.sleep(random.uniform(0, duration) * random.random())
                mishaps["kills"] += kill(process)
            assert box.text("cat disk/out") in (old, new)
        mishaps["resumed"] += box.json(f"{BUILD} disk/out")["resumed_shards"] > 0
        assert files(box / "disk/out") == whole
        box.text("verify disk/out")
    return (
        f"builds met {mishaps['kills']} kills and {mishaps['full disks']} full disks, "
        f"went on from finished shards {mishaps['resumed']} times, and always ended with the same bytes"
    )
