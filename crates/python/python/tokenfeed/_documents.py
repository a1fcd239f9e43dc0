"""Turns the items that `build` is given into texts, into ids with a mask, or into records in JSON."""

import functools
import logging
import os
from collections.abc import Callable, Iterator, Mapping, Sized
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._errors import DataError, SettingError
from ._records import Records

_log = logging.getLogger("tokenfeed")
_SHOWN_RECORDS = 100

Integers: TypeAlias = NDArray[np.int64]
Document: TypeAlias = str | bytes | tuple[Integers, Integers | None, list[str]]
"""A text; JSON; or ids, their mask, and the names of the default masks that it was made of."""


@dataclass
class Documents:
    items: Iterator[Any]
    column: str | None
    mask: str | None
    skip_bad: bool
    warn: Callable[[str], object]
    records: Records
    skipped: int = 0
    _first_masks: list[str] | None = None
    """The default masks of the first document of ids."""
    _has_warned: bool = False

    def __iter__(self) -> Iterator[Document | None]:
        """`None` stands for an item that is left out, so that the later ones keep their numbers."""
        for number, item in enumerate(self.items, 1):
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
                if self.skipped <= _SHOWN_RECORDS:
                    _log.warning("left out document %d: %s", number, cause)
                yield None
            else:
                yield document

    def _document(self, item: Any) -> Document:
        if self.records.are_needed or self.records.is_one(item):
            return self.records.json(item)
        row: Mapping[str, Any] = {}
        column = self.column or "input_ids"
        if isinstance(item, Mapping):
            row, column = item, self.column or ("text" if "text" in item else "input_ids")
            item = _field(row, column, "column")
        if isinstance(item, str):
            return self._text(item, row)
        if isinstance(item, os.PathLike):
            raise ValueError("it is a path, not a text (tokenfeed.build_files reads files)")
        ids = _integers(item)
        if "seq_lengths" in row and not self._has_warned:
            self._has_warned = True
            self.warn(
                "by seq_lengths the rows hold several documents, but each is stored as one, so they attend "
                "to each other; load the dataset's Arrow or Parquet files, or build from before packing"
            )
        if self.mask:
            return ids, None if self.mask == "none" else _flags(_field(row, self.mask, "mask")), []
        names = _default_masks(column, _sequence_keys(row))
        if self._first_masks is not None and names != self._first_masks:
            raise ValueError(
                f"it has the masks {names}, but earlier documents have {self._first_masks} "
                '(mask="none" ignores masks)'
            )
        mask = _native.combine_masks(ids, {name: _flags(row[name]) for name in names}) if names else None
        self._first_masks = names
        return ids, mask, names

    def _text(self, text: str, row: Mapping[str, Any]) -> str:
        if self.mask not in (None, "none"):
            raise SettingError("mask: has a value for each id, but the documents are text; set column")
        if not text.isascii():
            text.encode()  # Fails on a lone surrogate.
        if not self._has_warned and not self.column and row.get("input_ids") is not None:
            self._has_warned = True
            unused = " and ".join(["input_ids", *_default_masks("input_ids", _sequence_keys(row))])
            self.warn(
                f"the rows have {unused} beside their text, but only the text is stored, with no mask; pass "
                'column="input_ids" to store the ids, or column="text" if the text is meant',
            )
        return text


@functools.lru_cache(maxsize=64)
def _default_masks(column: str, keys: tuple[str, ...]) -> list[str]:
    return _native.default_masks(column, keys)


def _sequence_keys(row: Mapping[str, Any]) -> tuple[str, ...]:
    """A single value is no mask: under `labels`, it is a class."""
    return tuple(
        key
        for key, value in row.items()
        if isinstance(key, str)
        and isinstance(value, Sized)
        and not isinstance(value, str | bytes | Mapping)
        and getattr(value, "ndim", 1) > 0
    )


def _field(row: Mapping[str, Any], key: str, setting: str) -> Any:
    if key not in row:
        raise ValueError(f"it has no {key!r}, only {list(row)[:20]} ({setting} chooses the key)")
    return row[key]


def _flags(values: Any) -> Integers:
    array = np.asarray(values)
    # Some tools write a mask as 1.0 and 0.0.
    if array.dtype.kind == "b" or (array.dtype.kind == "f" and np.isin(array, (0, 1)).all()):
        array = array.astype(np.int64)
    return _integers(array if array.ndim else values)


def _integers(values: Any) -> Integers:
    array = np.asarray(values)
    if array.ndim == 0:
        raise ValueError(f"it is a single {type(values).__name__}, not a text or a sequence of ids")
    if array.ndim > 1 or (array.size and array.dtype.kind not in "iu"):
        raise ValueError(f"it holds {array.dtype} in {array.ndim} dimensions, not a sequence of integers")
    if array.dtype.kind == "u" and array.size and array.max() >= 2**63:
        raise ValueError(f"it holds {array.max()}, which is too large for an id")
    return np.require(array, np.int64, ["C", "A"])
