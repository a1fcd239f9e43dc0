"""The exceptions. Each is also the built-in one that a Python programmer would catch."""


class Error(Exception):
    """Any failure of tokenfeed. The message names the file or setting, the cause and the fix."""


class SettingError(Error, ValueError):
    """A setting or config file is wrong, by itself or for this data."""


class DataError(Error):
    """Data cannot be read or written, is damaged, or holds a token that cannot be delivered."""


class NotFoundError(DataError, FileNotFoundError):
    """A shard, folder, config or checkpoint file does not exist."""


class CheckpointError(Error, ValueError):
    """A state is damaged, cannot be saved, or belongs to another stream."""


class OutOfRangeError(Error, IndexError):
    """The stream has no such step or sample."""


class UsageError(Error, RuntimeError):
    """A loader was used after its end, after `close`, or in another process."""


class DataWarning(UserWarning):
    """Something about the data or the settings is probably a mistake, though the result is well defined."""
