"""Keeping, decoding and making quantized checkpoints, and the config that goes with each."""

import json
from pathlib import Path

import numpy as np
import pytest
from ml_dtypes import bfloat16, float8_e4m3fn

import tensorferry as ferry
from judges import checkpoints
from judges.arrays import assert_identical, gaussian
from judges.checkpoints import MODULE, SCHEMES, WEIGHT
from judges.programs import convert, error_of, peak_memory, run, simd_targets
from judges.safetensors_files import read_arrays, read_metadata, write_arrays

KV_SCALE = {"model.layers.0.self_attn.k_scale": gaussian(1)}
UNTOUCHED = {
    "model.embed_tokens.weight": gaussian(256, 128),
    "model.norm.weight": gaussian(128),
    "lm_head.weight": gaussian(256, 128),
    f"{MODULE}.bias": gaussian(128),
    "model.layers.0.positions": np.arange(8).reshape(2, 4),
}


def config_of(folder):
    return json.loads(Path(folder, "config.json").read_text())


def model(tensors, **config):
    Path("model").mkdir()
    write_arrays(Path("model/model.safetensors"), tensors)
    Path("model/config.json").write_text(json.dumps(config))
    return Path("model")


@pytest.mark.parametrize("scheme", SCHEMES)
def test_safetensors_keeps_the_parts(scheme):
    layer = SCHEMES[scheme](160, 384)
    folder = layer.write(others=KV_SCALE)
    Path("elsewhere").mkdir()
    run("convert", folder, "copy/")
    assert config_of("copy") == config_of(folder)
    for path in (Path("copy/model.safetensors"), convert(folder, Path("elsewhere/alone.safetensors"))):
        assert_identical(read_arrays(path), layer.tensors() | KV_SCALE)
        assert_identical(ferry.load(path, include=WEIGHT), {WEIGHT: layer.decode()})


def test_a_lone_row_of_blocks_keeps_its_settings():
    layer = checkpoints.fp8_blocks(1, 300)
    assert_identical(ferry.load(ferry.convert(layer.write(), to="safetensors")), {WEIGHT: layer.decode()})


def test_parts_follow_their_layers_name():
    layer = checkpoints.gptq(32, 128)
    folder = layer.write()
    output = convert(folder, Path("out.safetensors"), "--rename", f"{MODULE}=up")
    assert_identical(read_arrays(output), layer.tensors("up"))
    assert "decoded to f32" in run("convert", folder, output, "--rename", ".weight=.w").stderr
    assert_identical(read_arrays(output), {f"{MODULE}.w": layer.decode()})


def test_saving_layers_of_two_checkpoints():
    old, new = checkpoints.gptq(32, 128), checkpoints.gptq(32, 128, v2=True)
    tensors = {
        f"{name}.weight": ferry.open(layer.write(Path(name)))[WEIGHT] for name, layer in [("a", old), ("b", new)]
    }
    with pytest.warns(ferry.ConversionWarning, match="decoded to f32"):
        ferry.save("both.safetensors", tensors)
    assert_identical(ferry.load("both.safetensors"), {"a.weight": old.decode(), "b.weight": new.decode()})


def test_a_shard_has_all_the_parts_of_its_layers():
    layer = checkpoints.awq(64, 128)
    folder = layer.write(others=layer.tensors("model.layers.1.mlp.up_proj"))
    report = ferry.convert(folder, "out/", max_shard_size=1)
    assert [(tensor.encoding, tensor.shape) for tensor in report.tensors] == [("awq", (64, 128))] * 2
    assert_identical(read_arrays(Path("out/model-00001-of-00002.safetensors")), layer.tensors())
    ferry.convert("out", "again/", keep_split=True)
    assert_identical(read_arrays(Path("again/model-00001-of-00002.safetensors")), layer.tensors())


def test_a_decoded_folder_no_longer_says_that_it_is_quantized():
    layer = checkpoints.fp8_scaled(32, 128)
    settings = {"quantization_config": {"quant_method": "fp8"}}
    rest = {"name": "caf\u00e9", "limit": float("inf"), "eps": 1e-06}
    layer.files = {
        "config.json": {**rest, "torch_dtype": "float16", **settings, "text_config": {"dtype": "float16", **settings}},
        "hf_quant_config.json": {"quantization": {"quant_algo": "FP8"}},
        "tokenizer.json": {"model": {}},
    }
    run("convert", layer.write(others=KV_SCALE | UNTOUCHED), "out/", "--dtype", "bf16")
    assert sorted(path.name for path in Path("out").iterdir()) == ["config.json", "model.safetensors", "tokenizer.json"]
    assert config_of("out") == {**rest, "torch_dtype": "bfloat16", "text_config": {"dtype": "bfloat16"}}
    expected = {
        n: a.astype(bfloat16) if a.dtype == "f4" else a for n, a in (UNTOUCHED | {WEIGHT: layer.decode()}).items()
    }
    assert_identical(read_arrays(Path("out/model.safetensors")), expected)


def test_codes_that_are_labelled_as_floats_are_never_cast():
    layer = SCHEMES["bnb nf4 stored as bf16"](8, 128)
    output = convert(layer.write(), Path("out.safetensors"), "--parts", "--dtype", "f32")
    assert_identical(read_arrays(output), layer.tensors())


def fp8_of(values, side=128):
    *stack, rows, columns = values.shape
    padded = np.pad(values, [(0, 0)] * len(stack) + [(0, -rows % side), (0, -columns % side)])
    peaks = abs(padded).reshape(*stack, -1, side, padded.shape[-1] // side, side).max((-3, -1))
    factors = np.where(peaks > 0, 1 / np.where(peaks > 0, peaks, 1) * 448, 1)
    codes = (values * checkpoints.spread(factors, values.shape, (side, side))).clip(-448, 448).astype(float8_e4m3fn)
    return {"w": codes, "w_scale_inv": 1 / factors}


@pytest.mark.parametrize("shape", [(1, 1), (200, 130), (3, 129, 256), (1300, 1100), (130, 20000)])
def test_fp8_codes_and_scales(shape):
    values = gaussian(*shape)
    values[..., 128:256, :128] = 0
    expected = fp8_of(values)
    np.savez("rows.npz", w=values)
    np.savez_compressed("columns.npz", w=np.asfortranarray(values))
    for source, simd in [("columns.npz", ""), *(("rows.npz", simd) for simd in simd_targets())]:
        output = convert(source, Path("out.safetensors"), "--quantize", "FP8", simd=simd)
        assert_identical(read_arrays(output), expected)
    decoded = expected["w"].astype("f4") * checkpoints.spread(expected["w_scale_inv"], shape, (128, 128))
    assert_identical(ferry.load(output), {"w": decoded})


@pytest.mark.parametrize("shape", [(1, 1), (3, 43), (2, 3, 64), (1100, 1001)])
def test_nf4_takes_the_nearest_code(shape):
    values = gaussian(*shape)
    np.savez("in.npz", w=values)
    outputs = [convert("in.npz", Path(f"{s}.safetensors"), "--quantize", "nf4", simd=s) for s in simd_targets()]
    assert len({output.read_bytes() for output in outputs}) == 1
    parts = read_arrays(outputs[0])
    blocks = np.pad(values.ravel(), (0, -values.size % 64)).reshape(-1, 64)
    assert np.array_equal(parts["w.absmax"], abs(blocks).max(1))
    candidates = parts["w.quant_map"] * parts["w.absmax"].repeat(64)[: values.size, None]
    least = abs(candidates - values.reshape(-1, 1)).min(1).reshape(shape)
    assert (abs(ferry.load(outputs[0])["w"] - values) <= least + 1e-6).all()


@pytest.mark.parametrize(
    "options", [{"quantize": "fp8"}, {"quantize": "nf4"}, {"quantize": "nf4", "double_quant": True}]
)
def test_the_report_and_the_bytes_at_any_thread_count(options):
    values = gaussian(1100, 2000)
    report = ferry.save("out.safetensors", {"w": values, "v": values[:3]}, report=True, threads=5, **options)
    assert Path("out.safetensors").read_bytes() == ferry.save(
        None, {"w": values, "v": values[:3]}, threads=1, **options
    )
    stored = ferry.open("out.safetensors")["w"]
    assert report.tensors[0] == ("w", values.shape, "f32", options["quantize"], stored.nbytes)
    errors = stored.numpy().astype("f8") - values
    assert report.errors["w"].rmse == pytest.approx(np.sqrt(np.mean(errors**2)))
    assert report.errors["w"].max_abs == pytest.approx(abs(errors).max())
    assert report.errors["w"].relative < 0.1


@pytest.mark.parametrize(("kind", "key"), [("nf4", "llm_int8_skip_modules"), ("fp8", "modules_to_not_convert")])
def test_a_model_has_only_its_linear_layers_quantized(kind, key):
    plain = UNTOUCHED | {"model.layers.0.moe.gate.weight": gaussian(8, 128), "conv.weight": gaussian(4, 4, 128)}
    run("convert", model(plain | {WEIGHT: gaussian(128, 128)}, model_type="llama"), "out/", "--quantize", kind)
    assert ferry.open("out")[WEIGHT].encoding == kind
    assert_identical(ferry.load("out", exclude=WEIGHT), plain)
    settings = config_of("out")["quantization_config"]
    assert settings["quant_method"] == {"nf4": "bitsandbytes", "fp8": "fp8"}[kind]
    assert settings[key] == [
        "classifier",
        "lm_head",
        "model.embed_tokens",
        "model.layers.0.moe.gate",
        "qa_outputs",
        "score",
    ]


def test_fp8_for_transformers_has_no_partial_blocks():
    folder = model({"a.0.weight": gaussian(256, 128), "a.1.weight": gaussian(192, 128)})

    def blocks(*options):
        output = f"out{len(list(Path().iterdir()))}/"
        warnings = run("convert", folder, output, "--quantize", "fp8", *options).stderr
        return [t.scheme and t.scheme.group_size for t in ferry.open(output).values()], "--pure" in warnings

    assert blocks() == ([128, None], True)
    assert "a.1.weight" in error_of("convert", folder, "refused/", "--quantize", "fp8", "--pure")
    assert not Path("refused").exists()
    assert blocks("--pure", "--allow-inexact") == ([128, 128], True)
    assert blocks("--pure", "--exclude", "a.1.*") == ([128], False)
    assert blocks("--exclude", "a.0.*") == ([64], True)


@pytest.mark.parametrize(
    ("config", "others", "options", "word"),
    [
        ({}, {"model.layers.0.mlp.experts.down_proj": gaussian(2, 64, 64)}, [], "no experts"),
        ({}, checkpoints.awq(32, 128).tensors("lm_head"), [], "are now f32"),
    ],
)
def test_what_goes_otherwise_than_expected_gets_a_warning(config, others, options, word):
    folder = model({WEIGHT: gaussian(64, 64), **others}, **config)
    assert word in run("convert", folder, "out/", "--quantize", "nf4", *options).stderr


@pytest.mark.parametrize(
    ("config", "others", "options", "word"),
    [
        ({"text_config": {"model_type": "llama4_text"}}, {}, "nf4", "Llama 4"),
        ({"model_type": "falcon"}, {}, "nf4 --double-quant", "Falcon"),
        ({"model_type": "RefinedWebModel"}, {}, "fp8", "Falcon"),
        ({}, UNTOUCHED, "nf4 --tensor-type embed=nf4", "embed_tokens"),
        ({}, {"model.layers.0.mlp.gate.weight": gaussian(8, 64)}, "fp8 --tensor-type .*=fp8", "mlp.gate"),
        ({}, {"model.layers.0.mlp.experts.0.w1.weight": gaussian(64, 64)}, "nf4 --tensor-type w1=nf4", "w1"),
    ],
)
def test_a_folder_that_transformers_would_misread_is_refused(config, others, options, word):
    folder = model({WEIGHT: gaussian(64, 64), **others}, **config)
    arguments = ["--quantize", *options.split()]
    assert word in error_of("convert", folder, "out/", *arguments)
    assert not Path("out").exists()
    assert word in run("convert", folder, "out/", *arguments, "--allow-inexact").stderr
    run("convert", folder, "loose.safetensors", *arguments)


@pytest.mark.parametrize(
    ("kind", "name"), [("jamba", "mamba.dt_proj"), ("ctrl", "w"), ("gemma3n_text", "altup.correction_coefs")]
)
def test_a_matrix_that_the_model_reads_by_itself_stays_plain(kind, name):
    plain = {f"model.layers.0.{name}.weight": gaussian(64, 64)}
    run("convert", model({WEIGHT: gaussian(64, 64), **plain}, model_type=kind), "out/", "--quantize", "nf4")
    assert_identical(ferry.load("out", exclude=WEIGHT), plain)


def test_an_override_goes_into_every_file_of_settings():
    layer = checkpoints.gptq(32, 256, sym=False, v2=True)
    layer.config["checkpoint_format"] = "gptq"
    layer.files = {"quantize_config.json": {"bits": 4, "format": "gptq"}}
    override = '{"checkpoint_format": "gptq_v2"}'
    assert "warning" not in run("convert", layer.write(), "out/", "--quantization-config", override).stderr
    assert config_of("out")["quantization_config"] == layer.config | json.loads(override)
    assert json.loads(Path("out/quantize_config.json").read_text())["format"] == "gptq_v2"


def test_a_config_that_cannot_be_read_is_not_left_behind():
    folder = checkpoints.gptq(32, 128, sym=False, v2=True).write()
    (folder / "config.json").write_text('{"quantization_config": {')
    assert "lacks the quantization config" in error_of("convert", folder, "out.safetensors")
    run("convert", folder, "copy/")
    assert Path("copy/config.json").read_text() == (folder / "config.json").read_text()


def test_a_config_that_cannot_be_read_does_not_keep_the_old_dtype():
    folder = model(UNTOUCHED)
    (folder / "config.json").write_text('{"dtype": "float32",}')
    assert "new dtype" in error_of("convert", folder, "out/", "--dtype", "f16")


def test_a_folder_does_not_mix_decoded_layers_with_a_config_that_says_otherwise():
    folder = checkpoints.gptq(32, 128).write()
    assert "--dtype decodes all" in error_of("convert", folder, "out/", "--rename", ".weight=.w")


def test_tensor_type_spares_and_adds_layers():
    ferry.save("in.safetensors", {WEIGHT: gaussian(8, 64), "lm_head.weight": gaussian(8, 64)})
    report = ferry.convert(
        "in.safetensors", "out.safetensors", quantize="nf4", tensor_type={"up_": "f16", "head": "nf4"}
    )
    assert {tensor.name: tensor.encoding for tensor in report.tensors} == {WEIGHT: "f16", "lm_head.weight": "nf4"}


@pytest.mark.parametrize("scheme", ["bnb nf4", "gptq 4 v2 asymmetric"])
def test_quantizing_again_has_to_be_allowed(scheme):
    layer = SCHEMES[scheme](32, 128)
    source = convert(layer.write(), Path("in.safetensors"))
    assert "--allow-requantize" in error_of("convert", source, "out.safetensors", "--quantize", "nf4")
    output = convert(source, Path("out.safetensors"), "--quantize", "nf4", "--allow-requantize")
    assert output.read_bytes() == ferry.save(None, {WEIGHT: layer.decode()}, quantize="nf4")
    assert read_metadata(output) is None


@pytest.mark.parametrize("kind", ["nf4", "fp8"])
@pytest.mark.parametrize("bad", [np.nan, -np.inf])
def test_values_that_are_not_finite(kind, bad):
    values = gaussian(1100, 1001)
    values[-1, -1] = bad
    with pytest.raises(ferry.Error, match=r'"w".*NaN'):
        ferry.save("out.safetensors", {"w": values}, quantize=kind)
    assert list(Path().iterdir()) == []


def test_a_name_that_a_part_needs():
    with pytest.raises(ferry.Error, match=r"w\.absmax"):
        ferry.save(None, {"w": gaussian(2, 64), "w.absmax": gaussian(2)}, quantize="nf4")


@pytest.mark.parametrize(
    ("arguments", "word"),
    [
        ("out.gguf --quantize nf4", "safetensors"),
        ("out/ --quantize int4", "nf4 or fp8"),
        ("out/ --quantize fp8 --double-quant", "--double-quant"),
        ("out/ --quantize nf4 --imatrix x", "for GGUF"),
        ("out/ --quantize nf4 --tensor-type up=fp8", "--tensor-type"),
        ("out/ --quantize fp8 --dtype f8_e4m3", "--dtype"),
    ],
)
def test_wrong_usage(arguments, word):
    assert word in error_of("convert", "absent", *arguments.split(), status=2)


@pytest.mark.parametrize("options", ["fp8", "nf4 --double-quant"])
def test_memory_does_not_grow_with_the_layer(options):
    np.save("big.npy", np.ones((8192, 8192), "f2"))
    assert (
        peak_memory("convert", "big.npy", "out.safetensors", "--threads", 2, "--quantize", *options.split()) < 64 << 20
    )


def test_loose_parts_take_their_settings_into_a_single_file():
    layer = checkpoints.gptq(32, 256, sym=False, v2=True)
    folder = layer.write()
    Path("elsewhere").mkdir()
    output = convert(folder, Path("elsewhere/parts.safetensors"), "--parts")
    assert_identical(ferry.load(output), {WEIGHT: layer.decode()})
