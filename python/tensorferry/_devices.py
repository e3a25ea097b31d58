"""Devices and streams, in the form that the extension reads."""

import contextlib
import ctypes
import functools
import numbers
import operator
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from tensorferry import _core
from tensorferry._errors import DeviceMemoryError

Stream = Any
"""A stream of PyTorch's, CuPy's or cuda-python's, or its handle as an integer."""

_Result = TypeVar("_Result")
_NVTIFF = "libnvtiff.so.0"


class Place(NamedTuple):
    """The device that a read fills, the stream that it runs on, and whether the GPU may decode."""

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


def _current_gpu() -> int:
    """Returns PyTorch's or CuPy's current GPU, which matters when each GPU has a process of its own."""
    if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
        return int(torch.cuda.current_device())
    if (cupy := sys.modules.get("cupy")) and _core.cuda_device_count() > 0:
        return int(cupy.cuda.runtime.getDevice())
    return 0


def _name_of(device: Any) -> str:
    if type(device).__module__.startswith("cupy."):
        device = device.id
    if isinstance(device, numbers.Integral) and not isinstance(device, bool):
        return f"cuda:{device}"
    return f"cuda:{_current_gpu()}" if str(device) == "cuda" else str(device)


def place_of(device: object, stream: Stream = None, gpu_decode: bool = True) -> Place:
    """Returns the Place for a read's arguments. Raises DeviceError if the device cannot be used."""
    name = "cpu" if device is None else _core.check_device(_name_of(device))
    return Place(name, None if stream is None else _handle_of(stream), bool(gpu_decode))


def with_room(read: Callable[[], _Result]) -> _Result:
    """Calls `read`. If the GPU is full, frees PyTorch's caches and the library's, and calls `read` once more."""
    with contextlib.suppress(DeviceMemoryError):
        return read()
    _core.release_device_caches()
    if torch := sys.modules.get("torch"):
        torch.cuda.empty_cache()
    return read()


@functools.cache
def load_nvtiff_wheel() -> None:
    """Loads nvTIFF from its pip wheel, which the dynamic loader does not search, so the extension finds it by name."""
    if sys.platform != "linux":
        return
    with contextlib.suppress(OSError):
        ctypes.CDLL(_NVTIFF, os.RTLD_NOLOAD)
        return
    for folder in sys.path:
        for library in sorted(Path(folder, "nvidia").glob(f"*/lib*/{_NVTIFF}")):
            with contextlib.suppress(OSError):
                ctypes.CDLL(str(library))
                return


def cuda_device_count() -> int:
    """Returns the number of GPUs, or 0 if there is no driver. A child forked after this call cannot use CUDA."""
    return _core.cuda_device_count()


def release_device_caches() -> None:
    """Frees the buffers, the decoder and the kernels that are kept from one read to the next. Arrays stay valid."""
    _core.release_device_caches()
