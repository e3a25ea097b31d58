import numpy as np
import pytest

import tensorferry as ferry
from judges import rasters
from judges.arrays import assert_identical
from judges.rasters import ENTRIES, MANIFEST
from tensorferry.compat.cog3pio import CudaCogReader

# A mismatch between nvTIFF and the CPU must fail a test, and not be mended by the fallback.
pytestmark = pytest.mark.filterwarnings("error::tensorferry.ConversionWarning")

BY_NVTIFF = {"device": "cuda", "gpu_decode": True}


def random_file(shape, dtype, tile=None, **options):
    return lambda path: rasters.write(path, rasters.random_pixels(shape, dtype), tile, **options)


def assert_same(array, expected):
    assert_identical({"image": array.to("cpu").numpy()}, {"image": np.asarray(expected)})


@pytest.fixture
def nvtiff(kernels):
    scene = ferry.open_raster(ferry.save_raster(None, np.eye(20, dtype="u1"), compression="none"))
    if (reason := scene.read(**BY_NVTIFF).fallback_reason or "").startswith("no nvTIFF"):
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
def test_nvtiff_gives_gdals_pixels(by_gdal, dtype, options, tile, interleave):
    path, pixels = by_gdal(random_file((3, 203, 150), dtype, tile, interleave=interleave, nodata=5, **options))
    raster = ferry.open_raster(path)
    array = raster.read(**BY_NVTIFF)
    assert (array.decoder, array.fallback_reason) == ("nvtiff", None)
    assert_same(array, pixels)
    assert_same(
        raster.read(((60, 140), (1, 70)), [2, 0], dtype="f32", **BY_NVTIFF), pixels[[2, 0], 60:140, 1:70].astype("f4")
    )
    windows = [((-9, 70), (100, 200)), ((150, 229), (-3, 97)), ((500, 579), (0, 100))]
    assert_same(raster.read_windows(windows, step=(2, 3), **BY_NVTIFF), raster.read_windows(windows, step=(2, 3)))


@pytest.mark.parametrize(
    "options", [{"compress": "zstd"}, {"compress": "packbits"}, {"compress": "lzw", "predictor": 3}]
)
def test_what_only_some_versions_of_nvtiff_decode(by_gdal, options):
    path, pixels = by_gdal(random_file((2, 100, 150), "f4", 64, **options))
    assert_same(ferry.open_raster(path).read(**BY_NVTIFF), pixels)


@pytest.mark.usefixtures("nvtiff")
def test_unwritten_tiles_are_nodata(by_gdal):
    def write(path):
        with rasters.create(path, (2, 100, 100), "i2", 32, compress="lzw", sparse_ok=True, nodata=-9) as file:
            file.write(rasters.random_pixels((2, 32, 32), "i2"), window=((32, 64), (32, 64)))

    path, pixels = by_gdal(write)
    array = ferry.open_raster(path).read(**BY_NVTIFF)
    assert array.decoder == "nvtiff"
    assert_same(array, pixels)


@pytest.mark.parametrize(
    ("dtype", "options", "reason"),
    [
        ("u1", {"compress": "jpeg"}, "the codec is jpeg"),
        ("f8", {}, "64 bits"),
        ("u2", {"nbits": 12}, "12 bits"),
        ("u2", {"endianness": "big"}, "big-endian"),
    ],
)
def test_the_cpu_decodes_the_rest(by_gdal, dtype, options, reason):
    pixels = rasters.random_pixels((1, 70, 90), "u1").astype(dtype)
    raster = ferry.open_raster(by_gdal(lambda path: rasters.write(path, pixels, **options))[0])
    array = raster.read(**BY_NVTIFF)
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
                raster.read(**BY_NVTIFF)
        else:
            assert bytes(raster.read(**BY_NVTIFF).to("cpu").as_bytes()) == bytes(expected.as_bytes()), entry["file"]


def test_a_cut_file_is_an_error(by_gdal):
    path, _ = by_gdal(random_file((1, 200, 200), "u1", 64, compress="lzw"))
    with pytest.raises(ferry.TruncatedError):
        ferry.open_raster(path.read_bytes()[:-5000]).read(**BY_NVTIFF)


def test_by_default_the_cpu_decodes_and_finds_a_damaged_tile():
    pixels = rasters.random_pixels((1, 256, 256), "u1")
    contents = bytearray(ferry.save_raster(None, pixels, compression="deflate", tile_size=256))
    array = ferry.open_raster(bytes(contents)).read(device="cuda")
    assert (array.decoder, array.fallback_reason) == ("cpu", "gpu_decode is off")
    assert_same(array, pixels)
    contents[-30_000] ^= 1
    with pytest.raises(ferry.FormatError):
        ferry.open_raster(bytes(contents)).read(((0, 200), (0, 8)), device="cuda")


@pytest.mark.parametrize("gpu_decode", [True, False])
@pytest.mark.parametrize("source", ["mask", "alpha"])
def test_masked_pixels_become_nan_as_on_the_cpu(by_gdal, source, gpu_decode):
    if source == "alpha":
        path, _ = by_gdal(random_file((4, 70, 90), "u1", 32, photometric="rgb", alpha="yes"))
    else:
        pixels = rasters.random_pixels((2, 70, 90), "u1")
        path = ferry.save_raster(None, pixels, mask=pixels[1] > 99, tile_size=32)
    raster = ferry.open_raster(path)
    array = raster.read(nodata_to_nan=True, device="cuda", gpu_decode=gpu_decode)
    assert array.decoder == "cpu"
    assert_same(array, raster.read(nodata_to_nan=True))


@pytest.mark.parametrize("gpu_decode", [True, False])
def test_out_may_be_on_the_gpu(by_gdal, stream, gpu_decode):
    path, pixels = by_gdal(random_file((2, 40, 50), "u2", compress="lzw"))
    raster = ferry.open_raster(path)
    out = raster.read(((500, 540), (0, 50)), dtype="f32", device="cuda", stream=stream(0))
    raster.read(out=out, stream=stream(1), gpu_decode=gpu_decode)
    assert_same(out, pixels.astype("f4"))


def test_the_drop_in_for_cog3pio(by_gdal, stream):
    path, pixels = by_gdal(random_file((4, 40, 50), "u1", compress="lzw"))
    reader = CudaCogReader(path=str(path), device_id=0)
    assert reader.__dlpack_device__() == (2, 0)
    assert np.array_equal(stream(0).consume(reader, pixels), pixels)
    assert reader.decoder == ferry.open_raster(path).read(**BY_NVTIFF).decoder
    assert_identical(ferry.load(ferry.save(None, {"image": reader})), {"image": pixels})
    assert [len(axis) for axis in reader.xy_coords()] == [50, 40]
    with pytest.raises(ValueError, match="no CUDA device 99"):
        CudaCogReader(path, 99).__dlpack__()
