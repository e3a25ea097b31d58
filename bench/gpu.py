"""The rows that need a GPU, on all cores. `./dev test-gpu` runs them."""

import os
import tempfile
from collections.abc import Callable
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

import rasters
import tensorferry as ferry
from judges.programs import BUILD
from measure import OURS, Contenders, race, report


def race_to_gpu(row: str, contenders: Contenders) -> None:
    """Each gives PyTorch tensors, by name. The time ends when the GPU is idle, and leaves out the freeing."""
    torch = import_module("torch")
    kept: list[Any] = []

    def keep(read: Callable[[], object]) -> None:
        kept.append(read())
        torch.cuda.synchronize()

    def clear() -> None:
        kept.clear()
        torch.cuda.empty_cache()  # So that every contender allocates.

    os.sync()
    report(row, race({name: partial(keep, read) for name, read in contenders.items()}, before_each=clear))
    for read in contenders.values():
        keep(read)
    assert all(torch.equal(kept[0][name], tensor) for other in kept[1:] for name, tensor in other.items())


def weights() -> dict[str, Any]:
    base = np.random.default_rng(0).standard_normal((2048, 2048), np.float32)
    return {f"layer.{i}.weight": base * np.float32(i + 1) for i in range(64)}


def load(folder: Path) -> None:
    """1 GiB of safetensors, in 64 tensors."""
    path, peer = folder / "in.safetensors", import_module("safetensors.torch")
    ferry.save(path, weights())
    contenders: Contenders = {
        OURS: partial(ferry.load, path, "torch", device="cuda"),
        "safetensors": partial(peer.load_file, path, device="cuda"),
        "safetensors with pread": partial(peer.load_file, path, device="cuda", backend="pread"),
    }
    race_to_gpu("load to CUDA", contenders)


def dequantize(folder: Path) -> None:
    """The same weights, from Q4_K to bf16."""
    path = folder / "in.gguf"
    ferry.save(path, weights(), quantize="Q4_K")
    read = partial(ferry.load, path, "torch", "bf16", "cuda")
    race_to_gpu("Q4_K to bf16 on CUDA", {OURS: read, "with gpu_decode=False": partial(read, gpu_decode=False)})


def against_cpu_path(row: str, path: Path, windows: list[Any]) -> None:
    def read(**options: Any) -> Any:
        return ferry.open_raster(path).read_windows(windows, **options)

    if reason := read(device="cuda").fallback_reason:
        return print(f"{row}: skipped: {reason}")
    contenders: Contenders = {
        OURS: lambda: {"image": read(device="cuda").torch()},
        "with gpu_decode=False": lambda: {"image": read(device="cuda", gpu_decode=False).torch()},
        "to the CPU, then PyTorch's copy": lambda: {"image": read().torch().cuda()},
    }
    return race_to_gpu(row, contenders)


def nvtiff(folder: Path) -> None:
    """The scenes and the chips of the CPU's raster rows."""
    path = rasters.true_color(folder)
    against_cpu_path("raster-deflate by nvTIFF", path, [None])
    against_cpu_path("chips by nvTIFF", path, rasters.chip_windows())
    against_cpu_path("raster-lzw by nvTIFF", rasters.one_band(folder), [None])


def main() -> None:
    print(f"{import_module('torch').cuda.get_device_name()}, {os.cpu_count()} processors")
    for row in load, dequantize, nvtiff:
        with tempfile.TemporaryDirectory(dir=BUILD) as folder:
            row(Path(folder))


if __name__ == "__main__":
    main()
