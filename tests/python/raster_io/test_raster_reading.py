"""Every way to store pixels, as GDAL and tifffile write it."""

import io
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
import rasterio
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import tensorferry as ferry
from judges import rasters
from judges.programs import peak_memory, peak_memory_of
from judges.rasters import handmade, one_strip, random_pixels

INTEGERS = ["u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8"]


def read(source, **options):
    return ferry.open_raster(source).read(**options).numpy()


def assert_as_gdal_reads(path):
    assert_array_equal(read(path), rasters.read(path), strict=True)


@pytest.mark.parametrize("endianness", ["little", "big"])
@pytest.mark.parametrize("interleave", ["pixel", "band"])
@pytest.mark.parametrize(
    ("dtype", "predictor"),
    [(dtype, predictor) for dtype in [*INTEGERS, "f4", "f8", "c8"] for predictor in (1, 2)]
    + [("f4", 3), ("f8", 3), ("c16", 1)],
)
def test_types_orders_and_predictors(dtype, predictor, interleave, endianness):
    pixels = random_pixels((3, 45, 70), dtype)
    options = {"predictor": predictor, "interleave": interleave, "endianness": endianness}
    path = rasters.write("in.tif", pixels, 48, compress="deflate", **options)
    assert_as_gdal_reads(path)
    assert_array_equal(read(path), pixels)


@given(
    st.tuples(st.integers(1, 19), st.integers(1, 90), st.integers(1, 150)),
    st.sampled_from([*INTEGERS, "f4", "f8"]),
    st.sampled_from(["none", "deflate", "lzw", "packbits", "zstd", "lzma"]),
    st.sampled_from([None, 16, 64, 256]),
    st.fixed_dictionaries(
        {
            "predictor": st.sampled_from([1, 2]),
            "interleave": st.sampled_from(["pixel", "band"]),
            "endianness": st.sampled_from(["little", "big"]),
            "bigtiff": st.sampled_from(["yes", "no"]),
        }
    ),
)
def test_any_layout(shape, dtype, compress, tile, options):
    pixels = random_pixels(shape, dtype)
    pixels[:, ::3] = 7
    assert_array_equal(read(rasters.write("in.tif", pixels, tile, compress=compress, **options)), pixels, strict=True)


@pytest.mark.parametrize("compress", ["none", "deflate", "lzw", "packbits", "zstd", "lzma", "lerc", "lerc_deflate"])
@pytest.mark.parametrize("kind", ["noise", "few values", "constant"])
def test_one_long_strip(compress, kind):
    pixels = random_pixels((2, 1500, 1501), "u1") // {"noise": 1, "few values": 100, "constant": 255}[kind]
    pixels *= kind != "constant"
    path = rasters.write("in.tif", pixels, compress=compress, blockysize=1500, lzma_preset=1)
    assert_array_equal(read(path), pixels)
    assert_array_equal(read(path, window=((700, 800), (3, 40))), pixels[:, 700:800, 3:40])


@pytest.mark.parametrize("endianness", ["little", "big"])
@pytest.mark.parametrize("bits", [1, 2, 3, 4, 7, 10, 12, 15, 17, 24, 31])
@pytest.mark.parametrize("tile", [None, 32])
def test_odd_depths(bits, tile, endianness):
    dtype = "u1" if bits < 8 else "u2" if bits < 16 else "u4"
    pixels = random_pixels((2, 37, 53), dtype) % (1 << bits)
    path = rasters.write("in.tif", pixels, tile, nbits=bits, endianness=endianness)
    if (bits, endianness) == (24, "big"):
        with pytest.raises(ferry.UnsupportedError, match="24 bits"):
            read(path)
        return
    assert_as_gdal_reads(path)
    assert_array_equal(read(path), pixels)


def test_a_narrow_window_of_wide_packed_rows():
    pixels = random_pixels((1, 9, 30001), "u2") % 4096
    path = rasters.write("in.tif", pixels, nbits=12)
    assert_array_equal(read(path, window=((2, 8), (20003, 20050))), pixels[:, 2:8, 20003:20050])


def test_signed_odd_depths_keep_their_sign():
    assert read(one_strip(1, 2, b"\xff\xf7\xff", {258: 12, 339: 2})).tolist() == [[[-1, 2047]]]
    assert read(one_strip(1, 1, b"\xff\xff\xfe", {258: 24, 339: 2})).tolist() == [[[-2]]]
    assert read(one_strip(1, 1, b"\x80\0\0\0\x01", {258: 40, 339: 2})).tolist() == [[[1 - 2**39]]]


def test_float24():
    codes = [0x3F0000, 0xC08000, 0x000001, 0x7F0000, 0x800000]
    data = b"".join(code.to_bytes(3, "little") for code in codes)
    assert (
        read(one_strip(1, 5, data, {258: 24, 339: 3})).tobytes() == np.float32([1, -3, 2**-78, np.inf, -0.0]).tobytes()
    )


@pytest.mark.parametrize("byteorder", "<>")
@pytest.mark.parametrize("predictor", [1, 3])
def test_float16_stays_float16(predictor, byteorder):
    pixels = random_pixels((20, 33, 3), "f2")
    tifffile.imwrite("in.tif", pixels, photometric="rgb", compression="zlib", predictor=predictor, byteorder=byteorder)
    assert_array_equal(read("in.tif"), np.moveaxis(pixels, 2, 0), strict=True)


@pytest.mark.parametrize("endianness", ["little", "big"])
def test_complex_integers_widen(endianness):
    pixels = random_pixels((2, 9, 11), "c8").round()
    assert_as_gdal_reads(rasters.write("in.tif", pixels, dtype="complex_int16", endianness=endianness))
    wide = read(one_strip(1, 1, struct.pack("<2i", 2**31 - 1, -5), {258: 64, 339: 5}))
    assert wide.tolist() == [[[complex(2**31 - 1, -5)]]]


def test_packbits_with_a_predictor_as_tifffile_writes_it():
    pixels = random_pixels((20, 33), "u2")
    tifffile.imwrite("in.tif", pixels, compression="packbits", predictor=True)
    assert_array_equal(read("in.tif")[0], pixels)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("bands", [1, 3])
@pytest.mark.parametrize("compress", ["lerc", "lerc_deflate", "lerc_zstd"])
def test_invalid_lerc_pixels_are_nan(compress, bands, dtype):
    pixels = random_pixels((bands, 40, 50), dtype)
    pixels[:, 3:20, 5] = pixels[0, 35, 33:] = pixels[:, :32, 32:] = np.nan
    path = rasters.write("in.tif", pixels, 32, compress=compress)
    assert_as_gdal_reads(path)
    assert_array_equal(read(path), pixels)


def test_big_endian_lerc():
    pixels = random_pixels((2, 9, 11), "u2")
    assert_array_equal(read(rasters.write("in.tif", pixels, compress="lerc", endianness="big")), pixels)
    with pytest.raises(ferry.UnsupportedError, match="big-endian floats"):
        read(rasters.write("in.tif", pixels.astype("f4"), compress="lerc", endianness="big"))


def test_a_small_image_of_many_bands_in_a_large_tile():
    pixels = random_pixels((285, 8, 8), "f4")
    assert_array_equal(read(rasters.write("in.tif", pixels, 512, compress="zstd", zstd_level=1)), pixels)


@pytest.mark.parametrize("options", [{"compress": "webp", "webp_lossless": "yes"}, {"compress": "lerc"}], ids=str)
@pytest.mark.parametrize("bands", [3, 4])
def test_lossless_colour_with_and_without_alpha(bands, options):
    pixels = random_pixels((bands, 40, 50), "u1")
    pixels[3:] = 255
    pixels[:, 33:, :20] = 0
    path = rasters.write("in.tif", pixels, 32, **options)
    assert_as_gdal_reads(path)
    assert_array_equal(read(path), pixels)


@pytest.mark.parametrize(("bands", "photometric"), [(1, "minisblack"), (2, "minisblack"), (3, "rgb")])
@pytest.mark.parametrize("tile", [None, 32])
def test_jpeg_keeps_its_colour_space(bands, photometric, tile):
    path = rasters.write("in.tif", random_pixels((bands, 45, 50), "u1"), tile, compress="jpeg", photometric=photometric)
    assert np.abs(read(path, dtype="i16") - rasters.read(path)).max() <= 1


def test_jpeg_xl_is_named_and_its_metadata_reads():
    tags = [(33550, "d", 3, (10, 10, 0)), (33922, "d", 6, (0, 0, 0, 500, 900, 0))]
    tifffile.imwrite("in.tif", random_pixels((20, 30), "u1"), compression="jpegxl", extratags=tags)
    raster = ferry.open_raster("in.tif")
    assert (raster.shape, raster.transform, raster.compression) == ((1, 20, 30), (10, 0, 500, 0, -10, 900), "jpegxl")
    for attempt in raster.read, ferry.open("in.tif")["image"].read:
        with pytest.raises(ferry.UnsupportedError, match="jpegxl"):
            attempt()


@pytest.mark.parametrize("interleave", ["pixel", "band"])
@pytest.mark.parametrize(("dtype", "nodata"), [("i2", -9999), ("f4", np.nan), ("u1", None), ("f8", -1e300)])
def test_sparse_tiles_are_nodata(dtype, nodata, interleave):
    with rasters.create("in.tif", (2, 70, 70), dtype, 32, nodata=nodata, sparse_ok=True, interleave=interleave) as file:
        file.write(random_pixels((32, 32), dtype), 2, window=((32, 64), (0, 32)))
    assert_as_gdal_reads("in.tif")
    assert_array_equal(read("in.tif")[:, 0, 0], [nodata or 0] * 2)


@pytest.mark.parametrize(("dtype", "nodata"), [("u8", 2**64 - 2), ("i8", 1 - 2**63), ("i8", 2**53 + 1)])
def test_64_bit_nodata_is_exact(dtype, nodata):
    pixels = np.array([[nodata, nodata - 1, nodata + 1]], dtype)
    tifffile.imwrite("in.tif", pixels, extratags=[(42113, "s", 0, str(nodata))])
    raster = ferry.open_raster("in.tif")
    assert raster.nodata == nodata
    assert np.isnan(raster.read(nodata_to_nan=True)).tolist() == [[[True, False, False]]]
    with rasters.open_gdal("in.tif") as file:
        assert_array_equal(raster.read_mask(), file.read_masks() != 0)


@pytest.mark.parametrize("count", [4, 200_000])
def test_offsets_beyond_4_gib_and_long_lists_of_tiles(count):
    pixels = random_pixels((32, 8 * count), "u1")
    tifffile.imwrite("in.tif", pixels, bigtiff=True, tile=(16, 16))
    with tifffile.TiffFile("in.tif") as file:
        place, offset = file.pages[0].tags[324].valueoffset, file.pages[0].dataoffsets[1]
    with Path("in.tif").open("r+b") as file:  # Moves the second tile, and leaves a hole before it.
        file.seek(offset)
        tile = file.read(256)
        for at, data in (5 << 30, tile), (place + 8, struct.pack("<Q", 5 << 30)), (offset, bytes(256)):
            file.seek(at)
            file.write(data)
    assert_array_equal(read("in.tif")[0], pixels)
    assert_array_equal(rasters.read("in.tif", window=((0, 32), (0, 32)))[0], pixels[:, :32])


def test_pages_and_their_overviews():
    first, second = random_pixels((40, 60), "u2"), random_pixels((3, 8, 9), "f4")
    with tifffile.TiffWriter("in.tif") as file:
        file.write(first, subifds=2)
        file.write(first[::4, ::4], subfiletype=1)
        file.write(first[::2, ::2], subfiletype=1, compression="lzw")
        file.write(np.zeros((4, 4, 3), "u1"), subfiletype=1, photometric="rgb")  # A thumbnail.
        file.write(second, photometric="rgb", planarconfig="separate")
    raster = ferry.open_raster("in.tif")
    assert (raster.page_count, raster.overviews) == (2, [(20, 30), (10, 15)])
    assert_array_equal(raster.read(overview=1).numpy()[0], first[::4, ::4])
    assert_array_equal(ferry.open_raster("in.tif", page=1).read(), second)
    assert list(ferry.open("in.tif")) == ["image", "page.1.image"]
    parts = ferry.load("in.tif", parts=True)
    assert list(parts) == ["image", "overview.0.image", "overview.1.image", "page.1.image"]
    assert_array_equal(parts["page.1.image"], second)
    with pytest.raises(ValueError, match="no page 2; it has 2 pages"):
        ferry.open_raster("in.tif", page=2)


def test_the_habits_of_other_writers():
    expected = [[[1, 2], [3, 4]]]
    plain = {256: 2, 257: 2, 258: 8, 273: 8}
    assert read(handmade(plain, b"\1\2\3\4")).tolist() == expected  # No sizes.
    assert read(one_strip(2, 2, b"\1\2\3\4", {279: 0})).tolist() == expected
    assert read(one_strip(2, 2, b"\1\2\3\4", {279: 60000, 278: 2**32 - 1, 317: 2})).tolist() == expected
    assert read(one_strip(2, 2, zlib.compress(b"\1\2\3\4\0\0"), {259: 32946, 278: 3})).tolist() == expected
    assert read(one_strip(2, 2, b"\x80\x40\xc0\x20", {266: 2})).tolist() == expected
    assert read(one_strip(2, 2, b"\x80\x03\1\2\3\4", {259: 32773})).tolist() == expected
    without_end = int("".join(f"{code:09b}" for code in (256, 1, 2, 3, 4)) + "000", 2).to_bytes(6, "big")
    assert read(one_strip(2, 2, without_end, {259: 5})).tolist() == expected
    assert read(one_strip(1, 2, b"{}")).tolist() == [[[123, 125]]]  # Much as safetensors starts.


def test_any_source(here):
    pixels = random_pixels((2, 300, 700), "i2")
    contents = rasters.write("in.tif", pixels, 64, compress="zstd").read_bytes()
    with (here / "in.tif").open("rb") as file:
        for source in contents, io.BytesIO(contents), file, io.BufferedReader(io.BytesIO(contents)):
            assert_array_equal(read(source), pixels)


@pytest.mark.parametrize(
    "layout", [{"blockysize": 5000}, {"tile": 1024}, {"blockysize": 5000, "compress": "lzw"}], ids=str
)
def test_memory_does_not_grow_with_the_image(layout):
    pixels = np.tile(random_pixels((3, 50, 7000), "u1") // 64, (1, 100, 1))
    with rasterio.Env(GDAL_ENABLE_TIFF_SPLIT="NO"):
        rasters.write("in.tif", pixels, **{"compress": "deflate", "zlevel": 1, **layout})
    assert peak_memory_of("tensorferry.open_raster('in.tif').read(threads=2)") < pixels.nbytes + (64 << 20)
    for output in "out.npy", "out.tif":
        codec = ["--compression", "zstd"] if output == "out.tif" else []
        assert peak_memory("convert", "in.tif", output, "--threads", 2, *codec) < 64 << 20
    assert np.array_equal(np.load("out.npy"), pixels)
    assert np.array_equal(read("out.tif"), pixels)
