"""Benchmarks of quantized checkpoints, against each scheme's own library."""

import os
import shutil
from collections.abc import Callable
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
from ml_dtypes import bfloat16

import tensorferry as ferry
from judges.checkpoints import SCHEMES, WEIGHT, mxfp4
from judges.programs import convert, peak_memory
from measure import MIB, OURS, THREADS, Contenders, race_to_file, report, report_memory, write_only

SHAPE = (4096, 14336)
LAYERS = {
    name: SCHEMES[name]
    for name in (
        *("fp8 blocks", "fp8 per channel", "gptq 4 v1", "gptq 4 v1 asymmetric act-order", "gptq 3 v1", "gptq 8 v1"),
        *("awq", "bnb nf4", "bnb nf4 nested", "bnb fp4", "bnb int8", "pack-quantized 4", "mxfp4 of gpt-oss"),
        *("nvfp4 of modelopt", "nvfp4 of compressed-tensors", "mlx 4"),
    )
} | {"mxfp4 of gpt-oss": partial(mxfp4, writer="gpt-oss", experts=1)}


def schemes(folder: Path) -> None:
    """Decodes one layer to bf16. tensorferry goes from file to file, and the library from memory to memory."""
    torch, quantizers = import_module("torch"), import_module("judges.quantizers")
    torch.set_num_threads(THREADS)
    output = folder / "out.safetensors"
    for name, make in LAYERS.items():
        layer = make(*SHAPE)
        arguments = (layer.write(folder / "model"), output, "--dtype", "bf16", "--threads", THREADS)
        os.sync()
        contenders: Contenders = {
            "library": quantizers.decoder_of(layer)(layer, torch.bfloat16),
            "writing": partial(write_only, output, 2 * SHAPE[0] * SHAPE[1]),
            OURS: partial(convert, *arguments),
        }
        library, writing, ours = race_to_file(contenders, output).values()
        assert ferry.load(output)[WEIGHT].tobytes() == layer.decode().astype(bfloat16).tobytes()
        memory = peak_memory("convert", *arguments) / MIB
        met = (library >= 5 * ours or ours <= 2 * writing) and memory < 64
        print(
            f"{name}: {library / ours:.1f}x the library, {ours / writing:.2f} times the writing, {memory:.1f} MiB "
            f"(bar 5x or 2 times, under 64: {'met' if met else 'MISSED'}); "
            f"{OURS} {ours:.3f} s, library {library:.3f} s, writing alone {writing:.3f} s",
            flush=True,
        )
        shutil.rmtree(folder / "model")


def encode(row: str, folder: Path, flags: str, peer: str, theirs: Callable[[Any], Any], bar: float | None) -> None:
    """Quantizes one bf16 layer, from file to file. `theirs` does so in memory with the peer, and returns the codes."""
    torch = import_module("torch")
    torch.set_num_threads(THREADS)
    source, output = folder / "in.safetensors", folder / "out.safetensors"
    values = torch.from_numpy(np.random.default_rng(0).standard_normal(SHAPE, np.float32)).bfloat16()
    ferry.save(source, {"w": values})
    os.sync()
    options = ("--quantize", *flags.split(), "--threads", THREADS)
    contenders: Contenders = {peer: partial(theirs, values), OURS: partial(convert, source, output, *options)}
    report(row, race_to_file(contenders, output), bar)
    assert torch.equal(ferry.load(output, "torch", parts=True)["w"].view(torch.uint8), theirs(values).view(torch.uint8))
    report_memory(f"{row}, memory", peak_memory("convert", source, output, *options))


def nf4(folder: Path) -> None:
    theirs = partial(import_module("bitsandbytes.functional").quantize_4bit, blocksize=64, quant_type="nf4")
    encode("nf4", folder, "nf4", "bitsandbytes", lambda x: theirs(x)[0], 5)
    nested = partial(theirs, compress_statistics=True)
    encode("nf4, double quantization", folder, "nf4 --double-quant", "bitsandbytes", lambda x: nested(x)[0], 5)


def fp8(folder: Path) -> None:
    theirs = import_module("judges.quantizers").transformers_fp8
    encode("fp8", folder, "fp8", "transformers", lambda x: theirs("w", x)["w"], None)


ROWS = (schemes, nf4, fp8)
