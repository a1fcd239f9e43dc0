"""Hands each whole job to `crates/python/examples/peer.rs`, in place of a `Loader`."""

import json
import os
import subprocess
from dataclasses import asdict

from workload import SEED, SEQ_LEN, Job

from . import tokenfeed_numpy

TITLE = "tokenfeed, Rust"
HOW = "`Loader::open` on the raw file, in the `global` order."
PACKAGES = ["tokenfeed"]
RESUMES = True
SETTINGS = tokenfeed_numpy.SETTINGS


def run(job: Job) -> dict[str, float]:
    fields = asdict(job) | job.settings | {"rows": job.rows, "seq_len": SEQ_LEN, "seed": SEED}
    command = [os.environ["TOKENFEED_RUST_PEER"], json.dumps(fields)]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
