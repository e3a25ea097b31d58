"""The program for Windows, under Wine, writes the very bytes of this machine's."""

import json
from pathlib import Path

import numpy as np
import pytest

from judges import diffusion, rasters, wine
from judges.arrays import gaussian, random_bits
from judges.calibrations import write_calibration
from judges.folders import FAMILIES, write_folder, write_multimodal
from judges.models import random_importance, write_imatrix, write_model
from judges.programs import run, simd_targets
from judges.safetensors_files import write_arrays
from judges.same_bytes import SameBytes
from judges.samples import ARRAYS, SOURCES

LLAMA3_ROPE = {"rope_type": "llama3", "factor": 8, "low_freq_factor": 1, "high_freq_factor": 4}


class TestWindows(SameBytes):
    program = ("wine", wine.EXE)

    @pytest.mark.parametrize(
        "output",
        ["x.safetensors", "x.gguf", "x.sbs", "x.npz", "x.npy --include a", "x.tif --include a", "x/", "x.gguf --sync"],
    )
    def test_each_output(self, output):
        source = SOURCES["safetensors"]()
        self.assert_same("convert", source, *output.split())
        self.assert_same("inspect", output.split()[0], "--json")

    @pytest.mark.parametrize(
        ("output", "entry"),
        [("x.safetensors", "x.safetensors.index.json"), ("x.gguf", "x-00001-of-00002.gguf"), ("x/", "x")],
    )
    def test_shards(self, output, entry):
        source = SOURCES["safetensors"]()
        self.assert_same("convert", source, output, "--max-shard-size", 1)
        self.assert_same("convert", entry, "joined.npz")
        if output != "x/":
            self.assert_same("convert", source, output, "--max-shard-size", 1, "--dtype", "f16")
            self.assert_same("convert", source, output)

    @pytest.mark.parametrize("kind", SOURCES)
    def test_what_is_printed_of_each_source(self, kind):
        source = SOURCES[kind]()
        self.assert_same("inspect", source)
        self.assert_same("inspect", source, "--json")

    @pytest.mark.parametrize("family", FAMILIES)
    def test_a_model_to_gguf_and_back(self, family):
        self.assert_same("convert", write_folder(family), "model.gguf")
        self.assert_same("convert", "model.gguf", "back/")

    @pytest.mark.parametrize("scaling", [LLAMA3_ROPE, {"rope_type": "yarn", "factor": 4, "mscale": 0.7}])
    def test_keys_that_take_powers_and_logarithms(self, scaling):
        scaling = scaling | {"original_max_position_embeddings": 128}
        folder = write_folder(rope_theta=5e5, head_dim=128, rope_scaling=scaling)
        self.assert_same("convert", folder, "model.gguf")
        self.assert_same("convert", "model.gguf", "back/")

    @pytest.mark.parametrize("options", [[], ["--quantize", "sfp"]])
    def test_a_model_to_sbs(self, options):
        self.assert_same("convert", write_folder("gemma3"), "model.sbs", *options)
        self.assert_same("inspect", "model.sbs", "--json")

    def test_a_model_with_a_vision_tower(self):
        folder = write_multimodal()
        for options in ([], ["--quantize", "Q8_0"]):
            self.assert_same("convert", folder, "model.gguf", "--mmproj", "mmproj.gguf", *options)
        self.assert_same("convert", "model.gguf", "back/", "--mmproj", "mmproj.gguf")

    def test_a_diffusion_model(self):
        source = write_arrays(Path("flux.safetensors"), diffusion.random_weights(diffusion.flux()))
        self.assert_same("convert", source, "flux.gguf", "--quantize", "Q4_K_S")

    @pytest.mark.parametrize("guide", [[], ["--imatrix", "imatrix.dat"], ["--calibration", "calibration.gguf"]])
    def test_fit(self, guide):
        model = write_model(Path("model.gguf"), layers=1, vocab=19, rows=32)
        write_imatrix(Path("imatrix.dat"), random_importance(model))
        write_calibration(Path("calibration.gguf"), model)
        self.assert_same("convert", model, "out.gguf", "--fit", model.stat().st_size // 3, "--report", *guide)

    def test_a_set_and_llama_quantizes_command_line(self):
        model = write_model(Path("model.gguf"), layers=1)
        for options in ([], ["--pure"]):
            self.assert_same("convert", model, "{quant}/x.gguf", "--quantize", "Q4_K_M,Q8_0", "--report", *options)
        self.assert_same("convert", model, "x.gguf", "--quantize", "Q5_K_M", "--dry-run")
        self.assert_same("quantize", model, "Q4_0")

    @pytest.mark.parametrize("simd", simd_targets())
    def test_each_simd_target(self, simd, monkeypatch):
        model = write_model(Path("model.gguf"), layers=1, rows=32)
        monkeypatch.setenv("TENSORFERRY_SIMD", simd)
        self.assert_same("--version")
        self.assert_same("convert", model, "out.gguf", "--quantize", "IQ3_M", "--threads", 3)
        self.assert_same("convert", SOURCES["safetensors"](), "out.sbs", "--quantize", "i8")

    @pytest.mark.parametrize("kind", ["gguf", "safetensors"])
    def test_edit(self, kind):
        source = SOURCES[kind]()
        Path("text").write_bytes("é😀\r\n\x1a\n".encode() * 1000)
        self.assert_same("edit", source, "--metadata", "name=模型😀", "--metadata-file", "text=text")
        self.assert_same("edit", source, "--metadata", "name=模形😀")
        self.assert_same("edit", source, "--remove-metadata", "te*")

    def test_numbers_as_text(self):
        numbers = [*random_bits("f8", (200,)).tolist(), 5e-324, 2.2250738585072011e-308, 1e23, 0.1]
        keys = [f"--metadata=n{i}:f64={number!r}" for i, number in enumerate(numbers) if np.isfinite(number)]
        source = SOURCES["gguf"]()
        self.assert_same("edit", source, *keys, "--metadata=f:f32=7.038531e-26", f"--metadata=u:u64={2**64 - 1}")
        self.assert_same("inspect", source, "--json")
        self.assert_same("inspect", source, "--all")

    @pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16-le", "utf-16-be"])
    def test_text_files_as_windows_editors_save_them(self, encoding):
        mark = "" if encoding == "utf-8-sig" else "\ufeff"
        Path("template").write_bytes(f"{mark}{{{{ 'é模😀' }}}}\r\n".encode(encoding))
        source = SOURCES["gguf"]()
        self.assert_same("edit", source, "--chat-template", "template")
        assert "é模😀" in json.loads(wine.run("inspect", source, "--json"))["metadata"]["tokenizer.chat_template"]

    def test_a_zip_whose_names_are_in_code_page_437(self):
        np.savez("in.npz", grXYe=ARRAYS["b"])
        Path("in.npz").write_bytes(Path("in.npz").read_bytes().replace(b"grXYe", "größe".encode("cp437")))
        assert "größe" in wine.run("inspect", "in.npz")

    @pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "c8", "c16", "i8", "u1"])
    def test_statistics_and_pictures(self, dtype):
        for seed, name in enumerate(("a.npy", "b.npy")):
            np.save(name, rasters.random_pixels((900, 700), dtype, seed))
        self.assert_same("diff", "a.npy", "b.npy", "--json")
        self.assert_same("diff", "a.npy", "b.npy")
        self.assert_same("show", "a.npy", "--json")
        self.assert_same("show", "a.npy", "--png", "a.png")

    @pytest.mark.parametrize(
        "options",
        [
            *({"compress": codec} for codec in ("none", "packbits", "lzma", "jpeg", "webp")),
            *({"compress": codec, "max_z_error": 2} for codec in ("lerc_deflate", "lerc_zstd")),
            {"compress": "jpeg", "photometric": "ycbcr"},
            {"compress": "webp", "webp_lossless": True},
            {"compress": "deflate", "bigtiff": True, "endianness": "big"},
        ],
        ids=str,
    )
    def test_each_codec_of_rasters(self, options):
        pixels = (gaussian(900, 500).cumsum(1) + 128).astype("u1").reshape(3, 300, 500)
        source = rasters.write("in.tif", pixels, 128, **options)
        self.assert_same("convert", source, "out.tif")
        self.assert_same("show", source, "--png", "out.png")

    @pytest.mark.parametrize("codec", ["jpeg", "webp", "lzma", "zstd", "lerc", "deflate"])
    def test_a_damaged_tile_is_an_error(self, codec):
        source = rasters.write("in.tif", rasters.random_pixels((3, 300, 500), "u1"), 128, compress=codec)
        with source.open("r+b") as file:
            file.seek(rasters.chunk_range(source, 1, 1)[0])
            file.write(b"\xff" * 40)
        assert wine.error_of("convert", source, "out.npy") == run("convert", source, "out.npy", status=1).stderr

    def test_sidecars(self):
        Path("in.tif").write_bytes(rasters.one_strip(2, 3, bytes(6)))
        Path("in.tfw").write_bytes(b"0.1\r\n0\r\n0\r\n-0.1\r\n1e-3\r\n47.05\r\n")
        self.assert_same("convert", "in.tif", "out.tif")
        self.assert_same("inspect", "out.tif", "--json")
