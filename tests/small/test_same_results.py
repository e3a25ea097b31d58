"""The small library gives the full library's results and errors, or refuses in its own name."""

import os
import platform
import shutil
import struct
import subprocess
import zipfile
from pathlib import Path

import numpy as np
import pytest

from judges import checkpoints, gguf_files, native_files, samples
from judges.arrays import NUMPY_DTYPES, gaussian, random_bits
from judges.folders import edit_json, write_adapter, write_folder
from judges.models import write_model
from judges.programs import BUILD, DOUBLES, convert
from judges.safetensors_files import handmade, write_arrays

LEFT_OUT = {"pytorch": "PyTorch", "legacy pytorch": "PyTorch", "sbs": "SBS", "coreml": "Core ML", "tiff": "TIFF"}
REFUSAL = "the small build of tensorferry leaves out"
SCHEMES = ["fp8_blocks", "fp8_scaled", "gptq", "awq", "bnb_4bit", "bnb_int8", "pack_quantized", "int_quantized"]
SCHEMES += ["mxfp4", "nvfp4", "mlx_affine", "mlx_mxfp8"]


def output_of(program, *arguments, **environment):
    return subprocess.check_output([program, *arguments], env=os.environ | environment, timeout=300).decode("latin-1")


def transcripts(program, paths):
    results = output_of(program, *paths).split("== input\n")[1:]
    assert len(results) == len(paths)
    return results


@pytest.fixture
def same(small, full):
    """Returns a function that checks that both libraries print the same, and returns that text."""

    def check(*arguments, **environment):
        text = output_of(small, *arguments, **environment)
        assert text.splitlines() == output_of(full, *arguments, **environment).splitlines()
        return text

    return check


def assert_loaded(text):
    assert text.count("open: done") == text.count("== input")
    loads = [line.split()[1] for line in text.splitlines() if line.startswith(("load: ", "weights: "))]
    assert loads
    assert all(word.isdigit() for word in loads), loads


def refusal_of(program, path):
    [text] = transcripts(program, [path])
    assert text.startswith("open: N5ferry16UnsupportedErrorE: ")
    assert REFUSAL in text
    return text


@pytest.mark.parametrize("kind", [kind for kind in samples.SOURCES if kind not in LEFT_OUT])
def test_each_kind_of_source(same, kind):
    path = samples.SOURCES[kind]()
    assert_loaded(same(path, path.resolve().as_uri()))


@pytest.mark.parametrize("kind", ["gguf", "deflated npz", "gptq"])
def test_reading_to_a_gpu(same, kind):
    assert_loaded(same(samples.SOURCES[kind](), TRANSCRIPT_DEVICE="cuda", LD_LIBRARY_PATH=str(DOUBLES)))


def test_every_ggml_decoder(same):
    paths = [Path(f"{encoding}.gguf") for encoding in gguf_files.BLOCKS]
    for path in paths:
        gguf_files.random_blocks(path, path.stem)
    assert_loaded(same(*paths))


@pytest.mark.parametrize("target", ["", "ssse3"] if platform.machine() == "x86_64" else [""])
def test_every_ggml_encoder(same, target):
    write_arrays(Path("w.safetensors"), {"w": gaussian(24, 512), "importance": np.abs(gaussian(512, seed=1))})
    encodings = sorted({*gguf_files.ENCODERS, *gguf_files.WEIGHTED})
    weighted = same("--quantize", target, "w.safetensors", *encodings).splitlines()[1::2]
    assert [line.split()[1].isdigit() for line in weighted] == [True] * len(encodings)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_every_numpy_dtype_in_each_order(same, save):
    arrays = {dtype: random_bits(dtype, (6, 40)) for dtype in NUMPY_DTYPES}
    arrays |= {f"{name}.T": np.asfortranarray(array) for name, array in arrays.items()}
    arrays |= {f"{name}.big": array.astype(array.dtype.newbyteorder(">")) for name, array in arrays.items()}
    save("a.npz", **arrays, empty=np.zeros((0, 3)), text=np.array("skipped"))
    assert_loaded(same("a.npz"))


@pytest.mark.parametrize("scheme", SCHEMES)
def test_quantized_checkpoints(same, scheme):
    assert_loaded(same(getattr(checkpoints, scheme)(64, 256).write()))


def test_split_models(same):
    Path("gguf").mkdir()
    convert(write_model(Path("m.gguf")), Path("gguf/m.gguf"), "--max-shard-size", "1MB")
    convert(write_folder(), "shards/", "--max-shard-size", "200kB")
    assert len(list(Path("gguf").iterdir())) > 1
    assert Path("shards/model.safetensors.index.json").exists()
    assert_loaded(same("gguf", "shards"))


def test_a_folder_with_an_adapter_is_not_loaded_without_it(same):
    shutil.copytree(write_adapter(write_folder()), "hf", dirs_exist_ok=True)
    assert "load: N5ferry12InexactErrorE: the model's folder has an adapter" in same("hf")


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_damage_in_an_npz_never_gives_other_values(small, full, method):
    np.save("a.npy", np.round(gaussian(40, 30) * 3))
    with zipfile.ZipFile("whole.npz", "w", method) as archive:
        archive.write("a.npy")
    whole = Path("whole.npz").read_bytes()
    paths = []
    for at in range(40, len(whole) - 80, 7):
        paths.append(samples.written(f"{at}.npz", whole[:at] + bytes([whole[at] ^ 0x10]) + whole[at + 1 :]))
        paths.append(samples.written(f"{at}-cut.npz", whole[:at]))

    def values(text):
        return [line for line in text.splitlines() if line.startswith("load: ") and line[6].isdigit()]

    [right] = values(output_of(full, "whole.npz"))
    results = transcripts(small, paths)
    assert {line for text in results for line in values(text)} <= {right}
    assert any("CRC mismatch" in text for text in results)
    assert [values(text) for text in results] == [values(text) for text in transcripts(full, paths)]


def test_files_that_are_no_tensors_or_only_look_like_another_format(same):
    like_tiff = handmade({"a": {"dtype": "U8", "shape": [1], "data_offsets": [0, 1]}})[8:].ljust(0x2A4949)
    contents = [b"", b"<html>login</html>", b"\x89PNG" + bytes(20), b"\x08\x08\x12\x01x\x1a" + bytes(20)]
    paths = [samples.written(str(i), data) for i, data in enumerate(contents)]
    Path("empty").mkdir()
    assert "opened" not in same(*paths, "empty", "absent", "ftp://example.invalid/a")
    assert_loaded(same(samples.written("a", struct.pack("<Q", len(like_tiff)) + like_tiff + b"\x07")))


@pytest.mark.parametrize("target", ["gguf", "safetensors", "numpy", "pytorch", "tiff", "sbs", "coreml"])
def test_the_fuzzers_seeds(small, full, target):
    """`./dev test` leaves these files, which are all that its tests open. Many are damaged."""
    paths = sorted((BUILD / "seeds" / target).glob("*"))
    if not paths:
        pytest.skip("./dev test has not run")
    for path, ours, theirs in zip(paths, transcripts(small, paths), transcripts(full, paths), strict=True):
        if REFUSAL in ours:
            assert not any(f'"format": "{name}"' in theirs for name in ("gguf", "safetensors", "npy", "npz")), path
        else:
            assert ours == theirs, path


@pytest.mark.parametrize("kind", LEFT_OUT)
def test_other_formats_are_refused(small, kind):
    assert LEFT_OUT[kind] in refusal_of(small, samples.SOURCES[kind]())


def test_a_folder_is_refused_if_the_full_library_would_pick_weights_that_are_left_out(small):
    Path("hf").mkdir()
    write_arrays(Path("hf/other.safetensors"), samples.ARRAYS)
    samples.pytorch("zip").rename("hf/pytorch_model.bin")
    assert "PyTorch" in refusal_of(small, "hf")

    Path("m.mlpackage/Data").mkdir(parents=True)
    edit_json("m.mlpackage/Manifest.json", rootModelIdentifier="a", itemInfoEntries={"a": {"path": "model.mlmodel"}})
    write_arrays(Path("m.mlpackage/model.safetensors"), samples.ARRAYS)
    assert "Core ML" in refusal_of(small, "m.mlpackage")


def test_the_slices_of_a_model_parallel_run_are_refused(small):
    write_folder(dtype="f4")
    assert "model-parallel" in refusal_of(small, native_files.write_meta(ranks=2))


@pytest.mark.parametrize("url", ["hf://org/repo?secret", "s3://me:secret@bucket/key", "ollama:smollm2"])
def test_the_names_of_remote_models_are_refused(small, url):
    assert "secret" not in refusal_of(small, url)


def test_a_url_is_refused_without_its_secrets(small, web):
    url = f"{web.url}/in.gguf".replace("://", "://me:secret@") + "?signature=secret"
    samples.quantized_gguf()
    assert "secret" not in refusal_of(small, url)
    assert not web.requests


def test_the_encodings_of_sbs_are_refused(small):
    write_arrays(Path("w.safetensors"), {"w": gaussian(2, 256) / 9, "importance": np.ones(256, "f4")})
    lines = output_of(small, "--quantize", "", "w.safetensors", "sfp", "nuq", "sbs_i8").splitlines()
    assert [REFUSAL in line and "UnsupportedError" in line for line in lines] == [True] * 6
