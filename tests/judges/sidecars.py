"""Writes TIFFs and their sidecars, and compares what tensorferry reads of them with what GDAL does."""

import pytest
import tifffile
from numpy.testing import assert_array_equal
from rasterio.crs import CRS

import tensorferry as ferry
from judges import rasters
from judges.rasters import random_pixels

PIXELS = random_pixels((2, 40, 60), "u1") % 9


ESRI_UTM = CRS.from_epsg(32611).to_wkt(version="WKT1_ESRI")


def pam(contents):
    return f"<PAMDataset>{contents}</PAMDataset>"


def write_plain(path="in.tif"):
    tifffile.imwrite(path, PIXELS, planarconfig="separate", photometric="minisblack", resolution=(4, 2))


def described_by_gdal(path):
    with rasters.open_gdal(path) as file:
        points, system = file.gcps
        return {
            "transform": None if file.transform.is_identity or points else pytest.approx(file.transform[:6], abs=1e-9),
            "gcps": [(p.row, p.col, p.x, p.y, p.z) for p in points],
            "epsg": (file.crs or system).to_epsg() if file.crs or system else None,
            "band_nodata": list(file.nodatavals),
            "scales": list(file.scales),
            "offsets": list(file.offsets),
            "band_names": [name or "" for name in file.descriptions],
        }, file.read_masks() != 0


def assert_as_in_gdal(source, path="in.tif"):
    expected, valid = described_by_gdal(path)
    raster = ferry.open_raster(source)
    assert {name: getattr(raster, name) for name in expected} == expected
    assert_array_equal(raster.read_mask().numpy(), valid)
