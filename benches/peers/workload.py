"""What every loader is asked to do, and the pieces that several adapters share."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

ROWS, SEQ_LEN, VOCAB_SIZE, SEED = 32, 1024, 50_257, 7
EOS, IGNORED = VOCAB_SIZE - 1, -100

Settings: TypeAlias = dict[str, Any]
Batches: TypeAlias = Iterator[tuple[Any, ...]]
"""Ids and targets, or in the packed recipe ids, labels and position ids."""


@dataclass
class Job:
    """One process's work. `crates/python/examples/peer.rs` takes the same fields."""

    kind: str
    """`prepare`, `time` or `take`."""
    tokens: str
    """The raw u16 tokens."""
    folder: str
    """The same tokens in the loader's own format, if it has one."""
    settings: Settings = field(default_factory=dict)
    rank: int = 0
    world_size: int = 1
    rendezvous: str | None = None
    """A new file, where the ranks of a job can meet."""
    resume: str | None = None
    """A saved state to start from."""
    seconds: float = 0
    """For `time`: how long each rate is measured."""
    steps: int = 0
    """For `take`: how many batches to take."""
    keep_from: int = 0
    out: str | None = None
    """For `take`: gets the arrays of each step from `keep_from` on, as raw int64."""
    save_at: int | None = None
    state: str | None = None
    """For `take`: gets the state after `save_at` batches."""

    packed: bool = False
    """Whether `tokens` is one of the `DocumentFiles`, for the packed recipe."""

    @property
    def rows(self) -> int:
        """This rank's part of the global batch."""
        return ROWS // self.world_size


class DocumentFiles(NamedTuple):
    tokens: Path
    """Raw u16 tokens. Each document ends with `EOS`."""
    mask: Path
    """A byte for each token, which is 1 if it is trained on."""
    ends: Path
    """An `.npy` file of where each document ends, for loaders that do not find that out themselves."""

    @classmethod
    def beside(cls, tokens: str | Path) -> Self:
        return cls(Path(tokens), Path(tokens).with_name("mask.bin"), Path(tokens).with_name("ends.npy"))


def mapped(path: str | Path) -> np.ndarray:
    """A plain array, because indexing an `np.memmap` is slower."""
    return np.asarray(np.memmap(path, np.uint16, "r"))


def windows(path: str | Path) -> np.ndarray:
    """Every sample, as a view of `[samples, SEQ_LEN + 1]`."""
    return sliding_window_view(mapped(path), SEQ_LEN + 1)[::SEQ_LEN]


def shuffled(samples: int, job: Job, batches: int = 1) -> Iterator[np.ndarray]:
    """This rank's sample numbers, for `batches` steps at a time, without end."""
    for epoch in count():
        order = np.random.default_rng([SEED, epoch]).permutation(samples)
        yield from order[job.rank :: job.world_size].reshape(-1, batches * job.rows)


def widen(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return rows[:, :-1].astype(np.int64), rows[:, 1:].astype(np.int64)
