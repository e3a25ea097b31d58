"""The program for 64-bit Arm, under qemu, writes the very bytes of this machine's."""

import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

from judges import gguf_files, rasters
from judges.arrays import gaussian, random_bits
from judges.calibrations import write_calibration
from judges.checkpoints import SCHEMES
from judges.folders import write_adapter, write_folder
from judges.models import random_importance, write_imatrix, write_model
from judges.programs import BUILD, PROGRAM, run
from judges.safetensors_files import write_arrays
from judges.samples import SOURCES

ARM = ["qemu-aarch64", "-L", os.environ.get("TENSORFERRY_ARM", ""), BUILD / "arm/tensorferry"]


def assert_same(command, source, output, *options):
    """`output` is None for a command that prints."""
    results = []
    for program in ([PROGRAM], ARM):
        arguments = [*program, command, source, *[output] * bool(output), *options]
        result = subprocess.run(arguments, capture_output=True, check=False)
        assert result.returncode in (0, 3), result.stderr
        results.append(Path(output).read_bytes() if output else result.stdout)
    assert results[0] == results[1]


@pytest.mark.parametrize(
    "mix", [name for name in run("__complete", "convert", "--quantize", "").stdout.split() if name.isupper()]
)
def test_each_mix(mix):
    model = write_model(Path("model.gguf"), layers=1)
    assert_same(
        "convert",
        model,
        "out.gguf",
        "--quantize",
        mix,
        "--imatrix",
        write_imatrix(Path("imatrix.gguf"), random_importance(model)),
    )
    if not mix.startswith(("Q2_K_S", "IQ1", "IQ2", "IQ3_X")):  # These need the matrix.
        assert_same("convert", model, "out.gguf", "--quantize", mix)


@pytest.mark.parametrize("encoding", [*gguf_files.WEIGHTED, "q8_0"])
def test_error_feedback(encoding):
    model, calibration = write_model(Path("model.gguf"), layers=1, vocab=19, rows=32), Path("calibration.gguf")
    write_calibration(calibration, model, span_strips=6)
    options = ["--quantize", "Q4_0", "--tensor-type", f"blk={encoding}", "--calibration", calibration]
    assert_same("convert", model, "out.gguf", *options)


@pytest.mark.parametrize(
    "job", ["sbs sfp", "sbs nuq", "sbs i8", "safetensors nf4", "safetensors nf4 --double-quant", "safetensors fp8"]
)
def test_each_other_encoder(job):
    ending, *options = job.split()
    source = write_arrays(Path("in.safetensors"), {"layer.weight": gaussian(256, 1024) ** 3})
    assert_same("convert", source, f"out.{ending}", "--quantize", *options)
    assert_same("convert", f"out.{ending}", "back.npz", "--dtype", "f32")


@pytest.mark.parametrize("encoding", gguf_files.BLOCKS)
def test_each_decoder(encoding):
    """Which NaN comes of an infinite scale times 0 is the processor's choice, so values are compared and not bits."""
    gguf_files.random_blocks(Path("in.gguf"), encoding)
    subprocess.check_call([*ARM, "convert", "in.gguf", "out.npy", "-q"])
    run("diff", "in.gguf", "out.npy")


@pytest.mark.parametrize("scheme", SCHEMES)
def test_each_quantized_checkpoint(scheme):
    assert_same("convert", SCHEMES[scheme](256, 512).write(), "out.safetensors", "--dtype", "f32")


@pytest.mark.parametrize("dtype", ["f64", "f32", "f16", "bf16", "f8_e4m3", "f8_e5m2", "f8_e4m3fnuz", "f8_e5m2fnuz"])
def test_each_cast(dtype):
    arrays = {kind: random_bits(kind, (70_001,)) for kind in ("f2", "f4", "f8")}
    source = write_arrays(Path("in.safetensors"), arrays)
    assert_same("convert", source, "out.safetensors", "--dtype", dtype, "--allow-inexact")  # Many values overflow.


@pytest.mark.parametrize(
    ("dtype", "codec", "predictor"), [("u1", "deflate", 2), ("i2", "lzw", 2), ("f4", "zstd", 3), ("f8", "lerc", 1)]
)
def test_rasters(dtype, codec, predictor):
    source = rasters.write(
        "in.tif", rasters.random_pixels((3, 301, 700), dtype), 128, compress=codec, predictor=predictor
    )
    for compression in ("deflate", "zstd"):
        assert_same("convert", source, "out.tif", "--compression", compression)


@pytest.mark.parametrize("kind", SOURCES)
def test_each_source(kind):
    source = SOURCES[kind]()
    assert_same("verify", source, None, "--json")
    assert_same("convert", source, "out.npz", "--compress")


def test_a_model_with_an_adapter():
    folder = write_folder(dtype=np.float32)
    assert_same("convert", folder, "out.gguf", "--lora", write_adapter())
    assert_same("diff", folder, None, "out.gguf")
