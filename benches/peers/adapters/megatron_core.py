from typing import Any

import numpy as np
import torch
from megatron.core.datasets.blended_megatron_dataset_builder import BlendedMegatronDatasetBuilder
from megatron.core.datasets.gpt_dataset import GPTDataset, GPTDatasetConfig
from megatron.core.datasets.indexed_dataset import IndexedDatasetBuilder
from megatron.core.tokenizers.text.libraries.null_tokenizer import NullTokenizer
from torch.utils.data import DataLoader
from workload import ROWS, SEED, SEQ_LEN, VOCAB_SIZE, Batches, Job, mapped

TITLE = "Megatron-Core"
HOW = (
    "`GPTDataset` over one long document, with cached indexes and no attention mask, in a `DataLoader`. "
    "It resumes from `consumed_samples`, as Megatron-LM's sampler does."
)
PACKAGES = ["megatron-core", "torch"]
RESUMES = True
SETTINGS = [{"workers": workers} for workers in (0, 1, 2)]


def prepare(job: Job) -> None:
    tokens = mapped(job.tokens)
    builder = IndexedDatasetBuilder(f"{job.folder}/tokens.bin", dtype=np.uint16)
    builder.add_document(tokens, [len(tokens)])
    builder.finalize(f"{job.folder}/tokens.idx")
    dataset(job)  # Builds the indexes, and caches them.


def dataset(job: Job) -> GPTDataset:
    config = GPTDatasetConfig(
        random_seed=SEED,
        sequence_length=SEQ_LEN,
        blend=([f"{job.folder}/tokens"], None),
        split="1,0,0",
        path_to_cache=f"{job.folder}/cache",
        tokenizer=NullTokenizer(VOCAB_SIZE - 1),
        reset_position_ids=False,
        reset_attention_mask=False,
        eod_mask_loss=False,
        create_attention_mask=False,
    )
    return BlendedMegatronDatasetBuilder(GPTDataset, [None] * 3, lambda: True, config).build()[0]


def collate(samples: list[dict[str, torch.Tensor]]) -> list[torch.Tensor]:
    return [torch.stack([sample[key] for sample in samples]) for key in ("tokens", "labels")]


class Loader:
    def __init__(self, job: Job, state: Any) -> None:
        self.consumed_samples = state or 0
        self.batches = self.epochs(job)

    def epochs(self, job: Job) -> Batches:
        samples = dataset(job)
        while True:
            # The sampler is in Megatron-LM, not in the package. The dataset is shuffled already.
            starts = range(self.consumed_samples % len(samples) + job.rank * job.rows, len(samples), ROWS)
            sampler = (range(start, start + job.rows) for start in starts)
            workers = job.settings["workers"]
            for batch in DataLoader(samples, batch_sampler=sampler, collate_fn=collate, num_workers=workers):
                self.consumed_samples += ROWS
                yield batch

    def state(self) -> int:
        return self.consumed_samples
