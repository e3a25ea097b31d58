"""Our Cloud-Optimized GeoTIFFs, as GDAL and rio-cogeo judge them."""

import json
import struct
from pathlib import Path

import numpy as np
import pyproj
import pytest
import rasterio
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from rio_cogeo import cog_validate
from safetensors import safe_open

import tensorferry as ferry
from judges import rasters
from judges.programs import convert, error_of, inspect, run, simd_targets
from judges.rasters import TRANSFORM, random_pixels

PIXELS = random_pixels((3, 70, 90), "u2")
pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")


def assert_is_cog(path):
    assert cog_validate(path, strict=True, quiet=True) == (True, [], [])


@given(
    st.tuples(st.integers(1, 10), st.integers(1, 100), st.integers(1, 100)),
    st.sampled_from(["u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f2", "f4", "f8", "c8", "c16"]),
    st.fixed_dictionaries(
        {
            "compression": st.sampled_from(["deflate", "zstd", "none"]),
            "tile_size": st.sampled_from([16, 48, None]),
            "resampling": st.sampled_from(["average", "nearest", "mode"]),
            "bigtiff": st.booleans(),
        }
    ),
    st.booleans(),
)
def test_gdal_reads_any_cog(shape, dtype, options, masked):
    pixels, mask = random_pixels(shape, dtype), random_pixels(shape[1:], "i1") > 0
    ferry.save_raster("out.tif", pixels, TRANSFORM, 32633, 7, mask=mask if masked else None, **options)
    if shape[2] > 1:  # The validator measures an overview by its width, which one column cannot halve.
        assert_is_cog("out.tif")
    raster = ferry.open_raster("out.tif")
    with rasters.open_gdal("out.tif") as file:
        assert_array_equal(file.read(), pixels)
        assert (file.transform[:6], file.crs.to_epsg(), file.nodata) == (TRANSFORM, 32633, 7)
        assert not masked or np.array_equal(file.read_masks(1) != 0, mask)
    for overview in range(len(raster.overviews)):
        assert_array_equal(rasters.read("out.tif", overview), raster.read(overview=overview))


@pytest.mark.parametrize("shape", [(1, 1300, 2051), (1, 2048, 1024), (1, 2100, 512), (20, 600, 700), (2, 1, 3000)])
def test_large_shapes_pass_the_validator(shape):
    pixels = random_pixels(shape, "u1") // 128
    ferry.save_raster("out.tif", pixels, mask=pixels[0])
    assert_is_cog("out.tif")
    assert_array_equal(rasters.read("out.tif"), pixels)
    assert max(ferry.open_raster("out.tif").overviews[-1]) <= 512


def test_the_ghost_area_keeps_its_promises():
    contents = ferry.save_raster(None, PIXELS, mask=PIXELS[0] > 9000, tile_size=32)
    assert contents[8:].startswith(b"GDAL_STRUCTURAL_METADATA_SIZE=000174 bytes\nLAYOUT=IFDS_BEFORE_DATA\n")
    Path("out.tif").write_bytes(contents)
    with tifffile.TiffFile("out.tif") as file:
        pages = [list(zip(page.dataoffsets, page.databytecounts, strict=True)) for page in file.pages]
    order = [
        tile for i, j in ((3, 5), (2, 4), (0, 1)) for pair in zip(pages[i], pages[j], strict=True) for tile in pair
    ]
    for (offset, size), (following, _) in zip(order, [*order[1:], (len(contents) + 4, 0)], strict=True):
        assert contents[offset - 4 : offset] == struct.pack("<I", size)
        assert contents[offset + size - 4 : following - 4] == contents[offset + size - 4 : offset + size] * 2
    with rasters.open_gdal("out.tif") as file:
        assert file.tags(ns="IMAGE_STRUCTURE")["LAYOUT"] == "COG"


@pytest.mark.parametrize("dtype", ["u1", "i2", "u2", "i4", "f4"])
@pytest.mark.parametrize("shape", [(2, 64, 96), (1, 67, 101), (1, 1, 40)])
@pytest.mark.parametrize("nodata", [None, 100])
def test_averages_are_gdals(dtype, shape, nodata):
    pixels = (random_pixels(shape, "u1") % 90).astype(dtype)
    pixels[:, 10:21, 7:30] = 100
    ferry.save_raster("out.tif", pixels, nodata=nodata, tile_size=16, overviews=1, resampling="average")
    ours = rasters.read("out.tif", 0)
    plain = rasters.write("plain.tif", pixels.astype("f8"), nodata=nodata)
    exact = rasters.read(plain, out_shape=ours.shape, resampling=rasterio.enums.Resampling.average)
    np.testing.assert_allclose(ours, exact, rtol=0, atol=1e-4 if dtype == "f4" else 0.5001)
    if dtype != "f4" and shape[2] % 2 == 0:
        assert_array_equal(ours, exact.round())


def halved(pixels, resampling="average", **options):
    raster = ferry.open_raster(
        ferry.save_raster(None, pixels, overviews=1, resampling=resampling, **options), overview=0
    )
    return raster.read().numpy().ravel().tolist(), raster.read_mask().numpy().ravel().tolist()


def test_overviews_leave_out_what_is_not_valid():
    labels = np.uint8([[1, 9, 0, 0, 0, 0], [9, 5, 0, 4, 0, 0]])
    assert halved(labels, resampling="mode", nodata=0) == ([9, 4, 0], [True, True, False])
    assert halved(labels, resampling="nearest")[0] == [5, 4, 0]
    assert halved(labels, mask=labels > 1) == ([8, 4, 0], [True, True, False])
    assert halved(labels, None, metadata={"geo.colormap": [0] * 48})[0] == [5, 4, 0]
    assert halved(np.uint16([[[0, 90], [0, 70]], [[0, 256], [0, 256]]]), metadata={"geo.extra_samples": [2]})[0] == [
        80,
        256,
    ]
    assert halved(np.int16([[-1, 1], [1, -1]]), nodata=0)[1] == [True]
    assert halved(np.float32([[np.nan, 1], [2, np.nan]]))[0] == [1.5]
    assert halved(np.full((2, 2), np.finfo("f8").max))[0] == [np.finfo("f8").max]


def test_every_epsg_code_gets_its_kind_of_model():
    kinds = pyproj.enums.PJType
    for kind, key in (kinds.GEOGRAPHIC_2D_CRS, 2048), (kinds.PROJECTED_CRS, 3072):
        codes = sorted(code for code in map(int, pyproj.get_codes("EPSG", kind)) if code < 10500)
        for code in codes[:: 1 if key == 2048 else 7]:
            contents = ferry.save_raster(None, PIXELS[0, :1, :1], epsg=code, tile_size=16, compression="none")
            assert ferry.open_raster(contents).metadata["geo.key_directory"][-4:] == [key, 0, 1, code]


@pytest.mark.parametrize("ending", ["safetensors", "gguf"])
def test_georeferencing_travels_in_the_metadata(here, ending):
    pixels = PIXELS.astype("f4")
    rasters.write("in.tif", pixels, 32, nodata=np.nan)
    between = convert("in.tif", here / f"between.{ending}")
    assert [(t["name"], t["shape"]) for t in inspect(between)["tensors"]] == [("image", [3, 70, 90])]
    if ending == "safetensors":
        with safe_open(between, "numpy") as file:
            assert_array_equal(file.get_tensor("image"), pixels)
            assert [json.loads(file.metadata()[f"geo.{key}"]) for key in ("transform", "epsg")] == [
                list(TRANSFORM),
                32633,
            ]
    assert run("convert", between, "out.tif", "--quiet").stderr == ""
    assert Path("out.tif").read_bytes() == convert("in.tif", here / "direct.tif").read_bytes()
    with rasters.open_gdal(convert(between, here / "moved.tif", "--metadata", "geo.epsg=4326")) as file:
        assert (file.crs.to_epsg(), file.transform[:6], np.isnan(file.nodata)) == (4326, TRANSFORM, True)


def test_from_and_to_numpy(here):
    np.savez_compressed("in.npz", scene=np.asfortranarray(PIXELS))
    edits = f"geo.transform={list(TRANSFORM)}", "geo.epsg=32633", "geo.nodata=0", "sensor=MSI"
    convert("in.npz", here / "out.TIFF", *(part for edit in edits for part in ("--metadata", edit)))
    with rasters.open_gdal("out.TIFF") as file:
        assert (file.crs.to_epsg(), file.transform[:6], file.nodata, file.tags()["sensor"]) == (
            32633,
            TRANSFORM,
            0,
            "MSI",
        )
    assert '"geo.transform"' in run("convert", "out.TIFF", "out.npy").stderr
    assert_array_equal(np.load("out.npy"), PIXELS)
    convert("out.TIFF", here / "out.npz", "--compress")
    assert_array_equal(np.load("out.npz")["image"], PIXELS)


def test_a_mask_goes_along(here):
    mask = PIXELS[0] > 9000
    ferry.save_raster("in.tif", PIXELS, mask=mask)
    assert run("convert", "in.tif", "out.tif", "--quiet", "--rename", "image=pixels").stderr == ""
    with rasters.open_gdal("out.tif") as file:
        assert_array_equal(file.read_masks(1) != 0, mask)
    assert_array_equal(np.load(convert("in.tif", here / "out.npz"))["mask"][0], mask)


def test_a_result_takes_the_place_of_its_scene_and_nothing_else():
    with rasters.create("in.tif", PIXELS.shape, "u2", crs="+proj=moll", nodata=0) as file:
        file.scales = (2, 2, 2)
    scene, result = ferry.open_raster("in.tif"), np.ma.masked_less(PIXELS[:2].astype("f4"), 30000)
    ferry.save_raster("out.tif", result, like=scene)
    with rasters.open_gdal("in.tif") as source, rasters.open_gdal("out.tif") as file:
        assert (file.crs, file.transform, file.scales, file.nodata) == (source.crs, source.transform, (1, 1), None)
        assert_array_equal(file.read_masks(1) == 0, result.mask.all(0))
    with pytest.raises(ValueError, match="its own transform"):
        ferry.save_raster("out.tif", PIXELS[:, :5], like=scene)


@pytest.mark.parametrize(("dtype", "nodata"), [("bf16", -9999), ("f16", -3.4e38)])
@pytest.mark.filterwarnings("ignore:.*overflowed")
def test_nodata_is_cast_with_the_pixels(dtype, nodata):
    ferry.convert(ferry.save_raster(None, np.float32([[nodata, 1]]), nodata=nodata), "between.safetensors", dtype)
    ferry.convert("between.safetensors", "out.tif", "f32")
    with rasters.open_gdal("out.tif") as file:
        assert file.read_masks().tolist() == [[[0, 255]]]


def test_the_bytes_depend_on_neither_threads_nor_instructions(here):
    np.save("in.npy", random_pixels((3, 700, 1301), "f4"))
    outputs = {
        convert("in.npy", here / "out.tif", "--threads", 1 + i, "--dtype", "f16", simd=simd).read_bytes()
        for i, simd in enumerate(simd_targets())
    }
    assert len(outputs) == 1
    assert_array_equal(rasters.read("out.tif"), np.load("in.npy").astype("f2"))


@pytest.mark.parametrize(
    ("tensors", "options", "status", "message"),
    [
        ({"a": PIXELS, "b": PIXELS}, [], 1, "pick them with --include"),
        ({"a": PIXELS[None]}, [], 1, "(band, height, width)"),
        ({"a": PIXELS[:, :0]}, [], 1, "at least one pixel"),
        ({"a": PIXELS, "mask": PIXELS[0]}, [], 1, "must be bool or u8"),
        ({"a": PIXELS}, ["--metadata", "geo.epsg=900913"], 1, "1 to 32766"),
        ({"a": PIXELS}, ["--metadata", "geo.transform=[1, 2]"], 1, "has 2 numbers"),
        ({"a": PIXELS}, ["--metadata", "geo.scales=[1]"], 1, "the image has 3 bands"),
        ({"a": PIXELS}, ["--metadata", "geo.nodata=none"], 1, "not a number"),
        ({"a": PIXELS}, ["--metadata", 'geo.transform=[1, 0, 0, 0, "NaN", 0]'], 1, "NaN or an infinity"),
        ({"a": PIXELS}, ["--compress"], 2, "--compression"),
        ({"a": PIXELS}, ["--predictor", 3], 2, "not for u16"),
        ({"a": PIXELS}, ["--tile-size", 100], 2, "multiple of 16"),
        ({"a": PIXELS}, ["--compression", "lzw"], 2, "deflate, zstd or none"),
        ({"a": PIXELS}, ["--compression-level", 13], 2, "1 to 12"),
        ({"a": PIXELS}, ["--resampling", "cubic"], 2, "average, nearest and mode"),
        ({"a": PIXELS}, ["--to", "npz", "--overviews", 0], 2, "for GeoTIFF"),
    ],
)
def test_what_cannot_be_written(here, tensors, options, status, message):
    np.savez("in.npz", **tensors)
    assert message in error_of("convert", "in.npz", "out.tif", *options, status=status)
    assert [path.name for path in here.iterdir()] == ["in.npz"]
