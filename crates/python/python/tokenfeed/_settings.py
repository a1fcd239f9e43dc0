"""Turns a target and keyword arguments into the library's config.

The library checks the keys and values, as it does a file's. This module only spells Python's own values
(paths, arrays, NumPy's numbers and types) in a way that it can read.
"""

import json
import math
import operator
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._errors import NotFoundError, SettingError
from ._messages import Reporter


class SupportsArray(Protocol):
    def __array__(self) -> NDArray[Any]: ...


Path: TypeAlias = str | os.PathLike[str]
Target: TypeAlias = Path | SupportsArray | Sequence[Path | SupportsArray] | Sequence[int]
"""A `.toml` config, or one source: a path, an array of tokens, or a list of paths and arrays."""


def make_config(
    target: Target | None, settings: Mapping[str, Any], folder: str, reporter: Reporter
) -> _native.Config:
    """Relative paths start from `folder`. A setting of `None` counts as not given."""
    given = {key: value for key, value in settings.items() if value is not None}
    file = None
    if isinstance(target, str | os.PathLike) and _is_config(os.fsdecode(target)):
        file = os.path.join(folder, os.path.expanduser(target))
        if not os.path.lexists(file):
            raise NotFoundError(f"{file}: no such config file; check the path")
    elif target is not None:
        for key in given.keys() & {"path", "source"}:
            raise SettingError(
                f"{key}: is given beside the data in the first argument; give only one of them"
            )
        given["path"] = target
    elif not given.keys() & {"path", "source"}:
        raise SettingError(
            "no data is given; pass a .toml config, a path, an array of tokens or source=[...]"
        )
    encoder = _Encoder()
    overrides = json.dumps(encoder.value("", given))
    return _native.Config(file, overrides, encoder.parts, folder, reporter)


@dataclass(frozen=True)
class Outline:
    """A few of the settings, whether they came from a file or from keyword arguments."""

    batch_size: int | None
    global_batch_size: int | None
    extras: list[str]
    source_count: int
    has_end: bool
    has_holdout: bool
    has_phases: bool

    @classmethod
    def of(cls, config: _native.Config) -> "Outline":
        return cls(**json.loads(config.outline()))


def outline(target: Target | None, settings: Mapping[str, Any]) -> Outline:
    """`settings` may have a loader's other arguments too."""
    keys = {key: value for key, value in settings.items() if key not in ("output_dtype", "pin_memory")}
    return Outline.of(make_config(target, keys, os.getcwd(), Reporter()))


def inspect(
    target: Target | Mapping[str, Any] | None = None, *, scan: bool = False, **settings: Any
) -> dict[str, Any]:
    """Describes data, a config or a checkpoint, as `tokenfeed inspect --json` does.

    For data it counts shards, tokens, documents and samples. With `scan` it reads every token, and adds
    `vocab_size` and the targets that count. A checkpoint is given as its file or as a `state_dict`.
    """
    if isinstance(target, str | os.PathLike) and _native.is_checkpoint(target):
        target = _native.load_state(target)
    if isinstance(target, Mapping):
        report = _native.inspect_state(target)
    else:
        report = make_config(target, settings, os.getcwd(), Reporter()).inspect(scan)
    summary: dict[str, Any] = json.loads(report)
    return summary


def dtype_name(key: str, dtype: object) -> str:
    """Takes the library's names, and NumPy's and PyTorch's types."""
    if isinstance(dtype, str):
        return dtype
    if type(dtype).__module__ == "torch":
        return str(dtype).removeprefix("torch.")
    if isinstance(dtype, type | np.dtype) and np.dtype(dtype).isnative:
        return str(np.dtype(dtype).name)
    raise SettingError(f"{key}: is {dtype!r}; give a little-endian integer type, such as numpy.int32")


def _is_config(path: str) -> bool:
    return path.lower().endswith(".toml") and not re.search(r"://|^\s*\w+:/", path)


def _is_utf8(text: str) -> bool:
    """Python represents the bytes of a file name that are not UTF-8 as surrogates."""
    return text.isascii() or not any("\ud800" <= letter <= "\udfff" for letter in text)


class _Encoder:
    """Converts settings to values that JSON can hold.

    An array of tokens, or a path that is not UTF-8, goes into `parts`. Its path becomes a NUL followed by
    its index there.
    """

    def __init__(self) -> None:
        self.parts: list[tuple[NDArray[np.uint8], str, int | None] | str] = []

    def value(self, key: str, value: Any) -> Any:
        if key == "path":
            return self._paths(value)
        if key == "dtype":
            return dtype_name(key, value)
        if key == "exclude_documents" and isinstance(value, np.ndarray | range):
            value = np.ravel(value).tolist()
        if isinstance(value, np.bool_):
            return bool(value)
        if isinstance(value, bool):
            return value
        if isinstance(value, str | os.PathLike):
            text = os.fsdecode(value)
            if not _is_utf8(text):
                raise SettingError(f"{key}: {text!r} is not valid Unicode; rename it")
            return text
        if isinstance(value, float | np.floating):
            return float(value) if math.isfinite(value) else str(value)
        if isinstance(value, Mapping):
            # The keys of a phase's weights are names of sources, and one may be called "path".
            return {
                str(name): self.value(f"weights.{name}" if key == "weights" else name, item)
                for name, item in value.items()
                if item is not None
            }
        if isinstance(value, Sequence | set | frozenset) and not isinstance(value, bytes | range):
            return [self.value(key, item) for item in value]
        try:
            number = operator.index(value)
        except TypeError:
            kind = type(value).__name__
            raise SettingError(f"{key}: is of type {kind}; give what a config file would hold") from None
        # The library reads the settings as TOML values, whose integers stop at 2**63.
        return number if abs(number) < 2**63 else str(number)

    def _paths(self, value: Any) -> list[str]:
        is_list = isinstance(value, Sequence) and not isinstance(value, str | bytes)
        is_list_of_tokens = is_list and len(value) > 0 and isinstance(value[0], int | np.integer)
        if is_list and not is_list_of_tokens:
            return [self._path(item) for item in value]
        return [self._path(value)]

    def _path(self, value: Any) -> str:
        if isinstance(value, str | bytes | os.PathLike):
            path = os.fsdecode(value)
            if "\0" in path:
                raise SettingError("path: holds a NUL; pass tokens in memory as a NumPy array, not as bytes")
            if _is_utf8(path):
                return path
            self.parts.append(path)
        else:
            self.parts.append(_tokens(value))
        return f"\0{len(self.parts) - 1}"


def _tokens(value: Any) -> tuple[NDArray[np.uint8], str, int | None]:
    """An array's bytes, type and row width. It is copied only if it is not contiguous or little-endian."""
    try:
        array = np.asarray(value)
    except (TypeError, ValueError) as cause:
        raise SettingError(f"path: is not a path or an array of tokens: {cause}") from cause
    if array.dtype.kind not in "iu" or array.ndim not in (1, 2):
        raise SettingError(
            f"path: this {type(value).__name__} holds {array.dtype} in {array.ndim} dimensions; give a path, "
            "or integers in one dimension, or in two for rows"
        )
    array = np.ascontiguousarray(array, array.dtype.newbyteorder("<"))
    return array.reshape(-1).view(np.uint8), array.dtype.name, array.shape[1] if array.ndim == 2 else None
