"""The benchmarks of URLs. The server is nginx on the loopback address, which delays each request by 30 ms."""

import contextlib
import filecmp
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

import rasters
import tensorferry as ferry
from judges import servers
from judges.mock_server import MockServer, Reply, Request
from judges.programs import convert, peak_memory
from judges.rasters import open_gdal
from measure import OURS, THREADS, Contenders, race, race_to_file, report, report_memory

DELAY = 0.030

# What rasterio's and TiTiler's guides advise for COGs.
GDAL_SETTINGS = {
    "GDAL_DISABLE_READDIR_ON_OPEN": "EMPTY_DIR",
    "GDAL_INGESTED_BYTES_AT_OPEN": 32768,
    "GDAL_HTTP_MERGE_CONSECUTIVE_RANGES": "YES",
    "GDAL_HTTP_MULTIPLEX": "YES",
    "GDAL_HTTP_VERSION": 2,
    "GDAL_CACHEMAX": 512 << 20,
    "VSI_CACHE": "TRUE",
    "VSI_CACHE_SIZE": 5_000_000,
    "GDAL_NUM_THREADS": THREADS,
}


@contextlib.contextmanager
def distant(folder: Path) -> Iterator[str]:
    """Serves `folder` with latency: nginx has each request authorized by a second server, which sleeps first."""

    def late(_: Request) -> Reply:
        time.sleep(DELAY)
        return Reply()

    with MockServer(folder) as sleeper:
        sleeper.answer = late
        more = f"auth_request /leave; location = /leave {{ auth_request off; proxy_pass {sleeper.url}; }}"
        with servers.nginx(folder, folder / "nginx", more) as url:
            yield url


def race_windows(row: str, url: str, windows: list[Any]) -> None:
    """Races reads of windows. GDAL caches downloads by URL, so each of its runs gets a different query."""
    runs = iter(range(sys.maxsize))

    def with_rasterio() -> Any:
        with import_module("rasterio").Env(**GDAL_SETTINGS), open_gdal(f"{url}?run={next(runs)}") as file:
            return np.stack([file.read(window=window) for window in windows])

    def ours() -> Any:
        return ferry.open_raster(url).read_windows(windows, threads=THREADS).numpy()

    report(row, race({OURS: ours, "rasterio": with_rasterio}, runs=3), 3)
    assert np.array_equal(ours(), with_rasterio())


def remote_chips(folder: Path) -> None:
    """Reads the windows of `chips` over HTTP, and again from a copy in tiles of 256, where they need fewer bytes."""
    scene = rasters.true_color(folder)
    ferry.convert(scene, folder / "small-tiles.tif", tile_size=256)
    with distant(folder) as url:
        race_windows("remote-chips", f"{url}/{scene.name}", rasters.chip_windows())
        race_windows("remote-chips, tiles of 256", f"{url}/small-tiles.tif", rasters.chip_windows())


def remote_file(folder: Path) -> None:
    """Copies remote safetensors files of 1 GiB, 256 MiB and 16 MiB to a local file, against curl."""
    base = np.random.default_rng(0).standard_normal((2048, 2048), np.float32)
    source, output = folder / "in.safetensors", folder / "out.safetensors"
    with distant(folder) as root:
        url = f"{root}/{source.name}"
        for row, count, bar in (
            ("remote-file", 64, 1),
            ("remote-file, 256 MiB", 16, 1),
            ("remote-file, 16 MiB", 1, None),
        ):
            ferry.save(source, {f"layer.{i}.weight": base + np.float32(i) for i in range(count)})
            os.sync()
            contenders: Contenders = {
                "curl": partial(subprocess.check_call, ["curl", "--silent", "--fail", "--output", output, url]),
                OURS: partial(convert, url, output, "--threads", THREADS),
            }
            report(row, race_to_file(contenders, output), bar)
            assert filecmp.cmp(source, output, shallow=False)
            report_memory(f"{row}, memory", peak_memory("convert", url, output, "--threads", THREADS), 256)


ROWS = remote_chips, remote_file
