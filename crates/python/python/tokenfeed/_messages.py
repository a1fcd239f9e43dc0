"""Gives the library's warnings to `warnings`, and its notices to the `tokenfeed` logger."""

import logging
import os
import sys
import warnings
from types import FrameType

from ._errors import DataWarning

_PACKAGE = os.path.dirname(__file__) + os.sep


class Reporter:
    """Belongs to one loader or dataset, and gives each message once, however often its data is opened."""

    def __init__(self) -> None:
        self._seen: set[str] = set()

    def warn(self, message: str) -> None:
        if self._is_new(message):
            warnings.warn(message, DataWarning, stacklevel=_level_of_user())

    def note(self, message: str) -> None:
        if self._is_new(message):
            logging.getLogger("tokenfeed").info("%s", message)

    def wait(self, message: str) -> None:
        """Logs at the level that Python shows by default, since a silent wait looks like a hang."""
        logging.getLogger("tokenfeed").warning("%s", message)

    def _is_new(self, message: str) -> bool:
        is_new = message not in self._seen
        self._seen.add(message)
        return is_new


def _level_of_user() -> int:
    """The caller's `stacklevel` for the nearest frame outside this package."""
    level = 1
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and frame.f_code.co_filename.startswith(_PACKAGE):
        level, frame = level + 1, frame.f_back
    return level
