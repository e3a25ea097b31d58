"""Windows, batches, conversions on the way, and handles in workers."""

import io
import multiprocessing
import pickle
import threading
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import rasterio
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import tensorferry as ferry
from judges import rasters
from judges.rasters import one_strip, random_pixels

PIXELS = random_pixels((3, 100, 130), "i2")
LAYOUTS = [
    {"tile": 32, "compress": "deflate", "predictor": 2},
    {"tile": 48, "compress": "zstd", "interleave": "band"},
    {"blockysize": 7, "compress": "lzw"},
    {"blockysize": 100},
]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("layouts")
    return [rasters.write(folder / f"{i}.tif", PIXELS, nodata=-5, **layout) for i, layout in enumerate(LAYOUTS)]


@pytest.fixture(autouse=True)
def empty_cache():
    ferry.set_tile_cache_size("32MiB")


def padded(row, height, column, width, fill):
    canvas = np.pad(PIXELS, ((0, 0), (300, 300), (300, 300)), constant_values=fill)
    return canvas[:, 300 + row : 300 + row + height, 300 + column : 300 + column + width]


corners = st.tuples(st.integers(-120, 140), st.integers(-120, 140))


@given(
    st.lists(corners, min_size=1, max_size=6),
    st.tuples(st.integers(0, 150), st.integers(0, 150)),
    st.lists(st.integers(0, 2), max_size=4),
    st.tuples(st.sampled_from([1, 1, 2, 50]), st.sampled_from([1, 1, 3, 70])),
    st.sampled_from([None, 77]),
)
def test_any_windows(files, places, size, bands, step, fill):
    windows = [((row, row + size[0]), (col, col + size[1])) for row, col in places]
    expected = np.stack([padded(row, size[0], col, size[1], fill or -5) for row, col in places])
    expected = expected[:, bands, :: step[0], :: step[1]]
    options = {"bands": bands, "step": step, "fill_value": fill}
    for path in files:
        raster = ferry.open_raster(path)
        assert_array_equal([raster.read(window, **options).numpy() for window in windows], expected, strict=True)
        assert_array_equal(raster.read_windows(windows, **options), expected, strict=True)
    mixed = [(files[i % len(files)], window) for i, window in enumerate(windows)]
    assert_array_equal(ferry.read_windows(mixed, **options), expected, strict=True)


@given(st.tuples(*(st.one_of(st.slices(size), st.integers(-size, size - 1)) for size in PIXELS.shape)))
def test_the_lazy_tensor_takes_any_index(files, index):
    for path in files:
        assert_array_equal(ferry.open(path)["image"][index].numpy(), PIXELS[index], strict=True)
        assert_array_equal(ferry.open(path)["image"][:, ::-1][index].numpy(), PIXELS[:, ::-1][index])


def test_windows_in_other_forms(files):
    raster = ferry.open_raster(files[0])
    for window in np.s_[10:30, :40], rasterio.windows.Window(0, 10.0000000001, 40, 20), np.array([[10, 30], [0, 40]]):
        assert_array_equal(raster.read(window, bands=1), PIXELS[1:2, 10:30, :40])
    assert raster.read_windows([]).shape == (0, 3, 0, 0)
    assert raster.tile_size == (32, 32)
    with rasters.open_gdal(files[0]) as file:
        assert raster.tiles() == [window.toranges() for _, window in file.block_windows()]


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"window": ((5, 2), (0, 1))}, ValueError, "before its start"),
        ({"window": ((0, 1.5), (0, 1))}, ValueError, "whole pixels"),
        ({"window": ((0, 2**60), (0, 1))}, ValueError, "within 2"),
        ({"window": (0, 0, 5, 5)}, TypeError, "a window is"),
        ({"window": np.s_[::2, :]}, ValueError, "use step="),
        ({"bands": [3]}, ValueError, "no band 3; it has 3 bands"),
        ({"bands": [-1]}, ValueError, "no band -1"),
        ({"overview": 0}, ValueError, "no overview 0; it has 0"),
        ({"window": np.s_[-4:, :]}, ValueError, "not counted from its end"),
        ({"bands": np.array([False, True])}, ValueError, "no band False"),
        ({"scale": 1 / 255}, TypeError, "scale is True"),
        ({"masked": True}, TypeError, "no argument 'masked'"),
        ({"window": ((-2, 0), (0, 1)), "dtype": "u8"}, ValueError, "nodata value -5; give a fill_value"),
        ({"step": 0}, ValueError, "step"),
        ({"fill_value": 40000}, ValueError, "i16 cannot hold the fill value 40000"),
        ({"fill_value": 0.5}, ValueError, "cannot hold"),
        ({"dtype": "u8"}, ferry.Error, "outside the range of u8"),
        ({"dtype": "c64"}, ferry.UnsupportedError, "cannot be cast"),
        ({"dtype": "i32", "nodata_to_nan": True}, ValueError, "floating dtype"),
        ({"device": "cuda"}, ferry.DeviceError, "cuda"),
        ({"out": np.empty((3, 100, 131), "i2")}, ValueError, "out is i16"),
        ({"out": np.empty((130, 100, 3), "i2").T}, ValueError, "row-major"),
        ({"out": np.empty((3, 100, 130), "f4"), "dtype": "f64"}, ValueError, "result is f64"),
    ],
)
def test_wrong_arguments(files, options, error, message):
    with pytest.raises(error, match=message):
        ferry.open_raster(files[0]).read(**options)


def test_a_batch_must_agree(files):
    other = rasters.write("other.tif", PIXELS.astype("f4"))
    with pytest.raises(ValueError, match=r"window 1 gives i16 \[3, 4, 5\]"):
        ferry.open_raster(files[0]).read_windows([((0, 4), (0, 4)), ((0, 4), (0, 5))])
    with pytest.raises(ValueError, match="window 1 gives f32"):
        ferry.read_windows([(files[0], None), (other, None)])
    assert_array_equal(ferry.read_windows([(files[0], None), (other, None)], dtype="f32"), [PIXELS, PIXELS])


@pytest.mark.parametrize("dtype", ["i2", "f4", ml_dtypes.bfloat16])
def test_reads_into_the_callers_memory(files, dtype):
    batch = np.zeros((4, 3, 8, 9), dtype)
    result = ferry.open_raster(files[0]).read_windows([((0, 8), (0, 9)), ((30, 38), (60, 69))], out=batch[1:3])
    assert np.shares_memory(result.numpy(), batch)
    assert_array_equal(batch[2], PIXELS[:, 30:38, 60:69].astype(dtype))
    assert not batch[[0, 3]].any()


@pytest.mark.parametrize("stored", ["u1", "i1", "u2", "i2", "u4", "i4", "i8", "f2", "f4", "f8"])
@pytest.mark.parametrize("dtype", [None, "f2", "f4", "f8"])
@pytest.mark.filterwarnings("ignore:.*overflow")
def test_scale_and_nodata_are_applied_in_f64(stored, dtype):
    pixels = random_pixels((2, 20, 1100), stored)
    pixels[:, ::2, 5::7] = 3
    keys = {"geo.scales": [0.0001, 1], "geo.offsets": [-0.1, 0]}
    raster = ferry.open_raster(ferry.save_raster(None, pixels, nodata=3, metadata=keys))
    wanted = dtype or ("f4" if pixels.itemsize <= 2 or stored == "f4" else "f8")
    scaled = pixels.astype("f8") * [[[0.0001]], [[1]]] + [[[-0.1]], [[0]]]
    for scale, values in (True, scaled), (False, pixels):
        result = raster.read(dtype=dtype and np.dtype(dtype), scale=scale, nodata_to_nan=True)
        assert_array_equal(result, np.where(pixels == 3, np.nan, values.astype(wanted)).astype(wanted), strict=True)
    assert_array_equal(raster.read(dtype=np.dtype(wanted), scale=True), scaled.astype(wanted))
    assert_array_equal(raster.read_mask(), pixels != 3)
    assert np.isnan(raster.read(((-1, 0), (0, 5)), nodata_to_nan=True)).all()


def test_overflow_warns():
    with pytest.warns(ferry.ConversionWarning, match="1 value overflowed f16"):
        assert ferry.open_raster(one_strip(1, 1, b"\xff\xff", {258: 16})).read(dtype="f16").numpy() == np.inf


@pytest.mark.parametrize(
    ("text", "nodata", "valid"),
    [
        ("0.0", 0, [0, 1]),
        (" +2.41e2\n", 241, [1, 0]),
        ("-9999", -9999, [1, 1]),
        ("0,5", 0.5, [0, 1]),
        ("", None, [1, 1]),
    ],
)
def test_nodata_as_programs_print_it(text, nodata, valid):
    raster = ferry.open_raster(one_strip(1, 2, b"\0\xf1", {42113: text + " "}))
    assert repr(raster.nodata) == repr(nodata)
    assert raster.read_mask().numpy().ravel().tolist() == valid


def test_masks_come_from_the_mask_then_nodata_then_alpha():
    pixels = random_pixels((4, 40, 50), "u1") // 64
    for name, options, mask in (
        ("mask", {"nodata": 1}, pixels[0] * 80),
        ("nodata", {"nodata": 1}, None),
        ("alpha", {}, None),
    ):
        with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=True), rasters.create(name, pixels.shape, "u1", **options) as file:
            file.write(pixels)
            if mask is not None:
                file.write_mask(mask)
        expected = {"mask": pixels[[0, 0]] != 0, "nodata": pixels[:2] != 1, "alpha": pixels[[3, 3]] != 0}[name]
        assert_array_equal(ferry.open_raster(name).read_mask(bands=[0, 1]), expected, strict=True)
        assert not ferry.open_raster(name).read_mask(((-3, 0), (0, 9))).numpy().any()


class CountingFile(io.BytesIO):
    count = 0

    def read(self, size=-1):
        self.count += size
        return super().read(size)

    def cost_of(self, call, *arguments):
        before = self.count
        call(*arguments)
        return self.count - before


def test_a_tile_is_decoded_once_and_only_as_far_as_needed():
    file = CountingFile(
        rasters.write("in.tif", random_pixels((1, 2048, 2048), "u2"), 1024, compress="deflate").read_bytes()
    )
    raster, tile = ferry.open_raster(file, verify=False), rasters.chunk_range("in.tif", 0, 0)[1]
    assert file.count < 2000
    top, lower, last = (((row, row + 24), (100, 200)) for row in (0, 500, 1000))
    assert 0 < file.cost_of(raster.read, top) < tile / 8
    assert file.cost_of(raster.read, top) == 0
    assert file.cost_of(raster.read, lower) == tile
    assert file.cost_of(raster.read, last) == 0
    ferry.set_tile_cache_size(0)
    assert file.cost_of(raster.read_windows, [top, last, lower] * 20) == tile
    assert file.cost_of(raster.read, last) == tile
    ferry.set_tile_cache_size("5MiB")  # Two tiles.
    ends = [((row, row + 1), (col, col + 1)) for row, col in ((1023, 0), (1023, 1024), (2047, 0))]
    assert [file.cost_of(raster.read, ends[i]) > 0 for i in (0, 1, 0, 2, 0, 1)] == [1, 1, 0, 1, 0, 1]

    ferry.set_tile_cache_size(0)
    checked = ferry.open_raster(file)
    assert file.cost_of(checked.read, top) == tile
    assert 0 < file.cost_of(checked.read, top) < tile / 8  # The tile is checked only once.


def chip(raster):
    return raster.read(((5, 25), (20, 50))).numpy()


def test_a_handle_survives_a_fork_while_threads_read(files):
    raster, stop = ferry.open_raster(files[0]), threading.Event()

    def keep_reading():
        while not stop.is_set():
            chip(raster)

    def check():
        assert np.array_equal(chip(raster), PIXELS[:, 5:25, 20:50])

    thread = threading.Thread(target=keep_reading)
    thread.start()
    try:
        for _ in range(20):
            child = multiprocessing.get_context("fork").Process(target=check, daemon=True)
            child.start()
            child.join(30)
            assert child.exitcode == 0
    finally:
        stop.set()
        thread.join()


def test_a_handle_pickles_with_its_overview():
    ferry.save_raster("in.tif", PIXELS, overviews=1)
    for source in "in.tif", Path("in.tif").read_bytes():
        raster = ferry.open_raster(source, overview=0)
        assert_array_equal(chip(pickle.loads(pickle.dumps(raster))), chip(raster))
    with ferry.open_raster("in.tif") as raster:
        pickled, pixels = pickle.dumps(raster), raster.read()
    assert len(pickled) < 1000
    assert_array_equal(pixels, PIXELS)
    with pytest.raises(ValueError, match="closed"):
        raster.read()
    ferry.save_raster("in.tif", PIXELS[:1])
    with pytest.raises(ferry.Error, match="has changed"):
        pickle.loads(pickled)
