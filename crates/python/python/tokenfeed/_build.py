"""Shards from any iterable of texts or ids."""

import logging
import operator
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._errors import DataError, SettingError
from ._settings import Path, dtype_name

_log = logging.getLogger("tokenfeed")


@dataclass(frozen=True)
class BuildSummary:
    """What a build added, work from before an interruption included."""

    shards: int
    tokens: int
    """Padding included."""
    documents: int
    empty_documents: int
    """Left out for having no tokens."""
    bad_records: int
    """Left out under `skip_bad`."""
    truncated_documents: int
    """Cut to `row_len`."""
    truncated_tokens: int
    resumed_shards: int
    """Already finished by an earlier run."""
    dtype: str


def build(
    documents: Iterable[Any],
    out: Path,
    *,
    tokenizer: Path | None = None,
    column: str | None = None,
    mask: str | None = None,
    eos_id: int | None = None,
    eos_count: int = 1,
    bos_id: int | None = None,
    strip: bool = False,
    skip_bad: bool = False,
    token_limit: int | None = None,
    row_len: int | None = None,
    shard_tokens: int | None = None,
    out_dtype: object = None,
    out_format: str = "npy",
    append: bool = False,
    overwrite: bool = False,
    threads: int | None = None,
    progress: Callable[[int, int], object] | None = None,
) -> BuildSummary:
    """Stores documents as shards in the folder `out`, as `tokenfeed build` does files.

    A build that stops leaves the folder's dataset as it was. The same call with the same documents then
    goes on from the last whole shard.

    Args:
        documents: Each is a text, a sequence or array of ids, or a mapping such as a Hugging Face row.
        tokenizer: `bytes` (the default), a `tokenizer.json`, or a Hugging Face model's name.
        column: The key of a mapping's text or ids. The default is `text`, or else `input_ids`.
        mask: The key of its loss mask: ones and zeros, or unshifted labels. The default is `labels`, where
            there is one beside ids; `none` stores no mask.
        eos_count: How many end tokens follow each text; 0 for none. Ids are stored as they are.
        progress: Called with the documents and tokens stored so far, at most ten times a second.

    The other options are the command's flags of the same names.
    """
    if isinstance(documents, str | bytes | os.PathLike | Mapping):
        raise TypeError(
            f"documents is one {type(documents).__name__}; pass an iterable of texts, ids or rows, "
            "or build from files with the `tokenfeed build` command"
        )
    options = {
        "tokenizer": None if tokenizer is None else os.fspath(tokenizer),
        "eos_id": _whole("eos_id", eos_id, 32),
        "eos_count": _whole("eos_count", eos_count, 32),
        "bos_id": _whole("bos_id", bos_id, 32),
        "strip": bool(strip),
        "skip_bad": bool(skip_bad),
        "token_limit": _whole("token_limit", token_limit),
        "row_len": _whole("row_len", row_len),
        "shard_tokens": _whole("shard_tokens", shard_tokens),
        "out_dtype": None if out_dtype is None else dtype_name("out_dtype", out_dtype),
        "out_format": out_format,
        "append": bool(append),
        "overwrite": bool(overwrite),
        "threads": _whole("threads", threads),
    }
    reader = _Reader(iter(documents), column, mask, skip_bad)
    fields = _native.build(iter(reader), out, options, progress or (lambda *_: None), _log.warning)
    fields["bad_records"] += reader.skipped
    return BuildSummary(**fields)


def _whole(key: str, value: Any, bits: int = 64) -> int | None:
    if value is None:
        return None
    try:
        number = int(value) if isinstance(value, float) and value.is_integer() else operator.index(value)
    except TypeError:
        number = -1
    if not 0 <= number < 2**bits:
        raise SettingError(f"{key}: is {value!r}; give a whole number from 0 to {2**bits - 1}")
    return number


@dataclass
class _Reader:
    """Gives each document as a string, or as ids and a mask."""

    _SHOWN = 100

    documents: Iterator[Any]
    column: str | None
    mask: str | None
    skip_bad: bool
    skipped: int = 0

    def __iter__(self) -> Iterator[str | tuple[NDArray[np.int64], NDArray[np.int64] | None]]:
        for number, item in enumerate(self.documents, 1):
            try:
                document = self._document(item)
            except SettingError:
                raise
            except ValueError as cause:
                if not self.skip_bad:
                    raise DataError(
                        f"document {number}: {cause}; fix it, or pass skip_bad=True to leave bad records out"
                    ) from None
                self.skipped += 1
                if self.skipped <= self._SHOWN:
                    _log.warning("left out document %d: %s", number, cause)
            else:
                yield document

    def _document(self, item: Any) -> str | tuple[NDArray[np.int64], NDArray[np.int64] | None]:
        row: Mapping[str, Any] = {}
        column = self.column
        if isinstance(item, Mapping):
            row, column = item, column or ("text" if "text" in item else "input_ids")
            item = _field(row, column, "column")
        if isinstance(item, str):
            if self.mask not in (None, "none"):
                raise SettingError("mask: has a value for each id, but the documents are text; set column")
            if not item.isascii():
                item.encode()  # Fails on a lone surrogate.
            return item
        mask = self.mask or ("labels" if "labels" in row and column != "labels" else "none")
        return _integers(item), None if mask == "none" else _integers(_field(row, mask, "mask"), "biu")


def _field(row: Mapping[str, Any], key: str, setting: str) -> Any:
    if key not in row:
        raise ValueError(f"it has no {key!r}, only {list(row)[:20]} ({setting} chooses the key)")
    return row[key]


def _integers(values: Any, kinds: str = "iu") -> NDArray[np.int64]:
    array = np.asarray(values)
    if array.ndim == 0:
        raise ValueError(f"it is a single {type(values).__name__}, not a text or a sequence of ids")
    if array.ndim > 1 or (array.size and array.dtype.kind not in kinds):
        raise ValueError(f"it holds {array.dtype} in {array.ndim} dimensions, not a sequence of integers")
    if array.dtype.kind == "u" and array.size and array.max() >= 2**63:
        raise ValueError(f"it holds {array.max()}, which is too large for an id")
    return np.require(array, np.int64, ["C", "A"])
