"""Devices and streams, in the form that the extension reads."""

import contextlib
import ctypes
import functools
import operator
import os
import sys
from pathlib import Path
from typing import Any, NamedTuple

from tensorferry import _core

Stream = Any
"""A stream of PyTorch's, CuPy's or cuda-python's, or its handle as an integer."""

_NVTIFF = "libnvtiff.so.0"


class Place(NamedTuple):
    """Where a read goes, and how."""

    device: str = "cpu"
    stream: int | None = None
    gpu_decode: bool = True


def _handle_of(stream: Stream) -> int:
    if hasattr(stream, "__cuda_stream__"):
        protocol = stream.__cuda_stream__
        stream = (protocol() if callable(protocol) else protocol)[1]
    handle: Any = getattr(stream, "cuda_stream", getattr(stream, "ptr", stream))
    if isinstance(handle, bool) or not hasattr(handle, "__index__") or not 0 <= operator.index(handle) < 1 << 64:
        raise TypeError(f"stream is a CUDA stream, or its handle as an integer, not {stream!r}")
    return operator.index(handle)


def place_of(device: object, stream: Stream = None, gpu_decode: bool = True) -> Place:
    """Raises DeviceError now if the device cannot be used."""
    name = "cpu" if device is None else _core.check_device(f"cuda:{device}" if type(device) is int else str(device))
    return Place(name, None if stream is None else _handle_of(stream), bool(gpu_decode))


@functools.cache
def load_nvtiff_wheel() -> None:
    """pip puts nvTIFF where the system does not look. Once it is loaded, the extension finds it by its name."""
    with contextlib.suppress(OSError):
        ctypes.CDLL(_NVTIFF, os.RTLD_NOLOAD)
        return
    for folder in sys.path:
        for library in sorted(Path(folder, "nvidia").glob(f"*/lib*/{_NVTIFF}")):
            with contextlib.suppress(OSError):
                ctypes.CDLL(str(library))
                return


def cuda_device_count() -> int:
    """The number of GPUs; 0 if there is no CUDA driver."""
    return _core.cuda_device_count()


def release_device_caches() -> None:
    """Frees the pinned buffers and the kernels that are kept from one read to the next. Arrays stay valid."""
    _core.release_device_caches()
