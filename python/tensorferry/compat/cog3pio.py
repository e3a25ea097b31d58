"""A drop-in for cog3pio. Bands are never scrambled, coordinates honour PixelIsPoint, and more files are read."""

import contextlib
import os
from collections.abc import Iterator
from typing import Any
from urllib.parse import urlsplit
from urllib.request import url2pathname

import tensorferry as ferry
from tensorferry._frameworks import NumPyArray

__all__ = ["CogReader", "read_geotiff"]


@contextlib.contextmanager
def _as_value_error() -> Iterator[None]:
    """cog3pio's callers catch ValueError for a bad file, and ours catch tensorferry's errors, so it is both."""
    try:
        yield
    except ferry.Error as error:
        raise _BOTH[type(error)](*error.args) from None


def _both(kind: type[ferry.Error]) -> type[ferry.Error]:
    made = type(kind.__name__, (kind, ValueError), {"__module__": __name__})
    globals()[kind.__name__] = made  # Where pickle looks for it, when it comes from a worker.
    return made


_BOTH = {
    kind: _both(kind)
    for kind in (ferry.Error, ferry.FormatError, ferry.TruncatedError, ferry.UnsupportedError, ferry.LimitError)
}


def _open(path: str | os.PathLike[str]) -> ferry.Raster:
    name = os.fsdecode(path)
    if name.startswith("file://"):
        name = url2pathname(urlsplit(name).path)
    elif "://" in name and not os.path.exists(name):
        raise ValueError(f"Cannot parse url: {name.partition('?')[0]}; only local files are read")
    try:
        with _as_value_error():
            return ferry.open_raster(name)
    except FileNotFoundError as error:
        raise FileNotFoundError(error.errno, f"Cannot find file: {name}") from None


class CogReader:
    """A GeoTIFF whose pixels any library can take through DLPack, as (band, height, width)."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._raster = _open(path)

    def __dlpack__(self, stream: int | None = None, *, copy: bool | None = None, **options: Any) -> Any:
        if stream not in (None, -1):
            raise NotImplementedError("stream values other than `None` not supported.")
        with _as_value_error():
            return self._raster.read().__dlpack__(**options)

    @staticmethod
    def __dlpack_device__() -> tuple[int, int]:
        return (1, 0)

    def xy_coords(self) -> tuple[NumPyArray, NumPyArray]:
        """The x of each column's centre, and the y of each row's."""
        with _as_value_error():
            return self._raster.xy_coords()


def read_geotiff(path: str | os.PathLike[str]) -> NumPyArray:
    """The pixels as float32, in the shape (band, height, width)."""
    raster = _open(path)
    with _as_value_error():
        return raster.read(dtype="f32").numpy()
