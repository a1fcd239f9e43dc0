import contextlib
import json
import math
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest
from support import dump

import tokenfeed

pytest.importorskip("torch")


ROOT = Path(__file__).parents[3]


def launch(processes, *script, **options):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    launcher = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={processes}"]
    loopback = ["--master-addr=127.0.0.1", "--local-addr=127.0.0.1", f"--master-port={port}"]
    environment = os.environ | {
        "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
        "CUDA_VISIBLE_DEVICES": "",
        "OMP_NUM_THREADS": "1",
    }
    return subprocess.Popen([*launcher, *loopback, *map(str, script)], env=environment, **options)


def torchrun(processes, config, folder, kill_at=None):
    """Returns each step's rows, joined in rank order."""
    folder.mkdir(exist_ok=True)
    script = Path(__file__).with_name("distributed_job.py")
    job = launch(processes, script, config, folder, *([kill_at] if kill_at else []))
    deadline = time.monotonic() + 400
    try:
        while job.poll() is None and not (folder / "stalled").exists():
            assert time.monotonic() < deadline
            time.sleep(0.05)
    finally:
        was_running = job.poll() is None
        job.kill()
        for mark in list(folder.glob("pid-*")):
            if was_running:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(int(mark.name.removeprefix("pid-")), signal.SIGKILL)
            mark.unlink()
    assert job.wait() == (-signal.SIGKILL if kill_at else 0)
    (folder / "stalled").unlink(missing_ok=True)

    steps = {}
    for rank in range(processes):
        for line in (folder / f"samples-{processes}-{rank}.jsonl").read_text().splitlines():
            step, rows = json.loads(line)
            steps.setdefault(step, []).extend(rows)
    return steps


def test_a_job_killed_and_restarted_on_other_ranks_consumes_the_same_samples(mixture, tmp_path):
    mixture.write_text(mixture.read_text().replace("max_tokens = 1000", "max_tokens = 1920"))
    unbroken = torchrun(2, mixture, tmp_path / "unbroken")
    assert unbroken == {line["step"]: line["ids"] for line in dump(mixture, "--batch-size=8")}

    folder = tmp_path / "broken"
    runs = [torchrun(2, mixture, folder, 7), torchrun(4, mixture, folder, 18), torchrun(1, mixture, folder)]
    # Each restart goes back to the last checkpoint, and so repeats the steps whose work was lost.
    for run, steps in zip(runs, [range(8), range(5, 19), range(15, 30)], strict=True):
        assert run == {step: unbroken[step] for step in steps}
    assert (folder / "digest.json").read_text() == (tmp_path / "unbroken/digest.json").read_text()


def test_the_example_learns_and_resumes_on_other_ranks(tmp_path):
    tokenfeed.build((ROOT / "LICENSE-APACHE").read_text().split("\n\n"), tmp_path / "data")

    def losses(processes):
        script = [ROOT / "examples/torch/train.py", tmp_path / "data", tmp_path / "run"]
        with launch(processes, *script, "--steps=20", "--save-every=10", stdout=subprocess.PIPE) as job:
            try:
                output = job.communicate(timeout=400)[0]
            finally:
                job.terminate()
        assert job.returncode == 0
        return [float(line.split()[-1]) for line in output.splitlines() if line.startswith(b"step")]

    unbroken = losses(1)
    assert unbroken[1] < unbroken[0] < math.log(257)
    shutil.rmtree(tmp_path / "run/step-000000020")
    # Gradients are summed in another order, so the last digits may differ.
    assert losses(2) == pytest.approx(unbroken[1:], abs=1e-3)
