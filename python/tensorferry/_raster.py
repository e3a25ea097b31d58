"""Opens, reads and writes GeoTIFF files: their georeferencing, and windows of their pixels."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tensorferry import _core, _data_array
from tensorferry._arguments import DTypeLike, Path
from tensorferry._convert import save
from tensorferry._devices import Stream
from tensorferry._errors import Error, inexact
from tensorferry._frameworks import NumPyArray
from tensorferry._limits import Limits
from tensorferry._origin import Origin, Source
from tensorferry._windows import ReadOptions, Step, Window, index_of, number_of, steps_of, window_of

Transform = tuple[float, float, float, float, float, float]
Bands = int | Iterable[int] | None

_CRS_KEYS = ("geo.epsg", "geo.wkt", "geo.key_")
_GEOREFERENCING_KEYS = ("geo.transform", "geo.gcps", "geo.rpcs", "geo.pixel_is_point", *_CRS_KEYS)


class ControlPoint(NamedTuple):
    """Ties a place in the image to one on the ground."""

    row: float
    col: float
    x: float
    y: float
    z: float


@dataclass(frozen=True)
class _RasterOpener:
    limits: Limits
    page: int
    overview: int | None
    allow_inexact: bool = False
    verify: bool = True

    def __call__(self, place: str | _core.Source, /) -> _core.Raster:
        return _level(_core.open_raster(place, self, index_of("page", self.page)), self.overview)


def _level(raster: _core.Raster, overview: int | None) -> _core.Raster:
    return raster if overview is None else raster.overview(index_of("overview", overview))


class Raster:
    """One image of a TIFF file. It may be used from any thread, after a fork, and pickled."""

    def __init__(self, origin: Origin[_core.Raster]) -> None:
        self._open: Origin[_core.Raster] | None = origin

    @property
    def _origin(self) -> Origin[_core.Raster]:
        if (origin := self._open) is None:
            raise ValueError("the raster is closed")
        return origin

    def _at(self, overview: int | None = None) -> _core.Raster:
        return _level(self._origin.opened, overview)

    @property
    def shape(self) -> tuple[int, int, int]:
        """The number of bands, the height and the width."""
        return self._at().shape

    @property
    def dtype(self) -> str:
        return self._at().dtype

    @property
    def compression(self) -> str:
        return self._at().compression

    @property
    def page_count(self) -> int:
        """The number of images in the file, not counting overviews and masks."""
        return self._at().page_count

    @property
    def overviews(self) -> list[tuple[int, int]]:
        """The (height, width) of each overview, largest first."""
        return self._at().overviews()

    @property
    def tile_size(self) -> tuple[int, int]:
        """The (height, width) of a tile or a strip, which is the unit of decoding."""
        return self._at().tile_size

    def tiles(self, overview: int | None = None) -> list[tuple[tuple[int, int], tuple[int, int]]]:
        """Returns the window of each tile, in row-major order, cut at the raster's edges."""
        return [((row, row + rows), (col, col + cols)) for row, col, rows, cols in self._at(overview).tiles()]

    @property
    def metadata(self) -> dict[str, Any]:
        """The georeferencing and the tags, under the keys that `open` gives and `save_raster` takes."""
        return self._at().metadata()

    @property
    def transform(self) -> Transform | None:
        """(a, b, c, d, e, f): x = a * col + b * row + c and y = d * col + e * row + f, from the outer corner."""
        return self._at().transform()

    def window_transform(self, window: Window = None, overview: int | None = None, step: Step = 1) -> Transform | None:
        """Returns the transform of the pixels that `read` gives for the same arguments."""
        level = self._at(overview)
        return level.window_transform(window_of(window, level.shape), steps_of(step))

    def xy_coords(self, overview: int | None = None) -> tuple[NumPyArray, NumPyArray]:
        """Returns the x of each column's centre and the y of each row's. A rotated raster raises UnsupportedError."""
        x, y = self._at(overview).xy_coords()
        return x.numpy(), y.numpy()

    @property
    def gcps(self) -> list[ControlPoint]:
        return list(map(ControlPoint._make, self._at().gcps()))

    @property
    def epsg(self) -> int | None:
        """The EPSG code. None if the file has no CRS, defines its own, or overrides a part of the code's CRS."""
        return self._at().epsg

    @property
    def nodata(self) -> int | float | None:
        """The nodata value of the first band."""
        return self._at().nodata

    @property
    def band_nodata(self) -> list[int | float | None]:
        """The nodata value of each band. The values differ only if a sidecar says so."""
        return self._at().band_nodata()

    @property
    def mask_source(self) -> str | None:
        """What decides `read_mask`: "mask", or else "nodata", or else "alpha". None if every pixel is valid."""
        return self._at().mask_source

    @property
    def scales(self) -> list[float]:
        return self._at().scales()

    @property
    def offsets(self) -> list[float]:
        return self._at().offsets()

    @property
    def band_names(self) -> list[str]:
        """The name of each band, or "" for a band that has none."""
        return self._at().band_names()

    def read(
        self,
        window: Window = None,
        bands: Bands = None,
        overview: int | None = None,
        dtype: DTypeLike = None,
        device: object = "cpu",
        **options: Any,
    ) -> _core.Array:
        """Reads a window, ((row0, row1), (col0, col1)), as (band, height, width). Bands count from 0.

        The window is in the pixels of the `overview`, and may overhang on any side. The options are:

        scale          gives stored * scale + offset, with the file's own numbers
        nodata_to_nan  gives NaN for nodata, and wherever `read_mask` is false
        fill_value     for what lies outside; by default NaN with `nodata_to_nan`, and else nodata or 0
        step           n takes every n-th row and column; a pair gives the steps of rows and of columns
        out            an array to read into, whose memory the result shares
        verify         if false, no checksum is checked, and a tile is decoded only as far as it is needed
        threads        by default, all processors
        stream         on a CUDA `device`, the stream to queue the work on
        gpu_decode     if true, nvTIFF may decode (only for trusted files); the result's `decoder` tells if it did
        """
        level = self._at(overview)
        return level.read(window_of(window, level.shape), ReadOptions(bands, dtype, device, **options))

    def read_windows(
        self,
        windows: Iterable[Window],
        bands: Bands = None,
        overview: int | None = None,
        dtype: DTypeLike = None,
        device: object = "cpu",
        **options: Any,
    ) -> _core.Array:
        """Reads windows of one size as (n, band, height, width), and decodes each tile once. See `read`."""
        level = self._at(overview)
        shape = level.shape
        return level.read_windows([window_of(w, shape) for w in windows], ReadOptions(bands, dtype, device, **options))

    def read_mask(
        self,
        window: Window = None,
        bands: Bands = None,
        overview: int | None = None,
        *,
        step: Step = 1,
        out: Any = None,
        threads: int | None = None,
        device: object = "cpu",
        stream: Stream = None,
        verify: bool = True,
    ) -> _core.Array:
        """Returns bools in the shape that `read` gives, true where a pixel is valid. See `mask_source`."""
        level = self._at(overview)
        options = ReadOptions(bands, None, device, step=step, out=out, threads=threads, stream=stream, verify=verify)
        return level.read_mask(window_of(window, level.shape), options)

    def close(self) -> None:
        """Releases the file. Arrays that were read stay valid."""
        self._open = None

    def __enter__(self) -> Raster:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (self._origin, self._at().version if self._origin.path else None)

    def __repr__(self) -> str:
        return f"<tensorferry.Raster {f'{self.dtype} {self.shape}, {self.compression}' if self._open else 'closed'}>"


def _unpickled(origin: Origin[_core.Raster], version: str | None) -> Raster:
    if version is not None and origin.opened.version != version:
        raise Error(
            f"{_core.without_secrets(str(origin.path))!r} or a sidecar has changed since the pickled handle opened it"
        )
    return Raster(origin)


def open_raster(
    src: Source,
    *,
    page: int = 0,
    overview: int | None = None,
    limits: Limits | None = None,
    verify: bool = True,
    allow_inexact: bool = False,
) -> Raster:
    """Reads the headers of a TIFF, BigTIFF or GeoTIFF: a path, a URL, its contents, or a binary file object.

    The sidecars that GDAL reads, such as an .aux.xml or a world file, are read too. With `verify=False`, no read checks
    a checksum. `allow_inexact` accepts damaged metadata, with a warning.

    With `overview`, the raster is that overview, with its own shape and transform, and the smaller ones as its
    overviews. It holds a file descriptor until it is closed or dropped.
    """
    return Raster(Origin(src, _RasterOpener(limits or Limits(), page, overview, allow_inexact, verify)))


def read_windows(
    windows: Iterable[tuple[Raster | Source, Window]],
    bands: Bands = None,
    overview: int | None = None,
    dtype: DTypeLike = None,
    device: object = "cpu",
    **options: Any,
) -> _core.Array:
    """Reads pairs of a raster (or its source) and a window as one (n, band, height, width) array. See `Raster.read`."""
    levels: dict[object, _core.Raster] = {}
    pairs = []
    for source, window in list(windows):  # The list keeps each source alive, so that no id is reused.
        key = os.fspath(source) if isinstance(source, str | os.PathLike) else id(source)
        if key not in levels:
            levels[key] = (source if isinstance(source, Raster) else open_raster(source))._at(overview)
        pairs.append((levels[key], window_of(window, levels[key].shape)))
    return _core.read_windows(pairs, ReadOptions(bands, dtype, device, **options))


def save_raster(
    dst: Path | None,
    image: Any,
    transform: Sequence[float] | None = None,
    epsg: int | None = None,
    nodata: float | None = None,
    *,
    like: Raster | None = None,
    band_names: Sequence[str] | None = None,
    mask: Any = None,
    metadata: Mapping[str, Any] | None = None,
    **options: Any,
) -> Any:
    """Writes an array of (band, height, width) or (height, width) as a Cloud-Optimized GeoTIFF.

    `like` is a raster whose georeferencing is copied, without its nodata or scales. `metadata` has the keys of
    `Raster.metadata`. The other arguments override both. `mask` is true where a pixel is valid in any band; a NumPy
    masked array brings its own. The options and the result are those of `save`.

    An xarray DataArray is written by the names of its dimensions, with its own georeferencing, nodata, scales and band
    names wherever the arguments give none.
    """
    if "crs" in options or isinstance(band_names, str) or hasattr(epsg, "to_epsg"):
        raise TypeError("band_names is a list, and the coordinate system is a number, epsg=, or a raster's, like=")
    labelled = _data_array.in_raster_order(image) if _data_array.is_data_array(image) else None
    if labelled is not None:
        if mask is not None and not _data_array.is_data_array(mask) and np.shape(mask) == image.shape:
            mask = image.copy(data=np.asarray(mask))
        if mask is None and image.attrs.get("mask_source") in ("mask", "alpha"):
            inexact(
                "the DataArray's file has a mask that the array lacks, so every pixel would be valid; give mask=, or "
                "open it with mask_and_scale=True",
                options.get("allow_inexact", False),
            )
        image = labelled
    if _data_array.is_data_array(mask):
        mask = _data_array.in_raster_order(mask)
    if mask is None and np.ma.is_masked(image):
        mask = ~np.ma.getmaskarray(image)
    if mask is not None and np.ndim(mask := np.asarray(mask)) == 3:
        mask = mask.any(0)
    image = image.data if isinstance(image, np.ma.MaskedArray) else image
    image = image.values if type(image).__module__.startswith("xarray.") else image

    keys = dict(metadata or {})
    if like is not None:
        if transform is None and tuple(image.shape[-2:]) != like.shape[1:]:
            raise ValueError(f"the image is {tuple(image.shape)}, and `like` {like.shape}; give its own transform too")
        placing = {key: value for key, value in like.metadata.items() if key.startswith(_GEOREFERENCING_KEYS)}
        keys = {key: value for key, value in keys.items() if not key.startswith(_GEOREFERENCING_KEYS)} | placing
    if transform is not None:
        keys = {key: value for key, value in keys.items() if key not in ("geo.gcps", "geo.rpcs")}
        keys["geo.transform"] = np.array(tuple(transform), np.float64)
    if epsg is not None and keys.get("geo.epsg") != epsg:
        keys = {key: value for key, value in keys.items() if not key.startswith(_CRS_KEYS)}
    given = {
        "geo.epsg": epsg,
        "geo.nodata": None if nodata is None else number_of(nodata),
        "geo.band_names": band_names,
    }
    keys |= {key: value for key, value in given.items() if value is not None}
    if labelled is not None:
        is_placed = "geo.transform" in keys or "geo.gcps" in keys
        has_crs = any(key.startswith(_CRS_KEYS) for key in keys)
        own = ({} if is_placed else _data_array.georeferencing_of(labelled)) | (
            {} if has_crs else _data_array.crs_of(labelled)
        )
        values = _data_array.band_metadata_of(labelled)
        if "geo.nodata" in keys:
            values.pop("geo.band_nodata", None)
        if doubtful := [key for key in _data_array.doubtful_keys(labelled, image, values) if key not in keys]:
            inexact(
                f"the DataArray was computed from a file's pixels, so its attributes for {', '.join(doubtful)} may no "
                "longer hold; give nodata= or metadata=, call drop_attrs(deep=False), or open the file with "
                "mask_and_scale=True",
                options.get("allow_inexact", False),
            )
        keys = values | own | keys
    if isinstance(wkt := keys.get("geo.wkt"), str):
        keys["geo.wkt"] = _data_array.verified_codes(wkt) or wkt
    return save(dst, {"image": image} | ({} if mask is None else {"mask": mask}), keys, to="tiff", **options)


def set_tile_cache_size(size: int | str) -> None:
    """Empties the process's tile cache, and sets its size: bytes, or "64MiB". It starts at 32 MiB; 0 turns it off."""
    _core.set_tile_cache_size(_core.parse_size(str(size)))
