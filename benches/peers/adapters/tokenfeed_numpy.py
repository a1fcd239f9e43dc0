from typing import Any

from workload import EOS, SEED, SEQ_LEN, DocumentFiles, Job, Settings

import tokenfeed

TITLE = "tokenfeed, Python"
HOW = "`tokenfeed.Loader` on the raw file, in the `global` order."
PACKAGES = ["tokenfeed"]
RESUMES = True
SETTINGS = [{"workers": workers} for workers in (0, 1, 2)]
PACKED = {"how": '`layout="best-fit"`, with `eos_id`, `mask` and `extras`.', "settings": SETTINGS}


def common_settings(job: Job) -> Settings:
    return {"dtype": "u16", "seq_len": SEQ_LEN, "batch_size": job.rows, "seed": SEED} | job.settings


class Loader:
    loader_class: Any = tokenfeed.Loader

    def __init__(self, job: Job, state: Any) -> None:
        loader = self.loader_class(
            job.tokens, rank=job.rank, world_size=job.world_size, resume=state, **common_settings(job)
        )
        self.batches, self.state = iter(loader), loader.state_dict


class PackedLoader:
    loader_class: Any = tokenfeed.Loader

    def __init__(self, job: Job) -> None:
        loader = self.loader_class(
            job.tokens,
            layout="best-fit",
            eos_id=EOS,
            mask=str(DocumentFiles.beside(job.tokens).mask),
            extras=["labels", "position_ids"],
            cache_dir=job.folder,
            **common_settings(job),
        )
        self.batches = ((batch.ids, batch.labels, batch.position_ids) for batch in loader)
