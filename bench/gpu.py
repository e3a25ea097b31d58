"""The benchmarks that need a GPU. They use all cores. `./dev test-gpu` and the GPU bundle run them.

They need no GDAL, and without PyTorch they leave out the contenders that use it.
"""

import argparse
import ctypes
import ctypes.util
import os
import tempfile
from collections.abc import Callable, Mapping
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import rasters
import tensorferry as ferry
from judges.programs import BUILD
from measure import OURS, race, report

TORCH: Any = import_module("torch") if find_spec("torch") and import_module("torch").cuda.is_available() else None
FRAMEWORK: dict[str, Any] = {"framework": "torch"} if TORCH else {}
Readers = dict[str, Callable[[], Mapping[str, Any]]]


def same_values(first: Any, second: Any) -> bool:
    if TORCH:
        return bool(TORCH.equal(first, second))
    return bytes(first.to("cpu").as_bytes()) == bytes(second.to("cpu").as_bytes())


def race_to_gpu(row: str, contenders: Readers) -> None:
    """Times contenders that return GPU arrays by name. A time ends when the GPU is idle, and excludes freeing."""
    kept: list[Mapping[str, Any]] = []

    def keep(read: Callable[[], Mapping[str, Any]]) -> None:
        kept.append(read())
        if TORCH:
            TORCH.cuda.synchronize()

    def clear() -> None:
        kept.clear()
        if TORCH:
            TORCH.cuda.empty_cache()  # Makes every contender allocate its own memory.

    os.sync()
    report(row, race({name: partial(keep, read) for name, read in contenders.items()}, before_each=clear))
    for read in contenders.values():
        keep(read)
    assert all(same_values(kept[0][name], tensor) for other in kept[1:] for name, tensor in other.items())


def weights(small: bool) -> dict[str, Any]:
    base = np.random.default_rng(0).standard_normal((256 if small else 2048, 2048), np.float32)
    return {f"layer.{i}.weight": base * np.float32(i + 1) for i in range(2 if small else 64)}


def load(folder: Path, small: bool) -> None:
    """Loads 1 GiB of safetensors, in 64 tensors, to the GPU."""
    path = folder / "in.safetensors"
    ferry.save(path, weights(small))
    contenders: Readers = {OURS: partial(ferry.load, path, device="cuda", **FRAMEWORK)}
    if TORCH:
        peer = partial(import_module("safetensors.torch").load_file, path, device="cuda")
        contenders |= {"safetensors": peer, "safetensors with pread": partial(peer, backend="pread")}
    else:
        contenders["tensor by tensor"] = lambda: {name: t.read(device="cuda") for name, t in ferry.open(path).items()}
    race_to_gpu("load to CUDA", contenders)


def dequantize(folder: Path, small: bool) -> None:
    """Loads the weights of `load` from Q4_K to bf16 on the GPU."""
    path = folder / "in.gguf"
    ferry.save(path, weights(small), quantize="Q4_K")
    read = partial(ferry.load, path, dtype="bf16", device="cuda", **FRAMEWORK)
    race_to_gpu("Q4_K to bf16 on CUDA", {OURS: read, "with gpu_decode=False": partial(read, gpu_decode=False)})


def write_scene(path: Path, pixels: NDArray[Any], tile: int, compression: int) -> Path:
    """Has libtiff write unsigned samples as GDAL would: in tiles, interleaved, with predictor 2."""
    libtiff = ctypes.CDLL(os.environ.get("TENSORFERRY_LIBTIFF") or ctypes.util.find_library("tiff"))
    libtiff.TIFFOpen.restype = ctypes.c_void_p
    file = ctypes.c_void_p(libtiff.TIFFOpen(bytes(path), b"w"))
    bands, height, width = pixels.shape
    image = {256: width, 257: height, 258: 8 * pixels.itemsize, 262: 2 if bands == 3 else 1, 277: bands, 284: 1}
    for tag, value in (image | {259: compression, 317: 2, 322: tile, 323: tile}).items():
        assert libtiff.TIFFSetField(file, tag, value)
    padded = np.pad(pixels, ((0, 0), (0, -height % tile), (0, -width % tile))).transpose(1, 2, 0)
    for index, (row, column) in enumerate(product(range(0, height, tile), range(0, width, tile))):
        data = padded[row : row + tile, column : column + tile].copy()
        assert libtiff.TIFFWriteEncodedTile(file, index, data.ctypes, ctypes.c_ssize_t(data.nbytes)) > 0
    libtiff.TIFFClose(file)
    return path


def against_cpu_path(row: str, path: Path, windows: list[Any]) -> None:
    def read(**options: Any) -> Any:
        return ferry.open_raster(path).read_windows(windows, **options)

    def to_gpu(gpu_decode: bool) -> dict[str, Any]:
        array = read(device="cuda", gpu_decode=gpu_decode)
        return {"image": array.torch() if TORCH else array}

    if reason := read(device="cuda", gpu_decode=True).fallback_reason:
        return print(f"{row}: skipped: {reason}")
    contenders: Readers = {OURS: partial(to_gpu, True), "by default, on the CPU": partial(to_gpu, False)}
    if TORCH:
        contenders["to the CPU, then PyTorch's copy"] = lambda: {"image": read().torch().cuda()}
    return race_to_gpu(row, contenders)


def nvtiff(folder: Path, small: bool) -> None:
    """Decodes the scenes and the chips of bench/rasters.py with nvTIFF."""
    side, deflate, lzw = 1100 if small else rasters.SIDE, 8, 5
    path = write_scene(folder / "a.tif", rasters.relief(3, side, 200, 7).clip(0, 255).astype(np.uint8), 1024, deflate)
    against_cpu_path("raster-deflate by nvTIFF", path, [None])
    against_cpu_path("chips by nvTIFF", path, rasters.chip_windows())
    path = write_scene(folder / "b.tif", (rasters.relief(1, side, 8000, 130) + 1000).astype(np.uint16), 512, lzw)
    against_cpu_path("raster-lzw by nvTIFF", path, [None])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--small", action="store_true", help="use tiny inputs, only to check that the rows run")
    small = parser.parse_args().small
    print(f"{TORCH.cuda.get_device_name() if TORCH else 'No PyTorch with CUDA'}, {os.cpu_count()} processors")
    for row in load, dequantize, nvtiff:
        with tempfile.TemporaryDirectory(dir=BUILD) as folder:
            row(Path(folder), small)


if __name__ == "__main__":
    main()
