"""The package's exceptions and warnings."""

import inspect
import warnings


class Error(Exception):
    """The job cannot be done with this input. The system's errors are OSError, and a missing tensor is KeyError."""


class FormatError(Error):
    """The input is damaged, or is not a file of tensors."""


class TruncatedError(FormatError):
    """The input ends before its header says that it should."""


class UnsupportedError(Error):
    """The input is sound, but tensorferry or the target cannot handle it."""


class LimitError(Error):
    """The input is past one of the Limits."""


class DeviceError(Error):
    """A device is absent, or its memory is out of reach."""


class ConversionWarning(UserWarning):
    """Something was left out, widened, narrowed or overflowed, or a file bends its format's rules."""


def warn(message: str) -> None:
    """Points the warning at the first caller outside this package."""
    level, frame = 1, inspect.currentframe()
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] == "tensorferry":
        level, frame = level + 1, frame.f_back
    warnings.warn(message, ConversionWarning, stacklevel=level)
