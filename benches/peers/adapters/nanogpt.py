import numpy as np
import torch
from workload import SEED, SEQ_LEN, Batches, Job, mapped

TITLE = "nanoGPT-style loop"
HOW = "Slices a map at random offsets, row by row, and stacks tensors. nanoGPT reopens the map each step."
PACKAGES = ["torch"]
RESUMES = False
SETTINGS = [{"reopen": True}, {"reopen": False}]


class Loader:
    def __init__(self, job: Job, state: None) -> None:
        self.batches = batches(job)


def batches(job: Job) -> Batches:
    torch.manual_seed(SEED + job.rank)
    tokens = mapped(job.tokens)

    def rows(starts: list[int]) -> torch.Tensor:
        return torch.stack([torch.from_numpy(tokens[at : at + SEQ_LEN].astype(np.int64)) for at in starts])

    while True:
        if job.settings["reopen"]:
            tokens = mapped(job.tokens)
        starts = torch.randint(len(tokens) - SEQ_LEN, (job.rows,))
        yield rows(starts.tolist()), rows((starts + 1).tolist())
