"""Opens a GeoTIFF lazily: `xarray.open_dataarray(path, engine="tensorferry")`."""

from __future__ import annotations

import importlib
import json
import os
import uuid
from collections.abc import Iterable
from itertools import count
from typing import Any

import numpy as np
import xarray as xr
from xarray.backends import BackendArray, BackendEntrypoint, CachingFileManager, DummyFileManager, FileManager
from xarray.core import indexing

import tensorferry as ferry
from tensorferry import _core
from tensorferry._data_array import PIXEL_INDICES
from tensorferry._frameworks import NumPyArray
from tensorferry._origin import anchored

_DIMS = ("band", "y", "x")
_PACKING_ATTRIBUTES = ("_FillValue", "scale_factor", "add_offset", "scales", "offsets")
_RESERVED_ATTRIBUTES = (*_PACKING_ATTRIBUTES, "grid_mapping", "coordinates", "mask_source")
_VERTICAL_SYSTEM = 4096  # The id of VerticalCSTypeGeoKey.


class _Pin:
    """Remembers a remote file's version from its first opening, and refuses another version in any process."""

    def __init__(self) -> None:
        self._name, self._version = uuid.uuid4().hex, ""

    def check(self, url: str, version: str) -> None:
        self._version = self._version or version
        if version != self._version:
            raise ferry.RemoteError(f"{_core.without_secrets(url)} has changed on the server since it was opened")

    # A pin must be hashable, since it is part of the key in xarray's cache of open files.
    def __hash__(self) -> int:
        return hash(self._name)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Pin) and self._name == other._name


class _Handle:
    """An entry in xarray's cache of open files. The file closes when the last read that uses it ends."""

    def __init__(self, source: Any, mode: str = "r", pin: _Pin | None = None, **options: Any) -> None:
        self.raster = ferry.open_raster(source, **options)
        if pin:
            pin.check(source, self.raster._origin.opened.version)

    def close(self) -> None:
        pass


def _runs(index: Any, size: int, tile: int) -> list[tuple[range, Any]]:
    """Splits the index of one axis into ranges to read, each paired with the index to apply to what is read.

    `index` is an ascending slice, an integer or a sorted list. A list gives one range for each tile that it touches.
    """
    if isinstance(index, slice):
        return [(range(size)[index] or range(0), slice(None))]
    places = np.atleast_1d(index)
    groups = np.split(places, np.flatnonzero(np.diff(places // tile)) + 1)
    return [(range(int(g.min()), int(g.max()) + 1), g - g.min()) if g.size else (range(0), g) for g in groups]


class _Pixels(BackendArray):
    def __init__(self, files: FileManager[Any], decode: bool, threads: int | None) -> None:
        self._files, self._decode, self._threads = files, decode, threads
        raster = files.acquire().raster
        self.shape = raster.shape
        self.dtype = raster.read(((0, 0), (0, 0)), scale=decode, nodata_to_nan=decode).numpy().dtype

    def __getitem__(self, key: indexing.ExplicitIndexer) -> Any:
        return indexing.explicit_indexing_adapter(key, self.shape, indexing.IndexingSupport.OUTER, self._read)

    def _read(self, key: tuple[Any, ...]) -> NumPyArray:
        raster = self._files.acquire().raster
        bands = np.atleast_1d(np.arange(self.shape[0])[key[0]])
        down, across = map(_runs, key[1:], self.shape[1:], raster.tile_size)
        blocks = [
            [self._read_block(raster, bands, rows, cols)[:, of_rows][:, :, of_cols] for cols, of_cols in across]
            for rows, of_rows in down
        ]
        pixels = blocks[0][0] if len(down) == len(across) == 1 else np.block(blocks)
        return pixels.squeeze(tuple(axis for axis, index in enumerate(key) if isinstance(index, int | np.integer)))

    def _read_block(self, raster: ferry.Raster, bands: NumPyArray, rows: range, columns: range) -> NumPyArray:
        window = (rows.start, rows.stop), (columns.start, columns.stop)
        options: dict[str, Any] = {"step": (rows.step, columns.step), "threads": self._threads}
        return raster.read(window, bands, scale=self._decode, nodata_to_nan=self._decode, **options).numpy()


def _crs_attributes(raster: ferry.Raster) -> dict[str, Any]:
    """Returns the CRS as CF attributes. It uses pyproj and rasterio if installed, as they are with rioxarray."""
    crs = None if raster.epsg is None else f"EPSG:{raster.epsg}"
    try:
        keys = raster.metadata.get("geo.key_directory", [])[4::4]
        if "geo.wkt" in raster.metadata:
            crs = raster.metadata["geo.wkt"]
        elif keys and (crs is None or _VERTICAL_SYSTEM in keys):
            crs = _own_crs(raster)
        return {} if crs is None else _as_cf(crs)
    except ImportError:
        return {} if crs is None else {"spatial_ref": crs}


def _own_crs(raster: ferry.Raster) -> str | None:
    """Returns the WKT of a user-defined CRS, by having GDAL open a GeoTIFF of one pixel with the same GeoKeys."""
    keys = {key: value for key, value in raster.metadata.items() if key.startswith("geo.key_")}
    pixel = ferry.save_raster(None, np.zeros((1, 1), np.uint8), (2, 0, 0, 0, -2, 0), metadata=keys, tile_size=16)
    with importlib.import_module("rasterio.io").MemoryFile(pixel) as memory, memory.open() as file:
        return str(file.crs.to_wkt()) if file.crs else None


def _as_cf(crs: str) -> dict[str, Any]:
    pyproj = importlib.import_module("pyproj")
    try:
        attributes: dict[str, Any] = pyproj.CRS(crs).to_cf()
    except pyproj.exceptions.CRSError:  # The code may be newer than pyproj's database.
        return {"spatial_ref": crs}
    return attributes | {"spatial_ref": attributes["crs_wkt"]}


def _feature(point: ferry.ControlPoint, index: int) -> dict[str, Any]:
    """Returns a control point as a GeoJSON feature, which is how rioxarray keeps it."""
    return {
        "type": "Feature",
        "properties": {"id": str(index + 1), "info": "", "row": point.row, "col": point.col},
        "geometry": {"type": "Point", "coordinates": [point.x, point.y, point.z]},
    }


def _coordinates(raster: ferry.Raster) -> dict[str, Any]:
    """Returns the DataArray's coordinates. Bands are labelled from 1, as in rioxarray."""
    coordinates: dict[str, Any] = {"band": np.arange(1, raster.shape[0] + 1)}
    if any(raster.band_names):
        coordinates["band_name"] = ("band", raster.band_names)
    reference = _crs_attributes(raster)
    if raster.transform:
        a, b, c, d, e, f = raster.transform
        reference["GeoTransform"] = " ".join(map(repr, (c, a, b, f, d, e)))
        if b == d == 0:
            coordinates["x"], coordinates["y"] = raster.xy_coords()
    if raster.gcps:
        reference["gcps"] = json.dumps(
            {"type": "FeatureCollection", "features": list(map(_feature, raster.gcps, count()))}
        )
    if "x" not in coordinates and (raster.transform or raster.gcps):
        for name, axis, size in zip(PIXEL_INDICES, _DIMS[1:], raster.shape[1:], strict=True):
            coordinates[name] = (axis, np.arange(size))
    if reference:
        coordinates["spatial_ref"] = ((), 0, reference)
    return coordinates


def _packing(raster: ferry.Raster) -> dict[str, Any]:
    """Returns the attributes for nodata, scale and offset: CF's, or rioxarray's where the bands differ."""
    packing: dict[str, Any] = {}
    if len(set(map(repr, raster.band_nodata))) > 1:
        packing["nodatavals"] = tuple(raster.band_nodata)
    elif raster.nodata is not None:
        packing["_FillValue"] = raster.nodata
    scales, offsets = raster.scales, raster.offsets
    if len(set(zip(scales, offsets, strict=True))) > 1:
        packing |= {"scales": tuple(scales), "offsets": tuple(offsets)}
    elif (scales[0], offsets[0]) != (1, 0):
        packing |= {"scale_factor": scales[0], "add_offset": offsets[0]}
    return packing


def _can_be_packed_again(raster: ferry.Raster, packing: dict[str, Any]) -> bool:
    """Whether CF's _FillValue, scale_factor and add_offset suffice to restore the stored values on writing."""
    by_value = raster.mask_source == "nodata" and "_FillValue" in packing
    return "scales" not in packing and (by_value or raster.mask_source is None)


def _variable(files: FileManager[Any], mask_and_scale: bool, threads: int | None) -> xr.Variable:
    raster = files.acquire().raster
    packing = _packing(raster)
    stored = _Pixels(files, False, threads)
    decode = bool(mask_and_scale and (packing or raster.mask_source)) and stored.dtype.kind != "c"
    attributes = {
        key.removeprefix("geo.tag."): value for key, value in raster.metadata.items() if key.startswith("geo.tag.")
    }
    for name, key in ("long_name", "geo.band_names"), ("units", "geo.units"):
        if any(texts := raster.metadata.get(key, [])):
            attributes[name] = texts[0] if len(set(texts)) == 1 else tuple(texts)
    for key in _RESERVED_ATTRIBUTES:
        attributes.pop(key, None)  # A tag of this name is stale, left by a conversion from a format such as NetCDF.

    # A strip of a few rows is too small for a Dask task, so strips are grouped into chunks of about 2**20 pixels.
    height, width = raster.tile_size
    height *= max((1 << 20) // (height * width), 1) if width == raster.shape[2] else 1
    chunks = raster.shape[0], min(height, raster.shape[1]), min(width, raster.shape[2])
    encoding: dict[str, Any] = {"preferred_chunks": dict(zip(_DIMS, chunks, strict=True))}
    if not decode:
        attributes |= packing
        if packing or raster.mask_source:
            # Attributes survive arithmetic, so this tells save_raster that an array stems from a file's stored values.
            attributes["mask_source"] = raster.mask_source or "none"
    elif _can_be_packed_again(raster, packing):
        encoding |= {"dtype": stored.dtype, **packing}
    if decode and raster.mask_source in ("mask", "alpha"):
        encoding["masked_as"] = "nan"  # This tells save_raster to write NaN as the nodata value.
    pixels = _Pixels(files, True, threads) if decode else stored
    return xr.Variable(_DIMS, indexing.LazilyIndexedArray(pixels), attributes, encoding)


class TensorferryBackend(BackendEntrypoint):
    """Opens a GeoTIFF as the variable `image`, with the dimensions band, y and x."""

    description = "Opens GeoTIFF and Cloud-Optimized GeoTIFF files without GDAL"

    def open_dataset(
        self,
        filename_or_obj: Any,
        *,
        drop_variables: str | Iterable[str] | None = None,
        mask_and_scale: bool = False,
        decode_coords: object = None,
        overview: int | None = None,
        page: int = 0,
        threads: int | None = None,
        verify: bool = True,
        allow_inexact: bool = False,
    ) -> xr.Dataset:
        """With `mask_and_scale`, invalid pixels are NaN, and the file's scales and offsets are applied."""
        options: dict[str, Any] = {"page": page, "overview": overview, "verify": verify, "allow_inexact": allow_inexact}
        path = anchored(filename_or_obj) if isinstance(filename_or_obj, str | os.PathLike) else None
        options |= {"pin": _Pin()} if path and _core.is_url(path) else {}
        files: FileManager[Any] = (
            CachingFileManager(_Handle, path, mode="r", kwargs=options)
            if path
            else DummyFileManager(_Handle(filename_or_obj, "r", **options))
        )
        image, coordinates = _variable(files, mask_and_scale, threads), _coordinates(files.acquire().raster)
        source = {"source": _core.without_secrets(path)} if path else {}
        image.encoding |= source
        image.encoding |= {"grid_mapping": "spatial_ref"} if "spatial_ref" in coordinates else {}
        dataset = xr.Dataset({"image": image}, coordinates).drop_vars(drop_variables or (), errors="ignore")
        dataset.encoding |= source  # Otherwise xarray would record the whole URL, with its secrets.
        dataset.set_close(files.close)
        return dataset

    def guess_can_open(self, filename_or_obj: Any) -> bool:
        is_path = isinstance(filename_or_obj, str | os.PathLike)
        return is_path and _core.without_secrets(os.fsdecode(filename_or_obj)).lower().endswith((".tif", ".tiff"))
