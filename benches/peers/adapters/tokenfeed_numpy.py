from typing import Any

from workload import SEED, SEQ_LEN, Job

import tokenfeed

TITLE = "tokenfeed, Python"
HOW = "`tokenfeed.Loader` on the raw file, in the `global` order."
PACKAGES = ["tokenfeed"]
RESUMES = True
SETTINGS = [{"workers": workers} for workers in (0, 1, 2)]


class Loader:
    loader_class: Any = tokenfeed.Loader

    def __init__(self, job: Job, state: Any) -> None:
        loader = self.loader_class(
            job.tokens,
            dtype="u16",
            seq_len=SEQ_LEN,
            batch_size=job.rows,
            seed=SEED,
            rank=job.rank,
            world_size=job.world_size,
            resume=state,
            **job.settings,
        )
        self.batches, self.state = iter(loader), loader.state_dict
