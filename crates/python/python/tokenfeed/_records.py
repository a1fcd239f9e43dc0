"""Turns a mapping into the JSON of a record: for chats, for prompts with completions, and to keep columns."""

import datetime
import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from . import _native

_CHAT_KEYS = ("messages", "conversations", "instruction", "prompt")


def is_arrow_table(documents: object) -> bool:
    """Whether the rows come from Hugging Face's `datasets`, which gives each the keys of all the others."""
    return any(kind.__module__.startswith("datasets.") for kind in type(documents).__mro__)


@dataclass
class Records:
    column: str | None
    mask: str | None
    keep: list[str]
    chat: bool
    drops_nulls: bool

    @property
    def are_needed(self) -> bool:
        """Whether every item must be one."""
        return self.chat or bool(self.keep)

    def is_one(self, item: Any) -> bool:
        """Whether `item` is a mapping with neither text nor ids, but with the keys of a chat."""
        if self.column or not isinstance(item, Mapping) or "text" in item or "input_ids" in item:
            return False
        return any(key in item for key in _CHAT_KEYS)

    def json(self, item: Any) -> bytes:
        if not isinstance(item, Mapping):
            raise ValueError(f"it is a {type(item).__name__}, not a mapping with columns")
        named = [self.column] if self.column else ["text", "input_ids"]
        masks = [self.mask] if self.mask else _native.default_masks(named[-1], list(map(str, item)))
        own = {*_native.CHAT_KEYS, *named, *masks}
        wanted = {part for name in [*own, *self.keep] for part in (name, name.partition(".")[0])}
        # The other keys are there only for an error to list.
        record = {
            str(key): _plain(value, self.drops_nulls and key in own) if key in wanted else None
            for key, value in item.items()
        }
        return json.dumps(record).encode()


def _plain(value: Any, drops_nulls: bool) -> Any:
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, Mapping):
        items = ((key, item) for key, item in value.items() if item is not None or not drops_nulls)
        return {str(key): _plain(item, drops_nulls) for key, item in items}
    if isinstance(value, list | tuple):
        return [_plain(item, drops_nulls) for item in value]
    if isinstance(value, datetime.date):
        return value.isoformat()
    if hasattr(value, "tolist"):
        return _plain(value.tolist(), drops_nulls)
    raise ValueError(f"it holds a {type(value).__name__}, which JSON cannot")
