from typing import Any

import grain
import numpy as np
from workload import ROWS, SEED, Job, widen, windows

TITLE = "Grain"
HOW = (
    "It shuffles and batches sample numbers, and NumPy gathers them from the raw file, which is faster than "
    "a source of samples. Exactness is that of its `ElasticIterator`."
)
PACKAGES = ["grain"]
RESUMES = True
ELASTIC = {"elastic": True}
SETTINGS = [
    {"elastic": False, "workers": 0, "threads": 0},
    {"elastic": True, "workers": 0, "threads": 0},
    {"elastic": False, "workers": 0, "threads": 1},
    {"elastic": False, "workers": 2, "threads": 0},
]


class Gather:
    """Reads this rank's part of a global batch. A worker process maps the file for itself."""

    def __init__(self, job: Job) -> None:
        self.job, self.samples = job, windows(job.tokens)

    def __reduce__(self) -> tuple[type, tuple[Job]]:
        return Gather, (self.job,)

    def __call__(self, numbers: list[int]) -> np.ndarray:
        return self.samples[numbers[self.job.rank :: self.job.world_size]]


class Loader:
    def __init__(self, job: Job, state: Any) -> None:
        gather, workers = Gather(job), job.settings["workers"]
        steps = (
            grain.MapDataset.range(len(gather.samples)).shuffle(SEED).repeat().batch(ROWS, batch_fn=gather)
        )
        threads = grain.ReadOptions(
            job.settings["threads"], prefetch_buffer_size=16 * job.settings["threads"]
        )
        processes = grain.MultiprocessingOptions(workers, per_worker_buffer_size=16) if workers else None
        if job.settings["elastic"]:
            iterator = grain.experimental.ElasticIterator(
                steps, 1, grain.sharding.NoSharding(), read_options=threads, multiprocessing_options=processes
            )
            self.batches = (widen(rows[0]) for rows in iterator)
        else:
            dataset = steps.to_iter_dataset(threads)
            iterator = iter(dataset.mp_prefetch(processes) if processes else dataset)
            self.batches = map(widen, iterator)
        if state is not None:
            iterator.set_state(state)
        self.state = iterator.get_state
