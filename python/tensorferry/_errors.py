"""The package's exceptions and warnings."""

import errno
import inspect
import warnings
from typing import Any


class Error(Exception):
    """The job cannot be done with this input. The system's errors are OSError, and a missing tensor is KeyError."""


class FormatError(Error):
    """The input is damaged, or is not a file of tensors."""


class TruncatedError(FormatError):
    """The input ends before its header says that it should."""


class UnsupportedError(Error):
    """The input is valid, but tensorferry or the target cannot handle it."""


class InexactError(UnsupportedError):
    """The result would hold or compute something other than its source does. `allow_inexact=True` accepts that."""


class LimitError(Error):
    """The input exceeds one of the Limits."""


class RemoteError(Error, OSError):
    """A server refused, cannot be reached or keeps failing, or its file changed while it was being read.

    `status` is the HTTP status with which the server refused the request, or 0. For 404 and 410 the error is also a
    FileNotFoundError, and for 401 and 403 a PermissionError.
    """

    status = 0

    def __str__(self) -> str:
        return str(self.args[0]) if self.args else ""

    def __reduce__(self) -> tuple[Any, ...]:
        return remote_error, (str(self), self.status)


class RemoteNotFoundError(RemoteError, FileNotFoundError):
    pass


class RemotePermissionError(RemoteError, PermissionError):
    pass


def remote_error(message: str, status: int) -> RemoteError:
    kind, number = RemoteError, errno.EIO
    if status in (404, 410):
        kind, number = RemoteNotFoundError, errno.ENOENT
    elif status in (401, 403):
        kind, number = RemotePermissionError, errno.EACCES
    error = kind(message)
    error.status, error.errno = status, number
    return error


class DeviceError(Error):
    """A device is absent, or its memory is out of reach."""


class DeviceMemoryError(DeviceError):
    """A device's memory is full."""


class ConversionWarning(UserWarning):
    """Tells of something that changes no value of the result, or of a difference that `allow_inexact` accepted."""


def warn(message: str) -> None:
    """Issues a ConversionWarning that points at the first caller outside this package."""
    level, frame = 1, inspect.currentframe()
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] == "tensorferry":
        level, frame = level + 1, frame.f_back
    warnings.warn(message, ConversionWarning, stacklevel=level)


def inexact(message: str, is_allowed: bool) -> None:
    """Refuses a result that would differ from its source, or only warns if the caller has allowed that."""
    if not is_allowed:
        raise InexactError(f"{message} (--allow-inexact accepts that)")
    warn(message)
