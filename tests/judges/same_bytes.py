"""The tests that a program for another system writes the very bytes of this machine's program."""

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
from judges.programs import PROGRAM, run
from judges.safetensors_files import write_arrays
from judges.samples import SOURCES


def files_in(folder=Path()):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def restore(files):
    """Puts the test's folder back to what `files_in` returned."""
    for path in sorted(Path().rglob("*"), reverse=True):
        if path.is_file() and path not in files:
            path.unlink()
        elif path.is_dir() and not any(path.iterdir()):
            path.rmdir()
    for path, contents in files.items():
        if not path.exists() or path.read_bytes() != contents:
            path.write_bytes(contents)


class SameBytes:
    program: tuple[object, ...]
    """The command that starts the other program."""

    def assert_same(self, *arguments):
        """Compares the status, the standard output and every file. The other program's files stay."""
        before, results = files_in(), []
        for program in ([PROGRAM], self.program):
            restore(before)
            result = subprocess.run([*program, *map(str, arguments)], capture_output=True, timeout=300, check=False)
            assert result.returncode in (0, 3), result.stderr
            results.append((result.returncode, result.stdout, files_in()))
        (*printed, files), (*other_printed, other_files) = results
        assert printed == other_printed
        assert [path for path in files | other_files if files.get(path) != other_files.get(path)] == []

    @pytest.mark.parametrize(
        "mix", [name for name in run("__complete", "convert", "--quantize", "").stdout.split() if name.isupper()]
    )
    def test_each_mix(self, mix):
        model = write_model(Path("model.gguf"), layers=1)
        self.assert_same(
            "convert",
            model,
            "out.gguf",
            "--quantize",
            mix,
            "--imatrix",
            write_imatrix(Path("imatrix.gguf"), random_importance(model)),
        )
        if not mix.startswith(("Q2_K_S", "IQ1", "IQ2", "IQ3_X")):  # These need the matrix.
            self.assert_same("convert", model, "out.gguf", "--quantize", mix)

    @pytest.mark.parametrize("encoding", [*gguf_files.WEIGHTED, "q8_0"])
    def test_error_feedback(self, encoding):
        model, calibration = write_model(Path("model.gguf"), layers=1, vocab=19, rows=32), Path("calibration.gguf")
        write_calibration(calibration, model, span_strips=6)
        options = ["--quantize", "Q4_0", "--tensor-type", f"blk={encoding}", "--calibration", calibration]
        self.assert_same("convert", model, "out.gguf", *options)

    @pytest.mark.parametrize(
        "job", ["sbs sfp", "sbs nuq", "sbs i8", "safetensors nf4", "safetensors nf4 --double-quant", "safetensors fp8"]
    )
    def test_each_other_encoder(self, job):
        ending, *options = job.split()
        source = write_arrays(Path("in.safetensors"), {"layer.weight": gaussian(256, 1024) ** 3})
        self.assert_same("convert", source, f"out.{ending}", "--quantize", *options)
        self.assert_same("convert", f"out.{ending}", "back.npz", "--dtype", "f32")

    @pytest.mark.parametrize("encoding", gguf_files.BLOCKS)
    def test_each_decoder(self, encoding):
        """Which NaN comes of an infinite scale times 0 is the processor's choice, so only values are compared."""
        gguf_files.random_blocks(Path("in.gguf"), encoding)
        subprocess.check_call([*self.program, "convert", "in.gguf", "out.npy", "-q"])
        run("diff", "in.gguf", "out.npy")

    @pytest.mark.parametrize("scheme", SCHEMES)
    def test_each_quantized_checkpoint(self, scheme):
        self.assert_same("convert", SCHEMES[scheme](256, 512).write(), "out.safetensors", "--dtype", "f32")

    @pytest.mark.parametrize("dtype", ["f64", "f32", "f16", "bf16", "f8_e4m3", "f8_e5m2", "f8_e4m3fnuz", "f8_e5m2fnuz"])
    def test_each_cast(self, dtype):
        """Many values overflow."""
        arrays = {kind: random_bits(kind, (70_001,)) for kind in ("f2", "f4", "f8")}
        source = write_arrays(Path("in.safetensors"), arrays)
        self.assert_same("convert", source, "out.safetensors", "--dtype", dtype, "--allow-inexact")

    @pytest.mark.parametrize(
        ("dtype", "codec", "predictor"), [("u1", "deflate", 2), ("i2", "lzw", 2), ("f4", "zstd", 3), ("f8", "lerc", 1)]
    )
    def test_rasters(self, dtype, codec, predictor):
        source = rasters.write(
            "in.tif", rasters.random_pixels((3, 301, 700), dtype), 128, compress=codec, predictor=predictor
        )
        for compression in ("deflate", "zstd"):
            self.assert_same("convert", source, "out.tif", "--compression", compression)

    @pytest.mark.parametrize("kind", SOURCES)
    def test_each_source(self, kind):
        source = SOURCES[kind]()
        self.assert_same("verify", source, "--json")
        self.assert_same("convert", source, "out.npz", "--compress")

    def test_a_model_with_an_adapter(self):
        folder = write_folder(dtype=np.float32)
        self.assert_same("convert", folder, "out.gguf", "--lora", write_adapter())
        self.assert_same("diff", folder, "out.gguf")
