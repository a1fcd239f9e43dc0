"""A batch of tensors."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import torch

from .. import _native
from .._errors import SettingError
from ._model_inputs import model_inputs


class Batch:
    """One step's tensors on one rank. `ids, targets = batch` unpacks it.

    It has the fields of `tokenfeed.Batch`, and an extra is `None` unless it is listed in `extras`. On the
    CPU the tensors are the loader's own memory, not copies. They may be kept and written to.
    """

    __slots__ = ("_host", "_tensors")

    def __init__(self, host: _native.Batch, tensors: dict[str, torch.Tensor] | None = None) -> None:
        self._host = host
        self._tensors = tensors or {name: torch.from_numpy(array) for name, array in host.arrays().items()}

    @property
    def ids(self) -> torch.Tensor:
        return self._tensors["ids"]

    @property
    def targets(self) -> torch.Tensor:
        return self._tensors["targets"]

    @property
    def position_ids(self) -> torch.Tensor | None:
        return self._tensors.get("position_ids")

    @property
    def segment_ids(self) -> torch.Tensor | None:
        return self._tensors.get("segment_ids")

    @property
    def labels(self) -> torch.Tensor | None:
        return self._tensors.get("labels")

    @property
    def loss_mask(self) -> torch.Tensor | None:
        return self._tensors.get("loss_mask")

    @property
    def cu_seqlens(self) -> torch.Tensor | None:
        return self._tensors.get("cu_seqlens")

    @property
    def source_ids(self) -> torch.Tensor | None:
        return self._tensors.get("source_ids")

    if not TYPE_CHECKING:
        # Makes every extra an attribute; the properties above only add a type. Type checkers must not see
        # this, or they would accept any misspelt attribute.
        def __getattr__(self, name: str) -> torch.Tensor | None:
            if name not in _native.EXTRAS:
                raise AttributeError(f"'Batch' object has no attribute {name!r}")
            return self._tensors.get(name)

    @property
    def max_seqlen(self) -> int | None:
        return self._host.max_seqlen

    @property
    def step(self) -> int:
        return self._host.step

    @property
    def update(self) -> int:
        return self._host.update

    @property
    def ends_update(self) -> bool:
        return self._host.ends_update

    @property
    def position(self) -> int:
        return self._host.position

    @property
    def shape(self) -> tuple[int, int]:
        return self._host.shape

    @property
    def sources(self) -> list[str | None]:
        return self._host.sources

    @property
    def ignore_index(self) -> int:
        return self._host.ignore_index

    @property
    def target_count(self) -> int:
        """How many targets are not ignored. They are counted on the host, so this never waits for a GPU."""
        return self._host.target_count

    def tensors(self) -> dict[str, torch.Tensor]:
        """The ids, the targets and the listed extras, by name."""
        return dict(self._tensors)

    def model_inputs(
        self, *, target_count: int | torch.Tensor | None = None, flatten: bool = False
    ) -> dict[str, Any]:
        """Keyword arguments that give a Hugging Face causal model the loss of the documents one by one.

        Args:
            target_count: What to divide the summed loss by, such as the whole update's count. The default
                is this batch's own.
            flatten: Joins the rows into one, as the kernels of linear attention want it. Under `sdpa` or
                `eager` attention, that takes a mask of the joined length squared.
        """
        if self.position_ids is None:
            raise SettingError(
                'extras: lacks position_ids, which model_inputs() needs; pass extras=["position_ids"]'
            )
        return model_inputs(self._host, self._tensors, target_count, flatten)

    def state_dict(self) -> dict[str, Any]:
        """The state just after this batch, however far the loader has gone since."""
        return self._host.state_dict()

    def to(self, device: torch.device | str | int, non_blocking: bool = False) -> "Batch":
        """The same batch on `device`."""
        return self._map(lambda tensor: tensor.to(device, non_blocking=non_blocking))

    def pin_memory(self) -> "Batch":
        """A copy in pinned memory, which PyTorch does not reuse until transfers from it are done."""
        return self._map(torch.Tensor.pin_memory)

    def __iter__(self) -> Iterator[torch.Tensor]:
        return iter((self._tensors["ids"], self._tensors["targets"]))

    def __repr__(self) -> str:
        return f"Batch(step={self.step}, shape={self.shape}, device={self.ids.device})"

    def _map(self, change: Callable[[torch.Tensor], torch.Tensor]) -> "Batch":
        return Batch(self._host, {name: change(tensor) for name, tensor in self._tensors.items()})
