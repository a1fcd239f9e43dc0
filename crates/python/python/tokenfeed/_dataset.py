"""Random access to a stream's samples, for trainers that shard and batch by themselves."""

import operator
import os
from collections import deque
from itertools import pairwise
from typing import Any, NamedTuple

from numpy.typing import NDArray

from . import _native
from ._errors import DataError, OutOfRangeError
from ._messages import Reporter
from ._settings import Outline, Target, dtype_name, make_config


class Sample(NamedTuple):
    """One row. PyTorch's default collation stacks each field."""

    ids: NDArray[Any]
    targets: NDArray[Any]


class Dataset:
    """The rows of a stream: `dataset[i]` is the `i`-th that the `Loader`s of all ranks deliver.

    It takes a `Loader`'s target and settings. Its length is the stream's, over all ranks, or one epoch if
    that is endless. It has no threads, works in a forked child, and can be pickled.

    Args:
        as_dict: Gives `{"input_ids", "targets"}` and the `extras` that a single row has, as Hugging Face's
            `Trainer` wants them, in place of a `Sample`.
    """

    def __init__(
        self,
        target: Target | None = None,
        *,
        as_dict: bool = False,
        output_dtype: object = "int64",
        **settings: Any,
    ) -> None:
        self._arguments = (target, settings, os.getcwd(), Reporter())
        self._dtype = dtype_name("output_dtype", output_dtype)
        self._as_dict = as_dict
        config = make_config(*self._arguments)
        stream = self._open(config)
        self._stream: _native.Stream | None = stream
        self._stream_id = stream.stream_id
        self._length = stream.epoch_samples if stream.steps is None else stream.steps
        # One entry for each read that is in progress: the id of the process that started it.
        self._reads: list[int] = []
        # The last rows that were read. It is `None` if their order does not matter.
        self._recent = deque[int](maxlen=16) if Outline.of(config).has_phases else None

    @property
    def stream_id(self) -> str:
        """A digest of the data and the settings that shape the stream; a `Loader`'s is the same."""
        return self._stream_id

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, index: int) -> Any:
        position = operator.index(index)
        if not -self._length <= position < self._length:
            raise OutOfRangeError(f"sample {position} is out of range: the dataset has {self._length}")
        self._check_order(position % self._length)
        process = os.getpid()
        # If this process was forked during another thread's read, the stream's locks may be held for ever.
        forked_during_a_read = any(reader != process for reader in self._reads[:1])
        if self._stream is None or forked_during_a_read:
            self._stream, self._reads = self._open_again(), []
        reads = self._reads
        reads.append(process)
        try:
            arrays = self._stream.batch(position % self._length).arrays()
        finally:
            reads.pop()
        if not self._as_dict:
            return Sample(arrays["ids"][0], arrays["targets"][0])
        # This one describes a whole batch, and cannot be stacked with those of other rows.
        arrays.pop("cu_seqlens", None)
        # With `...`, the row of a one-dimensional array is still an array, and not a NumPy scalar.
        return {"input_ids" if name == "ids" else name: array[0, ...] for name, array in arrays.items()}

    def __getstate__(self) -> dict[str, Any]:
        # The copy opens the data at its first read, where a DataLoader passes an error on to the trainer.
        return {**vars(self), "_stream": None, "_reads": []}

    def __repr__(self) -> str:
        return f"Dataset(samples={self._length})"

    def _check_order(self, row: int) -> None:
        """Workers and ranks skip rows, and a new epoch goes back once. Only a shuffle goes far back often."""
        if (recent := self._recent) is None:
            return
        recent.append(row)
        far = self._length / 100
        if sum(0 < later < earlier - far for earlier, later in pairwise(recent.copy())) >= 5:
            self._recent = None
            self._arguments[3].warn(
                "this Dataset has phases and is read out of order, which mixes them all together; it is "
                "shuffled already, so read it in order, or use tokenfeed.hf.Trainer or a Loader"
            )

    def _open(self, config: _native.Config) -> _native.Stream:
        return _native.Stream(config.by_sample(), self._dtype, None, False)

    def _open_again(self) -> _native.Stream:
        stream = self._open(make_config(*self._arguments))
        if stream.stream_id != self._stream_id:
            raise DataError(
                f"the data or config file changed after this Dataset was made: its stream_id was "
                f"{self._stream_id} and is now {stream.stream_id}; restore it, or make a new Dataset"
            )
        return stream
