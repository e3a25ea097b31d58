"""Transforms, coordinate systems and tags, and the interfaces that are built on them."""

import pickle
from pathlib import Path

import numpy as np
import pytest
import rasterio
import rioxarray
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import tensorferry as ferry
from judges import rasters
from judges.rasters import TRANSFORM, one_strip, random_pixels
from tensorferry.compat.cog3pio import CogReader, read_geotiff
from tensorferry.xarray_backend import TensorferryBackend

PIXELS = random_pixels((3, 70, 90), "u2")
ALBERS = "+proj=aea +lat_1=21 +lat_2=44 +lat_0=30 +lon_0=-91 +datum=WGS84"
POINT_KEYS = [1, 1, 0, 1, 1025, 0, 1, 2]
pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")


@pytest.mark.parametrize("keys", [{}, {34735: POINT_KEYS}], ids=["area", "point"])
@pytest.mark.parametrize(
    "tags",
    [
        {33550: [2.0, 3.0, 0.0], 33922: [4.0, 5.0, 0.0, 100.0, 200.0, 0.0]},
        {33550: [2.0, -3.0, 0.0], 33922: [0.0, 0.0, 0.0, 100.0, 200.0, 0.0], 34264: [7.0] * 16},
        {34264: [2.0, 0.5, 0.0, 100.0, 0.25, 3.0, 0.0, 200.0, *[0.0] * 7, 1.0]},
        {33922: [0.0, 1.0, 0.0, 100.0, 200.0, 5.0, 2.0, 3.0, 0.0, 110.0, 190.0, 6.0]},
    ],
    ids=["scale", "negative scale and matrix", "rotated", "control points"],
)
def test_placement_is_gdals_and_is_written_back(tags, keys):
    Path("in.tif").write_bytes(one_strip(2, 3, bytes(6), tags | keys))
    ferry.convert("in.tif", "out.tif")
    raster = ferry.open_raster("in.tif")
    for path in "in.tif", "out.tif":
        with rasters.open_gdal(path) as file:
            assert raster.transform == (None if raster.gcps else file.transform[:6])
            assert raster.gcps == [(p.row, p.col, p.x, p.y, p.z) for p in file.gcps[0]]
            assert (file.tags().get("AREA_OR_POINT") == "Point") == bool(keys)


def test_coordinates_are_counted_not_stepped():
    raster = ferry.open_raster(ferry.save_raster(None, PIXELS[0, :2, :3], (0.1, 0, 10, 0, 0.1, 0)))
    assert_array_equal(raster.xy_coords()[0], 10 + (np.arange(3) + 0.5) * 0.1)
    for transform, reason in (None, "no transform"), ((1, 1, 0, 1, -1, 0), "rotated"):
        with pytest.raises(ferry.UnsupportedError, match=reason):
            ferry.open_raster(ferry.save_raster(None, PIXELS, transform)).xy_coords()


def test_the_transform_of_a_window():
    rotated = rasterio.Affine(10, 2, 500, 3, -10, 900)
    with rasters.create("in.tif", PIXELS.shape, "u2", transform=rotated) as file:
        file.build_overviews([4])
    raster, window = ferry.open_raster("in.tif"), rasterio.windows.Window(-3, 5, 10, 10)
    for overview, options in (None, {}), (0, {"overview_level": 0}):
        with rasters.open_gdal("in.tif", **options) as file:
            assert raster.window_transform(window, overview) == pytest.approx(file.window_transform(window)[:6])
    centre = rasterio.transform.xy(rasterio.Affine(*raster.window_transform(window, step=(2, 3))), 1, 1)
    assert centre == rasterio.transform.xy(rotated, 7, 0)


def test_band_names_scales_and_tags_pass_both_ways():
    names, note = ('<red> & "é"', "", "&amp;"), "a < b &lt; c\nnext line"
    with rasters.create("in.tif", PIXELS.shape, "u2", crs=ALBERS) as file:
        file.descriptions, file.scales, file.offsets, file.units = names, (1e-4, 1, 2), (0, 0, -0.1), ("m", "", "K")
        file.update_tags(NOTE=note, TIFFTAG_COPYRIGHT="somebody")
        file.update_tags(3, WAVELENGTH="665")
        file.update_tags(ns="IMAGERY", CLOUDCOVER="3")
    raster = ferry.open_raster("in.tif")
    assert (raster.band_names, raster.scales, raster.offsets) == (list(names), [1e-4, 1, 2], [0, 0, -0.1])
    assert (raster.epsg, raster.metadata["geo.tag.NOTE"], raster.metadata["geo.band.2.WAVELENGTH"]) == (
        None,
        note,
        "665",
    )
    ferry.save_raster("out.tif", raster.read(), metadata=raster.metadata)
    with rasters.open_gdal("in.tif") as source, rasters.open_gdal("out.tif") as copy:
        for name in "crs", "transform", "descriptions", "scales", "offsets", "units":
            assert getattr(copy, name) == getattr(source, name)
        assert (copy.tags(), copy.tags(3)) == (source.tags(), source.tags(3))
        assert copy.tags(ns="IMAGERY") == {"CLOUDCOVER": "3"}


def test_tags_that_make_no_sense_are_refused():
    for tag, text in (42113, "none"), (42112, "<GDALMetadata><Item"):
        contents = one_strip(1, 1, b"\7", {tag: text})
        with pytest.raises(ferry.InexactError, match=r"not a number|invalid"):
            ferry.open_raster(contents)
        with pytest.warns(ferry.ConversionWarning, match="not a number|invalid"):
            assert ferry.open_raster(contents, allow_inexact=True).read(scale=True).numpy() == 7


def test_cog3pio(here):
    path = str(rasters.write("in.tif", PIXELS, 32, compress="lzw").absolute())
    for name in path, f"file://{path}":
        assert_array_equal(np.from_dlpack(CogReader(path=name)), PIXELS, strict=True)
    assert_array_equal(read_geotiff(path=path), PIXELS.astype("f4"), strict=True)
    assert CogReader.__dlpack_device__() == (1, 0)
    x, y = CogReader(path).xy_coords()
    assert (x[0], y[0], x.size, y.size) == (399965, 5300035, 90, 70)
    with pytest.raises(NotImplementedError):
        CogReader(path).__dlpack__(stream=1)
    with pytest.raises(FileNotFoundError, match=r"Cannot find file: absent\.tif"):
        read_geotiff("absent.tif")
    with pytest.raises(ValueError, match=r"Cannot parse url: protocol://file\.ext"):
        read_geotiff("protocol://file.ext")
    (here / "cut.tif").write_bytes((here / "in.tif").read_bytes()[:-100])
    with pytest.raises(ValueError, match="tile 8") as caught:
        read_geotiff("cut.tif")
    assert isinstance(pickle.loads(pickle.dumps(caught.value)), ferry.TruncatedError)


def open_lazily(path, **options):
    return xr.open_dataarray(path, engine=TensorferryBackend, **options)


@pytest.mark.parametrize("crs", ["EPSG:32633", "EPSG:4326", "EPSG:7405", ALBERS, None])
@pytest.mark.parametrize("decode", [False, True])
def test_xarray_agrees_with_rioxarray(crs, decode):
    with rasters.create("in.tif", PIXELS.shape, "u2", 32, crs=crs, nodata=int(PIXELS[0, 0, 0])) as file:
        file.write(PIXELS)
        file.scales, file.descriptions = (0.5,) * 3, ("r", "g", "b")
    ours, theirs = (
        open_lazily("in.tif", mask_and_scale=decode),
        rioxarray.open_rasterio("in.tif", mask_and_scale=decode),
    )
    for name in "band", "x", "y":
        assert_array_equal(ours[name], theirs[name])
    assert_array_equal(ours, theirs, strict=True)
    assert (ours.rio.crs, ours.rio.transform()[:6]) == (theirs.rio.crs, TRANSFORM)
    assert_array_equal([ours.rio.nodata, ours.rio.encoded_nodata], [theirs.rio.nodata, theirs.rio.encoded_nodata])
    assert ours.band_name.values.tolist() == list(ours.long_name) == ["r", "g", "b"]
    ours.rio.to_raster("out.tif")
    assert_array_equal(rasters.read("out.tif"), PIXELS, strict=True)


@pytest.mark.parametrize(
    "keys", [{"mask": PIXELS[0] > 9000}, {"metadata": {"geo.extra_samples": [2]}}], ids=["mask", "alpha"]
)
def test_xarray_applies_masks_and_gives_control_points(keys):
    keys["metadata"] = {"geo.gcps": [1, 2, 30, 40, 5] * 3, **keys.get("metadata", {})}
    ferry.save_raster("in.tif", (PIXELS[:2] // 20000).astype("u1"), epsg=4326, **keys)
    ours, theirs = open_lazily("in.tif", mask_and_scale=True), rioxarray.open_rasterio("in.tif", masked=True)
    assert ours.isnull().any()
    assert_array_equal(ours, theirs, strict=True)
    assert [p.asdict() for p in ours.rio.get_gcps()] == [p.asdict() for p in theirs.rio.get_gcps()]


def indexes(size):
    one = st.integers(-size, size - 1)
    rising = st.builds(slice, st.none() | one, st.none() | one, st.integers(1, 40))
    return st.one_of(one, rising, st.just(slice(None, None, -2)), st.lists(one, min_size=1, max_size=4))


@given(st.fixed_dictionaries({"band": indexes(3), "y": indexes(70), "x": indexes(90)}))
def test_xarray_takes_any_index(index):
    lazy = open_lazily(rasters.write("in.tif", PIXELS, 32))
    assert_array_equal(lazy.isel(index), xr.DataArray(PIXELS, dims=lazy.dims).isel(index), strict=True)


def test_xarray_is_lazy_and_chunked_by_tiles(here):
    contents = rasters.write("in.tif", PIXELS, 32, compress="deflate").read_bytes()
    chunked = pickle.loads(pickle.dumps(open_lazily("in.tif", chunks={})))
    assert chunked.chunks == ((3,), (32, 32, 6), (32, 32, 26))
    assert_array_equal(chunked.compute(), PIXELS)
    (here / "cut.tif").write_bytes(contents[:-100])
    with open_lazily("cut.tif") as cut:
        assert_array_equal(cut[:, :64], PIXELS[:, :64])
    assert_array_equal(cut[:, :5, [0, 89]], PIXELS[:, :5, [0, 89]])
