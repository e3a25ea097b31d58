"""Models in Meta's and Mistral's own layouts, with params.json and consolidated.* files."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from ml_dtypes import float8_e4m3fn

import tensorferry as ferry
from judges.folders import edit_json, edit_weights, inexact_cause, weights_of, write_adapter, write_folder
from judges.gguf_files import read_keys
from judges.native_files import native_weights, write_meta, write_mistral, write_slices
from judges.programs import convert, error_of, run
from judges.safetensors_files import write_arrays

OUT = Path("model.gguf")
LLAMA3 = {"rope_type": "llama3", "factor": 8, "low_freq_factor": 1, "high_freq_factor": 4}
LLAMA3 |= {"original_max_position_embeddings": 8192}
YARN = {"original_max_position_embeddings": 32, "factor": 16, "beta": 4, "alpha": 1, "apply_scale": False}


def write_llama(**changes):
    return write_folder(dtype="f2", head_dim=16, **changes)


def assert_same_gguf(source="native", *options):
    options = ["--metadata", "general.name=same", "--quiet", *options]
    assert run("convert", source, OUT, *options).stderr == ""
    expected = convert("hf", Path("expected.gguf"), *options)
    assert read_keys(OUT) == read_keys(expected)
    assert OUT.read_bytes() == expected.read_bytes()


@pytest.mark.parametrize(
    ("config", "params"),
    [
        pytest.param(
            {"max_position_embeddings": 2048, "num_key_value_heads": 4},
            {"ranks": 2, "embedding_axis": 1, "vocab_size": -1, "n_kv_heads": None},
            id="1",
        ),
        pytest.param(
            {"max_position_embeddings": 4096, "rms_norm_eps": 1e-5},
            {"ranks": 2, "embedding_axis": 1, "vocab_size": -1, "ffn_dim_multiplier": 1.3},
            id="2",
        ),
        pytest.param({"max_position_embeddings": 16384, "rope_theta": 1e6}, {"rope_theta": 1000000}, id="code"),
        pytest.param({"max_position_embeddings": 8192, "rope_theta": 5e5}, {"ranks": 2, "rope_theta": 5e5}, id="3"),
        pytest.param(
            {"max_position_embeddings": 131072, "rope_theta": 5e5, "rope_scaling": LLAMA3},
            {"ranks": 4, "rope_theta": 5e5, "use_scaled_rope": True},
            id="3.1 with more slices than key-value heads",
        ),
        pytest.param(
            {"max_position_embeddings": 131072, "rope_scaling": LLAMA3 | {"factor": 32}, "tie_word_embeddings": True},
            {"use_scaled_rope": True},
            id="3.2",
        ),
    ],
)
def test_each_llama_gives_the_gguf_of_its_hugging_face_folder(config, params):
    write_llama(**config)
    write_meta(**params)
    assert_same_gguf()
    run("diff", "native", OUT)
    assert_same_gguf("native", "--quantize", "Q8_0")


@pytest.mark.parametrize(
    ("family", "config", "params"),
    [
        ("mistral", {"sliding_window": None, "rope_theta": 1e6, "max_position_embeddings": 32768}, {}),
        ("mistral", {"sliding_window": 4096}, {"sliding_window": "4096", "max_seq_len": 512}),
        ("mistral", {"sliding_window": 512}, {"sliding_window": [None, 512], "max_position_embeddings": 512}),
        ("mistral", {"sliding_window": 512}, {"ragged_attention": "null,512", "max_position_embeddings": 512}),
        ("mixtral", {}, {"moe": {"num_experts": 3, "num_experts_per_tok": 2}, "max_seq_len": 512}),
    ],
)
def test_each_mistral_gives_the_gguf_of_its_hugging_face_folder(family, config, params):
    write_folder(family, tokenizer="llama.model", **config)
    (write_mistral(**params) / "tokenizer.model").rename("native/tokenizer.model.v3")
    assert_same_gguf()


def write_ministral3():
    rope = {"rope_type": "yarn", "rope_theta": 1e6, "factor": 16, "original_max_position_embeddings": 32}
    rope |= {"beta_fast": 4, "mscale": 1, "mscale_all_dim": 1, "llama_4_scaling_beta": 0.1}
    write_folder("ministral3", rope_parameters=rope, tie_word_embeddings=True)
    scaling = {"original_max_position_embeddings": 32, "beta": 0.1}
    return {"yarn": YARN, "llama_4_scaling": scaling, "tied_embeddings": True, "max_position_embeddings": 512}


def test_ministral_3_is_read_from_fp8_shards_without_its_vision_encoder():
    params = write_ministral3()
    codes = {name: (a * 512).astype(float8_e4m3fn) for name, a in weights_of().items() if "_proj" in name}
    edit_weights({name: array.astype("f4") / 512 for name, array in codes.items()})
    weights = {"vision_encoder.ln_pre.weight": np.ones(4, "f4"), "patch_merger.merging_layer.weight": np.ones(4, "f4")}
    for name, array in native_weights().items():
        if array.dtype == "f4":
            module = name.removesuffix("weight")
            weights |= {name: (array * 512).astype(float8_e4m3fn), f"{module}qscale_weight": np.array(1 / 512, "f4")}
            weights |= {f"{module}qscale_act": np.array(3, "f4")}
        else:
            weights[name] = array
    weights["layers.0.attention.kv_fake_quantizer.qscale_act"] = np.array(1, "f4")
    quantization = {"qformat_weight": "fp8_e4m3", "qscheme_act": "TENSOR"}
    write_mistral(weights, **params, quantization=quantization, vision_encoder={"hidden_size": 4})
    run("convert", "native", "shards/", "--raw", "--max-shard-size", "50000")
    assert Path("shards/consolidated.safetensors.index.json").exists()
    assert "not the vision tower" in run("convert", "shards", OUT, "--metadata", "general.name=hf").stderr
    assert OUT.read_bytes() == convert("hf", Path("expected.gguf")).read_bytes()


def test_a_folder_with_both_layouts_is_read_in_that_of_its_weights():
    write_folder("mistral", sliding_window=None, rope_theta=1e6)
    write_mistral(max_seq_len=512)
    shutil.copytree("hf", "native", dirs_exist_ok=True)
    assert_same_gguf("native/consolidated.safetensors")
    edit_json("native/params.json", unknown=1)
    assert_same_gguf("native")
    edit_json("native/params.json", unknown=None)
    Path("native/model.safetensors").unlink()
    assert_same_gguf("native")


def test_an_adapter_with_hugging_face_names_is_merged():
    write_llama()
    write_meta(2, max_seq_len=512)
    assert_same_gguf("native", "--lora", write_adapter())


@pytest.mark.parametrize("embedding_axis", [0, 1])
def test_slices_are_joined_under_their_stored_names(embedding_axis):
    write_llama()
    write_meta(2, embedding_axis)
    expected = native_weights() | {"rope.freqs": np.ones(8, "f4")}
    np.testing.assert_equal(dict(ferry.load("native")), expected)
    np.testing.assert_equal(dict(ferry.load(convert("native", Path("raw.gguf"), "--raw"))), expected)
    run("convert", "native", "copy/", "--raw")
    np.testing.assert_equal(dict(ferry.load("copy/consolidated.safetensors")), expected)
    assert Path("copy/params.json").exists()


@pytest.mark.parametrize(
    ("lost", "cause"),
    [
        ([1], 'the slice "consolidated.01.pth" is missing'),
        ([0], 'the slice "consolidated.00.pth" is missing'),
        ([3], "only 3 of the model's 4 slices"),
        ([2, 3], "only 2 of the model's 4 slices"),
        ([0, 1, 2], "only 1 of the model's 4 slices"),
    ],
)
def test_missing_slices_are_refused(lost, cause):
    write_llama()
    write_meta(4)
    assert "only 1 of the model's 4 slices" in error_of("convert", "native/consolidated.00.pth", OUT)
    for rank in lost:
        Path(f"native/consolidated.0{rank}.pth").unlink()
    assert cause in error_of("convert", "native", OUT, "--allow-inexact")


@pytest.mark.parametrize(
    ("other", "cause"),
    [
        ({"norm.weight": np.ones(3, "f4")}, 'differ in tensor "norm.weight", so they are not'),
        ({"other.weight": np.ones(4, "f4")}, 'differ in tensor "norm.weight", so they are not'),
        ({"extra": np.ones(4, "f4"), "norm.weight": np.ones(4, "f4")}, "their number of tensors"),
    ],
)
def test_slices_that_do_not_belong_together_are_refused(other, cause):
    write_llama()
    write_slices(write_meta(), [{"norm.weight": np.ones(4, "f4")}, other])
    assert cause in error_of("inspect", "native")


def test_a_tensor_with_an_unknown_name_is_not_joined_by_a_guess():
    write_llama()
    write_slices(write_meta(), [{"new.weight": np.full((2, 2), rank, "f4")} for rank in range(2)])
    assert "unknown along which axis" in error_of("inspect", "native")


@pytest.mark.parametrize(
    ("params", "cause"),
    [
        ({"kv_lora_rank": 16}, "kv_lora_rank"),
        ({"quantization_args": {"spinquant": True}}, "quantization_args"),
        ({"yarn": YARN | {"truncate": 1}}, "truncate"),
        ({"yarn": YARN, "llama_4_scaling": {"original_max_position_embeddings": 64, "beta": 0.1}}, "only yarn's"),
        ({"sliding_window": [512, 1024], "max_seq_len": 512}, "differ in size"),
        ({"activation": "gelu"}, "gelu"),
    ],
)
def test_settings_that_change_the_computation_are_refused(params, cause):
    write_folder("mistral")
    assert cause in inexact_cause(write_mistral(**params), OUT)


def test_fp8_weights_without_scales_and_unknown_tensors_are_refused():
    write_folder("mistral")
    weights, name = native_weights(), "layers.0.attention.wv.weight"
    assert "no scales" in inexact_cause(write_mistral(weights | {name: weights[name].astype(float8_e4m3fn)}), OUT)
    write_arrays(Path("native/consolidated.safetensors"), weights | {"layers.0.attention.gate": weights[name]})
    assert 'unexpected: "layers.0.attention.gate"' in error_of("convert", "native", OUT)
    convert("native", OUT, "--exclude", "layers.0.attention.gate")


@pytest.mark.parametrize("value", [0, -2, 3, 2**31 - 1, 2**40, "many", [0], {"a": 1}])
@pytest.mark.parametrize("key", ["dim", "n_layers", "n_heads", "n_kv_heads", "head_dim", "vocab_size", "moe_args"])
def test_a_wrong_size_is_a_clear_error(key, value):
    write_llama()
    write_meta(2, **{key: value})
    with pytest.raises(ferry.Error):
        ferry.convert("native", OUT)


@pytest.mark.parametrize(("change", "cause"), [(1, "not those of one model"), (0, "not the slices of one model")])
def test_the_files_of_two_whole_models_are_not_joined(change, cause):
    write_llama()
    folder = write_meta()
    weights = native_weights()
    write_slices(folder, [weights, weights | {"norm.weight": weights["norm.weight"] + np.float16(change)}])
    assert cause in error_of("convert", "native", "out.safetensors")


def test_the_folder_called_original_takes_its_parents_name():
    write_llama()
    Path("Llama-3").mkdir()
    write_meta().rename("Llama-3/original")
    assert ferry.open(convert("Llama-3/original", OUT)).metadata["general.name"] == "Llama-3"
