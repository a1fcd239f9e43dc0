"""`worker.py ADAPTER` imports one loader, then does each job in a process forked for it.

So every measurement starts afresh, and the imports are paid for once. A line of input is a JSON list of jobs
to run side by side, and a line of output is the list of their results.
"""

import atexit
import gc
import importlib
import json
import os
import pickle
import signal
import sys
import traceback
from contextlib import ExitStack, suppress
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryFile
from time import perf_counter
from types import ModuleType
from typing import IO, Any

import numpy as np
from workload import SEQ_LEN, Batches, Job

TIMEOUT_SECONDS = 300


def memory(root: int) -> int:
    """The anonymous and shared memory of a process and its descendants, each page counted once."""
    children: dict[int, list[int]] = {}
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            parent = int(stat.read_text().rpartition(")")[2].split()[1])
            children.setdefault(parent, []).append(int(stat.parent.name))
    total, tree = 0, [root]
    for pid in tree:
        tree += children.get(pid, [])
        with suppress(FileNotFoundError, ProcessLookupError):
            lines = Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines()
            total += sum(int(line.split()[1]) for line in lines if line.startswith(("Pss_Anon", "Pss_Shmem")))
    return total * 1024


def array(batch: Any) -> np.ndarray:
    return batch if isinstance(batch, np.ndarray) else batch.numpy()


def rate(batches: Batches, job: Job, seconds: float, read: bool) -> float:
    started = perf_counter()
    for steps, batch in enumerate(batches, 1):
        if read:
            for rows in batch:
                np.add.reduce(array(rows), None)
        if (elapsed := perf_counter() - started) >= seconds:
            return steps * job.rows * SEQ_LEN / elapsed
    raise RuntimeError("the batches came to an end")


def run(adapter: ModuleType, job: Job) -> dict[str, float]:
    if job.kind == "prepare":
        adapter.prepare(job)
        return {}
    if hasattr(adapter, "run"):
        return adapter.run(job)

    state = pickle.loads(Path(job.resume).read_bytes()) if job.resume else None
    # The parent is counted too, since it shares the imports' pages with this process.
    before, started = memory(os.getppid()), perf_counter()
    loader = adapter.PackedLoader(job) if job.packed else adapter.Loader(job, state)
    batch = next(loader.batches)
    result = {"first_seconds": perf_counter() - started}

    if job.kind == "time":
        rate(loader.batches, job, job.seconds / 2, read=False)  # Warms up, and empties any queue.
        result["rate"] = rate(loader.batches, job, job.seconds, read=False)
        result["read_rate"] = rate(loader.batches, job, job.seconds, read=True)
        return result | {"memory": memory(os.getppid()) - before}

    with open(job.out, "wb") as out:
        for step in range(job.steps):
            if step > 0:
                if step == job.save_at:
                    Path(job.state).write_bytes(pickle.dumps(loader.state()))
                batch = next(loader.batches)
            for rows in map(array, batch if step >= job.keep_from else ()):
                if (rows.dtype, rows.shape, rows.flags.c_contiguous) != (np.int64, (job.rows, SEQ_LEN), True):
                    raise TypeError(f"a batch of {rows.dtype}, shape {rows.shape} and strides {rows.strides}")
                out.write(rows.data)
    return result


def start(adapter: ModuleType, job: Job, reply: IO[str]) -> int:
    if pid := os.fork():
        return pid
    try:
        signal.alarm(TIMEOUT_SECONDS)
        known = set(sys.modules)
        result: dict[str, Any]
        try:
            result = run(adapter, job)
        except Exception:
            result = {"error": traceback.format_exc()}
        print(json.dumps(result | {"imported": sorted(set(sys.modules) - known)}), file=reply, flush=True)
        atexit._run_exitfuncs()  # Stops worker processes, and frees shared memory.
    finally:
        os._exit(0)


def finish(pid: int, reply: IO[str]) -> dict[str, Any]:
    status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    reply.seek(0)
    if not (line := reply.readline()):
        return {"error": f"the process ended with status {status}, and no result"}
    result = json.loads(line)
    # What a loader imports only when it is first used must not count in later jobs.
    for module in result.pop("imported"):
        with suppress(ImportError):
            importlib.import_module(module)
    return result


def main() -> None:
    # Whatever a loader prints goes to the log.
    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    adapter = importlib.import_module(f"adapters.{sys.argv[1]}")
    about = {
        "title": adapter.TITLE,
        "how": adapter.HOW,
        "versions": {package: version(package) for package in adapter.PACKAGES},
        "settings": adapter.SETTINGS,
        "prepares": hasattr(adapter, "prepare"),
        "resumes": adapter.RESUMES,
        "elastic": getattr(adapter, "ELASTIC", {}),
        "packed": getattr(adapter, "PACKED", None),
    }
    print(json.dumps(about), file=replies)
    for line in sys.stdin:
        gc.freeze()  # Or a collection in the child would copy the imports' pages, and count as the loader's.
        with ExitStack() as stack:
            jobs = [(Job(**fields), stack.enter_context(TemporaryFile("w+"))) for fields in json.loads(line)]
            running = [(start(adapter, job, reply), reply) for job, reply in jobs]
            print(json.dumps([finish(*child) for child in running]), file=replies)


if __name__ == "__main__":
    main()
