"""A cache on a file system whose locks exclude nobody, as between nodes under Lustre's `localflock`."""

import json
import subprocess
import sys

import pytest
from conftest import Cli


@pytest.mark.skipif(sys.platform != "linux", reason="it needs LD_PRELOAD")
@pytest.mark.parametrize("io", ["mmap", "read"])
def test_processes_that_all_get_the_lock_all_work_and_leave_one_entry(tmp_path, io):
    (tmp_path / "flock.c").write_text("int flock(int file, int operation) { return 0; }")
    subprocess.run(["cc", "-shared", "-fPIC", "-o", "flock.so", "flock.c"], cwd=tmp_path, check=True)
    rows = (json.dumps({"input_ids": list(range(row % 99, row % 99 + 50))}) for row in range(20_000))
    (tmp_path / "a.jsonl").write_text("\n".join(rows))
    cli, cache = Cli(tmp_path, "http://127.0.0.1"), tmp_path / "shared"
    flags = {"seq_len": 16, "steps": 200, "io": io}
    expected = cli.run("dump", "a.jsonl", **flags)

    cli.env["LD_PRELOAD"] = str(tmp_path / "flock.so")
    for process in [cli.start("dump", "a.jsonl", cache_dir=cache, **flags) for _ in range(4)]:
        status, out, errors = cli.finish(process)
        assert (status, out == expected) == (0, True) and "warn" not in errors.lower(), errors
    [lock] = cache.glob("*.lock")
    assert len(lock.read_text().splitlines()) > 1, "the lock file lists each builder"
    assert sorted(path.suffix for path in cache.iterdir()) == ["", ".lock", ".summary"]
