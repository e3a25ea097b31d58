"""Against gemma.cpp itself, which has no package: $TENSORFERRY_GEMMA_CPP names a build of bench/gemma_cpp_peer.cc."""

import json
import subprocess
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import tensorferry as ferry
from judges import folders, sbs_files
from judges.arrays import gaussian
from judges.programs import CORPUS, GEMMA_CPP
from tensorferry import sbs

pytestmark = [
    pytest.mark.skipif(not GEMMA_CPP, reason="there is no gemma.cpp; TENSORFERRY_GEMMA_CPP gives its peer program"),
    pytest.mark.filterwarnings("ignore::tensorferry.ConversionWarning"),
]
needs_corpus = pytest.mark.skipif(not (CORPUS / "sbs").exists(), reason="there is no corpus")
COUNT = 100_001
RANDOM = np.random.default_rng(0)
WEIGHTS = {
    "gaussian": gaussian(COUNT) / 4,
    "bf16": (gaussian(COUNT) / 50).astype(ml_dtypes.bfloat16),
    "tiny": gaussian(COUNT) * 1e-6,
    "uniform": RANDOM.uniform(-1.8, 1.8, COUNT),
    "heavy tails": RANDOM.standard_t(2, COUNT) / 50,
    "every magnitude": np.exp(RANDOM.uniform(-18, 0.5, COUNT)) * RANDOM.choice([-1, 1], COUNT),
    "offset": 1 + gaussian(COUNT) / 20,
    "never above zero": np.minimum(gaussian(COUNT) / 4, 0),
    "outliers": np.where(RANDOM.random(COUNT) < 0.004, 1.875, gaussian(COUNT) * 1e-4),
    "few values": np.round(gaussian(COUNT) * 4) / 17,
}


def peer(*arguments):
    return subprocess.check_output([GEMMA_CPP, *map(str, arguments)], text=True)


@pytest.mark.parametrize("codec", ["sfp", "nuq", "i8"])
@pytest.mark.parametrize("kind", WEIGHTS)
def test_codecs(codec, kind):
    values = WEIGHTS[kind].astype("f4").clip(-1.875, 1.875)
    values.tofile("in")
    peer("codec", codec, "in", "encoded", "decoded")
    theirs, decoded, ours = np.fromfile("encoded", "u1"), np.fromfile("decoded", "f4"), ferry.quantize(values, codec)
    assert ferry.dequantize(theirs, codec)[:COUNT].tobytes() == decoded.tobytes()
    if codec == "nuq":
        errors = [
            np.sum((back[:COUNT] - values.astype("f8")) ** 2) for back in (ferry.dequantize(ours, codec), decoded)
        ]
        assert errors[0] <= errors[1]
    else:
        assert np.array_equal(ours, theirs)


def assert_peer_reads(path):
    listed = [line.split() for line in peer("blobs", path, ".").splitlines()]
    file = ferry.open(path)
    assert [(name, (int(rows), int(cols))) for name, rows, cols, _ in listed] == [(n, t.shape) for n, t in file.items()]
    for name, tensor in file.items():
        assert Path(name).read_bytes() == tensor.numpy("f32").tobytes()


@pytest.mark.parametrize("codec", ["sfp", "nuq", "i8", "bf16", "f32"])
def test_gemma_cpp_gives_our_values(codec):
    tensors = {"small": gaussian(64, 256) / 9, "sixteen_chars_xx": gaussian(3, 7, 111) * 9, "one": gaussian(1, 1)}
    ferry.save("out.sbs", tensors | {"large": gaussian(1001, 777), "Bias": gaussian(33)}, quantize=codec)
    assert_peer_reads("out.sbs")


@pytest.mark.parametrize("model", [model for model in sbs.Model if model in (3, 4, 7) or model >= 10])
def test_built_in_configs_are_gemma_cpps(model):
    peer("config", int(model), "theirs")
    specifier = sbs.ModelConfig(model, sbs.Type.kSFP, sbs.PromptWrapping.PALIGEMMA).specifier()
    writer = sbs.SbsWriter("out.sbs")
    writer.insert_sfp("w", [1])
    writer.write(sbs.ModelConfig(specifier), "")
    assert sbs_files.blobs_of(Path("out.sbs").read_bytes())["config"] == Path("theirs").read_bytes()
    assert peer("model", "out.sbs").startswith(specifier)


@needs_corpus
@pytest.mark.parametrize("stem", ["v1_toc_2025_01", "v1_toc_2025_03", "v1_padded"])
def test_upgraded_files_load(stem):
    ferry.convert(CORPUS / f"sbs/{stem}.sbs", "out.sbs")
    assert peer("model", "out.sbs").startswith("gemma2-2b-")
    assert_peer_reads("out.sbs")


def logits(path):
    tokens = json.loads((CORPUS / "sbs/manifest.json").read_text())["models"][0]["tokens"]
    peer("logits", path, "logits", *tokens)
    return np.fromfile("logits", "f4")


@needs_corpus
@pytest.mark.parametrize(("codec", "bound"), [("bf16", 0.05), ("i8", 0.25), ("sfp", 0.6), ("nuq", 1.6)])
def test_a_model_that_we_quantized_runs(codec, bound):
    ferry.convert(CORPUS / "sbs/tiny_gemma2/bf16.sbs", "out.sbs", quantize=codec)
    expected = np.fromfile(CORPUS / "sbs/tiny_gemma2/logits_transformers.f32", "f4")
    assert np.abs(logits("out.sbs") - expected).max() < bound


@needs_corpus
@pytest.mark.parametrize("model", ["tiny_gemma2", "tiny_gemma3"])
@pytest.mark.parametrize(("codec", "bound"), [(None, 0.05), ("i8", 0.25), ("sfp", 0.6), ("nuq", 1.6)])
def test_a_hugging_face_model_runs(model, codec, bound):
    ferry.convert(CORPUS / "sbs" / model, "out.sbs", quantize=codec)
    difference = np.abs(logits("out.sbs") - np.fromfile(CORPUS / "sbs" / model / "logits_transformers.f32", "f4")).max()
    print(f"gemma.cpp differs by {difference:.3f}")
    assert difference < bound


def test_a_tokenizer_that_we_made_of_json_loads():
    ferry.convert(folders.write_folder("gemma3", tokenizer="gemma.json"), "out.sbs")
    assert peer("model", "out.sbs").split()[-2:] == [
        "gemma3-1b-bf16-it",
        str(len(ferry.open("out.sbs").attachments["tokenizer.model"])),
    ]


def test_a_whole_model_with_no_table_runs_the_same_after_an_upgrade():
    sizes = {"Bc_embedding": 262144 * 640, "Bc_final_norm": 640}
    for i in range(18):
        sizes |= {f"$att_ein_{i}": 1024 * 640, f"$qkv_ein_{i}": 1536 * 640, f"$gating_ein_{i}": 4096 * 640}
        sizes |= {f"$linear_w_{i}": 2048 * 640, f"Bquery_norm_{i}": 256, f"Bkey_norm_{i}": 256}
        sizes |= {f"B{norm}_ns_{i}": 640 for norm in ("pre_att", "post_att", "pre_ff", "post_ff")}
    writer = sbs.SbsWriter(sbs.CompressorMode.NO_TOC)
    for seed, (key, size) in enumerate(sizes.items()):
        insert = writer.insert_sfp if key[0] == "$" else writer.insert_bf16
        insert(key[1:], np.resize(gaussian(min(size, 1_000_003), seed=seed) / 30, size))
    writer.add_scales(np.linspace(0.5, 2, 4 * 18))
    writer.write("old.sbs")
    ferry.convert("old.sbs", "new.sbs")

    def run(path):
        peer("logits", path, "logits", 2, 500, 7)
        return np.fromfile("logits", "f4")

    old, new = run("old.sbs"), run("new.sbs")
    assert np.linalg.norm(new - old) < 0.05 * np.linalg.norm(old)


@needs_corpus
def test_a_script_of_2024_makes_a_model_that_runs():
    original = CORPUS / "sbs/tiny_gemma2/sfp.sbs"
    file, config = ferry.open(original), sbs.SbsReader(original).config
    config.weight, config.num_layers = sbs.Type.kUnknown, 0
    writer = sbs.SbsWriter(sbs.CompressorMode.WITH_TOC)
    for name, tensor in file.items():
        insert = writer.insert_sfp if tensor.encoding == "sfp" else writer.insert_bf16
        insert(name, sbs_files.decode(tensor.encoding, bytes(tensor.raw()), tensor.size))
    kinds = ["att_ein", "qkv_ein", "gating_ein", "linear_w"]
    writer.add_scales([file[f"{kind}_{layer}"].scale for layer in range(2) for kind in kinds])
    writer.add_tokenizer(original.with_name("tokenizer.model"))
    writer.write_with_config("out.sbs", config)
    assert Path("out.sbs").read_bytes() == original.read_bytes()
    expected = np.fromfile(original.with_name("logits_gemmacpp_sfp.f32"), "f4")
    assert np.abs(logits("out.sbs") - expected).max() < 0.1  # gemma.cpp tunes its products as it runs, so they vary.
