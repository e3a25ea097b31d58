"""Prepares an xarray DataArray for writing: finds its axes by name, and reads rioxarray's georeferencing."""

import importlib
import importlib.util
import json
from typing import Any

import numpy as np

from tensorferry._frameworks import NumPyArray
from tensorferry._windows import number_of

_NAMES = {
    "y": ("y", "lat", "latitude", "row", "rows", "northing", "height"),
    "x": ("x", "lon", "long", "longitude", "col", "column", "columns", "easting", "width"),
}
_STANDARD_NAMES = {
    "y": ("latitude", "grid_latitude", "projection_y_coordinate", "projection_y_angular_coordinate"),
    "x": ("longitude", "grid_longitude", "projection_x_coordinate", "projection_x_angular_coordinate"),
}
# These coordinates give each pixel's row and column in its file, for a raster that has no x and y coordinates.
PIXEL_INDICES = ("source_row", "source_column")
_BAND_NAMES = ("band", "bands", "channel", "channels", "c", "variable", "time")


def is_data_array(value: object) -> bool:
    return type(value).__module__.startswith("xarray.") and hasattr(value, "coords")


def _dimension(array: Any, axis: str) -> Any:
    """Returns the dimension that runs along "x" or "y", by CF's attributes or else by its name, or None."""
    by_name = {}
    for dimension in array.dims:
        attributes = array.coords[dimension].attrs if dimension in array.coords else {}
        declared, standard = str(attributes.get("axis", "")).lower(), attributes.get("standard_name")
        if declared in ("z", "t") or "positive" in attributes or standard == "height":
            continue
        if declared == axis or standard in _STANDARD_NAMES[axis]:
            return dimension
        by_name[str(dimension).lower()] = dimension
    return next((by_name[name] for name in _NAMES[axis] + _STANDARD_NAMES[axis] if name in by_name), None)


def in_raster_order(array: Any) -> Any:
    """Transposes the array to (band, y, x) or (y, x). Dimensions with unknown names keep their order."""
    y, x = _dimension(array, "y"), _dimension(array, "x")
    others = [dimension for dimension in array.dims if dimension not in (y, x)]
    others.sort(key=lambda dimension: str(dimension).lower() not in _BAND_NAMES)
    if array.ndim >= 2:
        x = others.pop() if x is None else x
        y = others.pop() if y is None else y
        array = array.transpose(*others, y, x)
    while array.ndim > 3 and (single := [dimension for dimension in array.dims[:-2] if array.sizes[dimension] == 1]):
        array = array.squeeze(single[0])
    return array


def _grid_mapping(array: Any) -> dict[str, Any]:
    names = array.encoding.get("grid_mapping"), array.attrs.get("grid_mapping"), "spatial_ref", "crs"
    return next((dict(array.coords[name].attrs) for name in names if name in array.coords), {})


def _edge_and_step(array: Any, dimension: Any, stored: tuple[float, float] | None) -> tuple[float, float] | None:
    """Returns the first pixel's outer edge and the pixel size along `dimension`.

    `stored` is that pair as the GeoTransform attribute gives it. It is returned unless the coordinates contradict it.
    """
    if dimension not in array.coords or array.coords[dimension].dtype.kind not in "iuf":
        return stored
    return _fit_edge_and_step(array.coords[dimension].values, dimension, stored)


def _fit_edge_and_step(given: NumPyArray, dimension: Any, stored: tuple[float, float] | None) -> tuple[float, float]:
    centres: NumPyArray = given.astype(np.float64)
    if centres.size == 1 and stored is None:
        raise ValueError(f"the DataArray has one {dimension!r}, which gives no pixel size; pass transform=")
    step = float(centres[-1] - centres[0]) / (centres.size - 1) if stored is None or centres.size > 1 else stored[1]
    rounding = 2 * float(np.spacing(np.abs(given).max())) if given.dtype.kind == "f" else 0.0

    def fits(edge: float, size: float, share: float) -> bool:
        errors = edge + (np.arange(centres.size) + 0.5) * size - centres
        return size != 0 and bool(np.abs(errors).max() <= share * abs(size) + rounding)

    if stored is not None and fits(*stored, 1e-6):
        return stored
    if not fits(edge := float(centres[0]) - step / 2, step, 0.01):
        raise ValueError(
            f"the DataArray's {dimension!r} is not evenly spaced, as a GeoTIFF's is; regrid it, or pass transform="
        )
    return edge, step


def _slice_in_file(array: Any, stored: list[float]) -> list[tuple[float, float]]:
    """Returns where the array lies in the file that it was sliced from: (start, step) in pixels, for rows and columns.

    `stored` holds the six numbers of the GeoTransform attribute, or is empty.
    """
    axes, coords = array.dims[-2:], array.coords
    centres: list[NumPyArray]
    if all(name in coords for name in PIXEL_INDICES):
        if [coords[name].dims for name in PIXEL_INDICES] != [(axis,) for axis in axes]:
            raise ValueError("the DataArray's rows and columns are not those of its file; pass transform=")
        centres = [coords[name].values + 0.5 for name in PIXEL_INDICES]
    elif stored and all(
        name in coords and set(coords[name].dims) == set(axes) for name in ("xc", "yc")
    ):  # rioxarray gives a rotated raster these two-dimensional coordinates.
        c, a, b, f, d, e = stored
        x, y = (coords[name].transpose(*axes).values for name in ("xc", "yc"))
        rows, columns = a * (y[:, 0] - f) - d * (x[:, 0] - c), e * (x[0] - c) - b * (y[0] - f)
        centres = [rows / (a * e - b * d), columns / (a * e - b * d)]
    elif stored in ([], [0, 1, 0, 0, 0, 1]) and all(
        axis in coords and coords[axis].dtype.kind == "f" and (coords[axis].values % 1 == 0.5).all() for axis in axes
    ):  # For an image with control points, rioxarray's coordinates are the pixels' centres: 0.5, 1.5 and so on.
        centres = [coords[axis].values for axis in axes]
    else:
        return [(0, 1), (0, 1)]
    return [_fit_edge_and_step(along, axis, (0, 1)) for along, axis in zip(centres, axes, strict=True)]


def georeferencing_of(array: Any) -> dict[str, Any]:
    """Returns the metadata for the transform or the control points of an array that is in raster order."""
    if array.ndim < 2 or array.size == 0:
        return {}
    mapping = _grid_mapping(array)
    stored = [float(word) for word in str(mapping.get("GeoTransform", "")).split()]
    if "gcps" in mapping:
        (top, height), (left, width) = _slice_in_file(array, stored)
        features = (json.loads(mapping["gcps"]) if isinstance(mapping["gcps"], str) else mapping["gcps"])["features"]
        points = [
            [
                ((f["properties"]["row"] or 0) - top) / height,
                ((f["properties"]["col"] or 0) - left) / width,
                *[*f["geometry"]["coordinates"], 0][:3],
            ]
            for f in features
        ]
        return {"geo.gcps": np.array([number or 0 for point in points for number in point], np.float64)}
    if stored and (stored[2] or stored[4]):  # A rotated grid has no coordinates along its axes.
        (top, height), (left, width) = _slice_in_file(array, stored)
        c, a, b, f, d, e = stored
        c, f = c + a * left + b * top, f + d * left + e * top
        return {"geo.transform": np.array([a * width, b * height, c, d * width, e * height, f])}
    down = _edge_and_step(array, array.dims[-2], (stored[3], stored[5]) if stored else None)
    across = _edge_and_step(array, array.dims[-1], (stored[0], stored[1]) if stored else None)
    return {"geo.transform": np.array([across[1], 0, across[0], 0, down[1], down[0]])} if down and across else {}


def crs_of(array: Any) -> dict[str, Any]:
    """Returns the metadata for the CRS. pyproj is required only if the CRS is neither WKT nor an EPSG code."""
    mapping = _grid_mapping(array)
    system = mapping.get("crs_wkt") or mapping.get("spatial_ref") or array.attrs.get("crs")
    if not system and "grid_mapping_name" in mapping:
        system = importlib.import_module("pyproj").CRS.from_cf(mapping)
    if not system:
        return {}
    text = system.to_wkt() if hasattr(system, "to_wkt") else f"EPSG:{system}" if str(system).isdigit() else str(system)
    if "[" not in text and not text.upper().startswith("EPSG:"):
        text = importlib.import_module("pyproj").CRS(text).to_wkt()
    return {"geo.wkt": text}


def verified_codes(text: str) -> str | None:
    """Returns "EPSG:n", or "EPSG:n+m" for a compound system, if pyproj finds that the WKT is just that system."""
    if "[" not in text or importlib.util.find_spec("pyproj") is None:
        return None
    pyproj = importlib.import_module("pyproj")
    try:
        system = pyproj.CRS(text)
    except pyproj.exceptions.CRSError:
        return None
    parts = system.sub_crs_list or ([system] if "id" in system.to_json_dict() else [])
    codes = [part.to_epsg(min_confidence=100) for part in parts]
    fit_geokeys = len(codes) in (1, 2) and all(code and code < 32767 for code in codes)
    return "EPSG:" + "+".join(map(str, codes)) if fit_geokeys else None


def _of_chosen_bands(array: Any, values: Any) -> Any:
    """Given an item for each band of the file, returns the items of the bands that the array still has.

    The array's "band" coordinate numbers the file's bands from 1. If it does not fit, `values` is returned unchanged.
    """
    if np.ndim(values) != 1 or "band" not in array.coords or array.coords["band"].dtype.kind not in "iu":
        return values
    labels = np.atleast_1d(array.coords["band"].values)
    return [values[label - 1] for label in labels] if ((labels >= 1) & (labels <= len(values))).all() else values


def _nodata_of(array: Any, bands: int) -> dict[str, Any]:
    attributes = array.attrs
    if array.dtype.kind == "f" and (
        array.encoding.get("_FillValue") is not None or array.encoding.get("masked_as") == "nan"
    ):
        each, decoded = [], {"geo.nodata": float("nan")}
    else:
        each, decoded = attributes.get("nodatavals", []), {}
    each = list(each) if np.ndim(each) == 1 else []
    shared = next(
        (attributes[n] for n in ("_FillValue", "missing_value", "nodata") if attributes.get(n) is not None), None
    )
    if len(set(map(repr, each))) > 1:
        each = _of_chosen_bands(array, each)
        if len(each) != bands:
            raise ValueError(f"the DataArray has {bands} bands, and {len(each)} nodatavals; correct that attribute")
        if len(set(map(repr, each))) > 1:
            return {"geo.band_nodata": ["" if value is None else repr(number_of(value)) for value in each]}
        shared = each[0]
    elif shared is None and each and each[0] is not None and (array.dtype.kind in "fc" or not np.isnan(each[0])):
        shared = each[0]
    return decoded if shared is None else {"geo.nodata": number_of(shared)}


def band_metadata_of(array: Any) -> dict[str, Any]:
    """Returns the metadata for the bands' nodata, scales, offsets, names and units."""
    attributes, bands = array.attrs, array.shape[0] if array.ndim == 3 else 1
    keys = _nodata_of(array, bands)
    for key, shared, each in ("geo.scales", "scale_factor", "scales"), ("geo.offsets", "add_offset", "offsets"):
        if (numbers := _of_chosen_bands(array, attributes.get(each, attributes.get(shared)))) is not None:
            if np.size(numbers) not in (1, bands):
                raise ValueError(
                    f"the DataArray has {bands} bands, and {np.size(numbers)} {each}; correct that attribute"
                )
            keys[key] = np.broadcast_to(np.asarray(numbers, np.float64).ravel(), bands).copy()
    names = (
        array.coords["band_name"].values.ravel().tolist()
        if "band_name" in array.coords
        else _of_chosen_bands(array, attributes.get("long_name"))
    )
    if array.ndim == 3 and array.dims[0] in array.coords and array.coords[array.dims[0]].dtype.kind in "UO":
        names = array.coords[array.dims[0]].values.tolist()
    for key, texts in ("geo.band_names", names), ("geo.units", _of_chosen_bands(array, attributes.get("units"))):
        listed = [texts] * bands if isinstance(texts, str) else texts
        if isinstance(listed, list | tuple) and len(listed) == bands:
            keys[key] = [str(text) for text in listed]
    return keys


def _may_hide_results(pixels: NumPyArray, nodata: float) -> bool:
    """Whether pixels that equal `nodata` may be valid results of a computation, and not missing data.

    That is so if `nodata` lies inside the range of the other pixels, or if it is 0 and the other pixels have few
    distinct values, as in a classification.
    """
    if not (is_nodata := pixels == nodata).any():
        return False
    valid = pixels[~is_nodata & ~np.isnan(pixels)].real
    sample = valid[:: valid.size // 65536 + 1]
    return bool(valid.size and valid.min() < nodata < valid.max()) or (nodata == 0 and np.unique(sample).size <= 64)


def doubtful_keys(array: Any, pixels: NumPyArray, keys: dict[str, Any]) -> list[str]:
    """Returns the nodata, scale and offset keys among `keys` that computing the array may have made wrong.

    xarray keeps an array's attributes through arithmetic, `astype` and `where`, but drops its `encoding`. So an array
    with a file's attributes and none of the file's `encoding` was computed.
    """
    if array.encoding.keys() & {"source", "preferred_chunks", "rasterio_dtype", "dtype"}:
        return []
    stems_from_file = array.attrs.keys() & {"mask_source", "AREA_OR_POINT"} or any(
        "dtype" in coordinate.encoding or ("GeoTransform" in coordinate.attrs and not array.encoding)
        for coordinate in array.coords.values()
    )
    if not stems_from_file:
        return []
    matters = {
        "geo.nodata": "geo.nodata" in keys and _may_hide_results(pixels, keys["geo.nodata"]),
        "geo.band_nodata": "geo.band_nodata" in keys,
        "geo.scales": np.any(keys.get("geo.scales", 1) != 1),
        "geo.offsets": np.any(keys.get("geo.offsets", 0) != 0),
    }
    return [key for key in matters if matters[key]]
