"""`tokenfeed.Dataset`, with tensors."""

from typing import Any

import torch
import torch.utils.data

from .. import _dataset


class Dataset(_dataset.Dataset, torch.utils.data.Dataset[Any]):
    """A map-style dataset for `DataLoader`, with any number of workers. See `tokenfeed.Dataset`."""

    def __getitem__(self, index: int) -> Any:
        sample = super().__getitem__(index)
        if isinstance(sample, dict):
            return {name: torch.from_numpy(array) for name, array in sample.items()}
        return sample._make(map(torch.from_numpy, sample))
