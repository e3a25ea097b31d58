"""TIFFs that other programs made, against their manifest, and against GDAL for what it does not list."""

import hashlib

import numpy as np
import pytest
import rasterio
from rio_cogeo import cog_validate

import tensorferry as ferry
from judges import rasters
from judges.rasters import ENTRIES, MANIFEST

pytestmark = [
    pytest.mark.skipif(not ENTRIES, reason="there is no corpus; TENSORFERRY_CORPUS gives its folder"),
    pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning"),
]
UNSUPPORTED = {
    "image-tiff/fax4.tiff": "ccittfax4",
    "image-tiff/zackthecat.tif": "ojpeg",
    "gdal-autotest2/mandrilmini_12bitjpeg.tif": "jpeg compression of 12-bit",
}


def each(entries):
    return pytest.mark.parametrize("entry", entries, ids=lambda entry: entry["file"])


# GDAL converts the colours of CMYK files.
COMPARABLE = [e for e in ENTRIES if e["file"] not in UNSUPPORTED and "cmyk" not in e["file"]]


@pytest.fixture(autouse=True)
def without_sidecars():
    with rasterio.Env(GDAL_DISABLE_READDIR_ON_OPEN="EMPTY_DIR", GDAL_PAM_ENABLED="NO"):
        yield


@each(ENTRIES)
def test_matches_the_manifest(entry):
    raster = ferry.open_raster(MANIFEST.parent / entry["file"])
    assert list(raster.shape) == entry["shape"]
    assert raster.compression == entry["compression"]
    assert raster.transform == (entry["transform"] and pytest.approx(entry["transform"], rel=1e-12, abs=0))
    assert raster.epsg == entry["epsg"]
    assert raster.nodata == (None if entry["nodata"] is None else pytest.approx(float(entry["nodata"]), 0, 0, True))
    assert raster.overviews == list(map(tuple, entry["overviews"]))
    if entry["file"] in UNSUPPORTED:
        assert entry["tier"] == "rare"
        with pytest.raises(ferry.UnsupportedError, match=UNSUPPORTED[entry["file"]]):
            raster.read()
        return

    pixels = raster.read().numpy()
    assert pixels.dtype == entry["dtype"]
    assert hashlib.sha256(pixels).hexdigest() == entry["sha256"]  # For JPEG and WebP too.
    assert ferry.open(MANIFEST.parent / entry["file"])["image"].numpy().tobytes() == pixels.tobytes()


@each(COMPARABLE)
def test_overviews_masks_and_tags_are_gdals(entry):
    path = MANIFEST.parent / entry["file"]
    for overview in [None, *range(len(entry["overviews"]))]:
        raster = ferry.open_raster(path, overview=overview)
        with rasters.open_gdal(path, **({} if overview is None else {"overview_level": overview})) as file:
            if entry["compression"] == "jpeg":  # The JPEG library of rasterio's wheels upsamples colours otherwise.
                assert np.abs(raster.read(dtype="f32") - file.read()).mean() < 10
            else:
                np.testing.assert_array_equal(raster.read().numpy(), file.read())
            if raster.transform:
                assert raster.transform == pytest.approx(file.transform[:6], rel=1e-12)
            assert np.allclose(raster.gcps, [(p.row, p.col, p.x, p.y, p.z) for p in file.gcps[0]])
            if overview is None:
                assert (raster.scales, raster.offsets) == (list(file.scales), list(file.offsets))
                assert raster.band_names == [name or "" for name in file.descriptions]
            assert np.array_equal(raster.read_mask(bands=0).numpy()[0], file.read_masks(1) != 0)


@each(COMPARABLE)
@pytest.mark.filterwarnings("ignore:left out")
def test_is_the_same_to_gdal_after_a_stay_in_safetensors(entry):
    path = MANIFEST.parent / entry["file"]
    ferry.convert(
        path,
        "between.safetensors",
        parts=True,
        include=["image", "mask"][: 1 + ("mask" in ferry.open(path, parts=True))],
    )
    ferry.convert("between.safetensors", "out.tif", compression="zstd", compression_level=1)
    assert cog_validate("out.tif", strict=True, quiet=True) == (True, [], [])
    with rasters.open_gdal(path) as source, rasters.open_gdal("out.tif") as copy:
        np.testing.assert_array_equal(copy.read(), ferry.open_raster(path).read().numpy())
        assert np.array_equal(copy.read_masks() != 0, source.read_masks() != 0)
        for name in "crs", "transform", "scales", "offsets", "descriptions", "units":
            assert getattr(copy, name) == getattr(source, name), name
        if "NBITS" not in source.tags(1, "IMAGE_STRUCTURE"):  # GDAL makes up a palette for one bit.
            assert copy.colorinterp == source.colorinterp
        assert repr(copy.nodata) == repr(source.nodata)
        assert [p.asdict() for p in copy.gcps[0]] == [p.asdict() for p in source.gcps[0]]
        assert copy.gcps[1] == source.gcps[1]
        assert copy.tags(1) == source.tags(1)
        assert copy.tags(ns="RPC") == source.tags(ns="RPC")
        assert copy.tags().get("AREA_OR_POINT") == source.tags().get("AREA_OR_POINT")


def test_known_values():
    pixels = ferry.open_raster(MANIFEST.parent / "rasterio/float32.tif").read().numpy()
    assert np.array_equal(pixels, np.float32([[[1.41, 1.23, 0.78], [0.32, -0.23, -1.88]]]))
    raster = ferry.open_raster(MANIFEST.parent / "rio-tiler/cog_nodata_nan.tif")
    assert raster.transform == (200, 0, 499980, 0, -200, 5300040)
    x, y = raster.xy_coords()
    assert np.array_equal(x, np.linspace(500080, 609680, 549))
    assert np.array_equal(y, np.linspace(5299940, 5190340, 549))
