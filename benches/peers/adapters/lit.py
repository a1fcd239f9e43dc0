import os
from itertools import chain, repeat
from typing import Any

import numpy as np
from litdata import StreamingDataLoader, StreamingDataset, TokensLoader
from litdata.streaming import Cache
from workload import SEED, SEQ_LEN, Job, widen, windows

TITLE = "litdata"
HOW = "`StreamingDataset`, `TokensLoader` and `StreamingDataLoader` on local, uncompressed chunks."
PACKAGES = ["litdata", "torch"]
RESUMES = True
SETTINGS = [{"workers": workers} for workers in (0, 1, 2, 4)]


def prepare(job: Job) -> None:
    samples = windows(job.tokens)
    cache = Cache(job.folder, chunk_size=samples.size // 8, item_loader=TokensLoader())
    for number, sample in enumerate(samples):
        cache[number] = sample
    cache.done()
    cache.merge()


class Loader:
    def __init__(self, job: Job, state: Any) -> None:
        os.environ.update(GLOBAL_RANK=str(job.rank), WORLD_SIZE=str(job.world_size))
        # Several ranks always drop the last batch, and refuse a state that did not.
        dataset = StreamingDataset(
            job.folder, item_loader=TokensLoader(SEQ_LEN + 1), shuffle=True, seed=SEED, drop_last=True
        )
        loader = StreamingDataLoader(
            dataset, batch_size=job.rows, num_workers=job.settings["workers"], collate_fn=np.array
        )
        if state is not None:
            loader.load_state_dict(state)
        self.batches, self.state = map(widen, chain.from_iterable(repeat(loader))), loader.state_dict
