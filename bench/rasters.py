"""The raster benchmarks: whole scenes, and windows for training, against GDAL's two drivers and tifffile."""

import os
from collections.abc import Callable
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import tensorferry as ferry
from judges import rasters
from judges.programs import convert, peak_memory, peak_memory_of
from measure import MIB, OURS, THREADS, Contenders, race, race_to_file, report, report_memory

SIDE = 10980


def relief(bands: int, side: int, height: float, noise: float) -> NDArray[np.float32]:
    """Returns a scene of smooth hills from 0 to `height`, plus Gaussian noise."""
    random = np.random.default_rng(0)
    axis = np.linspace(0, 1, side, dtype=np.float32)
    scene = random.standard_normal((bands, side, side), np.float32) * np.float32(noise)
    for band in scene:
        for waves in 5, 23:
            down, across = (np.sin(waves * axis * np.float32(random.uniform(1, 2))) for _ in range(2))
            band += np.outer(down, across * np.float32(height / 4)) + np.float32(height / 4)
    return scene


def write_scene(folder: Path, pixels: NDArray[Any], tile: int, compress: str, predictor: int) -> Path:
    path = rasters.write(
        folder / "scene.tif", pixels, tile, compress=compress, predictor=predictor, num_threads=THREADS
    )
    os.sync()
    return path


def true_color(folder: Path) -> Path:
    return write_scene(folder, relief(3, SIDE, 200, 7).clip(0, 255).astype(np.uint8), 1024, "deflate", 2)


def one_band(folder: Path) -> Path:
    return write_scene(folder, (relief(1, SIDE, 8000, 130) + 1000).astype(np.uint16), 512, "lzw", 2)


def chip_windows() -> list[Any]:
    corners = np.random.default_rng(0).integers(0, SIDE - 256, (64, 2)).tolist()
    return [((row, row + 256), (col, col + 256)) for row, col in corners]


def with_gdal(path: Path, driver: str, read: Callable[[Any], object]) -> object:
    with rasters.open_gdal(path, driver=driver, NUM_THREADS=THREADS) as file:
        return read(file)


def race_readers(row: str, path: Path, contenders: Contenders, bar: float) -> None:
    """Races readers that each open the file anew, so that no tile is cached. Freeing the result is not timed."""
    kept: list[object] = []

    def keep(read: Callable[[], object]) -> None:
        kept.append(read())

    seconds = race({name: partial(keep, read) for name, read in contenders.items()}, before_each=kept.clear)
    report(f"{row} ({path.stat().st_size / 1e6:.0f} MB)", seconds, bar)
    ours = np.asarray(contenders[OURS]())
    assert all(np.array_equal(ours, np.asarray(read())) for read in contenders.values())


def with_tifffile(path: Path) -> Any:
    pixels = import_module("tifffile").imread(path, maxworkers=THREADS)
    return np.moveaxis(np.atleast_3d(pixels), 2, 0)  # This is a view, so tifffile pays for no transposition.


def read_whole(row: str, path: Path, bar: float) -> None:
    contenders: Contenders = {
        OURS: lambda: ferry.open_raster(path).read(threads=THREADS),
        **{driver: partial(with_gdal, path, driver, lambda file: file.read()) for driver in ("LIBERTIFF", "GTiff")},
        "tifffile": partial(with_tifffile, path),
    }
    race_readers(row, path, contenders, bar)
    peak = peak_memory_of(f"tensorferry.open_raster({str(path)!r}).read(threads={THREADS})")
    report_memory(f"{row}, memory beyond the result", peak - ferry.open(path)["image"].nbytes)


def raster_deflate(folder: Path) -> None:
    """Reads a scene of 3 x 10980 x 10980 u8, with predictor 2 and tiles of 1024."""
    read_whole("raster-deflate", true_color(folder), 1.3)


def raster_lzw(folder: Path) -> None:
    """Reads a scene of 10980 x 10980 u16, with predictor 2 and tiles of 512."""
    read_whole("raster-lzw", one_band(folder), 1.5)


def raster_zstd(folder: Path) -> None:
    """Reads a scene of 5490 x 5490 f32, with predictor 3 and tiles of 512."""
    read_whole("raster-zstd", write_scene(folder, relief(1, SIDE // 2, 3000, 120), 512, "zstd", 3), 1.3)


def chips(folder: Path) -> None:
    """Reads 64 random windows of 256 x 256 from raster-deflate's file."""
    path = true_color(folder)
    windows = chip_windows()

    def one_by_one(file: Any) -> object:
        return [file.read(window=window) for window in windows]

    contenders: Contenders = {
        OURS: lambda: ferry.open_raster(path).read_windows(windows, threads=THREADS),
        **{driver: partial(with_gdal, path, driver, one_by_one) for driver in ("LIBERTIFF", "GTiff")},
        "tifffile": partial(chips_with_tifffile, path, windows),
    }
    race_readers("chips", path, contenders, 2)
    peak = peak_memory_of(f"tensorferry.open_raster({str(path)!r}).read_windows({windows}, threads={THREADS})")
    report_memory("chips, memory beyond the result", peak - 12 * MIB)


def chips_with_tifffile(path: Path, windows: list[Any]) -> object:
    """Reads the whole scene and crops it, since tifffile cannot read windows without Zarr."""
    pixels = with_tifffile(path)
    return [pixels[:, slice(*rows), slice(*columns)].copy() for rows, columns in windows]


def raster_convert(folder: Path) -> None:
    """Converts raster-deflate's file to a COG with Deflate and averaged overviews, and to safetensors."""
    source, output = true_color(folder), folder / "out.tif"
    options = {"compress": "deflate", "predictor": "yes", "resampling": "average", "num_threads": THREADS}
    contenders: Contenders = {
        OURS: partial(convert, source, output, "--threads", THREADS),
        "GDAL's COG driver": partial(import_module("rasterio.shutil").copy, source, output, driver="COG", **options),
    }
    report("raster-convert, to COG", race_to_file(contenders, output, runs=3))
    assert np.array_equal(rasters.read(output), rasters.read(convert(source, folder / "ours.tif")))
    for name in "out.tif", "out.safetensors":
        report_memory(
            f"raster-convert, to {name}, memory", peak_memory("convert", source, folder / name, "--threads", THREADS)
        )


ROWS = raster_deflate, raster_lzw, raster_zstd, chips, raster_convert
