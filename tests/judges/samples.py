"""One small source of each kind that tensorferry reads, made by other programs."""

from collections.abc import Callable
from pathlib import Path

import gguf
import numpy as np

from judges import checkpoints, gguf_files, rasters, sbs_files, torch_files
from judges.arrays import gaussian
from judges.coreml_files import Compiled
from judges.folders import write_folder
from judges.safetensors_files import write_arrays

# The array "a" is large enough that the engine cuts it into several pieces.
ARRAYS = {"a": gaussian(600, 512), "b": gaussian(3, 64, seed=1)}


def written(name: str, contents: bytes) -> Path:
    Path(name).write_bytes(contents)
    return Path(name)


def shards() -> Path:
    for name, array in ARRAYS.items():
        write_arrays(Path(f"in-{name}.safetensors"), {name: array})
    return written("in.safetensors.index.json", b'{"weight_map": {"a": "in-a.safetensors", "b": "in-b.safetensors"}}')


def quantized_gguf() -> Path:
    blocks = {name: gguf.quantize(array, gguf.GGMLQuantizationType.Q8_0) for name, array in ARRAYS.items()}
    return written("in.gguf", gguf_files.handmade([(n, ARRAYS[n].shape, 8, b.tobytes()) for n, b in blocks.items()]))


def with_numpy(name: str, save: Callable[[str], None]) -> Path:
    save(name)
    return Path(name)


def pytorch(form: str) -> Path:
    return written("in.pt", torch_files.checkpoint({n: torch_files.tensor(a) for n, a in ARRAYS.items()}, form))


def sbs() -> Path:
    toc = sbs_files.toc({name: sbs_files.Entry("f32", array.shape, 1) for name, array in ARRAYS.items()})
    return written("in.sbs", sbs_files.container({**{n: a.tobytes() for n, a in ARRAYS.items()}, "toc": toc}))


def core_ml() -> Path:
    model = Compiled()
    model.const("a", model.blob("fp32", ARRAYS["a"]))
    codes, scales = model.blob("int4", np.ones((4, 64))), model.blob("fp16", gaussian(4, 2))
    model.constexpr("b", [4, 64], "blockwise_shift_scale", data=codes, scale=scales)
    return model.write()


SOURCES: dict[str, Callable[[], Path]] = {
    "safetensors": lambda: write_arrays(Path("in.safetensors"), ARRAYS),
    "shards": shards,
    "gguf": quantized_gguf,
    "npy": lambda: with_numpy("in.npy", lambda name: np.save(name, np.asfortranarray(ARRAYS["a"]))),
    "npz": lambda: with_numpy("in.npz", lambda name: np.savez(name, **ARRAYS)),
    "deflated npz": lambda: with_numpy("in.npz", lambda name: np.savez_compressed(name, **ARRAYS)),
    "pytorch": lambda: pytorch("zip"),
    "legacy pytorch": lambda: pytorch("legacy"),
    "sbs": sbs,
    "coreml": core_ml,
    "tiff": lambda: rasters.write("in.tif", ARRAYS["a"].reshape(3, 200, 512), 256, compress="deflate"),
    "gptq": lambda: checkpoints.gptq(64, 256, act_order=True).write(),
    "model": lambda: write_folder(num_hidden_layers=1),
}
