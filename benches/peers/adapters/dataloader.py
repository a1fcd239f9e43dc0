from collections.abc import Iterator
from typing import Any

import numpy as np
from torch.utils.data import DataLoader
from workload import Job, shuffled, widen, windows

TITLE = "PyTorch DataLoader"
HOW = "The same gather as its dataset, a sampler of whole batches, and no collation."
PACKAGES = ["torch"]
RESUMES = False
SETTINGS = [{"workers": workers} for workers in (0, 1, 2)]


class Sampler:
    def __init__(self, samples: int, job: Job) -> None:
        self.samples, self.job = samples, job

    def __iter__(self) -> Iterator[np.ndarray]:
        return shuffled(self.samples, self.job)


def arguments(job: Job) -> dict[str, Any]:
    """Rows stay u16 until they have left the workers, which is an eighth of the bytes to send."""
    samples = windows(job.tokens)
    return {
        "dataset": samples,
        "sampler": Sampler(len(samples), job),
        "batch_size": None,
        "collate_fn": np.asarray,
        "num_workers": job.settings["workers"],
    }


class Loader:
    def __init__(self, job: Job, state: None) -> None:
        self.batches = map(widen, DataLoader(**arguments(job)))
