"""Checks and normalizes the arguments of a raster's reads."""

import numbers
import operator
from collections.abc import Iterable
from typing import Any

from tensorferry import _frameworks
from tensorferry._arguments import DTypeLike, dtype_name, thread_count
from tensorferry._devices import Stream, load_nvtiff_wheel, place_of

Window = Any
"""((row0, row1), (col0, col1)), two slices, or a rasterio Window. None is the whole raster."""

Step = int | tuple[int, int]

_FARTHEST = 1 << 48


def _pixels(value: Any) -> int:
    """Returns a whole number of pixels. rasterio's windows hold floats, which may be off by a rounding error."""
    whole = operator.index(value) if hasattr(value, "__index__") else round(value)
    if abs(whole - value) > 1e-6 or abs(whole) > _FARTHEST:
        raise ValueError(f"a window is in whole pixels, within 2^48 of the raster, not {value!r}")
    return whole


def _as_slice(part: Any) -> slice:
    if isinstance(part, slice):
        return part
    start, stop = part
    return slice(start, stop)


def _start_and_size(part: slice, size: int) -> tuple[int, int]:
    if part.step not in (None, 1):
        raise ValueError("a window's slices take no step; use step=")
    if part.stop is None and (part.start or 0) < 0:
        raise ValueError("a negative start lies before the raster, and is not counted from its end; give a stop too")
    start = 0 if part.start is None else _pixels(part.start)
    stop = size if part.stop is None else _pixels(part.stop)
    if stop < start:
        raise ValueError(f"the window ends at {stop}, before its start at {start}")
    return start, stop - start


def window_of(window: Window, shape: tuple[int, int, int]) -> tuple[int, int, int, int]:
    """Returns the window as (row, column, height, width)."""
    _, height, width = shape
    if window is None:
        return 0, 0, height, width
    try:
        rows, columns = map(_as_slice, window.toranges() if hasattr(window, "toranges") else window)
    except (TypeError, ValueError):
        raise TypeError(f"a window is ((row0, row1), (col0, col1)), not {window!r}") from None
    (row, height), (column, width) = _start_and_size(rows, height), _start_and_size(columns, width)
    return row, column, height, width


def steps_of(step: Step) -> tuple[int, int]:
    rows, columns = map(operator.index, step if isinstance(step, Iterable) else (step, step))
    if not (0 < rows <= _FARTHEST and 0 < columns <= _FARTHEST):
        raise ValueError(f"a step must be from 1 to 2^48, not {step!r}")
    return rows, columns


def index_of(what: str, value: int) -> int:
    if isinstance(value, bool) or not 0 <= operator.index(value) < 1 << 32:
        raise ValueError(f"there is no {what} {value!r}; they are counted from 0")
    return operator.index(value)


def number_of(value: Any) -> int | float:
    value = value.item() if hasattr(value, "item") else value
    exact = isinstance(value, numbers.Integral) and -(1 << 63) <= int(value) < 1 << 64
    return int(value) if exact else float(value)


class ReadOptions:
    """The keywords of a read, in the form that the extension reads."""

    def __init__(
        self,
        bands: Any = None,
        dtype: DTypeLike = None,
        device: object = "cpu",
        *,
        scale: bool = False,
        nodata_to_nan: bool = False,
        fill_value: float | None = None,
        step: Step = 1,
        verify: bool = True,
        out: Any = None,
        threads: int | None = None,
        stream: Stream = None,
        gpu_decode: bool = False,
        **unknown: object,
    ) -> None:
        if unknown:
            raise TypeError(f"a raster's read has no argument {min(unknown)!r}; see help(tensorferry.Raster.read)")
        if scale not in (False, True):
            raise TypeError(f"scale is True, to apply the file's own scales and offsets, not {scale!r}")
        self.place = place_of(device, stream, gpu_decode)
        bands = bands.tolist() if hasattr(bands, "tolist") else bands
        listed = bands if bands is None or isinstance(bands, Iterable) else [bands]
        self.bands = None if listed is None else [index_of("band", band) for band in listed]
        self.dtype, self.scale, self.nodata_to_nan = dtype_name(dtype), scale, nodata_to_nan
        self.fill_value = None if fill_value is None else number_of(fill_value)
        self.step, self.verify, self.threads = steps_of(step), verify, thread_count(threads)
        self.out = None if out is None else _frameworks.writable(out, self.place.stream)
        if gpu_decode and (self.place if self.out is None else self.out).device != "cpu":
            load_nvtiff_wheel()
