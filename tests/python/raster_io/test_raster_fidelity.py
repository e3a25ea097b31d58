"""No damage goes unseen, no part of a raster is lost, and the same pixels stay valid."""

import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
import rasterio
import rasterio.shutil
import tifffile
import xarray as xr
from numpy.testing import assert_array_equal

import tensorferry as ferry
from judges import rasters
from judges.programs import convert, error_of, run
from judges.rasters import TRANSFORM, one_strip, random_pixels
from tensorferry.compat.cog3pio import read_geotiff
from tensorferry.xarray_backend import TensorferryBackend

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
CORNER = (0, 8), (0, 8)
STACK = random_pixels((4, 12, 10), "u2")


def valid_in_gdal(path):
    with rasters.open_gdal(path) as file:
        return file.read_masks() != 0


@pytest.mark.parametrize("side", [64, 1536])
@pytest.mark.parametrize("codec", ["deflate", "zstd"])
def test_every_way_to_read_a_corner_checks_the_checksum(codec, side):
    pixels = random_pixels((side, side), "u2") % 50
    ferry.save_raster("in.tif", pixels, compression=codec, compression_level=1, tile_size=side, overviews=0, nodata=3)
    damaged = bytearray(Path("in.tif").read_bytes())
    damaged[sum(rasters.chunk_range("in.tif", 0, 0)) - 1] ^= 1
    Path("in.tif").write_bytes(damaged)

    raster = ferry.open_raster("in.tif")
    assert_array_equal(raster.read(verify=False).numpy()[0], pixels)
    assert_array_equal(raster.read(CORNER, verify=False).numpy()[0], pixels[:8, :8])  # This fills the cache.
    assert_array_equal(ferry.open_raster("in.tif", verify=False).read().numpy()[0], pixels)
    assert_array_equal(ferry.open("in.tif", verify=False)["image"].numpy()[0], pixels)
    for read in (
        lambda: raster.read(CORNER),
        lambda: raster.read_mask(CORNER),
        lambda: ferry.read_windows([("in.tif", CORNER)]),
        lambda: ferry.open("in.tif")["image"][:, :8, :8].numpy(),
        lambda: xr.open_dataarray("in.tif", engine=TensorferryBackend)[:, :8, :8].values,
        lambda: read_geotiff("in.tif"),
    ):
        with pytest.raises(ferry.FormatError, match="tile 0"):
            read()


@pytest.mark.parametrize("codec", ["lzw", "packbits"])
def test_a_stream_of_the_wrong_length_is_found_from_a_corner(codec):
    rasters.write("long.tif", np.zeros((1, 40, 50), "u1"), compress=codec, blockysize=40)
    offset, size = rasters.chunk_range("long.tif", 0, 0)
    stream = Path("long.tif").read_bytes()[offset : offset + size]
    for height in 39, 45:
        with pytest.raises(ferry.FormatError, match="strip 0"):
            ferry.open_raster(one_strip(height, 49, stream, {259: {"lzw": 5, "packbits": 32773}[codec]})).read(CORNER)


@pytest.mark.parametrize("options", [{}, {"truncate": True}, {"imagej": True}, {"imagej": True, "truncate": True}])
def test_every_page_is_kept_or_the_job_refused(options, here):
    tifffile.imwrite("in.tif", STACK, photometric="minisblack", **options)
    assert_array_equal(ferry.open_raster("in.tif", page=3).read().numpy()[0], STACK[3])
    assert_array_equal(np.concatenate(list(np.load(convert("in.tif", here / "out.npz")).values())), STACK)
    for name in "out.tif", "out.npy":
        assert "--include" in error_of("convert", "in.tif", name)
    assert_array_equal(tifffile.imread(convert("in.tif", here / "one.tif", "--include", "image")), STACK[0])
    assert ferry.diff("in.tif", "out.npz").equal
    run("diff", "in.tif", "one.tif", status=3)


def test_a_cut_stack_of_one_directory_is_an_error():
    tifffile.imwrite("in.tif", STACK, imagej=True, truncate=True)
    with pytest.raises(ferry.TruncatedError):
        ferry.open(Path("in.tif").read_bytes()[:-300])


def test_a_page_or_an_overview_alone_keeps_its_own_place(here):
    with tifffile.TiffWriter("in.tif") as file:
        for x in 100, 700:
            tags = [(33550, "d", 3, (2, 2, 0)), (33922, "d", 6, (0, 0, 0, x, 50, 0)), (42113, "s", 0, str(x))]
            file.write(STACK[0], extratags=tags, metadata=None)
            file.write(STACK[0, ::2, ::2], subfiletype=1, metadata=None)
    for source in "in.tif", convert("in.tif", here / "all.safetensors", "--parts"):
        for name, size in ("page.1.image", 2), ("page.1.overview.0.image", 4):
            with rasters.open_gdal(convert(source, here / "out.tif", "--parts", "--include", name)) as file:
                assert (file.transform[:6], file.nodata) == ((size, 0, 700, 0, -size, 50), 700)


def test_a_mask_goes_along_and_counts(here):
    valid = STACK[0] % 3 != 0
    ferry.save_raster("in.tif", STACK, TRANSFORM, mask=valid)
    ferry.convert(convert("in.tif", here / "between.safetensors"), "out.tif")
    assert_array_equal(valid_in_gdal("out.tif")[0], valid)
    ferry.save_raster("bare.tif", STACK, TRANSFORM)
    run("diff", "in.tif", "bare.tif", status=3)
    summary = ferry.show("in.tif", "image")
    assert (summary.nodata, summary.mean) == (4 * (~valid).sum(), pytest.approx(STACK[:, valid].mean()))

    pixels = ferry.open_raster("in.tif").read(((-2, 12), (0, 10)), [3, 1], nodata_to_nan=True, fill_value=7).numpy()
    assert (pixels[:, :2] == 7).all()
    assert_array_equal(pixels[:, 2:], np.where(valid, STACK[[3, 1]], np.nan))


@pytest.mark.parametrize(("bands", "dtype"), [(2, "u1"), (4, "u2"), (3, "u1"), (4, "f4")])
def test_alpha_masks_as_in_gdal(bands, dtype):
    pixels = (STACK[:bands] % 3).astype(dtype)
    extras = ["unspecified"] * (bands - 2) + ["unassalpha"]
    tifffile.imwrite("in.tif", pixels, planarconfig="separate", photometric="minisblack", extrasamples=extras)
    raster = ferry.open_raster("in.tif")
    assert_array_equal(raster.read_mask().numpy(), valid_in_gdal("in.tif"))
    assert_array_equal(~np.isnan(raster.read(nodata_to_nan=True).numpy()), valid_in_gdal("in.tif"))


@pytest.mark.parametrize(
    ("dtype", "text", "values"),
    [
        ("i2", "-3.5", [-3, -4, 0]),
        ("u1", "3 metres", [3, 4, 0]),
        ("f4", "-3.40282e+38", [-3.4028235e38, -3.40282e38, -1e30]),
        ("f4", "-1.79769313486231571e+308", [-3.4028235e38, -np.inf, 0]),
        ("f8", "-1.79769e+308", [-1.7976931348623157e308, -1e30, 0]),
    ],
)
def test_odd_nodata_matches_as_in_gdal(dtype, text, values):
    tifffile.imwrite("in.tif", np.array([values], dtype), extratags=[(42113, "s", 0, text)])
    assert not valid_in_gdal("in.tif").all()
    assert_array_equal(ferry.open_raster("in.tif").read_mask().numpy(), valid_in_gdal("in.tif"))


@pytest.mark.parametrize(
    ("dtype", "to", "nodata", "valid", "becomes"),
    [
        ("f4", "f16", -9999, -10001, np.nan),
        ("f4", "f16", -3.4e38, 1, np.nan),
        ("f8", "f32", 0, 1e-60, np.nan),
        ("f8", "f32", -9999, 1, -9999),
    ],
)
def test_a_cast_keeps_the_same_pixels_valid(dtype, to, nodata, valid, becomes):
    rasters.write("in.tif", np.array([[[nodata, valid, 5]]], dtype), nodata=nodata)
    ferry.convert("in.tif", "out.tif", dtype=to)
    assert_array_equal(valid_in_gdal("out.tif"), [[[False, True, True]]])
    assert_array_equal(ferry.open_raster("out.tif").nodata, becomes)


@pytest.mark.parametrize(
    ("keys", "doubles"),
    [
        ({3076: 9002}, ()),
        ({3076: 9001, 2048: 4326, 2050: 6326}, ()),
        ({3076: 32767, 3077: None}, (0.5,)),
        ({2048: 4267}, ()),
        ({2056: 7008}, ()),
        ({3075: 1, 3080: None, 3082: None, 3092: None}, (9, 5e5, 0.9996)),
        ({3072: 2263, 3076: 9003}, ()),
        ({3072: 2263, 3076: 9001}, ()),
    ],
)
def test_keys_that_override_a_code(keys, doubles):
    places = iter(range(9))
    rows = [
        (k, 34736, 1, next(places)) if v is None else (k, 0, 1, v)
        for k, v in sorted(({1024: 1, 3072: 32633} | keys).items())
    ]
    tags = {34735: [1, 1, 0, len(rows), *np.ravel(rows).tolist()]} | (
        {34736: list(map(float, doubles))} if doubles else {}
    )
    Path("in.tif").write_bytes(one_strip(1, 1, b"0", tags))
    ferry.convert("in.tif", "out.tif")
    ferry.convert("in.tif", "told.tif", metadata={"geo.epsg": 32633})
    with rasters.open_gdal("in.tif") as before, rasters.open_gdal("out.tif") as after:
        assert ferry.open_raster("in.tif").epsg == before.crs.to_epsg()
        assert after.crs == before.crs
    assert ferry.open_raster("told.tif").epsg == 32633


@pytest.mark.parametrize("bits", [1, 2, 5, 12, 19])
def test_odd_depths_are_kept(bits, here):
    pixels = (random_pixels((2, 37, 21), "u4") >> 32 - bits).astype(np.min_scalar_type(2**bits - 1))
    rasters.write("in.tif", pixels, nbits=bits)
    with rasters.open_gdal(convert("in.tif", here / "out.tif", "--tile-size", 16)) as file:
        assert file.tags(1, ns="IMAGE_STRUCTURE")["NBITS"] == str(bits)
        assert_array_equal(file.read(), pixels)
    with pytest.raises(ferry.Error, match=r"geo\.bits"):
        ferry.save_raster("out.tif", pixels | 1 << bits, metadata=ferry.open_raster("in.tif").metadata)


def test_descriptive_tags_stay_the_tags_that_they_were(here):
    extra = [(274, "H", 1, 6), (271, "s", 0, "maker"), (700, "B", 4, b"<x/>"), (318, "2I", 2, (3127, 10000, 1, 3))]
    options = {"description": "a scan", "resolution": ((1181102, 10001), 300), "iccprofile": bytes(range(200))}
    tifffile.imwrite("in.tif", STACK[0], extratags=extra, metadata=None, byteorder=">", **options)
    exif = {"geo.exif.33434": "rational 1 250", "geo.gps.1": "ascii N", "geo.gps.2": "rational 48 1 51 1 2961 100"}
    ferry.convert(convert("in.tif", here / "between.safetensors"), "out.tif", metadata=exif)
    with tifffile.TiffFile("in.tif") as before, tifffile.TiffFile("out.tif") as after:
        tags = after.pages[0].tags
        for code in 270, 271, 274, 282, 283, 296, 305, 318, 700, 34675:
            assert tags[code].value == before.pages[0].tags[code].value
        assert tags["ExifTag"].value == {"ExposureTime": (1, 250)}
        assert tags["GPSTag"].value == {"GPSLatitudeRef": "N", "GPSLatitude": (48, 1, 51, 1, 2961, 100)}
    assert exif.items() <= ferry.open_raster("out.tif").metadata.items()


def test_inks_are_drawn_as_their_colours():
    inks = np.array([[[255, 0, 0, 0], [0, 255, 255, 0], [0, 0, 0, 255], [0, 0, 0, 0]]], "u1")
    tifffile.imwrite("in.tif", inks, photometric="separated")
    run("show", "in.tif", "image", "--png", "out.png")
    assert rasters.read("out.png")[:3, 0].T.tolist() == [[0, 255, 255], [255, 0, 0], [0, 0, 0], [255, 255, 255]]


def test_a_checksum_is_found_wherever_the_pieces_of_input_end():
    """Noise goes through the streaming decoder, which takes 128 KiB at a time."""
    noise = random_pixels((140_000,), "u1")
    for level, values, sizes in (0, noise, range(131_050, 131_075)), (6, noise // 2, range(40_000, 40_016)):
        for size in sizes:
            stream = zlib.compress(values[:size].tobytes(), level)
            for padding in b"", b"\0" * 9:
                assert_array_equal(
                    ferry.open_raster(one_strip(1, size, stream + padding, {259: 8})).read().numpy()[0, 0],
                    values[:size],
                )
            for damaged in stream[:-1], stream[:-1] + bytes([stream[-1] ^ 1]):
                with pytest.raises(ferry.FormatError, match=r"cut short|checksum"):
                    ferry.open_raster(one_strip(1, size, damaged, {259: 8})).read()


@pytest.mark.parametrize("description", ["ImageJ=1.53\nimages=5\nslices=5\n", '{"shape": [3, 64, 64]}'])
@pytest.mark.parametrize("companion", ["overviews", "mask"])
def test_one_frame_that_keeps_the_description_of_its_stack(description, companion):
    pixels = random_pixels((1, 64, 64), "u2")
    with rasterio.open("frame.tif", "w", "GTiff", 64, 64, 1, dtype="uint16") as file:
        file.update_tags(TIFFTAG_IMAGEDESCRIPTION=description)
        file.write(pixels)
    rasterio.shutil.copy("frame.tif", "in.tif")
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=True), rasters.open_gdal("in.tif", "r+") as file:
        file.build_overviews([2]) if companion == "overviews" else file.write_mask(True)
    assert ferry.open_raster("in.tif").page_count == 1
    assert_array_equal(ferry.open("in.tif")["image"].numpy(), pixels)


def test_the_frames_of_a_stack_share_one_reading_of_its_tags():
    tifffile.imwrite("in.tif", np.zeros((8000, 4, 8), "u1"), imagej=True, truncate=True, metadata={"a": "x" * 20_000})
    assert len(ferry.open("in.tif")) == 8000


@pytest.mark.parametrize(("source", "target"), [("f8", "f32"), ("f4", "f64")])
def test_a_cast_keeps_the_pixels_that_a_colour_marks(source, target):
    def write(pixels):
        rasters.write("in.tif", pixels)
        with rasters.open_gdal("in.tif", "r+") as file:
            file.update_tags(NODATA_VALUES="0.1 1000")

    pixels = np.array([[[0.1, 0.1, 7]], [[1000, 3, 1000.00001]]], source)
    write(pixels)
    ferry.convert("in.tif", "out.tif", dtype=target)
    assert valid_in_gdal("out.tif")[0].tolist() == valid_in_gdal("in.tif")[0].tolist() == [[False, True, True]]
    if source == "f8":
        pixels[0, 0, 2] = 0.1
        write(pixels)
        with pytest.raises(ferry.InexactError, match="NODATA_VALUES"):
            ferry.convert("in.tif", "out.tif", dtype=target)


@pytest.mark.parametrize("shape", [(16, 16, 3), (64, 80, 13)])
def test_bands_that_come_last_are_not_written_sideways(shape):
    with pytest.raises(ferry.InexactError, match="transpose it"):
        ferry.save_raster("out.tif", np.zeros(shape, "u2"))


@pytest.mark.parametrize(
    ("key", "value"),
    [("geo.espg", 32633), ("geo.extra_samples", [0, 2]), ("geo.colormap", [0] * 48), ("geo.photometric", "white")],
)
def test_metadata_that_gives_pixels_their_meaning_is_not_left_out(key, value):
    with pytest.raises(ferry.InexactError, match=key):
        ferry.save_raster(None, STACK.astype("i2"), metadata={key: value})


def test_the_tags_of_bands_that_are_not_written_are_only_warned_of():
    with pytest.warns(ferry.ConversionWarning, match=r"geo\.photometric.*geo\.band\.2\.NAME"):
        ferry.save_raster("out.tif", STACK[0], metadata={"geo.photometric": "rgb", "geo.band.2.NAME": "blue"})
    assert_array_equal(rasters.read("out.tif")[0], STACK[0])


def test_the_frames_of_a_metamorph_stack():
    """The count of the tag UIC2 is the number of frames. Each has six longs, of which the count covers two."""
    uic2 = np.tile(np.uint32([1, 1, 2451545, 0, 2451545, 0]), len(STACK)).tobytes()
    tags = {
        256: 10,
        257: 12,
        258: 16,
        262: 1,
        273: 8,
        279: STACK[0].nbytes,
        33628: [65536, 65536],
        33629: 8 + STACK.nbytes,
    }
    contents = rasters.handmade(tags, STACK.tobytes() + uic2)
    contents = contents.replace(struct.pack("<HHI", 33629, 3, 1), struct.pack("<HHI", 33629, 5, len(STACK)))
    contents = contents.replace(struct.pack("<HHI", 33628, 4, 2), struct.pack("<HHI", 33628, 5, 1))
    Path("in.stk").write_bytes(contents)
    assert_array_equal(tifffile.imread("in.stk"), STACK)
    assert_array_equal(np.concatenate([tensor.numpy() for tensor in ferry.open("in.stk").values()]), STACK)
    assert ferry.open_raster("in.stk").page_count == len(STACK)


@pytest.mark.parametrize("version", ["WKT1_GDAL", "WKT2_2019"])
@pytest.mark.parametrize("code", [4326, 2154, 2263, 3035, 3413, 5070, 27700, 28355, 31467])
def test_gdal_sees_the_code_of_a_system_that_is_given_as_wkt(code, version):
    metadata = {"geo.wkt": rasterio.crs.CRS.from_epsg(code).to_wkt(version=version)}
    ferry.save_raster("saved.tif", STACK, (10, 0, 0, 0, -10, 0), metadata=metadata)
    assert code in ferry.open_raster("saved.tif").metadata["geo.key_directory"]
    ferry.convert("saved.tif", "converted.tif", metadata=metadata)
    for path in "saved.tif", "converted.tif":
        with rasters.open_gdal(path) as file:
            assert file.crs.to_epsg() == ferry.open_raster(path).epsg == code


def test_the_colours_of_an_image_are_written_without_its_alpha():
    metadata = {"geo.photometric": "rgb", "geo.extra_samples": [2]}
    with pytest.warns(ferry.ConversionWarning, match=r"geo\.extra_samples"):
        ferry.save_raster("out.tif", STACK[:3], metadata=metadata)
    assert_array_equal(rasters.read("out.tif"), STACK[:3])
