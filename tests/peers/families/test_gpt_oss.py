"""gpt-oss in llama.cpp and transformers, with plain experts and with the released models' MXFP4."""

import subprocess
from pathlib import Path

import gguf
import numpy as np
import peft
import pytest
import torch
from ml_dtypes import bfloat16

from judges import llama_cpp
from judges.folders import edit_json, edit_weights, inexact_cause, read_json, weights_of
from judges.gguf_changes import setting, swapping_gate_and_up, transposing
from judges.gguf_files import read_keys, read_tensors
from judges.programs import convert, run, run_peer
from judges.refusals import error_with, inexact_cause_with
from judges.released_forms import store_as
from judges.rewritten_ggufs import rewritten
from judges.safetensors_files import read_raw
from judges.tiny_models import (
    PROMPT,
    TOLERANCE,
    assert_comes_back,
    assert_matters,
    assert_quantizes_as_llama_cpp,
    assert_runs_as,
    assert_there_and_back,
    decoded_by_llama_cpp,
    load,
    logits,
    write_model,
)

YARN = {"rope_type": "yarn", "factor": 32.0, "original_max_position_embeddings": 4096, "rope_theta": 150000.0}
USUAL = {"head_dim": 64, "sliding_window": 16, "num_local_experts": 4, "num_experts_per_tok": 2}
USUAL |= {"rope_parameters": YARN | {"truncate": True}, "max_position_embeddings": 131072}
OTHER = {"num_hidden_layers": 3, "num_attention_heads": 6, "num_key_value_heads": 1, "head_dim": 16}
OTHER |= {"intermediate_size": 64, "num_local_experts": 5, "num_experts_per_tok": 3, "max_position_embeddings": 512}
MODELS = {
    "usual": {},
    "square experts, tied, every third layer full": OTHER
    | {"layer_types": ["sliding_attention"] * 2 + ["full_attention"], "tie_word_embeddings": True}
    | {"rope_parameters": {"rope_type": "linear", "factor": 2.0, "rope_theta": 1e4}},
    "no biases, windows or scaling": OTHER
    | {"attention_bias": False, "layer_types": ["full_attention"] * 3, "rope_parameters": {"rope_type": "default"}},
}
# These keys of openai/gpt-oss-20b's config.json replace those that transformers 5 saves.
RELEASED = {"rope_parameters": None, "rope_theta": 150000, "initial_context_length": 4096, "experts_per_token": 2}
RELEASED["rope_scaling"] = {"beta_fast": 32.0, "beta_slow": 1.0, "factor": 32.0, "rope_type": "yarn"}
RELEASED["rope_scaling"] |= {"original_max_position_embeddings": 4096, "truncate": False}
QUANTIZATION = {"quant_method": "mxfp4", "modules_to_not_convert": ["model.layers.*.self_attn"]}
QUANTIZATION["modules_to_not_convert"] += ["model.layers.*.mlp.router", "model.embed_tokens", "lm_head"]
WIDE = {"hidden_size": 256, "intermediate_size": 256}
DOWN = "model.layers.1.mlp.experts.down_proj"


def write_gpt_oss(**settings):
    return write_model("GptOss", "gpt-4o", USUAL | settings)


def write_mxfp4(exponents=(119, 123), **settings):
    """Writes a folder in the released layout: bf16, and experts of random codes with scales from `exponents`."""
    write_gpt_oss(**settings)
    random, changes = np.random.default_rng(0), {}
    for name, array in weights_of().items():
        changes[name] = array.astype(bfloat16) if array.ndim < 3 else None
        if array.ndim == 3:
            shape = (len(array), array.shape[2], array.shape[1] // 32)
            changes[f"{name}_blocks"] = random.integers(0, 256, (*shape, 16), "u1")
            changes[f"{name}_scales"] = random.integers(*exponents, shape, "u1")
    edit_weights(changes)
    edit_json(quantization_config=QUANTIZATION, dtype="bfloat16")


def load_mxfp4(folder):
    return load(folder).float()


def ggml_experts():
    """Returns the bytes that the GGUF's experts must have, from the codes and scales of hf/."""
    weights, expected = weights_of(), {}
    for name in (name for name in weights if name.endswith("_blocks")):
        codes = np.stack([weights[name] & 15, weights[name] >> 4], -1).reshape(*weights[name].shape[:-1], 32)
        scales = weights[name.replace("_blocks", "_scales")][..., None]
        blocks = np.concatenate([scales, codes[..., :16] | codes[..., 16:] << 4], -1)
        parts = {"down": blocks} if "down" in name else {"gate": blocks[:, ::2], "up": blocks[:, 1::2]}
        layer = name.split(".")[2]
        expected |= {f"blk.{layer}.ffn_{k}_exps.weight": ("mxfp4", part.tobytes()) for k, part in parts.items()}
    return expected


def experts_in(path):
    return {name: tensor for name, tensor in read_tensors(path).items() if name.endswith("_exps.weight")}


@pytest.mark.parametrize("name", MODELS)
def test_there_and_back(name):
    assert_there_and_back(write_gpt_oss(**MODELS[name]))


def test_each_special_weight_matters():
    model = write_gpt_oss(intermediate_size=64)
    convert("hf", Path("model.gguf"))
    experts = [
        swapping_gate_and_up(0),
        swapping_gate_and_up(0, "_exps.bias"),
        transposing("blk.0.ffn_down_exps.weight"),
    ]
    attention = [setting("blk.0.attn_sinks.weight", 4), setting("gpt-oss.attention.sliding_window", 128)]
    assert_matters(model, *experts, *attention)


def test_llama_cpp_truncates_the_released_yarn():
    truncating = write_gpt_oss()
    edit_json(**RELEASED)
    assert "truncate: false" in run("convert", "hf", "model.gguf", "--quiet").stderr
    tokens, truncated = assert_runs_as(truncating, "model.gguf")
    expected = logits(load("hf"), tokens)
    print(f"truncating changes the logits by {np.abs(truncated - expected).max():.1e}")
    assert np.abs(truncated - expected).max() > 0.001
    assert_comes_back("model.gguf", tokens, expected)

    # A config with no scaling gets the released one, as in transformers.
    edit_json(rope_scaling=None)
    assert np.array_equal(logits(load("hf"), tokens), expected)
    assert read_keys(convert("hf", Path("default.gguf"))) == read_keys(Path("model.gguf"))


def test_mxfp4_runs_and_comes_back():
    write_mxfp4()
    model = load_mxfp4("hf")
    assert run("convert", "hf", "model.gguf", "--quiet").stderr == ""
    assert experts_in("model.gguf") == ggml_experts()
    assert read_keys(Path("model.gguf"))["general.file_type"] == gguf.LlamaFileType.MOSTLY_MXFP4_MOE
    run("diff", "hf", "model.gguf")
    assert_runs_as(model, "model.gguf", tolerance=TOLERANCE)
    tokens, expected = assert_runs_as(model, decoded_by_llama_cpp("model.gguf"))

    assert run("convert", "model.gguf", "back/", "--quiet").stderr == ""
    assert read_raw(Path("back/model.safetensors")) == read_raw(Path("hf/model.safetensors"))
    config = read_json("back/config.json")
    assert (config["quantization_config"], config["dtype"]) == (QUANTIZATION, "bfloat16")
    assert np.array_equal(logits(load_mxfp4("back"), tokens), expected)

    run("convert", "model.gguf", "plain/", "--dtype", "bf16")
    assert "quantization_config" not in read_json("plain/config.json")
    assert weights_of("plain")[DOWN].dtype == bfloat16
    assert np.array_equal(logits(load("plain"), tokens), expected)


def test_large_stacks_with_every_exponent_keep_their_bits():
    write_mxfp4((0, 255), hidden_size=736, intermediate_size=480, num_local_experts=5, num_hidden_layers=1)
    assert experts_in(convert("hf", Path("model.gguf"))) == ggml_experts()
    run("convert", "model.gguf", "back/")
    assert read_raw(Path("back/model.safetensors")) == read_raw(Path("hf/model.safetensors"))

    # The extreme exponents mean the same to ggml as to the checkpoint's reader.
    run("convert", "hf", "decoded.safetensors", "--dtype", "f32", "--include", "*down_proj", "--allow-inexact")
    stack = next(t for t in gguf.GGUFReader("model.gguf").tensors if t.name == "blk.0.ffn_down_exps.weight")
    with np.errstate(over="ignore"):
        theirs = gguf.dequantize(stack.data, stack.tensor_type).swapaxes(1, 2)
    (ours,) = read_raw(Path("decoded.safetensors")).values()
    assert np.array_equal(np.frombuffer(ours[2], "f4").reshape(theirs.shape), theirs)


def test_a_scale_of_255_is_refused():
    write_mxfp4()
    scales = weights_of()[f"{DOWN}_scales"].copy()
    scales[3, 5, 1] = 255
    edit_weights({f"{DOWN}_scales": scales})
    assert "blk.1.ffn_down_exps.weight" in inexact_cause("hf", "small.gguf", "--quantize", "Q8_0")
    assert "scale 255" in inexact_cause("hf", "model.gguf")
    assert experts_in("model.gguf") == ggml_experts()
    assert "scale 255" in inexact_cause("model.gguf", "back/")


@pytest.mark.parametrize("mix", ["Q4_K_M", "MXFP4_MOE", "COPY"])
def test_a_mix_leaves_mxfp4_alone(mix):
    write_mxfp4(**WIDE)
    assert run("convert", "hf", "ours.gguf", "--quantize", mix, "--quiet").stderr == ""
    assert experts_in("ours.gguf") == ggml_experts()
    run_peer("llama-quantize", "--tensor-type", "exps=mxfp4", convert("hf", Path("plain.gguf")), "theirs.gguf", mix)
    subprocess.check_call(["cmp", "ours.gguf", "theirs.gguf"])
    run("convert", "ours.gguf", "back/")
    assert (
        read_raw(Path("back/model.safetensors"))[f"{DOWN}_blocks"]
        == read_raw(Path("hf/model.safetensors"))[f"{DOWN}_blocks"]
    )
    assert_runs_as(load_mxfp4("back"), decoded_by_llama_cpp("ours.gguf"))


def test_fit_leaves_mxfp4_alone_unless_it_may_requantize():
    write_mxfp4(**WIDE)
    assert experts_in(convert("hf", Path("fit.gguf"), "--fit", "5bpw")) == ggml_experts()
    assert "--allow-requantize" in run("convert", "hf", "fit.gguf", "--fit", "3.5bpw", status=1).stderr
    assert experts_in(convert("hf", Path("fit.gguf"), "--fit", "3.5bpw", "--allow-requantize")) != ggml_experts()


def test_mxfp4_changes_only_if_its_type_is_named():
    write_mxfp4()
    assert experts_in(convert("hf", Path("dtype.gguf"), "--dtype", "f16")) == ggml_experts()
    assert experts_in(convert("hf", Path("mix.gguf"), "--quantize", "F16")) == ggml_experts()
    pure = convert("hf", Path("pure.gguf"), "--quantize", "BF16", "--pure")
    assert {kind for kind, _ in experts_in(pure).values()} == {"bf16"}
    named = run("convert", "hf", "named.gguf", "--quantize", "Q8_0", "--tensor-type", "down_exps=q5_0")
    assert "already quantized" in named.stderr
    assert [kind for kind, _ in experts_in("named.gguf").values()] == ["q5_0", "mxfp4", "mxfp4"] * 2

    # transformers cannot load a model in which only some experts are MXFP4.
    run("convert", "named.gguf", "back/")
    assert "quantization_config" not in read_json("back/config.json")
    assert_runs_as(load("back"), decoded_by_llama_cpp("named.gguf"))


@pytest.mark.parametrize("parameters", [[], ["1.mlp.experts.gate_up_proj", "1.mlp.experts.down_proj"]])
def test_an_adapter_reaches_the_experts_that_it_changes(parameters):
    write_mxfp4()
    torch.manual_seed(0)
    settings = peft.LoraConfig(r=2, target_modules=["q_proj"], target_parameters=parameters, init_lora_weights=False)
    tuned = peft.get_peft_model(load_mxfp4("hf"), settings)
    tuned.save_pretrained("adapter")
    convert("hf", Path("model.gguf"), "--lora", "adapter", "--dtype", "f32")
    kinds = [kind for kind, _ in experts_in("model.gguf").values()]
    assert kinds == ["mxfp4"] * 3 + ["f32" if parameters else "mxfp4"] * 3
    assert_runs_as(tuned, convert("model.gguf", Path("decoded.gguf"), "--dtype", "f32"))


def test_bf16_experts_quantize_as_in_llama_cpp():
    write_gpt_oss(**WIDE)
    store_as(bfloat16)
    assert_quantizes_as_llama_cpp()
    assert {kind for kind, _ in experts_in("plain.gguf").values()} == {"bf16"}


def test_the_keys_of_llama_cpps_converter_come_back_as_released():
    write_gpt_oss()
    edit_json(**RELEASED)
    convert("hf", Path("model.gguf"))
    keys = {"rope.scaling.yarn_beta_fast": 32.0, "rope.scaling.yarn_beta_slow": 1.0}
    theirs = rewritten(keys | {"vocab_size": None, "rope.dimension_count": None})
    tokens, _ = llama_cpp.last_logits(theirs, PROMPT)
    assert_comes_back(theirs, tokens, logits(load("hf"), tokens))


def test_what_llama_cpp_has_built_in_is_refused():
    write_gpt_oss()
    for cause, change in {
        "swiglu_limit": {"swiglu_limit": 10.0},
        "swiglu_alpha": {"swiglu_alpha": 1.0},
        "beta_fast": {"rope_parameters": YARN | {"beta_fast": 8.0, "truncate": False}},
        "llama3": {"rope_parameters": {"rope_type": "llama3", "factor": 8.0}},
    }.items():
        assert cause in inexact_cause_with(change)
    assert "too large" in error_with({"attention_bias": False, "hidden_size": 2**31 - 1})
