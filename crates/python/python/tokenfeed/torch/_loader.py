"""The loader, with tensors and a process group."""

import contextlib
import threading
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist
import torch.utils.data
from torch.distributed.device_mesh import DeviceMesh

from .._errors import Error, SettingError
from .._loader import BaseLoader, State
from .._settings import Path, Target
from .._update import Update
from ._batch import Batch
from ._transfer import Transfer


class Loader(BaseLoader, torch.utils.data.IterableDataset[Batch]):
    """This rank's batches as tensors. It takes the place of both dataset and `DataLoader`.

    It is a `Stateful` for `torch.distributed.checkpoint`, and its state loads on any number of ranks.

    Args:
        process_group: The data-parallel group or dimension of a device mesh, which gives `rank` and
            `world_size`. The default is the whole job, once `torch.distributed` is initialised. Those two
            as keyword arguments overrule it.
        device: Where the tensors go. The next batch is copied while the current one is in use.
        pin_memory: Whether batches pass through pinned memory. The default is to, for a CUDA device.

    The other arguments are those of `tokenfeed.Loader`.
    """

    def __init__(
        self,
        target: Target | None = None,
        *,
        process_group: "dist.ProcessGroup | DeviceMesh | None" = None,
        device: torch.device | str | int | None = None,
        pin_memory: bool | None = None,
        resume: State | Path | None = None,
        allow_change: bool = False,
        output_dtype: object = "int64",
        **settings: Any,
    ) -> None:
        if isinstance(process_group, DeviceMesh):
            process_group = _group_of(process_group)
        settings |= _ranks(process_group, settings.get("rank"), settings.get("world_size"))
        super().__init__(
            target, resume=resume, allow_change=allow_change, output_dtype=output_dtype, **settings
        )
        self._group = process_group
        self._transfer = Transfer(device, pin_memory)
        # Batches that have been taken from the workers to be copied, and are not yet delivered.
        self._ahead: deque[_Staged] = deque()
        # The next step to deliver, if batches are copied. A signal handler may read it without the lock.
        self._step = self._cursor.step
        # Held while the cursor and the two above are out of step. A signal handler may take it again.
        self._lock = threading.RLock()

    @property
    def step(self) -> int:
        """The next step to deliver. A batch that is only copied ahead does not count."""
        cursor_step = self._cursor.step
        return self._step if self._transfer.is_needed else cursor_step

    def seek(self, step: int) -> None:
        with self._locked():
            super().seek(step)
            self._restart()

    def load_state_dict(self, state_dict: State, *, allow_change: bool = False) -> None:
        with self._locked():
            super().load_state_dict(state_dict, allow_change=allow_change)
            self._restart()

    def allowing_change(self) -> "_AllowingChange":
        """Stands for this loader in the state of one `dcp.load`, which then passes `allow_change=True`."""
        return _AllowingChange(self)

    def close(self) -> None:
        super().close()
        # Not `clear`, because another thread may be in the middle of a step.
        self._ahead = deque()

    def batch(self, step: int) -> Batch:
        """This rank's batch of any step, made on the calling thread. The loader does not move."""
        return self._transfer.finish(*self._transfer.start(Batch(self._batch(step))))

    def updates(self) -> Iterator[Update[Batch]]:
        """A loop that gives the batches of each update together; see `tokenfeed.Loader.updates`."""
        return self._updates(iter(self))

    def check_ranks(self) -> None:
        """Raises on every rank unless all have the same stream, batch shape and step.

        It is a collective, so all ranks of the group must call it. The loader itself never communicates.
        """
        if not _is_distributed():
            return
        seen: list[Any] = [None] * dist.get_world_size(self._group)
        own = f"stream_id {self.stream_id}, shape {self.shape} and step {self.step} of {self.steps}"
        dist.all_gather_object(seen, own, group=self._group)
        for rank, other in enumerate(seen):
            if other != seen[0]:
                raise SettingError(
                    f"rank {rank} has {other}, but rank 0 has {seen[0]}; give every rank the same data, "
                    "settings and state"
                )

    def __iter__(self) -> Iterator[Batch]:
        self._begin_loop()
        return _Iterator(self) if self._transfer.is_needed else map(Batch, self._cursor)

    def __next__(self) -> Batch:
        if not self._transfer.is_needed:
            return Batch(next(self._cursor))
        with self._locked():
            ahead = self._ahead
            current = self._stage(ahead, 0)
            if self._transfer.leaves_host and self._step + 1 != self.steps:
                # Start copying the next batch. If it has failed, the cursor raises again when it is due.
                with contextlib.suppress(Error):
                    self._stage(ahead, 1)
            batch = self._transfer.finish(*current)
            ahead.popleft()
            self._step = batch.step + 1
        return batch

    def _locked(self) -> contextlib.AbstractContextManager[bool]:
        # This fails in a forked child, where the lock may be held for ever.
        self._cursor.check()
        return self._lock

    def _restart(self) -> None:
        self._ahead, self._step = deque(), self._cursor.step

    def _stage(self, ahead: deque["_Staged"], index: int) -> tuple[Batch, torch.cuda.Event | None]:
        """Makes sure that the copy of the batch `index` steps ahead has started, and returns it.

        The batch is queued before its copy starts, so it is not lost if the device is out of memory.
        """
        if len(ahead) == index:
            ahead.append(_Staged(Batch(next(self._cursor))))
        staged = ahead[index]
        if staged.copy is None:
            staged.copy = self._transfer.start(staged.batch)
        return staged.copy


@dataclass(frozen=True)
class _AllowingChange:
    loader: Loader

    def state_dict(self) -> dict[str, Any]:
        return self.loader.state_dict()

    def load_state_dict(self, state_dict: State) -> None:
        self.loader.load_state_dict(state_dict, allow_change=True)


@dataclass
class _Staged:
    """A batch on the host, and its copy with the event that marks the copy's end."""

    batch: Batch
    copy: tuple[Batch, torch.cuda.Event | None] | None = None


class _Iterator(Iterator[Batch]):
    """An iterator over a loader that copies its batches.

    A generator would end for good at the first error, and could not go on after a seek. The loader itself
    cannot be the iterator, because `iter(loader)` raises once the stream has ended.
    """

    def __init__(self, loader: Loader) -> None:
        self._loader = loader

    def __next__(self) -> Batch:
        return next(self._loader)


def _is_distributed() -> bool:
    return dist.is_available() and dist.is_initialized()


def _group_of(mesh: DeviceMesh) -> "dist.ProcessGroup":
    if mesh.ndim != 1:
        raise SettingError(
            f"process_group: is a mesh of {mesh.ndim} dimensions; pass the data-parallel one, as in "
            'mesh["dp"], flattened first if there are several'
        )
    return mesh.get_group()


def _ranks(group: "dist.ProcessGroup | None", rank: int | None, world_size: int | None) -> dict[str, int]:
    if not _is_distributed():
        if group is not None:
            raise SettingError("process_group: torch.distributed is not initialised; call init_process_group")
        return {}
    if rank is None and world_size is None:
        if dist.get_rank(group) < 0:
            raise SettingError("process_group: this process is not in it; pass the group of its own replica")
        return {"rank": dist.get_rank(group), "world_size": dist.get_world_size(group)}
    if world_size is None or (rank is None and world_size != 1):
        raise SettingError(
            "rank and world_size: only one is given, so processes could get the same batches; give both, "
            "or neither to take them from the process group"
        )
    return {"rank": rank or 0}
