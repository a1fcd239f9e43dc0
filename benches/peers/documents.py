"""The documents of the packed recipe, and the proof that a loader's rows are made of them."""

from pathlib import Path

import numpy as np
from corpus import keys
from numpy.lib.stride_tricks import sliding_window_view
from workload import EOS, IGNORED, ROWS, SEED, SEQ_LEN, DocumentFiles, mapped

DOCUMENTS, MEDIAN_LENGTH = 1 << 17, 400
SHORTEST = 5
"""Four random tokens tell which document it is, and the end token follows."""


class Documents:
    """Random documents of log-normal length that each fit in a row. The second half of each is trained on."""

    def __init__(self, home: Path) -> None:
        self.folder = home / f"{DOCUMENTS}-documents"
        self.files = DocumentFiles.beside(self.folder / "tokens.bin")
        if not self.files.ends.exists():
            self.write()
        self.tokens, self.mask = mapped(self.files.tokens), np.fromfile(self.files.mask, np.uint8)
        ends = np.load(self.files.ends)
        starts = np.concatenate([[0], ends[:-1]])
        first_fours = keys(sliding_window_view(self.tokens, 4)[starts]).tolist()
        self.spans = dict(zip(first_fours, map(slice, starts.tolist(), ends.tolist()), strict=True))

    def write(self) -> None:
        random = np.random.default_rng(SEED)
        lengths = random.lognormal(np.log(MEDIAN_LENGTH), 1, DOCUMENTS).astype(int).clip(SHORTEST, SEQ_LEN)
        ends = lengths.cumsum()
        tokens = random.integers(0, EOS, ends[-1], np.uint16)
        tokens[ends - 1] = EOS
        self.folder.mkdir(parents=True, exist_ok=True)
        tokens.tofile(self.files.tokens)
        halves = np.stack([lengths // 2, lengths - lengths // 2], axis=1).ravel()
        np.tile(np.array([0, 1], np.uint8), DOCUMENTS).repeat(halves).tofile(self.files.mask)
        np.save(self.files.ends, ends)

    def padding(self, path: str) -> float:
        """The share of padding in a file of batches. The rest must be whole, distinct documents."""
        batches = np.fromfile(path, np.int64).reshape(-1, 3, ROWS, SEQ_LEN)
        rows = batches.swapaxes(1, 2).reshape(-1, 3, SEQ_LEN)
        spans = [span for row in rows for span in self.documents_in(*row)]
        if len({span.start for span in spans}) < len(spans):
            raise ValueError("a document came twice")
        return 1 - sum(span.stop - span.start for span in spans) / (len(rows) * SEQ_LEN)

    def documents_in(self, ids: np.ndarray, labels: np.ndarray, positions: np.ndarray) -> list[slice]:
        found, at = [], 0
        while at + SHORTEST <= SEQ_LEN and (span := self.spans.get(int(keys(ids[at : at + 4].astype("u2"))))):
            tokens = self.tokens[span].astype(np.int64)
            expected = [tokens, np.where(self.mask[span], tokens, IGNORED), np.arange(len(tokens))]
            if not np.array_equal([row[at : at + len(tokens)] for row in (ids, labels, positions)], expected):
                raise ValueError("a document has the wrong ids, labels or positions")
            found.append(span)
            at += len(tokens)
        if not found or ids[at:].any() or (labels[at:] != IGNORED).any():
            raise ValueError("a row is not documents and then padding")
        return found
