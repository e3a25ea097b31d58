"""No damage goes unseen, no part of a raster is lost, and the same pixels stay valid."""

import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
import rasterio
import rasterio.shutil
import rioxarray
import tifffile
import xarray as xr
from numpy.testing import assert_array_equal
from rasterio.control import GroundControlPoint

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


@pytest.mark.parametrize("kind", ["few", "floats", "instances", "colours"])
def test_overviews_of_labels_have_only_their_classes(kind):
    few = random_pixels((1, 200, 200), "u1") % 4 * 60
    labels = {
        "few": few,
        "floats": few.astype("f4"),
        "instances": random_pixels((1, 40, 40), "i4").repeat(5, 1).repeat(5, 2),
        "colours": np.concatenate([few, 255 - few, few // 7]),
    }[kind]
    ferry.save_raster("out.tif", labels, tile_size=64)
    for overview in 0, 1:
        classes = [
            set(map(tuple, p.reshape(len(p), -1).T.tolist())) for p in (rasters.read("out.tif", overview), labels)
        ]
        assert classes[0] <= classes[1]


def test_overviews_of_measurements_are_averaged():
    pixels = random_pixels((1, 128, 128), "u2")
    assert ferry.save_raster(None, pixels, tile_size=64) == ferry.save_raster(
        None, pixels, tile_size=64, resampling="average"
    )


@pytest.mark.parametrize("kind", ["spaced", "consecutive", "by frequency", "by region", "thousands"])
def test_many_finely_mixed_classes_are_not_averaged(kind):
    random, shape = np.random.default_rng(0), (64, 1024)
    shares = random.lognormal(size=40)
    labels = {
        "spaced": random.integers(1, 101, shape) * 10,
        "consecutive": random.integers(0, 150, shape),
        "by frequency": random.zipf(1.2, shape) % 150,
        "by region": random.choice(40, shape, p=shares / shares.sum()) + np.arange(1024) // 256 * 100,
        "thousands": random.integers(0, 3000, shape) * 7,
    }[kind].astype("u2")
    assert ferry.save_raster(None, labels, overviews=1) == ferry.save_raster(
        None, labels, overviews=1, resampling="mode"
    )


@pytest.mark.parametrize("kind", ["hills", "stretched", "clouded", "speckle", "sensor noise"])
def test_imagery_of_whole_numbers_is_averaged(kind):
    random, shape = np.random.default_rng(0), (64, 1024)
    hills = 120 + 90 * np.sin(np.arange(1024) / 70) + random.normal(0, 7, shape)
    pixels = {
        "hills": hills,
        "stretched": hills.round() * 257,
        "clouded": (hills * 1.4).clip(0, 255),
        "speckle": random.rayleigh(90, shape),
        "sensor noise": random.normal(900, 25, shape),
    }[kind].astype("u2")
    assert ferry.save_raster(None, pixels, overviews=1) == ferry.save_raster(
        None, pixels, overviews=1, resampling="average"
    )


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


@pytest.mark.parametrize(("bands", "band", "classes"), [(4, 3, [10, 50]), (70, 67, [1, 5, 90])])
def test_labels_in_any_band_are_not_averaged(bands, band, classes):
    pixels = random_pixels((bands, 96, 96), "u2")
    pixels[band] = np.random.default_rng(0).choice(classes, (32, 32)).repeat(3, 0).repeat(3, 1)
    ferry.save_raster("out.tif", pixels, tile_size=48)
    assert np.unique(rasters.read("out.tif", 0)[band]).tolist() == classes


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


@pytest.mark.parametrize("kind", ["bytes", "twelve bits", "clipped"])
def test_noisy_imagery_is_averaged(kind):
    random, shape = np.random.default_rng(0), (3, 64, 1024)
    pixels = {
        "bytes": random.integers(0, 256, shape, "u1"),
        "twelve bits": random.integers(0, 4096, shape, "u2"),
        "clipped": random.normal(128, 70, shape).clip(0, 255).astype("u1"),
    }[kind]
    averaged = ferry.save_raster(None, pixels, overviews=1, resampling="average")
    assert ferry.save_raster(None, pixels, overviews=1) == averaged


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
