"""Files with very many small tensors or tiles, for testing how costs scale."""

import struct
import zipfile
from collections.abc import Callable
from pathlib import Path

import numpy as np

from judges import gguf_files, rasters, safetensors_files, torch_files
from judges.samples import written


def safetensors(count: int) -> Path:
    entries = (
        f'"layer.{i}.w":{{"dtype":"F32","shape":[8],"data_offsets":[{32 * i},{32 * i + 32}]}}' for i in range(count)
    )
    return written(
        "many.safetensors", safetensors_files.handmade(f"{{{','.join(entries)}}}".encode(), bytes(32 * count))
    )


def gguf(count: int) -> Path:
    infos = b"".join(gguf_files.string(f"layer.{i}.w") + struct.pack("<IQIQ", 1, 8, 0, 32 * i) for i in range(count))
    header = b"GGUF" + struct.pack("<IQQ", 3, count, 0) + infos
    return written("many.gguf", header + bytes(-len(header) % 32 + 32 * count))


def npz(count: int) -> Path:
    np.save("one.npy", np.zeros(8, "f4"))
    member = Path("one.npy").read_bytes()
    with zipfile.ZipFile("many.npz", "w") as archive:
        for i in range(count):
            archive.writestr(f"layer.{i}.w.npy", member)
    return Path("many.npz")


def pytorch(count: int) -> Path:
    storage = torch_files.Storage(np.zeros(8 * count, "f4"))
    views = {f"layer.{i}.w": torch_files.view(storage, 8 * i, (8,), (1,)) for i in range(count)}
    return written("many.pt", torch_files.checkpoint(views))


def tiles(count: int) -> Path:
    """Writes a TIFF of `count` tiles of 16 x 16 bytes, 1,000 to a row, each with PackBits data of its own."""
    tile = b"\xf1\x07" * 16
    size = {256: 16_000, 257: 16 * (count // 1000), 258: 8, 259: 32773, 262: 1, 322: 16, 323: 16}
    places = {324: list(range(8, 8 + len(tile) * count, len(tile))), 325: [len(tile)] * count}
    return written("many.tif", rasters.handmade(size | places, tile * count))


CROWDS: dict[str, Callable[[int], Path]] = {make.__name__: make for make in (safetensors, gguf, npz, pytorch, tiles)}
