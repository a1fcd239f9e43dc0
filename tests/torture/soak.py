"""Long runs, whose heap, descriptors and maps are watched from outside."""

import json
import os
import time
from contextlib import suppress
from pathlib import Path

from support import counting

# Small batches and epochs, so that whatever leaks for each of them shows.
SEQ_LEN, BATCH_SIZE = 256, 4
SHARDS = 200
RUNS = {
    "maps": "web",
    "reads of more shards than may be open": "web --order partitioned --io read --max-open-shards 16",
    "maps of more shards than may be open": "web --order sequential --io mmap --max-open-shards 16",
    "a packed mixture with extras": "mix.toml --order block --block-size 64 --layout best-fit "
    "--extras position_ids,cu_seqlens,labels",
}
# What the second half of a run may add: the allocator's slack, and files that are just being swapped.
SLACK = {"KiB of heap": 512, "descriptors": 4, "maps": 4}


def run(box, random, args):
    config = ""
    for name, first in [("web", 100_000), ("code", 2_000_000)]:
        box.shards(name, counting(random, first, 1_000_000, 100), random.sample(range(1, 10**6), SHARDS - 1))
        config += f'[[source]]\nname = "{name}"\npath = "{name}"\n'
    (box / "mix.toml").write_text(config)
    steps = -(-int(args.tokens) // (SEQ_LEN * BATCH_SIZE))
    flags = f"--dtype u32 --eos-id 1 --seq-len {SEQ_LEN} --batch-size {BATCH_SIZE} --prefetch 4"
    lines = [f"{steps * SEQ_LEN * BATCH_SIZE} tokens each; the peaks of the first and the second half"]
    for name, target in RUNS.items():
        readings = watch(box.start(f"bench {target} {flags} --steps {steps} --json"), steps)
        assert len(readings) >= 20, "the run was too short to judge; raise --tokens"
        halves = readings[: len(readings) // 2], readings[len(readings) // 2 :]
        early, late = ([max(column) for column in zip(*half, strict=True)] for half in halves)
        peaks = list(zip(SLACK, early, late, strict=True))
        figures = ", ".join(f"{before} and {after} {unit}" for unit, before, after in peaks)
        lines.append(f"  {name}: {figures}")
        assert all(after <= before + SLACK[unit] for unit, before, after in peaks), lines[-1]
    return "\n".join(lines)


def watch(process, steps):
    proc, readings = Path(f"/proc/{process.pid}"), []
    while process.poll() is None:
        # It may end between two looks.
        with suppress(OSError, IndexError):
            heap = int((proc / "status").read_text().split("RssAnon:")[1].split()[0])
            readings.append((heap, len(os.listdir(proc / "fd")), (proc / "maps").read_bytes().count(b"\n")))
        time.sleep(0.005)
    output, errors = process.communicate()
    assert process.returncode == 0 and json.loads(output)["steps"] == steps, errors
    return readings
