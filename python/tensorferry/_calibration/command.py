"""The command `tensorferry-calibrate`."""

import argparse
import ctypes
import logging
import platform
import signal
import sys
import warnings
from collections.abc import Sequence

from tensorferry import _core
from tensorferry._calibration.api import calibrate
from tensorferry._errors import Error

_NAME = "tensorferry-calibrate"
_DESCRIPTION = """Runs a language model on some text, and records how errors in each of its matrices change its output.
The file is for `tensorferry convert --calibration`, and also serves as an importance matrix."""


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(_NAME, description=_DESCRIPTION, allow_abbrev=False)
    add = parser.add_argument
    add("model_folder", metavar="MODEL", help="a Hugging Face folder, or hf://owner/name")
    add("dst", metavar="DST", help="the file to write; scratch data goes on its disk")
    add("--text", metavar="FILE", action="append", help="text to run, repeatable; by default the model writes its own")
    add("--tokens", metavar="N", type=int, help="how many tokens to run; by default 16384, or more for a large model")
    add("--context", metavar="N", type=int, help="the length of each sequence; by default 512")
    add("--device", help="a device of PyTorch, such as cpu or cuda:1; by default a GPU if there is one")
    add("--threads", metavar="N", type=int, help="the number of threads on the CPU; by default PyTorch's")
    add("--seed", metavar="N", type=int, default=0, help="picks the text and the labels; by default 0")
    add("--save-text", metavar="FILE", help="also write the text that was used")
    add("-q", "--quiet", action="store_true", help="print only warnings and errors")
    add("--version", action="version", version=f"{_NAME} {_core.version()}")
    return parser


def _reuse_freed_memory() -> None:
    """Stops glibc from returning each freed activation to the system, which would have to clear its pages again."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold, mallopt = -1, -3, ctypes.CDLL(None).mallopt
        mallopt(trim_threshold, 1 << 29)
        mallopt(mmap_threshold, 1 << 27)


def _say(kind: str, message: object) -> None:
    print(f"{_NAME}: {kind}: {message}", file=sys.stderr)


def main(arguments: Sequence[str] | None = None) -> int:
    """Returns the exit status: 1 if the job failed, 2 for wrong usage, and 130 after Ctrl-C."""
    options = _parser().parse_args(arguments)
    _reuse_freed_memory()
    logging.disable(logging.WARNING)  # transformers imports optional packages, such as torchao, that log as they load.
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: _say("warning", message)
            report = calibrate(**vars(options), progress=True)
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except (Error, OSError, ImportError, MemoryError, ValueError) as error:
        has_path = isinstance(error, OSError) and error.filename is not None
        _say("error", f"{error.filename!r}: {error.strerror}" if has_path else str(error) or "out of memory")  # type: ignore[union-attr]
        return 2 if isinstance(error, ValueError) else 1
    finally:
        logging.disable(logging.NOTSET)
    if not options.quiet:
        size = _core.format_size(report.nbytes)
        print(f"{options.dst}: {len(report.weights)} weights, {report.tokens} tokens, {size}", file=sys.stderr)
    return 0
