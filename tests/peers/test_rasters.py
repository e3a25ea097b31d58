"""Rasters in PyTorch, and against a current GDAL."""

import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal

import tensorferry as ferry
from judges import rasters
from judges.programs import ROOT
from judges.rasters import random_pixels
from tensorferry.compat.cog3pio import CogReader


@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_the_dataloader_example(start):
    scenes = [random_pixels((3, 300, 400), "u1"), random_pixels((3, 600, 256), "u2")]
    paths = [rasters.write(f"{i}.tif", pixels, 128, compress="deflate") for i, pixels in enumerate(scenes)]
    sums = np.zeros(4, int)
    for index in range(64):
        random = np.random.default_rng(index)
        pixels = scenes[random.integers(2)]
        row, col = (random.integers(side - 255) for side in pixels.shape[1:])
        sums[index // 16] += pixels[:, row : row + 256, col : col + 256].sum(dtype=int)
    command = [sys.executable, ROOT / "examples/raster_dataloader.py", "--start", start, *paths]
    output = subprocess.check_output(command, env={**os.environ, "PYTHONPATH": str(ROOT / "python")}, text=True)
    assert output.splitlines() == [f"(16, 3, 256, 256) sum {total}" for total in sums]


def test_pytorch_takes_and_lends_memory():
    pixels = random_pixels((2, 40, 50), "u1")
    path, out = rasters.write("in.tif", pixels), torch.zeros(2, 2, 40, 50, dtype=torch.bfloat16)
    assert_array_equal(torch.from_dlpack(CogReader(path)), pixels)
    ferry.open_raster(path).read(out=out[1])
    assert_array_equal(out.float(), [pixels * 0, pixels])


@pytest.mark.parametrize("tile", [None, 32])
def test_jpeg_colours_are_gdals(tile):
    path = rasters.write("in.tif", random_pixels((3, 70, 90), "u1"), tile, compress="jpeg", photometric="ycbcr")
    assert_array_equal(ferry.open_raster(path).read(), rasters.read(path))


@pytest.mark.parametrize("driver", ["GTiff", "LIBERTIFF"])
@pytest.mark.parametrize(("bands", "dtype"), [(3, "u1"), (13, "u2"), (2, "f4")])
def test_both_drivers_read_our_cogs(driver, bands, dtype):
    pixels = random_pixels((bands, 600, 700), dtype)
    ferry.save_raster("out.tif", pixels, rasters.TRANSFORM, 32633, compression="zstd")
    with rasters.open_gdal("out.tif", driver=driver) as file:
        assert_array_equal(file.read(), pixels)
        assert (file.transform[:6], file.crs.to_epsg(), file.overviews(1)) == (rasters.TRANSFORM, 32633, [2])
