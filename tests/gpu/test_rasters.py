import numpy as np
import pytest

import tensorferry as ferry
from judges import rasters
from judges.arrays import assert_identical
from judges.rasters import ENTRIES, MANIFEST
from tensorferry.compat.cog3pio import CudaCogReader

# A mismatch between nvTIFF and the CPU must fail a test, and not be mended by the fallback.
pytestmark = pytest.mark.filterwarnings("error::tensorferry.ConversionWarning")


def assert_same(array, expected):
    assert_identical({"image": array.to("cpu").numpy()}, {"image": np.asarray(expected)})


@pytest.fixture
def nvtiff(kernels):
    scene = ferry.open_raster(ferry.save_raster(None, np.eye(20, dtype="u1"), compression="none"))
    if (reason := scene.read(device="cuda").fallback_reason or "").startswith("no nvTIFF"):
        pytest.skip(reason)


@pytest.mark.usefixtures("nvtiff")
@pytest.mark.parametrize("interleave", ["pixel", "band"])
@pytest.mark.parametrize("tile", [None, 64])
@pytest.mark.parametrize(
    ("dtype", "options"),
    [
        ("u1", {}),
        ("u1", {"compress": "deflate", "predictor": 2}),
        ("i2", {"compress": "lzw", "predictor": 2}),
        ("f4", {"compress": "lzw"}),
    ],
)
def test_nvtiff_gives_gdals_pixels(dtype, options, tile, interleave):
    pixels = rasters.random_pixels((3, 203, 150), dtype)
    raster = ferry.open_raster(rasters.write("in.tif", pixels, tile, interleave=interleave, nodata=5, **options))
    array = raster.read(device="cuda")
    assert (array.decoder, array.fallback_reason) == ("nvtiff", None)
    assert_same(array, pixels)
    assert_same(
        raster.read(((60, 140), (1, 70)), [2, 0], dtype="f32", device="cuda"), pixels[[2, 0], 60:140, 1:70].astype("f4")
    )
    windows = [((-9, 70), (100, 200)), ((150, 229), (-3, 97)), ((500, 579), (0, 100))]
    assert_same(raster.read_windows(windows, device="cuda", step=(2, 3)), raster.read_windows(windows, step=(2, 3)))


@pytest.mark.parametrize(
    "options", [{"compress": "zstd"}, {"compress": "packbits"}, {"compress": "lzw", "predictor": 3}]
)
def test_what_only_some_versions_of_nvtiff_decode(options):
    pixels = rasters.random_pixels((2, 100, 150), "f4")
    assert_same(ferry.open_raster(rasters.write("in.tif", pixels, 64, **options)).read(device="cuda"), pixels)


@pytest.mark.usefixtures("nvtiff")
def test_unwritten_tiles_are_nodata():
    with rasters.create("in.tif", (2, 100, 100), "i2", 32, compress="lzw", sparse_ok=True, nodata=-9) as file:
        file.write(rasters.random_pixels((2, 32, 32), "i2"), window=((32, 64), (32, 64)))
    array = ferry.open_raster("in.tif").read(device="cuda")
    assert array.decoder == "nvtiff"
    assert_same(array, rasters.read("in.tif"))


@pytest.mark.parametrize(
    ("dtype", "options", "reason"),
    [
        ("u1", {"compress": "jpeg"}, "the codec is jpeg"),
        ("f8", {}, "64 bits"),
        ("u2", {"nbits": 12}, "12 bits"),
        ("u2", {"endianness": "big"}, "big-endian"),
    ],
)
def test_the_cpu_decodes_the_rest(dtype, options, reason):
    raster = ferry.open_raster(
        rasters.write("in.tif", rasters.random_pixels((1, 70, 90), "u1").astype(dtype), **options)
    )
    array = raster.read(device="cuda")
    assert array.decoder == "cpu"
    assert reason in array.fallback_reason
    assert_same(array, raster.read())
    assert_same(raster.read_mask(device="cuda"), raster.read_mask())


@pytest.mark.skipif(not ENTRIES, reason="there is no corpus; TENSORFERRY_CORPUS gives its folder")
def test_the_corpus_is_as_on_the_cpu():
    for entry in ENTRIES:
        raster = ferry.open_raster(MANIFEST.parent / entry["file"])
        try:
            expected = raster.read()
        except ferry.UnsupportedError:
            with pytest.raises(ferry.UnsupportedError):
                raster.read(device="cuda")
        else:
            assert bytes(raster.read(device="cuda").to("cpu").as_bytes()) == bytes(expected.as_bytes()), entry["file"]


def test_a_cut_file_is_an_error():
    path = rasters.write("in.tif", rasters.random_pixels((1, 200, 200), "u1"), 64, compress="lzw")
    with pytest.raises(ferry.TruncatedError):
        ferry.open_raster(path.read_bytes()[:-5000]).read(device="cuda")


def test_out_may_be_on_the_gpu(stream):
    pixels = rasters.random_pixels((2, 40, 50), "u2")
    raster = ferry.open_raster(rasters.write("in.tif", pixels, compress="lzw"))
    out = raster.read(((500, 540), (0, 50)), dtype="f32", device="cuda", stream=stream(0))
    raster.read(out=out, stream=stream(1))
    assert_same(out, pixels.astype("f4"))


def test_the_drop_in_for_cog3pio(stream):
    pixels = rasters.random_pixels((4, 40, 50), "u1")
    reader = CudaCogReader(path=str(rasters.write("in.tif", pixels, compress="lzw")), device_id=0)
    assert reader.__dlpack_device__() == (2, 0)
    assert np.array_equal(stream(0).consume(reader, pixels), pixels)
    assert reader.decoder == ferry.open_raster("in.tif").read(device="cuda").decoder
    assert_identical(ferry.load(ferry.save(None, {"image": reader})), {"image": pixels})
    assert [len(axis) for axis in reader.xy_coords()] == [50, 40]
    with pytest.raises(ValueError, match="no CUDA device 99"):
        CudaCogReader("in.tif", 99).__dlpack__()
