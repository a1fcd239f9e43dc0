import os
from itertools import chain, repeat
from typing import Any

import numpy as np
import torch.distributed
from streaming import MDSWriter, StreamingDataLoader, StreamingDataset
from workload import SEED, Job, widen, windows

TITLE = "Mosaic streaming"
HOW = "`StreamingDataset` and `StreamingDataLoader` on local, uncompressed shards, with one canonical node."
PACKAGES = ["mosaicml-streaming", "torch"]
RESUMES = True
SETTINGS = [{"workers": workers, "predownload": ahead} for workers in (0, 2) for ahead in (256, 4096)]


def prepare(job: Job) -> None:
    with MDSWriter(out=job.folder, columns={"tokens": "bytes"}) as writer:
        for sample in windows(job.tokens):
            writer.write({"tokens": sample.tobytes()})


def collate(samples: list[dict[str, bytes]]) -> dict[str, np.ndarray]:
    joined = b"".join(sample["tokens"] for sample in samples)
    return {"rows": np.frombuffer(joined, np.uint16).reshape(len(samples), -1)}


class Loader:
    def __init__(self, job: Job, state: Any) -> None:
        rank, ranks = str(job.rank), str(job.world_size)
        os.environ.update(RANK=rank, LOCAL_RANK=rank, WORLD_SIZE=ranks, LOCAL_WORLD_SIZE=ranks)
        if job.world_size > 1:
            torch.distributed.init_process_group(
                "gloo", f"file://{job.rendezvous}", rank=job.rank, world_size=job.world_size
            )
        dataset = StreamingDataset(
            local=job.folder,
            batch_size=job.rows,
            shuffle=True,
            shuffle_seed=SEED,
            num_canonical_nodes=1,
            predownload=job.settings["predownload"],
        )
        loader = StreamingDataLoader(
            dataset, batch_size=job.rows, num_workers=job.settings["workers"], collate_fn=collate
        )
        if state is not None:
            loader.load_state_dict(state)
        self.batches = (widen(batch["rows"]) for batch in chain.from_iterable(repeat(loader)))
        self.state = loader.state_dict
