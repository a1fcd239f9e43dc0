"""tokenfeed for PyTorch: tensors, ranks from a process group, and copies to a device.

loader = tokenfeed.torch.Loader("train.toml", device="cuda")
for ids, targets in loader:
    ...
"""

try:
    import torch as _torch  # noqa: F401
except ModuleNotFoundError as error:
    if error.name != "torch":
        raise
    raise ModuleNotFoundError(
        "tokenfeed.torch needs PyTorch; run `pip install torch`", name="torch"
    ) from None

from ._batch import Batch
from ._dataset import Dataset
from ._loader import Loader

__all__ = ["Batch", "Dataset", "Loader"]
