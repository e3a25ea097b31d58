"""Files and vectors that gemma.cpp made."""

import hashlib
import json
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import tensorferry as ferry
from judges import sbs_files
from judges.programs import CORPUS
from tensorferry import sbs

FOLDER = CORPUS / "sbs"
MANIFEST = json.loads((FOLDER / "manifest.json").read_text()) if FOLDER.exists() else {"files": [], "codec": []}
FILES = {entry["file"]: entry for entry in MANIFEST["files"]}
TYPES = {"f32": sbs.Type.kF32, "bf16": sbs.Type.kBF16, "sfp": sbs.Type.kSFP, "nuq": sbs.Type.kNUQ, "i8": sbs.Type.kI8}
pytestmark = [
    pytest.mark.skipif(not FILES, reason="there is no corpus; TENSORFERRY_CORPUS gives its folder"),
    pytest.mark.filterwarnings("ignore::tensorferry.ConversionWarning"),
]


def sha256(data):
    return hashlib.sha256(data).hexdigest()


def assert_values(path, entry):
    file = ferry.open(path)
    assert list(file) == [tensor["name"] for tensor in entry["tensors"]]
    for expected, tensor in zip(entry["tensors"], file.values(), strict=True):
        assert (tensor.encoding.removeprefix("sbs_"), tensor.scale) == (expected["type"], expected["scale"])
        assert sha256(tensor.numpy("f32")) == expected["sha256"]
    tokenizer = entry.get("tokenizer_sha256", sha256(b"unavailable"))
    assert sha256(file.attachments.get("tokenizer.model", b"unavailable")) == tokenizer
    return file


def flattened(record, prefix="sbs."):
    for name, value in record.items():
        if name == "layer_configs":
            yield from ((f"{prefix}{name}.{key}", [layer[key] for layer in value]) for key in (value or [{}])[0])
        else:
            yield from flattened(value, f"{prefix}{name}.") if name == "vit_config" else [(prefix + name, value)]


@pytest.mark.parametrize("name", FILES)
def test_files_match_the_manifest(name):
    file = assert_values(FOLDER / name, FILES[name])
    assert [list(tensor.shape) for tensor in file.values()] == [tensor["shape"] for tensor in FILES[name]["tensors"]]
    assert dict(flattened(FILES[name].get("config", {}))).items() <= file.metadata.items()
    assert not file.skipped


@pytest.mark.parametrize("name", FILES)
def test_an_upgrade_keeps_everything(name):
    ferry.convert(FOLDER / name, "new.sbs")
    file = assert_values("new.sbs", FILES[name])
    config = dict(flattened(FILES[name].get("config", {})))
    if config:
        config["sbs.num_layers"] = len(config["sbs.layer_configs.heads"])
    assert config.items() <= file.metadata.items()
    assert list(sbs_files.blobs_of(Path("new.sbs").read_bytes()))[-3:] == ["config", "tokenizer", "toc"]
    if FILES[name]["container"] == "v2":
        assert sha256(Path("new.sbs").read_bytes()) == FILES[name]["sha256"]


@pytest.mark.parametrize("case", MANIFEST["codec"], ids=lambda case: case["name"])
def test_codec_vectors(case):
    def vector(ending, dtype="u1"):
        return np.fromfile(FOLDER / "codec" / f"{case['name']}.{ending}", dtype)

    values = vector("in.f32", "f4")
    for codec, their_error in case["mse"].items():
        assert ferry.dequantize(vector(codec), codec)[: case["count"]].tobytes() == vector(f"{codec}.out.f32").tobytes()
        ours = ferry.quantize(values, codec)
        if codec == "nuq":
            error = np.mean((sbs_files.decode("nuq", ours.tobytes(), case["count"]) - values.astype("f8")) ** 2)
            assert error <= their_error * (1 + 1e-9)
        else:
            assert ours.tobytes() == vector(codec).tobytes()
    if (FOLDER / "codec" / f"{case['name']}.nuq_split").exists():
        decoded = ferry.dequantize(sbs.interleave_nuq(vector("nuq_split"), case["count"]), "nuq")
        assert decoded[: case["count"]].tobytes() == vector("nuq_split.out.f32").tobytes()


def test_every_sfp_code_and_every_bf16():
    codec = FOLDER / "codec"
    assert ferry.dequantize(np.arange(256, dtype="u1"), "sfp").tobytes() == (codec / "sfp_decode_all.f32").read_bytes()
    values = np.fromfile(codec / "sfp_all_bf16.in.bf16", ml_dtypes.bfloat16)
    assert ferry.quantize(values, "sfp").tobytes() == (codec / "sfp_all_bf16.sfp").read_bytes()


def insert_all(writer, stem, scales):
    inputs = ferry.load(FOLDER / "writer_inputs.safetensors")
    for tensor in FILES[f"{stem}.sbs"]["tensors"]:
        name, values = tensor["name"], inputs[f"{stem}/{tensor['name']}"]
        info = sbs.TensorInfo(shape=list(values.shape), cols_take_extra_dims=name in ("cols3d", "sixteen_chars_xx"))
        writer.insert(name, values.ravel(), TYPES[tensor["type"]], info, *([tensor["scale"]] if scales else []))


def test_the_writer_rebuilds_a_file_with_no_table():
    writer = sbs.SbsWriter(sbs.CompressorMode.NO_TOC)
    insert_all(writer, "v1_notoc", scales=True)
    assert writer.write("out.sbs") == 0
    assert Path("out.sbs").read_bytes() == (FOLDER / "v1_notoc.sbs").read_bytes()


def test_the_writer_rebuilds_the_layout_of_january_2025():
    built_in = sbs.config_from_model(sbs.Model.GEMMA2_2B)
    built_in.weight, built_in.wrapping = sbs.Type.kSFP, sbs.PromptWrapping.GEMMA_IT
    writer = sbs.SbsWriter(sbs.CompressorMode.WITH_TOC)
    insert_all(writer, "v1_toc_2025_01", scales=True)
    writer.add_tokenizer(FOLDER / "tokenizer.model")
    for config in built_in, sbs.SbsReader(FOLDER / "v1_toc_2025_01.sbs").config:
        assert writer.write_with_config("out.sbs", config, legacy=True) == 0
        assert Path("out.sbs").read_bytes() == (FOLDER / "v1_toc_2025_01.sbs").read_bytes()


def test_the_writer_rebuilds_the_current_layout():
    for config in sbs.ModelConfig("gemma2-2b-sfp-pt"), sbs.SbsReader(FOLDER / "v2_many_blobs.sbs").config:
        writer = sbs.SbsWriter("out.sbs")
        insert_all(writer, "v2_many_blobs", scales=False)
        writer.write(config, "")
        assert Path("out.sbs").read_bytes() == (FOLDER / "v2_many_blobs.sbs").read_bytes()


@pytest.mark.parametrize("stem", ["v1_padded", "v2_all_types"])
def test_scales_and_blobs_are_gemma_cpps(stem):
    writer = sbs.SbsWriter("out.sbs")
    insert_all(writer, stem, scales=False)
    writer.write(sbs.ModelConfig(), "")
    ours, theirs = ferry.open("out.sbs"), ferry.open(FOLDER / f"{stem}.sbs")
    for name, tensor in theirs.items():
        assert (ours[name].shape, ours[name].scale) == (tensor.shape, tensor.scale)
        assert tensor.encoding == "nuq" or bytes(ours[name].raw()) == bytes(tensor.raw())
