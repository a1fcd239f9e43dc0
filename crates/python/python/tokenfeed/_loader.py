"""The loader, and what its NumPy and PyTorch forms have in common."""

import json
import operator
import os
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NoReturn, TypeAlias, TypeVar

from . import _native
from ._errors import OutOfRangeError, SettingError, UsageError
from ._messages import Reporter
from ._settings import Path, Target, dtype_name, make_config

State: TypeAlias = Mapping[str, Any]
_Self = TypeVar("_Self", bound="BaseLoader")

_USE_A_DATASET = (
    "It shards, batches and prefetches by itself: loop over it directly, or give the DataLoader a "
    "tokenfeed.Dataset"
)


@dataclass(frozen=True)
class Stats:
    """What a loader has delivered and what it holds. The counts start again when a state is loaded."""

    batches: int
    """Batches delivered."""
    tokens: int
    """The ids in those batches, including padding."""
    wait_seconds: float
    """The total time that the loop has waited for them."""
    queue_depth: int
    """Batches that are filled and not yet delivered."""
    open_shards: int
    """Files and maps open now."""
    bytes_held: int
    """Bytes in batches: queued, spare, or still held by Python."""


def _count(name: str, value: int) -> int:
    """Checks that a step or an offset fits the native code's unsigned integer."""
    number = operator.index(value)
    if not 0 <= number < 2**64:
        raise OutOfRangeError(f"{name} {number} is out of range; {name}s are counted from 0")
    return number


def _refuse_data_loader_worker() -> None:
    """A loader that is made in a `DataLoader`'s worker would repeat data in every worker and epoch."""
    data = sys.modules.get("torch.utils.data")
    if data is not None and data.get_worker_info() is not None:
        raise UsageError(f"a Loader in a DataLoader's worker would repeat data. {_USE_A_DATASET}")


class BaseLoader:
    """What the NumPy loader and the PyTorch loader share: everything but the type of their batches."""

    def __init__(
        self,
        target: Target | None = None,
        *,
        resume: State | Path | None = None,
        allow_change: bool = False,
        output_dtype: object = "int64",
        **settings: Any,
    ) -> None:
        _refuse_data_loader_worker()
        if allow_change and resume is None:
            raise SettingError(
                "allow_change: belongs to one resume; pass it with resume= or to load_state_dict"
            )
        if isinstance(resume, str | os.PathLike):
            resume = _native.load_state(resume)
        self._config = make_config(target, settings, os.getcwd(), Reporter())
        self._dtype = dtype_name("output_dtype", output_dtype)
        self._stream = _native.Stream(self._config, self._dtype, resume, allow_change)
        self._cursor = _native.Cursor(self._stream)

    @property
    def step(self) -> int:
        """The next step to deliver, counted on across resumes."""
        return self._cursor.step

    @property
    def steps(self) -> int | None:
        """The steps of the whole run, those before a resume included; `None` if it is endless."""
        return self._stream.steps

    @property
    def shape(self) -> tuple[int, int]:
        """`(batch_size, seq_len)`."""
        return self._stream.shape

    @property
    def stream_id(self) -> str:
        """A digest of the data and the settings that shape the stream. Ranks of one job have the same."""
        return self._stream.stream_id

    def seek(self, step: int) -> None:
        """Makes `step` the next to deliver, in a time that does not depend on it."""
        self._cursor.seek(_count("step", step))

    def state_dict(self) -> dict[str, Any]:
        """The state after the batches delivered so far. Any rank's state resumes every rank.

        It raises `DataError` if a data file was overwritten, so that one of those batches may be wrong.
        """
        return self._stream.state_dict(self.step)

    def load_state_dict(self, state_dict: State, *, allow_change: bool = False) -> None:
        """Continues from a saved state. Existing iterators continue from there too.

        If the state is refused, nothing changes. `allow_change` also accepts new weights, sources added
        or removed, and shards excluded.
        """
        self._cursor.check()
        if state_dict is None:
            raise TypeError("the state is None; pass what state_dict() or load_state(path) returned")
        stream = _native.Stream(self._config, self._dtype, state_dict, allow_change)
        self._cursor.replace(stream)
        self._stream = stream

    def stats(self) -> Stats:
        """What it has delivered, and what it holds."""
        return Stats(*self._cursor.stats())

    def explain(self, step: int) -> list[dict[str, Any]]:
        """For each row of a step, its `source`, `epoch`, `shard`, `offset`, `documents` and `masked`."""
        rows: list[dict[str, Any]] = json.loads(self._stream.explain(_count("step", step)))
        return rows

    def find(self, shard: str, offset: int) -> list[dict[str, Any]]:
        """The `source`, `step`, `rank` and `row` that hold a token, in each epoch of the run."""
        hits: list[dict[str, Any]] = json.loads(self._stream.find(shard, _count("offset", offset)))
        return hits

    def plan(self) -> dict[str, Any]:
        """What the whole run takes from each source. It needs `epochs` or `max_tokens`."""
        plan: dict[str, Any] = json.loads(self._stream.plan())
        return plan

    def close(self) -> None:
        """Stops the workers now, not when the loader is collected. Batches stay valid."""
        self._cursor.close()

    def __enter__(self: _Self) -> _Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __len__(self) -> int:
        if self.steps is None:
            raise TypeError("the stream is endless, so it has no len(); set epochs or max_tokens")
        return self.steps

    def __bool__(self) -> bool:
        return True

    def __getitem__(self, index: object) -> NoReturn:
        raise TypeError(f"a Loader has no index. {_USE_A_DATASET}")

    def __reduce_ex__(self, protocol: object) -> NoReturn:
        raise UsageError(
            f"a Loader cannot be pickled or copied, since the copy would repeat data. {_USE_A_DATASET}. "
            "To keep its position, save state_dict()"
        )

    def __repr__(self) -> str:
        return f"{type(self).__name__}(shape={self.shape}, steps={self.steps})"

    def _batch(self, step: int) -> _native.Batch:
        self._cursor.check()
        return self._stream.batch(_count("step", step))

    def _begin_loop(self) -> None:
        if self._cursor.has_ended:
            raise UsageError(
                f"this Loader has already ended, after {self.steps} steps; call seek(0) for the same batches "
                "again, or raise epochs or max_tokens for new ones"
            )


class Loader(BaseLoader):
    """This rank's batches as NumPy arrays, which worker threads fill ahead.

    Args:
        target: A `.toml` config, or one source: a path, an array of tokens, or a list of them.
        resume: A `state_dict`, or the path of a checkpoint file, to go on from.
        allow_change: Lets that resume accept new weights, sources added or removed, and shards excluded.
        output_dtype: `int64`, `int32` or `uint32`.
        **settings: The config file's keys, which override it. `source` and `phase` are lists of dicts.

    A new loop goes on where the last one stopped. After an error the loader stays before the failed step,
    and raises it again until `seek` or `load_state_dict`.
    """

    def __iter__(self) -> Iterator[_native.Batch]:
        self._begin_loop()
        return self._cursor

    def __next__(self) -> _native.Batch:
        return next(self._cursor)

    def batch(self, step: int) -> _native.Batch:
        """This rank's batch of any step, made on the calling thread. The loader does not move."""
        return self._batch(step)
