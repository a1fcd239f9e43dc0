"""The loader, and what its NumPy and PyTorch forms have in common."""

import contextlib
import json
import operator
import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NoReturn, TypeAlias, TypeVar

from . import _native
from ._errors import Error, OutOfRangeError, SettingError, UsageError
from ._messages import Reporter
from ._settings import Path, Target, dtype_name, make_config
from ._update import AnyBatch, Update

State: TypeAlias = Mapping[str, Any]
_Self = TypeVar("_Self", bound="BaseLoader")

_USE_A_DATASET = (
    "It shards, batches and prefetches by itself: loop over it directly, or give the DataLoader a "
    "tokenfeed.Dataset"
)


@dataclass(frozen=True)
class SourceStats:
    """What one source has given, over all ranks and resumes."""

    rows: int
    """Its rows that were delivered."""
    tokens: int
    """The ids in those rows, including padding."""
    epochs: float
    """How many passes over it the run has made. Skipped rows count here."""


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
    sources: dict[str, SourceStats] = field(default_factory=dict, hash=False)
    """By name. Unlike the counts above, these are of the whole run."""


def _count(name: str, value: int) -> int:
    """Checks that a step or an offset fits the native code's unsigned integer."""
    number = operator.index(value)
    if not 0 <= number < 2**64:
        raise OutOfRangeError(f"{name} {number} is out of range; {name}s are counted from 0")
    return number


def _name(tokenizer: Path | None) -> str | None:
    return None if tokenizer is None else os.fspath(tokenizer)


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
    def update_count(self) -> int | None:
        """The same for its updates."""
        return self._stream.update_count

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
        return self._state_at(self.step)

    def _state_at(self, step: int) -> dict[str, Any]:
        """For the adapters of trainers, which take batches before they train on them."""
        return self._stream.state_dict(step)

    def load_state_dict(self, state_dict: State, *, allow_change: bool = False) -> None:
        """Continues from a saved state. Existing iterators continue from there too.

        If the state is refused, nothing changes. `allow_change` also accepts a change such as new weights,
        sources, bans or `seq_len`.
        """
        self._cursor.check()
        if state_dict is None:
            raise TypeError("the state is None; pass what state_dict() or load_state(path) returned")
        stream = _native.Stream(self._config, self._dtype, state_dict, allow_change)
        self._cursor.replace(stream)
        self._stream = stream

    def stats(self) -> Stats:
        """What it has delivered, and what it holds."""
        sources = json.loads(self._stream.source_stats(self.step))
        by_name = {of["name"]: SourceStats(of["rows"], of["tokens"], of["epochs"]) for of in sources}
        return Stats(*self._cursor.stats(), sources=by_name)

    def explain(
        self,
        step: int | None = None,
        *,
        update: int | None = None,
        all_ranks: bool = False,
        tokenizer: Path | None = None,
    ) -> list[dict[str, Any]]:
        """For each row of a step or an update: its `source`, `shard`, `offset`, `documents`, `text` and more.

        `tokenizer` is needed only for the text of data that keeps no copy of its own.
        """
        name, number = ("step", step) if update is None else ("update", update)
        if number is None or (step is not None and update is not None):
            raise TypeError("explain takes either a step or an update")
        text = self._stream.explain(_count(name, number), update is not None, all_ranks, _name(tokenizer))
        rows: list[dict[str, Any]] = json.loads(text)
        return rows

    def document(
        self, number: int, *, source: str | None = None, tokenizer: Path | None = None
    ) -> dict[str, Any]:
        """The `tokens`, `text`, `file`, `record` and `fields` of a document that `explain` has numbered."""
        text = self._stream.document(_count("document", number), source, _name(tokenizer))
        document: dict[str, Any] = json.loads(text)
        return document

    def find_document(self, number: int, *, source: str | None = None) -> dict[str, Any]:
        """The rows that hold any of a document, as `hits` and `skipped`. Each hit says if it was `seen`."""
        return self._with_seen(json.loads(self._stream.find_document(_count("document", number), source)))

    def find_text(
        self, passages: str | Iterable[str], *, source: str | None = None, tokenizer: Path | None = None
    ) -> list[dict[str, Any]]:
        """Each place where a passage stands: its `query`, `document` and origin, with `hits` and `skipped`.

        It reads all the data once, for any number of passages. Each should have eight words or more.
        """
        passages = [passages] if isinstance(passages, str) else list(passages)
        matches = json.loads(self._stream.find_text(passages, source, _name(tokenizer)))
        return [self._with_seen(match) for match in matches]

    def _with_seen(self, found: dict[str, Any]) -> dict[str, Any]:
        return found | {"hits": [hit | {"seen": hit["step"] < self.step} for hit in found["hits"]]}

    def find(self, shard: str, offset: int) -> list[dict[str, Any]]:
        """The `source`, `update`, `step`, `rank` and `row` that hold a token, in each epoch of the run."""
        hits: list[dict[str, Any]] = json.loads(self._stream.find(shard, _count("offset", offset)))
        return hits

    def find_skipped(self, shard: str, offset: int) -> list[dict[str, Any]]:
        """The `source`, `epoch` and `position` of each row that holds a token and is skipped."""
        rows: list[dict[str, Any]] = json.loads(self._stream.find_skipped(shard, _count("offset", offset)))
        return rows

    def plan(self, *, scan: bool = False) -> dict[str, Any]:
        """What the whole run takes from each source. The run must have an end.

        With `scan` it reads the data, where counting `trained_tokens` takes that.
        """
        plan: dict[str, Any] = json.loads(self._stream.plan(scan))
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

    def _updates(self, batches: Iterator[AnyBatch]) -> Iterator[Update[AnyBatch]]:
        """Groups `batches`, which must be an iterator over this loader."""
        while True:
            first_step, taken = self.step, list[AnyBatch]()
            try:
                while not (taken and taken[-1].ends_update):
                    taken.append(next(batches))
            except StopIteration:
                return
            except BaseException:
                # Batches that were never handed over must not count in the state.
                with contextlib.suppress(Error):
                    if self.step != first_step:
                        self.seek(first_step)
                raise
            yield Update(taken)

    def _begin_loop(self) -> None:
        if self._stream.is_validation:
            if self.step > 0:
                self.seek(0)
        elif self._cursor.has_ended:
            raise UsageError(
                f"this Loader has already ended, after {self.steps} steps; call seek(0) for the same batches "
                "again, or raise epochs or max_tokens for new ones"
            )


class Loader(BaseLoader):
    """This rank's batches as NumPy arrays, which worker threads fill ahead.

    Args:
        target: A `.toml` config, or one source: a path, an array of tokens, or a list of them.
        resume: A `state_dict`, or the path of a checkpoint file, to go on from.
        allow_change: Lets that resume accept a change such as new weights, sources, bans or `seq_len`.
        output_dtype: `int64`, `int32` or `uint32`.
        **settings: The config file's keys, which override it. `source`, `phase` and `skip` are lists of
            dicts.

    A new loop goes on where the last one stopped, but with `split="validation"` it starts from the first
    batch. After an error the loader stays before the failed step, and raises it again until `seek` or
    `load_state_dict`.
    """

    def __iter__(self) -> Iterator[_native.Batch]:
        self._begin_loop()
        return self._cursor

    def __next__(self) -> _native.Batch:
        return next(self._cursor)

    def updates(self) -> Iterator[Update[_native.Batch]]:
        """A loop that gives the batches of each update together.

        If it is interrupted or fails inside an update, the loader goes back to that update's first batch.
        """
        return self._updates(iter(self))

    def batch(self, step: int) -> _native.Batch:
        """This rank's batch of any step, made on the calling thread. The loader does not move."""
        return self._batch(step)
