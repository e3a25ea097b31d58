"""Opens a GeoTIFF lazily: `xarray.open_dataarray(path, engine="tensorferry")`."""

import importlib
import os
from collections.abc import Iterable
from typing import Any

import numpy as np
import xarray as xr
from xarray.backends import BackendArray, BackendEntrypoint
from xarray.core import indexing

import tensorferry as ferry
from tensorferry._frameworks import NumPyArray

_DIMS = ("band", "y", "x")


class _Pixels(BackendArray):
    def __init__(self, raster: ferry.Raster, decode: bool, threads: int | None) -> None:
        self._raster = raster
        self._options: dict[str, Any] = {"scale": decode, "nodata_to_nan": decode, "threads": threads}
        self.shape = raster.shape
        self.dtype = raster.read(((0, 0), (0, 0)), **self._options).numpy().dtype

    def __getitem__(self, key: indexing.ExplicitIndexer) -> Any:
        return indexing.explicit_indexing_adapter(key, self.shape, indexing.IndexingSupport.OUTER, self._read)

    def _read(self, key: tuple[Any, ...]) -> NumPyArray:
        """Each index is a number, a rising slice, or a sorted list."""
        bands = np.arange(self.shape[0])[key[0]]
        rows, columns = (_covering(index, size) for index, size in zip(key[1:], self.shape[1:], strict=True))
        window = (rows.start, rows.stop), (columns.start, columns.stop)
        pixels = self._raster.read(window, bands.ravel(), step=(rows.step, columns.step), **self._options).numpy()
        for axis, index, cover in (2, key[2], columns), (1, key[1], rows):
            if not isinstance(index, slice):
                pixels = pixels.take(np.asarray(index) - cover.start, axis)
        return pixels if bands.ndim else pixels[0, ...]


def _covering(index: Any, size: int) -> range:
    if isinstance(index, slice):
        return range(size)[index] or range(0)
    return range(int(np.min(index)), int(np.max(index)) + 1) if np.size(index) else range(0)


def _crs_attributes(raster: ferry.Raster) -> dict[str, Any]:
    """CF's attributes, from pyproj and rasterio if they are installed, as they are wherever rioxarray is."""
    crs = None if raster.epsg is None else f"EPSG:{raster.epsg}"
    try:
        if "geo.key_directory" in raster.metadata and crs is None:
            crs = _own_crs(raster)
        return {} if crs is None else _as_cf(crs)
    except ImportError:
        return {} if crs is None else {"spatial_ref": crs}


def _own_crs(raster: ferry.Raster) -> str | None:
    """Has GDAL interpret a system that the file defines by itself, from one pixel with the same keys."""
    keys = {key: value for key, value in raster.metadata.items() if key.startswith("geo.key_")}
    pixel = ferry.save_raster(None, np.zeros((1, 1), np.uint8), (2, 0, 0, 0, -2, 0), metadata=keys, tile_size=16)
    with importlib.import_module("rasterio.io").MemoryFile(pixel) as memory, memory.open() as file:
        return str(file.crs.to_wkt()) if file.crs else None


def _as_cf(crs: str) -> dict[str, Any]:
    pyproj = importlib.import_module("pyproj")
    try:
        attributes: dict[str, Any] = pyproj.CRS(crs).to_cf()
    except pyproj.exceptions.CRSError:  # A code that is newer than its database.
        return {"spatial_ref": crs}
    return attributes | {"spatial_ref": attributes["crs_wkt"]}


def _coordinates(raster: ferry.Raster) -> dict[str, Any]:
    """Bands are labelled from 1, as in rioxarray."""
    coordinates: dict[str, Any] = {"band": np.arange(1, raster.shape[0] + 1)}
    if any(raster.band_names):
        coordinates["band_name"] = ("band", raster.band_names)
    reference = _crs_attributes(raster)
    if raster.transform:
        a, b, c, d, e, f = raster.transform
        reference["GeoTransform"] = " ".join(map(repr, (c, a, b, f, d, e)))
        if b == d == 0:
            coordinates["x"], coordinates["y"] = raster.xy_coords()
    if reference:
        coordinates["spatial_ref"] = ((), 0, reference)
    return coordinates


def _packing(raster: ferry.Raster) -> dict[str, Any]:
    """How the stored values stand for the real ones, in CF's words, or where bands differ, in rioxarray's."""
    packing: dict[str, Any] = {}
    if raster.nodata is not None:
        packing["_FillValue"] = raster.nodata
    scales, offsets = raster.scales, raster.offsets
    if len(set(zip(scales, offsets, strict=True))) > 1:
        packing |= {"scales": tuple(scales), "offsets": tuple(offsets)}
    elif (scales[0], offsets[0]) != (1, 0):
        packing |= {"scale_factor": scales[0], "add_offset": offsets[0]}
    return packing


def _variable(raster: ferry.Raster, mask_and_scale: bool, threads: int | None) -> xr.Variable:
    packing = _packing(raster)
    stored = _Pixels(raster, False, threads)
    decode = bool(mask_and_scale and packing) and stored.dtype.kind != "c"
    attributes = {
        key.removeprefix("geo.tag."): value for key, value in raster.metadata.items() if key.startswith("geo.tag.")
    }
    if any(names := raster.band_names):
        attributes["long_name"] = names[0] if len(set(names)) == 1 else tuple(names)
    for key in "_FillValue", "scale_factor", "add_offset", "scales", "offsets", "grid_mapping", "coordinates":
        attributes.pop(key, None)  # Left over from a NetCDF file. The TIFF's own tags are what holds.

    # A strip of a few rows is too little for one of Dask's tasks.
    height, width = raster.tile_size
    height *= max((1 << 20) // (height * width), 1) if width == raster.shape[2] else 1
    chunks = raster.shape[0], min(height, raster.shape[1]), min(width, raster.shape[2])
    encoding = {"dtype": stored.dtype, "preferred_chunks": dict(zip(_DIMS, chunks, strict=True))}
    (encoding if decode else attributes).update(packing)
    pixels = _Pixels(raster, True, threads) if decode else stored
    return xr.Variable(_DIMS, indexing.LazilyIndexedArray(pixels), attributes, encoding)


class TensorferryBackend(BackendEntrypoint):
    """The variable is `image`, with the dimensions band, y and x."""

    description = "Opens GeoTIFF and Cloud-Optimized GeoTIFF files without GDAL"

    def open_dataset(  # type: ignore[override]
        self,
        filename_or_obj: Any,
        *,
        drop_variables: str | Iterable[str] | None = None,
        mask_and_scale: bool = False,
        overview: int | None = None,
        page: int = 0,
        threads: int | None = None,
    ) -> xr.Dataset:
        """With `mask_and_scale`, nodata is NaN, and the file's scales and offsets are applied."""
        raster = ferry.open_raster(filename_or_obj, page=page, overview=overview)
        image, coordinates = _variable(raster, mask_and_scale, threads), _coordinates(raster)
        if "spatial_ref" in coordinates:
            image.encoding["grid_mapping"] = "spatial_ref"
        return xr.Dataset({"image": image}, coordinates).drop_vars(drop_variables or (), errors="ignore")

    def guess_can_open(self, filename_or_obj: Any) -> bool:
        is_path = isinstance(filename_or_obj, str | os.PathLike)
        return is_path and os.fsdecode(filename_or_obj).lower().endswith((".tif", ".tiff"))
