"""Shards from files, or from any iterable of texts, chats or ids."""

import datetime
import json
import logging
import operator
import os
import sys
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from . import _native
from ._documents import Documents
from ._errors import DataWarning, SettingError
from ._records import Records, is_arrow_table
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
    trained_tokens: int | None = None
    """The targets that count: all tokens but padding, masked ones, and the first of each document or row.
    `None` if the first release, which did not count them, began the build."""
    untrained_documents: int | None = None
    """Documents or rows with no such target."""
    bos_id: int | None = None
    eos_id: int | None = None
    warnings: tuple[str, ...] = ()
    """The message of each `DataWarning` that the build gave."""
    spelt_special_tokens: int = 0
    """The special tokens that texts or messages spelt out."""
    example: tuple[tuple[str, bool], ...] = ()
    """The first chat that this run stored, in parts: each a text, and whether that is trained on."""


def build(
    documents: Iterable[Any],
    out: Path,
    *,
    tokenizer: Path | None = None,
    column: str | None = None,
    mask: str | None = None,
    keep: str | Sequence[str] | None = None,
    chat: bool = False,
    train_on: str | None = None,
    chat_template: Path | None = None,
    chat_date: str | datetime.date | None = None,
    chat_vars: Mapping[str, object] | None = None,
    eos_id: int | str | None = None,
    eos_count: int = 1,
    bos_id: int | str | None = None,
    special_tokens: str | None = None,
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
    """Stores documents as shards in the folder `out`.

    A build that stops leaves the folder's dataset as it was. The same call with the same documents then
    goes on from the last whole shard.

    Args:
        documents: Each is a text, a sequence or array of ids, or a mapping such as a Hugging Face row.
        tokenizer: `bytes` (the default), a `tokenizer.json`, or a Hugging Face model's name.
        column: The key of a mapping's text or ids. The default is `text`, or else `input_ids`.
        mask: The key of its loss mask: ones and zeros, or unshifted labels. By default `labels`,
            `attention_mask`, `completion_mask`, `assistant_masks` and `loss_mask` apply together, where a
            mapping has them beside ids; `none` stores no mask.
        keep: The keys of a mapping to store with each document's origin.
        chat: Renders each mapping with the model's chat template, and trains on what the assistant says.
        train_on: `assistant` (the default), `last` for only its last turn, or `all` for every token.
        chat_template: A file with the Jinja template, in place of the tokenizer's.
        chat_date: The date for a template that prints one. The default is today.
        chat_vars: Variables for the template, such as `{"enable_thinking": False}`.
        eos_id: The token after each text, as an id or a text such as `"</s>"`.
        bos_id: The token before each text: an id, a text, `"auto"` for the tokenizer's own, or `"none"`.
        eos_count: How many end tokens follow each text; 0 for none. Ids are stored as they are.
        progress: Called with the documents and tokens stored so far, at most ten times a second.

    The other options are the command's flags of the same names.
    """
    if isinstance(documents, str | bytes | os.PathLike | Mapping):
        raise TypeError(
            f"documents is one {type(documents).__name__}; pass an iterable of texts, ids or rows, "
            "or read files with tokenfeed.build_files"
        )
    options, reporter = _options(locals()), _Reporter()
    records = Records(column, mask, _paths(keep), chat, is_arrow_table(documents))
    reader = Documents(iter(documents), column, mask, skip_bad, reporter.warn, records)
    if records.are_needed:
        options |= {"column": column, "mask": _paths(mask)}
    fields = _native.build(iter(reader), out, options, progress, _log.warning, reporter.warn)
    fields["bad_records"] += reader.skipped
    return BuildSummary(**fields, warnings=tuple(reporter.messages))


def build_files(
    inputs: Path | Iterable[Path],
    out: Path,
    *,
    tokenizer: Path | None = None,
    input_format: str | None = None,
    column: str | None = None,
    split: str = "file",
    dtype: object = None,
    format: str | None = None,
    mask: Path | Sequence[Path] | None = None,
    range: str | None = None,
    exclude: Path | Sequence[Path] | None = None,
    keep: str | Sequence[str] | None = None,
    chat: bool = False,
    train_on: str | None = None,
    chat_template: Path | None = None,
    chat_date: str | datetime.date | None = None,
    chat_vars: Mapping[str, object] | None = None,
    eos_id: int | str | None = None,
    eos_count: int = 1,
    bos_id: int | str | None = None,
    special_tokens: str | None = None,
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
    """Stores the text, chats or ids in files as shards in the folder `out`, as `tokenfeed build` does.

    Args:
        inputs: A file, a folder, a glob or a URL, or several of them.

    The options are those of `build`, and the command's flags of the same names.
    """
    options, reporter = _options(locals()), _Reporter()
    options |= {"column": column, "mask": _paths(mask)}
    options["files"] = {
        "input_format": input_format,
        "split": split,
        "dtype": None if dtype is None else dtype_name("dtype", dtype),
        "format": format,
        "range": range,
        "exclude": _paths(exclude),
    }
    fields = _native.build(_paths(inputs), out, options, progress, _log.warning, reporter.warn)
    return BuildSummary(**fields, warnings=tuple(reporter.messages))


def _options(given: Mapping[str, Any]) -> dict[str, object]:
    """The options that `build` and `build_files` share, from their arguments."""
    tokenizer, out_dtype = given["tokenizer"], given["out_dtype"]
    options: dict[str, object] = {
        "tokenizer": None if tokenizer is None else os.fspath(tokenizer),
        "out_dtype": None if out_dtype is None else dtype_name("out_dtype", out_dtype),
        "eos_count": _whole("eos_count", given["eos_count"], 32),
        "column": None,
        "mask": [],
        "keep": _paths(given["keep"]),
        "chat": _chat_options(given),
        "files": None,
    }
    options |= {key: given[key] for key in ("special_tokens", "out_format")}
    options |= {key: bool(given[key]) for key in ("strip", "skip_bad", "append", "overwrite")}
    options |= {key: _whole(key, given[key]) for key in ("token_limit", "row_len", "shard_tokens", "threads")}
    for key in ("bos_id", "eos_id"):
        token = given[key]
        options[key] = (None, token) if isinstance(token, str) else (_whole(key, token, 32), None)
    return options


def _chat_options(given: Mapping[str, Any]) -> dict[str, object] | None:
    if not given["chat"]:
        for key in ("train_on", "chat_template", "chat_date", "chat_vars"):
            if given[key] is not None:
                raise SettingError(f"{key}: is only for chats; pass chat=True, or leave it out")
        return None
    try:
        variables = {key: json.dumps(value) for key, value in (given["chat_vars"] or {}).items()}
    except TypeError as cause:
        raise SettingError(f"chat_vars: {cause}; give values that JSON can hold") from None
    date = given["chat_date"]
    return {
        "train_on": given["train_on"] or "assistant",
        "template": given["chat_template"],
        "date": date.strftime("%Y-%m-%d") if isinstance(date, datetime.date) else date,
        "variables": variables,
    }


def _paths(given: Path | Iterable[Path] | None) -> list[str]:
    if given is None:
        return []
    return [os.fspath(path) for path in ([given] if isinstance(given, str | os.PathLike) else given)]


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
class _Reporter:
    """Raises a build's warnings, and keeps them for its summary."""

    messages: list[str] = field(default_factory=list)

    def warn(self, message: str) -> None:
        self.messages.append(message)
        # The warning belongs to the first caller outside this package.
        level, frame = 1, sys._getframe()
        while frame.f_back and frame.f_globals.get("__package__") == __package__:
            level, frame = level + 1, frame.f_back
        warnings.warn(DataWarning(message), stacklevel=level)
