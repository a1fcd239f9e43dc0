"""The batches that make one optimizer step on one rank."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Generic, Protocol, TypeVar


class _Batch(Protocol):
    @property
    def update(self) -> int: ...
    @property
    def ends_update(self) -> bool: ...
    @property
    def target_count(self) -> int: ...
    def state_dict(self) -> dict[str, Any]: ...


AnyBatch = TypeVar("AnyBatch", bound=_Batch)


@dataclass(frozen=True)
class Update(Generic[AnyBatch]):
    """This rank's batches of one update, in order. A loop over it gives them."""

    batches: list[AnyBatch]

    @property
    def update(self) -> int:
        """Its number. Updates count from 0, and go on counting across resumes."""
        return self.batches[0].update

    @property
    def target_count(self) -> int:
        """How many targets of all its batches are not ignored. It can be 0.

        Divide each batch's summed loss by it, so that every target has the same weight.
        """
        return sum(batch.target_count for batch in self.batches)

    def state_dict(self) -> dict[str, Any]:
        """The state just after this update, however far the loader has gone since."""
        return self.batches[-1].state_dict()

    def __iter__(self) -> Iterator[AnyBatch]:
        return iter(self.batches)

    def __len__(self) -> int:
        return len(self.batches)
