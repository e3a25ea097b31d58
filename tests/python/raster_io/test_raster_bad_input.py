"""Cut, corrupt and impossible TIFFs."""

import zlib
from pathlib import Path

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal

import tensorferry as ferry
from judges import rasters
from judges.programs import error_of, run
from judges.rasters import handmade, one_strip, random_pixels

PIXELS = random_pixels((3, 128, 128), "u1") // 16
CODECS = ["none", "deflate", "lzw", "packbits", "zstd", "lzma", "jpeg", "webp", "lerc", "lerc_zstd"]


@pytest.mark.parametrize("compress", CODECS)
def test_a_cut_tile_is_named_and_the_others_read(compress):
    path = rasters.write("in.tif", PIXELS, 64, compress=compress)
    whole = ferry.open_raster(path).read().numpy()
    offset, size = rasters.chunk_range(path, 1, 1)
    path.write_bytes(path.read_bytes()[: offset + size // 2])
    raster = ferry.open_raster(path)
    assert_array_equal(raster.read(((0, 64), (0, 128))), whole[:, :64])
    with pytest.raises(ferry.TruncatedError, match=r"tile 3 \(row 64, column 64\)"):
        raster.read()
    assert "tile 3" in error_of("convert", path, "out.npy")
    assert not Path("out.npy").exists()


@pytest.mark.parametrize("compress", CODECS)
def test_a_tile_that_is_too_short_is_named(compress):
    rasters.write("in.tif", PIXELS, 64, compress=compress)
    with tifffile.TiffFile("in.tif", mode="r+") as file:
        sizes = list(file.pages[0].databytecounts)
        sizes[2] //= 2
        file.pages[0].tags[325].overwrite(sizes)
    with pytest.raises(ferry.FormatError, match=r"tile 2 \(row 64, column 0\) is corrupt"):
        ferry.open_raster("in.tif").read()


@pytest.mark.parametrize("compress", ["deflate", "lzw", "zstd", "lzma", "jpeg", "lerc"])
@pytest.mark.parametrize("filler", [0, 0xFF])
def test_a_tile_that_was_overwritten_is_named(compress, filler):
    contents = bytearray(rasters.write("in.tif", PIXELS, 64, compress=compress).read_bytes())
    offset, size = rasters.chunk_range("in.tif", 0, 1)
    contents[offset + size // 3 : offset + size] = bytes([filler]) * (size - size // 3)
    with pytest.raises(ferry.FormatError, match=r"tile 1 .* is corrupt"):
        ferry.open_raster(contents).read()


@pytest.mark.parametrize("side", [50, 500, 2100])
def test_the_checksum_is_checked_at_the_end_of_a_tile(side):
    data = bytearray(zlib.compress(bytes(side * side), 0))
    data[20] = 1
    raster = ferry.open_raster(one_strip(side, side, bytes(data), {259: 8}))
    raster.read(((0, 9), (0, 9)), verify=False)
    for options in {}, {"window": ((0, 9), (0, 9))}, {"window": ((side - 1, side), (0, 1))}:
        with pytest.raises(ferry.FormatError, match=r"strip 0 .* checksum"):
            raster.read(**options)


@pytest.mark.parametrize(
    ("tags", "error", "message"),
    [
        ({256: 0}, ferry.FormatError, "impossible width"),
        ({277: 70000}, ferry.FormatError, "impossible number of bands"),
        ({256: 2**32 - 1, 257: 2**32 - 1}, ferry.FormatError, "impossible shape"),
        ({256: 2**31}, ferry.LimitError, "rows of"),
        ({257: 2**31, 278: 1}, ferry.FormatError, "needs 2,147,483,648 strips, but lists 1"),
        ({322: 2**20, 323: 2**20}, ferry.FormatError, "tiles of 1048576 by 1048576"),
        ({322: 0, 323: 16}, ferry.FormatError, "impossible tile width"),
        ({256: "wide"}, ferry.FormatError, "wrong type"),
        ({258: 0}, ferry.FormatError, "0 bits"),
        ({258: 8, 339: 3}, ferry.UnsupportedError, "no dtype"),
        ({258: [8, 16], 277: 2}, ferry.UnsupportedError, "differ"),
        ({257: 10**6}, ferry.FormatError, "has 4 bytes, and its pixels need 2000000"),
        ({273: 2**31}, ferry.TruncatedError, "strip 0"),
        ({273: 0}, ferry.FormatError, "no offset"),
        ({259: 4242}, ferry.UnsupportedError, "number 4242"),
        ({259: 8, 317: 3}, ferry.UnsupportedError, "predictor 3"),
        ({262: 6, 277: 3}, ferry.UnsupportedError, "subsampled"),
        ({256: 10**6, 257: 10**6, 259: 8}, ferry.LimitError, "--max-expansion"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_impossible_images_are_refused(tags, error, message):
    contents = one_strip(2, 2, bytes(4), tags)
    for attempt in lambda: ferry.open_raster(contents).read(), lambda: ferry.load(contents):
        with pytest.raises(error, match=message):
            attempt()


def test_a_window_of_a_vast_sparse_raster_reads():
    raster = ferry.open_raster(one_strip(10**6, 10**6, b"", {259: 8, 273: 0, 42113: "9"}))
    assert raster.read(((500_000, 500_001), (7, 9))).numpy().tolist() == [[[9, 9]]]


def test_a_cut_overview_leaves_the_image_readable():
    size = rasters.write("in.tif", PIXELS, 64).stat().st_size
    with rasters.open_gdal("in.tif", "r+") as file:
        file.build_overviews([2])
    contents = Path("in.tif").read_bytes()[: size + 40]
    with pytest.warns(ferry.ConversionWarning, match="overviews, masks or pages are missing"):
        assert_array_equal(ferry.open_raster(contents).read(), PIXELS)
    with pytest.raises(ferry.TruncatedError):
        ferry.open(contents)


@pytest.mark.parametrize("hangs_from_the_page", [False, True])
@pytest.mark.filterwarnings("ignore:overviews, masks or pages are missing")
def test_what_depends_on_a_damaged_directory_is_refused(hangs_from_the_page):
    tags = {256: 1, 257: 1, 258: 8, 273: 8, 279: 1}
    contents = handmade(tags | {330: 9999}, b"\7\0") if hangs_from_the_page else handmade(tags, b"\7\0", 9999)
    raster = ferry.open_raster(contents)
    assert raster.read().numpy().tolist() == [[[7]]]
    for ask in (
        raster.read_mask,
        lambda: raster.read(nodata_to_nan=True),
        lambda: raster.mask_source,
        lambda: raster.page_count,
        lambda: raster.overviews,
        lambda: raster.read(overview=0),
    ):
        with pytest.raises(ferry.InexactError, match="a directory is damaged"):
            ask()
    with pytest.raises(ferry.FormatError, match="truncated"):
        ferry.open_raster(contents, page=1)
    accepted = ferry.open_raster(contents, allow_inexact=True)
    assert (accepted.page_count, accepted.overviews, accepted.mask_source) == (1, [], None)


def test_loops_and_limits():
    tags = {256: 1, 257: 1, 258: 8, 273: 8, 279: 1}
    with pytest.raises(ferry.FormatError, match="loop"):
        ferry.open_raster(handmade(tags, b"\7\0", next_directory=10))
    assert ferry.open_raster(handmade(tags | {330: [10, 10]}, b"\7\0")).overviews == []
    path = rasters.write("in.tif", PIXELS, 16)
    with pytest.raises(ferry.LimitError, match="tiles or strips is 64"):
        ferry.open_raster(path, limits=ferry.Limits(max_tensors=63))
    with pytest.raises(ferry.LimitError, match="--max-header-size"):
        ferry.open_raster(path, limits=ferry.Limits(max_header_size=500))


def test_another_format_is_named():
    np.save("in.npy", PIXELS)
    with pytest.raises(ferry.FormatError, match="npy file, not a TIFF"):
        ferry.open_raster("in.npy")


def test_text_from_the_file_stays_text():
    Path("in.tif").write_bytes(one_strip(1, 1, b"\7", {270: "\x1b[2J", 42113: "\x1b[31m"}))
    result = run("convert", "in.tif", "out.safetensors", "--allow-inexact")
    assert "\x1b" not in result.stderr
    result = run("inspect", "out.safetensors")
    assert "IMAGEDESCRIPTION" in result.stdout
    assert "\x1b" not in result.stdout + result.stderr


@pytest.mark.parametrize("compress", CODECS)
@pytest.mark.filterwarnings("ignore::tensorferry.ConversionWarning")
def test_any_damage_gives_pixels_or_our_own_error(compress):
    contents = rasters.write("in.tif", PIXELS[:, :20, :20], 16, compress=compress, nodata=3).read_bytes()
    random, refused = np.random.default_rng(0), 0
    for place in range(0, len(contents), 2):
        damaged = bytearray(contents)
        damaged[place] = random.integers(256)
        try:
            ferry.open_raster(damaged).read(((0, 20), (0, 20)), bands=0)
        except ferry.Error:
            refused += 1
    assert refused > 20
