"""Rasters as GDAL writes and reads them. rasterio is imported on first use, since the GPU bundle runs without it."""

import json
import struct
import warnings
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from judges.programs import CORPUS

TRANSFORM = (10.0, 0.0, 399960.0, 0.0, -10.0, 5300040.0)
MANIFEST = CORPUS / "tiff/manifest.json"
ENTRIES = json.loads(MANIFEST.read_text()) if MANIFEST.exists() else []


def random_pixels(shape: tuple[int, ...], dtype: Any, seed: int = 0) -> NDArray[Any]:
    """Returns random pixels, which for an integer type cover its whole range."""
    random, dtype = np.random.default_rng(seed), np.dtype(dtype)
    if dtype.kind in "iu":
        return random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)
    values = random.normal(0, 100, shape)
    return (values + 1j * random.normal(0, 100, shape) if dtype.kind == "c" else values).astype(dtype)


def open_gdal(path: Any, *arguments: Any, **options: Any) -> Any:
    rasterio = import_module("rasterio")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", rasterio.errors.NotGeoreferencedWarning)
        return rasterio.open(path, *arguments, **options)


def create(path: Any, shape: tuple[int, ...], dtype: Any, tile: int | None = None, **options: Any) -> Any:
    """Creates and returns an open GeoTIFF with no pixels yet. `options` are GDAL's GTiff creation options."""
    tiling = {} if tile is None else {"tiled": True, "blockxsize": tile, "blockysize": tile}
    transform = import_module("rasterio").Affine(*TRANSFORM)
    profile = {"driver": "GTiff", "crs": "EPSG:32633", "transform": transform, **tiling, **options}
    dtype = dtype if dtype == "complex_int16" else np.dtype(dtype)
    return open_gdal(path, "w", count=shape[0], height=shape[1], width=shape[2], dtype=dtype, **profile)


def write(path: Any, pixels: NDArray[Any], tile: int | None = None, **options: Any) -> Path:
    with create(path, pixels.shape, options.pop("dtype", pixels.dtype), tile, **options) as file:
        file.write(pixels)
    return Path(path)


def read(path: Any, overview: int | None = None, **options: Any) -> NDArray[Any]:
    with open_gdal(path, **({} if overview is None else {"overview_level": overview})) as file:
        return file.read(**options)  # type: ignore[no-any-return]


def chunk_range(path: Any, row: int, column: int) -> tuple[int, int]:
    """Returns the offset and the size of a tile or a strip of the first band."""
    with open_gdal(path) as file:
        offset, size = (
            file.get_tag_item(f"BLOCK_{item}_{column}_{row}", "TIFF", bidx=1) for item in ("OFFSET", "SIZE")
        )
        return int(offset), int(size)


def handmade(tags: dict[int, Any], data: bytes = b"", next_directory: int = 0) -> bytes:
    """Returns a little-endian TIFF with `data` at byte 8, then a directory. A tag is a str, integers or floats."""
    start = 8 + len(data)
    entries, values = b"", b""
    for tag, given in sorted(tags.items()):
        items = given if isinstance(given, list | str) else [given]
        if isinstance(items, str):
            kind, count, packed = 2, len(items.encode()) + 1, items.encode() + b"\0"
        else:
            kind, code = (12, "d") if isinstance(items[0], float) else (3, "H") if max(items) < 1 << 16 else (4, "I")
            count, packed = len(items), struct.pack(f"<{len(items)}{code}", *items)
        if len(packed) > 4:
            packed, values = struct.pack("<I", start + 6 + 12 * len(tags) + len(values)), values + packed
        entries += struct.pack("<HHI4s", tag, kind, count, packed)
    directory = struct.pack("<H", len(tags)) + entries + struct.pack("<I", next_directory)
    return b"II*\0" + struct.pack("<I", start) + data + directory + values


def one_strip(height: int, width: int, data: bytes, tags: dict[int, Any] | None = None) -> bytes:
    """Returns a TIFF of one strip. Unless `tags` says otherwise, its samples are uncompressed bytes."""
    return handmade({256: width, 257: height, 258: 8, 262: 1, 273: 8, 279: len(data), **(tags or {})}, data)
