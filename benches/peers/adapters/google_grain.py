from typing import Any

import grain
import numpy as np
from workload import IGNORED, ROWS, SEED, SEQ_LEN, DocumentFiles, Job, mapped, widen, windows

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
PACKED = {
    "how": "It shuffles document numbers, NumPy makes each one's ids and labels, and "
    "`BestFitPackIterDataset` packs them.",
    "settings": [{"workers": workers, "bins": bins} for workers in (0, 2) for bins in (32, 256)],
}


class Gather:
    """Reads this rank's part of a global batch. A worker process maps the file for itself."""

    def __init__(self, job: Job) -> None:
        self.job, self.samples = job, windows(job.tokens)

    def __reduce__(self) -> tuple[type, tuple[Job]]:
        return Gather, (self.job,)

    def __call__(self, numbers: list[int]) -> np.ndarray:
        return self.samples[numbers[self.job.rank :: self.job.world_size]]


class ReadDocument:
    """Gives a document's ids and labels. A worker process maps the files for itself."""

    def __init__(self, files: DocumentFiles) -> None:
        self.files, self.tokens, self.edges = files, mapped(files.tokens), [0, *np.load(files.ends).tolist()]
        self.mask = np.asarray(np.memmap(files.mask, bool, "r"))

    def __reduce__(self) -> tuple[type, tuple[DocumentFiles]]:
        return ReadDocument, (self.files,)

    def __call__(self, number: int) -> dict[str, np.ndarray]:
        span = slice(self.edges[number], self.edges[number + 1])
        ids = self.tokens[span].astype(np.int64)
        return {"ids": ids, "labels": np.where(self.mask[span], ids, IGNORED)}


def in_processes(workers: int) -> grain.MultiprocessingOptions | None:
    return grain.MultiprocessingOptions(workers, per_worker_buffer_size=16) if workers else None


class Loader:
    def __init__(self, job: Job, state: Any) -> None:
        gather, workers = Gather(job), job.settings["workers"]
        steps = (
            grain.MapDataset.range(len(gather.samples)).shuffle(SEED).repeat().batch(ROWS, batch_fn=gather)
        )
        threads = grain.ReadOptions(
            job.settings["threads"], prefetch_buffer_size=16 * job.settings["threads"]
        )
        processes = in_processes(workers)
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


class PackedLoader:
    def __init__(self, job: Job) -> None:
        read = ReadDocument(DocumentFiles.beside(job.tokens))
        documents = grain.MapDataset.range(len(read.edges) - 1).shuffle(SEED).repeat().map(read)
        steps = grain.experimental.BestFitPackIterDataset(
            documents.to_iter_dataset(grain.ReadOptions(0, prefetch_buffer_size=0)),
            length_struct={"ids": SEQ_LEN, "labels": SEQ_LEN},
            num_packing_bins=job.settings["bins"],
            meta_features=["labels"],
            padding_struct={"ids": 0, "labels": IGNORED},
        ).batch(ROWS)
        processes = in_processes(job.settings["workers"])
        self.batches = (
            (step["ids"], step["labels"], step["ids_positions"].astype(np.int64))
            for step in (steps.mp_prefetch(processes) if processes else steps)
        )
