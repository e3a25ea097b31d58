"""Overviews average measurements, and invent no classes among labels."""

import numpy as np
import pytest

import tensorferry as ferry
from judges import rasters
from judges.rasters import random_pixels

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")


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


@pytest.mark.parametrize(("bands", "band", "classes"), [(4, 3, [10, 50]), (70, 67, [1, 5, 90])])
def test_labels_in_any_band_are_not_averaged(bands, band, classes):
    pixels = random_pixels((bands, 96, 96), "u2")
    pixels[band] = np.random.default_rng(0).choice(classes, (32, 32)).repeat(3, 0).repeat(3, 1)
    ferry.save_raster("out.tif", pixels, tile_size=48)
    assert np.unique(rasters.read("out.tif", 0)[band]).tolist() == classes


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
