from typing import Any

from torchdata.stateful_dataloader import StatefulDataLoader
from workload import Job, widen

from . import dataloader

TITLE = "StatefulDataLoader"
HOW = "As `DataLoader`. It resumes by replaying that sampler, which deals each global batch to the ranks."
PACKAGES = ["torchdata", "torch"]
RESUMES = True
SETTINGS = dataloader.SETTINGS


class Loader:
    def __init__(self, job: Job, state: Any) -> None:
        loader = StatefulDataLoader(**dataloader.arguments(job))
        if state is not None:
            loader.load_state_dict(state)
        self.batches, self.state = map(widen, loader), loader.state_dict
