"""An exact, fast, resumable data loader for training language models.

    loader = tokenfeed.Loader("train.toml", workers=2)
    for ids, targets in loader:
        ...
    state = loader.state_dict()

`Loader` shards, batches and prefetches by itself. `Dataset` indexes the same samples, for trainers that do
those things themselves. `build` makes shards, and `tokenfeed.torch` gives tensors. `tokenfeed.hf` and
`tokenfeed.lightning` serve those two trainers.
"""

from ._build import BuildSummary, build, build_files
from ._dataset import Dataset, Sample
from ._errors import (
    CheckpointError,
    DataError,
    DataWarning,
    Error,
    NotFoundError,
    OutOfRangeError,
    SettingError,
    UsageError,
)
from ._loader import Loader, SourceStats, Stats
from ._native import Batch, __version__, load_state, save_state
from ._settings import inspect
from ._update import Update

__all__ = [
    "Batch",
    "BuildSummary",
    "CheckpointError",
    "DataError",
    "DataWarning",
    "Dataset",
    "Error",
    "Loader",
    "NotFoundError",
    "OutOfRangeError",
    "Sample",
    "SettingError",
    "SourceStats",
    "Stats",
    "Update",
    "UsageError",
    "__version__",
    "build",
    "build_files",
    "inspect",
    "load_state",
    "save_state",
]
