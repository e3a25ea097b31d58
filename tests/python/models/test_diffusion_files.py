"""Diffusion models: the forms of their sources, the types of their tensors, and what is refused."""

import json
from pathlib import Path

import gguf
import numpy as np
import pytest
from ml_dtypes import bfloat16, float8_e4m3fn, float8_e5m2

import tensorferry as ferry
from judges import diffusion
from judges.gguf_files import finish, read_keys, read_tensors
from judges.programs import convert, error_of, run
from judges.safetensors_files import read_arrays, write_arrays

FLUX = diffusion.random_weights(diffusion.flux(head=128, doubles=2), bfloat16)
WAN = diffusion.random_weights(diffusion.wan(layers=3, ffn=288), bfloat16)
QKV = "double_blocks.0.img_attn.qkv"
WEIGHTS_FILE = "diffusion_pytorch_model.safetensors"
SOURCE, OUTPUT = Path("a.safetensors"), Path("a.gguf")


def types_of(weights, *options):
    path = convert(write_arrays(SOURCE, weights), OUTPUT, *options)
    return {name: kind for name, (kind, _) in read_tensors(path).items()}


def refusal_of(weights, *options, **keywords):
    return error_of("convert", write_arrays(SOURCE, weights), OUTPUT, *options, **keywords)


def with_prefix(prefix, weights):
    return {prefix + name: array for name, array in weights.items()}


def without(weights, part):
    return {name: array for name, array in weights.items() if part not in name}


def cast(weights, dtype):
    return {name: array.astype(dtype) for name, array in weights.items()}


def assert_holds(path, weights):
    np.testing.assert_equal(cast(ferry.load(path), "f4"), cast(weights, "f4"))


def write_gguf(path, architecture, weights):
    writer = gguf.GGUFWriter(path, architecture)
    for name, array in weights.items():
        writer.add_tensor(name, array)
    finish(writer)
    return path


def write_folder(path, weights, config):
    path.mkdir(parents=True)
    (path / "config.json").write_text(json.dumps(config))
    write_arrays(path / WEIGHTS_FILE, weights)
    return path


@pytest.mark.parametrize("dtype", [bfloat16, np.float16, np.float32, float8_e4m3fn, float8_e5m2])
@pytest.mark.parametrize(("weights", "architecture"), [(FLUX, "flux"), (WAN, "wan")])
def test_nothing_is_rounded_unasked(weights, architecture, dtype):
    convert(write_arrays(SOURCE, cast(weights, dtype)), OUTPUT)
    file_type = {bfloat16: 32, np.float32: 0}.get(dtype, 1)
    keys = {"architecture": architecture, "quantization_version": 2, "file_type": file_type}
    assert read_keys(OUTPUT) == with_prefix("general.", keys)
    assert_holds(convert(OUTPUT, Path("b.safetensors")), cast(weights, dtype))


def test_only_linear_layers_are_bf16():
    types = types_of(WAN)
    assert {name for name in WAN if types[name] == "bf16"} == {name for name in WAN if WAN[name].ndim == 2}
    assert set(types.values()) == {"bf16", "f32"}
    assert types_of(cast(WAN, "f4"), "--dtype", "bf16") == types
    assert types_of(WAN, "--dtype", "f16") == {name: kind.replace("bf16", "f16") for name, kind in types.items()}
    halves = types_of(cast(WAN, "f2"))
    assert [name for name in WAN if halves[name] != "f16"] == ["patch_embedding.weight"]


@pytest.mark.parametrize(
    ("mix", "plain", "fused"),
    [("Q8_0", "q8_0", "q8_0"), ("Q4_K_S", "q4_k", "q4_k"), ("Q4_K", "q4_k", "q5_k"), ("Q3_K_L", "q3_k", "q4_k")],
)
def test_the_types_of_flux(mix, plain, fused):
    for name, kind in types_of(FLUX, "--quantize", mix).items():
        if FLUX[name].ndim == 1 or name.startswith("img_in"):
            assert kind == "f32"
        else:
            assert kind == ("bf16" if "blocks" not in name else fused if "qkv" in name else plain)


def test_the_types_of_wan():
    types = types_of(dict(reversed(WAN.items())), "--quantize", "Q4_K_S")
    values = [types[f"blocks.{i}.{side}_attn.v.weight"] for i in range(3) for side in ("cross", "self")]
    assert values == ["q5_k"] * 4 + ["q4_k"] * 2
    assert (types["blocks.0.ffn.0.weight"], types["blocks.0.ffn.2.weight"]) == ("q4_k", "bf16")
    assert types["head.head.weight"] == types["time_projection.1.weight"] == "bf16"
    assert types["blocks.0.modulation"] == types["patch_embedding.weight"] == "f32"
    assert types_of(cast(WAN, "f4"), "--quantize", "Q4_K_S")["blocks.0.ffn.2.weight"] == "f16"
    assert types_of(WAN, "--quantize", "Q4_0")["blocks.0.ffn.2.weight"] == "q4_1"
    assert "3 tensors do not fit" in run("convert", SOURCE, OUTPUT, "--quantize", "Q6_K").stderr


def test_the_options_of_a_mix():
    assert types_of(FLUX, "--quantize", "Q4_K_M", "--pure")[f"{QKV}.weight"] == "q4_k"
    types = types_of(FLUX, "--quantize", "Q4_0", "--tensor-type", "qkv|txt_in=q8_0", "--dtype", "f16")
    assert [types[f"{name}.weight"] for name in (QKV, "txt_in", "final_layer.linear")] == ["q8_0", "q8_0", "f16"]
    assert types["txt_in.bias"] == "f32"
    run("convert", SOURCE, "b.gguf", "--quantize", "Q4_0", "--dry-run")
    assert not Path("b.gguf").exists()


@pytest.mark.parametrize("prefix", ["", "model.diffusion_model."])
def test_an_importance_matrix(prefix):
    plain = read_tensors(convert(write_arrays(SOURCE, WAN), OUTPUT, "--quantize", "Q4_K_S"))
    importance = {f"{prefix}blocks.0.ffn.0.weight": np.linspace(0.01, 9, 256, dtype="f4")}
    with pytest.warns(match="has no entry for these|do not fit"):
        ferry.convert(SOURCE, OUTPUT, quantize="Q4_K_S", imatrix=importance)
    assert [name for name, tensor in read_tensors(OUTPUT).items() if tensor != plain[name]] == ["blocks.0.ffn.0.weight"]
    assert "needs an importance matrix" in refusal_of(FLUX, "--quantize", "Q2_K_S")


@pytest.mark.parametrize(
    "options", [*(["--quantize", mix] for mix in ["TQ1_0", "MXFP4", "Q1_0", "IQ3_S", "IQ2_XS"]), ["--dtype", "f64"]]
)
def test_a_type_that_the_loaders_lack(options):
    assert "diffusers refuses a file with" in refusal_of(FLUX, *options)


def test_a_type_that_needs_importance_is_refused_even_if_inexact_is_allowed():
    message = error_of("convert", write_arrays(SOURCE, FLUX), OUTPUT, "--quantize", "IQ2_XS", "--allow-inexact")
    assert "needs an importance matrix" in message


def test_an_unquantized_gguf_gets_the_same_types():
    direct = convert(write_arrays(SOURCE, WAN), Path("direct.gguf"), "--quantize", "Q5_K_M")
    assert convert(convert(SOURCE, OUTPUT), Path("b.gguf"), "--quantize", "Q5_K_M").read_bytes() == direct.read_bytes()
    assert convert(direct, Path("copy.gguf")).read_bytes() == direct.read_bytes()
    assert convert(direct, Path("copy.gguf"), "--quantize", "COPY").read_bytes() == direct.read_bytes()
    assert convert(SOURCE, Path("copy.gguf"), "--quantize", "COPY").read_bytes() == OUTPUT.read_bytes()
    assert "--allow-requantize" in error_of("convert", direct, OUTPUT, "--quantize", "Q4_0")


def test_a_gguf_without_its_tensor_of_five_dimensions():
    write_gguf("raw.gguf", "wan", cast(without(WAN, "patch_embedding.weight"), "f2"))
    assert "fix_5d_tensors.py" in error_of("convert", "raw.gguf", OUTPUT, "--quantize", "Q8_0")


@pytest.mark.parametrize("options", [["--dtype", "bf16"], ["--quantize", "Q8_0", "--tensor-type", "patch=q8_0"]])
def test_a_gguf_that_stores_five_dimensions_as_a_matrix(options):
    name, weights = "patch_embedding.weight", cast(WAN, "f4")
    writer = gguf.GGUFWriter("flat.gguf", "wan")
    writer.add_array(f"comfy.gguf.orig_shape.{name}", WAN[name].shape)
    for other, array in (weights | {name: weights[name].reshape(-1, 256)}).items():
        writer.add_tensor(other, array)
    finish(writer)
    direct = convert(write_arrays(SOURCE, weights), OUTPUT, *options)
    assert convert("flat.gguf", Path("b.gguf"), *options).read_bytes() == direct.read_bytes()


def test_a_unet_is_reshaped_to_fit_the_blocks():
    shapes = {"input_blocks.0.0.weight": (320, 4, 3, 3), "out.2.weight": (4, 320, 3, 3), "odd.weight": (33, 65)}
    reshaped = {"input_blocks.4.1.transformer_blocks.0.attn2.to_k.weight": (64, 320), "conv.weight": (32, 32, 3, 3)}
    weights = diffusion.random_weights(shapes | reshaped, np.float16)
    assert types_of(weights, "--quantize", "Q6_K") == dict.fromkeys(shapes, "f16") | dict.fromkeys(reshaped, "q6_k")
    keys = read_keys(OUTPUT)
    assert keys["general.architecture"] == "sd1"
    assert {name: tuple(keys[f"comfy.gguf.orig_shape.{name}"]) for name in reshaped} == reshaped
    for name, array in read_arrays(convert(OUTPUT, Path("b.safetensors"))).items():
        np.testing.assert_allclose(array, weights[name], atol=0.01)


@pytest.mark.parametrize("prefix", ["", "model.", "model.diffusion_model."])
def test_a_checkpoint_with_other_components(prefix):
    others = {"vae.conv.weight": np.ones((4, 4, 3, 3), "f4"), "text_encoders.t5.ids": np.arange(4)}
    write_arrays(SOURCE, others | with_prefix(prefix, WAN))
    assert 'left out: "text_encoders.*", "vae.*"' in run("convert", SOURCE, OUTPUT).stderr
    assert_holds(OUTPUT, WAN)
    assert_holds(convert(SOURCE, OUTPUT, "--include", "vae.*"), without(others, "t5"))
    if prefix:
        assert_holds(convert(SOURCE, OUTPUT, "--exclude", "model.*"), others)


def test_comfyuis_names_for_the_norms_of_flux():
    write_arrays(SOURCE, {name.replace(".scale", ".weight"): array for name, array in FLUX.items()})
    assert_holds(convert(SOURCE, OUTPUT), FLUX)


def test_an_adapter_in_gguf():
    name = "blocks.0.ffn.0.weight"
    factors = {f"{name}.lora_a": np.ones((2, 256), "f4"), f"{name}.lora_b": np.ones((288, 2), "f4")}
    writer = gguf.GGUFWriter("adapter.gguf", "wan")
    writer.add_type("adapter")
    writer.add_string("adapter.type", "lora")
    writer.add_float32("adapter.lora.alpha", 1)
    for part, array in factors.items():
        writer.add_tensor(part, array)
    finish(writer)
    weights = cast(WAN, "f4")
    convert(write_arrays(SOURCE, with_prefix("model.", weights)), OUTPUT, "--lora", "adapter.gguf")
    assert_holds(OUTPUT, weights | {name: weights[name] + 1})


def test_two_models_in_one_file():
    assert "several diffusion models" in refusal_of(with_prefix("generator.", WAN) | with_prefix("ema.", WAN))
    assert_holds(convert(SOURCE, OUTPUT, "--include", "ema.*"), WAN)


@pytest.mark.parametrize("is_new", [False, True])
def test_comfyuis_scaled_fp8(is_new):
    scale, input_scale = ("weight_scale", "input_scale") if is_new else ("scale_weight", "scale_input")
    one, codes = np.array(1, "f4"), (FLUX[f"{QKV}.weight"] * 64).astype(float8_e4m3fn)
    stored = FLUX | {f"{QKV}.weight": codes, f"{QKV}.{scale}": one / 64, f"{QKV}.{input_scale}": one * 2}
    stored |= {f"txt_in.{scale}": one, f"txt_in.{input_scale}": one}
    marker = np.frombuffer(b'{"format": "float8_e4m3fn"}', "u1")
    stored |= {f"{QKV}.comfy_quant": marker} if is_new else {"scaled_fp8": np.zeros(0, float8_e4m3fn)}
    write_arrays(SOURCE, with_prefix("model.diffusion_model.", stored))
    assert_holds(convert(SOURCE, OUTPUT), FLUX | {f"{QKV}.weight": codes.astype("f4") / 64})
    assert "already quantized" in run("convert", SOURCE, OUTPUT, "--quantize", "Q8_0").stderr
    assert "scales a weight that is not quantized" in refusal_of(stored | {f"txt_in.{scale}": one * 2})


@pytest.mark.parametrize("part", ["double_blocks.1.txt_mlp.2.weight", "time_in.in_layer.weight"])
def test_a_damaged_model(part):
    assert f'lacks "{part}"' in refusal_of(without(FLUX, part))


@pytest.mark.parametrize("part", ["final_layer", "double_blocks.1.txt_mlp.2.weight", "double_blocks.0.img_attn"])
def test_a_job_that_drops_tensors(part):
    for source in write_arrays(SOURCE, FLUX), convert(SOURCE, OUTPUT):
        assert "would lack tensors" in error_of("convert", source, "b.gguf", "--exclude", f"{part}*")


@pytest.mark.parametrize("options", [[], ["--include", "model.*"], ["--exclude", "vae.*"]])
@pytest.mark.parametrize(
    ("architecture", "tensors"),
    [
        (
            "flux",
            {
                "double_blocks.0.img_attn.proj.weight": ((8, 256), "q4_k"),
                "double_blocks.1.img_attn.qkv.weight": ((24, 256), "q5_k"),
                "single_blocks.0.linear2.weight": ((8, 320), "f16"),
                "txt_in.weight": ((8, 256), "f32"),
            },
        ),
        ("sd3", {"joint_blocks.0.x_block.attn.qkv.weight": ((24, 256), "q5_k"), "pos_embed": ((1, 9, 256), "f32")}),
        (
            "wan",
            {
                "blocks.0.self_attn.norm_q.weight": ((256,), "f32"),
                "blocks.0.self_attn.v.weight": ((8, 256), "q6_k"),
                "blocks.1.ffn.0.weight": ((8, 256), "q4_k"),
                "text_embedding.2.weight": ((8, 256), "f32"),
                "head.modulation": ((1, 6, 256), "f32"),
                "patch_embedding.weight": ((256, 16, 1, 2, 2), "f32"),
            },
        ),
    ],
)
def test_a_file_with_only_some_layers(architecture, tensors, options):
    weights = diffusion.random_weights({name: shape for name, (shape, _) in tensors.items()})
    write_arrays(SOURCE, with_prefix("model.diffusion_model.", weights) | {"vae.w": np.ones(2)})
    assert "a variant or only a part" in run("convert", SOURCE, OUTPUT, "--quantize", "Q4_K_M", *options).stderr
    assert read_keys(OUTPUT)["general.architecture"] == architecture
    stored = gguf.GGUFReader(OUTPUT).tensors
    assert {t.name: (tuple(t.shape[::-1]), t.tensor_type.name.lower()) for t in stored} == tensors


@pytest.mark.parametrize(
    ("weights", "options"),
    [
        (FLUX, ["--raw"]),
        (FLUX, ["--include", "double_blocks.0.*"]),
        (without(FLUX, "final_layer") | {"controlnet_blocks.0.weight": FLUX["txt_in.weight"]}, []),
        (with_prefix("model.denoiser.", FLUX), []),
        (with_prefix("subnet.", FLUX), []),
        ({name.replace(".weight", ".lora_down.weight"): array for name, array in FLUX.items()}, []),
    ],
)
def test_what_is_moved_as_it_is(weights, options):
    assert set(types_of(weights, *options).values()) == {"bf16"}
    assert "general.architecture" not in read_keys(OUTPUT)


def test_the_folder_of_a_pipeline():
    convert(convert(write_arrays(SOURCE, WAN), OUTPUT), "transformer/")
    Path("pipeline").mkdir()
    Path("transformer").rename("pipeline/transformer")
    Path("pipeline/model_index.json").write_text("{}")
    write_arrays(Path("pipeline/ae.safetensors"), {"w": np.ones(2)})
    assert "only the pipeline's transformer" in run("convert", "pipeline", "b.gguf").stderr
    assert_holds("b.gguf", WAN)
    assert "give the subfolder" in error_of("convert", "pipeline", "copy/")
    write_folder(Path("pipeline/transformer_2"), WAN, {})
    assert "two transformers" in error_of("convert", "pipeline", "b.gguf")


def test_wans_own_folder():
    config = {"_class_name": "WanModel", "model_type": "t2v", "dim": 256, "num_heads": 2, "eps": 1e-6, "text_len": 512}
    assert "warning" not in run("convert", write_folder(Path("a"), WAN, config), OUTPUT).stderr
    assert_holds(OUTPUT, WAN)
    convert(write_folder(Path("b"), WAN, config | {"num_heads": 4}), OUTPUT)
    assert read_keys(OUTPUT)["wan.tensorferry.attention_head_dim"] == "64"
    assert "window_size" in error_of("convert", write_folder(Path("c"), WAN, config | {"window_size": [8, 8]}), OUTPUT)
    assert "num_layers to 30" in error_of("convert", write_folder(Path("d"), WAN, config | {"num_layers": 30}), OUTPUT)


def test_a_setting_that_the_loaders_would_get_wrong():
    shapes = {name: (s[0], 8) if len(s) == 2 else s for name, s in diffusion.wan(1536, layers=1).items()}
    folder = write_folder(Path("a"), diffusion.random_weights(shapes), {"_class_name": "WanModel", "eps": 1e-5})
    assert "sets eps to 1e-05, but ComfyUI" in error_of("convert", folder, OUTPUT)


@pytest.mark.parametrize(
    ("changes", "config", "cause"),
    [
        ({"extra.weight": np.ones(2)}, {}, 'no place for "extra.weight"'),
        ({"blocks.7.ffn.net.2.bias": np.ones(2)}, {}, 'lacks "blocks.3.scale_shift_table"'),
        ({"patch_embedding.weight": np.ones((0, 1, 1, 1, 1), "f4")}, {}, "must have 5 dimensions and some values"),
        ({}, {"_class_name": "SkyReelsV2Transformer3DModel"}, "would be loaded as a WanTransformer3DModel"),
    ],
)
def test_a_bad_folder(changes, config, cause):
    convert(convert(write_arrays(SOURCE, WAN), OUTPUT), "good/")
    weights = read_arrays(Path("good", WEIGHTS_FILE))
    assert cause in error_of("convert", write_folder(Path("bad"), weights | changes, config), OUTPUT)


def test_scaled_fp8_layers_of_diffusers_are_fused():
    weights = diffusion.random_weights(diffusion.sd3())
    convert(convert(write_arrays(SOURCE, weights), OUTPUT), "folder/")
    convert("folder", "fp8/", "--quantize", "fp8")
    expected = read_tensors(convert(convert("fp8", "plain/", "--dtype", "f32"), Path("b.gguf")))
    assert read_tensors(convert("fp8", Path("c.gguf"))) == expected != read_tensors(OUTPUT)


def test_a_gguf_of_another_converter_goes_to_a_folder():
    expected = read_arrays(Path(convert(convert(write_arrays(SOURCE, cast(WAN, "f2")), OUTPUT), "a/"), WEIGHTS_FILE))
    # These have a prefix and another architecture, and have lost their leading axes as in llama-quantize.
    squeezed = {name: array[0] if array.ndim == 3 else array for name, array in cast(WAN, "f2").items()}
    write_gguf("b.gguf", "pig", with_prefix("model.diffusion_model.", squeezed))
    np.testing.assert_equal(read_arrays(Path(convert("b.gguf", "b/"), WEIGHTS_FILE)), expected)


def test_a_config_that_the_tensors_do_not_tell():
    convert(write_arrays(SOURCE, diffusion.random_weights(diffusion.flux(head=32))), OUTPUT)
    assert "--metadata flux.tensorferry.axes_dims_rope=" in error_of("convert", OUTPUT, "back/")
    convert(OUTPUT, "back/", "--metadata", "flux.tensorferry.axes_dims_rope=[8, 12, 12]")
    assert json.loads(Path("back/config.json").read_text())["axes_dims_rope"] == [8, 12, 12]


def test_a_fused_matrix_that_cannot_be_split():
    write_gguf(OUTPUT, "flux", cast(FLUX, "f4") | {f"{QKV}.weight": np.ones((4, 4), "f4")})
    assert "rows must be a multiple of 3" in error_of("convert", OUTPUT, "back/")


def test_diff_pairs_a_source_with_its_gguf():
    convert(write_arrays(SOURCE, with_prefix("model.diffusion_model.", WAN) | {"vae.w": np.ones(2)}), OUTPUT)
    convert(OUTPUT, "folder/")
    for source in SOURCE, "folder":
        assert f"equal: {len(WAN)} tensors" in run("diff", source, OUTPUT).stdout
        run("diff", OUTPUT, source)
    write_arrays(SOURCE, with_prefix("model.", WAN | {"head.modulation": WAN["head.modulation"] * 2}))
    assert "head.modulation" in run("diff", SOURCE, OUTPUT, status=3).stdout


def test_a_split_gguf_is_refused():
    assert "no split GGUF" in refusal_of(WAN, "--max-shard-size", "1MB")


def test_raw_gives_a_folder_the_usual_name():
    convert(convert(write_arrays(SOURCE, WAN), OUTPUT), "folder/", "--raw")
    assert [path.name for path in Path("folder").iterdir()] == ["model.safetensors"]
