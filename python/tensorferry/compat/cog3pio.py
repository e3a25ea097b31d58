"""A drop-in replacement for cog3pio, a reader of Cloud-Optimized GeoTIFFs.

Unlike cog3pio, it never scrambles the bands, its coordinates honour PixelIsPoint, and it reads more kinds of TIFF.
"""

import contextlib
import operator
import os
from collections.abc import Iterator
from typing import Any
from urllib.parse import urlsplit
from urllib.request import url2pathname

import tensorferry as ferry
from tensorferry import _core
from tensorferry._frameworks import NumPyArray

__all__ = ["CogReader", "CudaCogReader", "read_geotiff"]

_SCHEMES = "http://", "https://", "s3://", "hf://"


@contextlib.contextmanager
def _as_value_error() -> Iterator[None]:
    """Re-raises tensorferry's errors as types that are also ValueErrors, which cog3pio's callers catch."""
    try:
        yield
    except FileNotFoundError:
        raise
    except ferry.Error as error:
        raise _BOTH[ferry.RemoteError if isinstance(error, ferry.RemoteError) else type(error)](*error.args) from None


def _both(kind: type[ferry.Error]) -> type[ferry.Error]:
    made = type(kind.__name__, (kind, ValueError), {"__module__": __name__})
    globals()[kind.__name__] = made  # pickle looks the type up here when an error comes from a worker.
    return made


_KINDS = (ferry.FormatError, ferry.TruncatedError, ferry.UnsupportedError, ferry.LimitError, ferry.DeviceError)
_BOTH = {kind: _both(kind) for kind in (ferry.Error, ferry.RemoteError, ferry.InexactError, *_KINDS)}


def _open(path: str | os.PathLike[str]) -> ferry.Raster:
    name = os.fsdecode(path)
    if name.startswith("file://"):
        name = url2pathname(urlsplit(name).path)
    elif "://" in name and not name.lower().startswith(_SCHEMES) and not os.path.exists(name):
        raise ValueError(f"Cannot parse url: {_core.without_secrets(name)}; http, https, s3 and hf are read")
    try:
        with _as_value_error():
            return ferry.open_raster(name)
    except FileNotFoundError as error:
        raise FileNotFoundError(error.errno, f"Cannot find file: {_core.without_secrets(name)}") from None


class _Reader:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._raster = _open(path)

    def xy_coords(self) -> tuple[NumPyArray, NumPyArray]:
        """Returns the x of each column's centre, and the y of each row's."""
        with _as_value_error():
            return self._raster.xy_coords()


class CogReader(_Reader):
    """A GeoTIFF whose pixels any library can take through DLPack, as (band, height, width)."""

    def __dlpack__(self, stream: int | None = None, *, copy: bool | None = None, **options: Any) -> Any:
        if stream not in (None, -1):
            raise NotImplementedError("stream values other than `None` not supported.")
        with _as_value_error():
            return self._raster.read().__dlpack__(**options)

    @staticmethod
    def __dlpack_device__() -> tuple[int, int]:
        return (1, 0)


class CudaCogReader(_Reader):
    """A CogReader for a GPU. The CPU decodes what nvTIFF cannot, and `decoder` tells which of the two ran last."""

    def __init__(self, path: str | os.PathLike[str], device_id: int = 0) -> None:
        super().__init__(path)
        self._device_id = operator.index(device_id)
        self.decoder: str | None = None
        self.fallback_reason: str | None = None

    def __dlpack__(
        self,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        kind, index = dl_device or self.__dlpack_device__()
        if kind not in (1, 2) or stream == 0:
            raise BufferError("the pixels go to a CUDA device or the CPU, and DLPack allows no stream 0")
        queue = None if kind == 1 or stream == -1 else stream or 1
        with _as_value_error():
            array = self._raster.read(device=f"cuda:{index}" if kind == 2 else "cpu", stream=queue, gpu_decode=True)
        self.decoder, self.fallback_reason = array.decoder, array.fallback_reason
        return array.__dlpack__(stream=stream, max_version=max_version)

    def __dlpack_device__(self) -> tuple[int, int]:
        return (2, self._device_id)


def read_geotiff(path: str | os.PathLike[str]) -> NumPyArray:
    """Returns the pixels as float32, in the shape (band, height, width)."""
    raster = _open(path)
    with _as_value_error():
        return raster.read(dtype="f32").numpy()
