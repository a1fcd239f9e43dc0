"""The tokens, and the proof that a loader's batches are made of them."""

from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from workload import ROWS, SEED, SEQ_LEN, VOCAB_SIZE, mapped

SPACING = 256


def keys(fours: np.ndarray) -> np.ndarray:
    """Four random tokens as one number, which in practice tells their place."""
    return np.ascontiguousarray(fours).view(np.uint64)[..., 0]


class Corpus:
    """Random tokens for an epoch of `steps`, and one more for the last target."""

    def __init__(self, home: Path, steps: int) -> None:
        self.steps, self.folder = steps, home / f"{steps}-steps"
        self.path = self.folder / "raw" / "tokens.bin"
        size = steps * ROWS * SEQ_LEN + 1
        if not self.path.exists() or self.path.stat().st_size != 2 * size:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            np.random.default_rng(SEED).integers(0, VOCAB_SIZE, size, np.uint16).tofile(self.path)
        self.fours = sliding_window_view(mapped(self.path), 4)
        self.windows = sliding_window_view(mapped(self.path), SEQ_LEN + 1)

    @cached_property
    def landmarks(self) -> tuple[np.ndarray, np.ndarray]:
        """The sorted keys of evenly spaced places, and those places."""
        found = keys(self.fours[::SPACING])
        order = found.argsort()
        return found[order], order * SPACING

    def locate(self, path: str, rows: int) -> np.ndarray:
        """The offset of each row in a file of batches, as `[steps, rows]`. It fails unless all are real."""
        ids, targets = np.fromfile(path, np.int64).reshape(-1, 2, rows, SEQ_LEN).swapaxes(0, 1)
        known, places = self.landmarks
        seen = keys(sliding_window_view(ids.astype(np.uint16), 4, axis=-1)[:, :, :SPACING])
        nearest = known.searchsorted(seen).clip(max=len(known) - 1)
        column = (known[nearest] == seen).argmax(axis=-1, keepdims=True)
        offsets = (places[np.take_along_axis(nearest, column, -1)] - column)[..., 0]
        expected = self.windows[offsets.clip(0, len(self.windows) - 1)]
        if not np.array_equal(ids, expected[..., :-1]):
            raise ValueError("the ids are not windows of the tokens")
        if not np.array_equal(targets, expected[..., 1:]):
            raise ValueError("the targets are not the tokens after the ids")
        return offsets
