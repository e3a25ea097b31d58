"""An xarray DataArray is written by its named axes, with its georeferencing."""

from pathlib import Path

import numpy as np
import pytest
import rasterio
import rasterio.shutil
import rioxarray
import xarray as xr
from numpy.testing import assert_array_equal
from rasterio.control import GroundControlPoint

import tensorferry as ferry
from judges import rasters
from judges.rasters import TRANSFORM, random_pixels
from tensorferry.xarray_backend import TensorferryBackend

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
STACK = random_pixels((4, 12, 10), "u2")


@pytest.mark.parametrize("crs", ["EPSG:2263", "+proj=laea +lat_0=3 +lon_0=7 +ellps=GRS80"])
@pytest.mark.parametrize("engine", ["rasterio", "tensorferry"])
def test_a_data_array_is_written_by_its_names_with_its_georeferencing(engine, crs):
    rasters.write("in.tif", STACK, crs=crs, nodata=9)
    image = (
        rioxarray.open_rasterio("in.tif")
        if engine == "rasterio"
        else xr.open_dataarray("in.tif", engine=TensorferryBackend)
    )
    ferry.save_raster("out.tif", image[:, 2::2, 3:].transpose("x", "band", "y").rename(x="lon").expand_dims("time"))
    with rasters.open_gdal("in.tif") as before, rasters.open_gdal("out.tif") as after:
        assert_array_equal(after.read(), STACK[:, 2::2, 3:])
        assert (after.crs, after.nodata, after.xy(1, 1)) == (before.crs, 9, before.xy(4, 4))
        assert after.transform.almost_equals(rasterio.Affine(10, 0, 399990, 0, -20, 5300025))
    with pytest.raises(ValueError, match="evenly spaced"):
        ferry.save_raster("out.tif", image.isel(x=[0, 1, 5]))


def test_a_vertical_axis_is_not_taken_for_rows():
    levels = "height", [1.0, 2, 3, 4], {"standard_name": "height", "axis": "Z"}
    coords = {"height": levels, "lat": 50.0 - np.arange(12), "lon": np.arange(10.0)}
    ferry.save_raster("out.tif", xr.DataArray(STACK, coords, ("height", "lat", "lon")))
    assert_array_equal(rasters.read("out.tif"), STACK)


ENGINES = {"ours": lambda path: xr.open_dataarray(path, engine=TensorferryBackend), "rio": rioxarray.open_rasterio}


@pytest.mark.parametrize("engine", ENGINES)
def test_a_slice_of_a_rotated_data_array_keeps_its_place(engine):
    rasters.write("in.tif", STACK, transform=rasterio.Affine(10, 2, 5e5, 3, -10, 4e6))
    ferry.save_raster("out.tif", ENGINES[engine]("in.tif")[:, 9:2:-2, 3:])
    with rasters.open_gdal("in.tif") as before, rasters.open_gdal("out.tif") as after:
        assert [*after.xy(0, 0), *after.xy(2, 1)] == pytest.approx([*before.xy(9, 3), *before.xy(5, 4)], abs=1e-6)


def test_a_slice_of_a_data_array_moves_its_control_points():
    points = [GroundControlPoint(row, col, col, -row) for row, col in ((0, 0), (0, 10), (12, 0))]
    rasters.write("in.tif", STACK, transform=None, gcps=points)
    ferry.save_raster("out.tif", ENGINES["ours"]("in.tif")[:, 2:, 3:])
    with rasters.open_gdal("out.tif") as file:
        assert [(p.row, p.col, p.x) for p in file.gcps[0]] == [(-2, -3, 0), (-2, 7, 10), (10, -3, 0)]


def test_the_attributes_of_a_data_array_follow_its_bands():
    rasters.write("in.tif", STACK, nodata=5)
    with rasters.open_gdal("in.tif", "r+") as file:
        file.scales, file.units = (1, 2, 3, 4), ("a", "b", "c", "d")
    band = '<PAMRasterBand band="1"><NoDataValue>1</NoDataValue></PAMRasterBand>'
    Path("in.tif.aux.xml").write_text(f"<PAMDataset>{band}</PAMDataset>")
    image = ENGINES["ours"]("in.tif")
    for bands, expected in ([3, 1], ((4, 2), ("d", "b"), 5)), (0, ((1,), ("a",), 1)):
        ferry.save_raster("out.tif", image.isel(band=bands))
        with rasters.open_gdal("out.tif") as file:
            assert (file.scales, file.units, file.nodata) == expected
    with pytest.raises(ferry.InexactError, match="differ in their nodata"):
        ferry.save_raster("out.tif", image)


def test_a_data_array_does_not_shed_its_files_mask():
    valid = STACK[0] % 2 == 0
    ferry.save_raster("in.tif", STACK, mask=valid, transform=tuple(TRANSFORM)[:6])
    with pytest.raises(ferry.InexactError, match="mask_and_scale"):
        ferry.save_raster("out.tif", ENGINES["ours"]("in.tif"))
    for image, mask in (
        (ENGINES["ours"]("in.tif"), valid),
        (xr.open_dataarray("in.tif", engine=TensorferryBackend, mask_and_scale=True), None),
    ):
        ferry.save_raster("out.tif", image, mask=mask)
        with rasters.open_gdal("out.tif") as file:
            assert_array_equal(file.read_masks(1) != 0, valid)


@pytest.mark.parametrize("engine", ENGINES)
def test_a_computed_data_array_does_not_keep_its_files_nodata_and_scales(engine):
    with rasters.create("in.tif", STACK.shape, "u2", nodata=0) as file:
        file.write(STACK)
        file.scales = (0.5,) * 4
    with xr.set_options(keep_attrs=True):
        image = ENGINES[engine]("in.tif")
        classes = image[0] // 20000
    with pytest.raises(ferry.InexactError, match=r"geo\.nodata, geo\.scales may"):
        ferry.save_raster("out.tif", classes)
    with pytest.raises(ferry.InexactError, match=r"for geo\.scales may"):
        ferry.save_raster("out.tif", classes, nodata=9)
    for array, options, expected in (
        (classes, {"nodata": 9, "metadata": {"geo.scales": [1.0]}}, (9, 1)),
        (classes.drop_attrs(deep=False), {}, (None, 1)),
        (image[0, 2:].compute(), {}, (0, 0.5)),
        (xr.DataArray(STACK[0], attrs={"nodata": 7, "scale_factor": 2}), {"epsg": 32633}, (7, 2)),
    ):
        ferry.save_raster("out.tif", array, **options)
        with rasters.open_gdal("out.tif") as file:
            assert (file.nodata, file.scales[0], file.crs.to_epsg()) == (*expected, 32633)


def test_a_computed_data_array_does_not_shed_its_files_mask():
    ferry.save_raster("in.tif", STACK, mask=STACK[0] % 2 == 0)
    with xr.set_options(keep_attrs=True), pytest.raises(ferry.InexactError, match="has a mask"):
        ferry.save_raster("out.tif", ENGINES["ours"]("in.tif") // 2)


@pytest.mark.parametrize("nodata", [0, -9999])
@pytest.mark.parametrize("engine", ENGINES)
def test_everyday_xarray_work_is_written_with_its_nodata(engine, nodata):
    pixels = np.arange(1, 481, dtype="i2").reshape(4, 12, 10)
    pixels[:, 3, 4] = nodata
    with rasters.create("in.tif", pixels.shape, "i2", nodata=nodata) as file:
        file.write(pixels)
    with xr.set_options(keep_attrs=True):
        image = ENGINES[engine]("in.tif")
        results = [
            image.isel(x=slice(2, 8)),
            image.sel(band=2),
            image.astype("f4"),
            image.where(image < 300),
            image.where(image < 300, nodata),
            (image * 2).where(image != nodata, nodata),
            image.max("band"),
        ]
        differences = image - 100 + nodata
    for result in results:
        ferry.save_raster("out.tif", result)
        with rasters.open_gdal("out.tif") as file:
            assert (file.nodata, file.crs.to_epsg()) == (nodata, 32633)
            assert_array_equal(file.read().squeeze(), result.values)
    with pytest.raises(ferry.InexactError, match=r"geo\.nodata may"):
        ferry.save_raster("out.tif", differences)
