"""Each kind of Gemma 4 in llama.cpp and transformers."""

from pathlib import Path

import numpy as np
import pytest
from ml_dtypes import bfloat16

from judges.folders import edit_json, edit_weights, read_json, weights_of
from judges.gguf_changes import setting
from judges.gguf_files import read_keys, read_tensors
from judges.programs import convert, run
from judges.refusals import error_with, inexact_cause_with
from judges.released_forms import store_as
from judges.rewritten_ggufs import arrays_of, rewritten
from judges.tiny_models import (
    SIZES,
    assert_matters,
    assert_quantizes_as_llama_cpp,
    assert_runs_and_comes_back,
    assert_there_and_back,
    load,
    random_model,
    random_wrapper,
    save,
)

S, F = "sliding_attention", "full_attention"
COMMON = {"head_dim": 16, "global_head_dim": 32, "sliding_window": 16, "final_logit_softcapping": 5.0}
COMMON |= {"num_hidden_layers": 3, "layer_types": [S, S, F], "hidden_size_per_layer_input": 0}
E2B = {"num_hidden_layers": 5, "layer_types": [S, S, F, S, F], "num_kv_shared_layers": 2, "num_key_value_heads": 1}
E2B |= {"hidden_size_per_layer_input": 32, "vocab_size_per_layer_input": 608, "use_double_wide_mlp": True}
DENSE = {"attention_k_eq_v": True, "num_global_key_value_heads": 1, "use_bidirectional_attention": "vision"}
MOE = DENSE | {"enable_moe_block": True, "num_experts": 6, "top_k_experts": 2, "moe_intermediate_size": 32}


def rope(**full):
    return {"rope_parameters": {S: {"rope_type": "default", "rope_theta": 500.0}, F: {"rope_theta": 2e4} | full}}


MODELS = {
    "E2B": E2B,
    "26B": MOE,
    "31B": DENSE,
    "untied, uncapped, with a scaled RoPE": {"tie_word_embeddings": False, "final_logit_softcapping": None}
    | {"num_attention_heads": 6, "head_dim": 24, "global_head_dim": 28, "layer_types": [F, S, F]}
    | rope(rope_type="proportional", partial_rotary_factor=0.4, factor=2.0),
    "per_layer_config": {"per_layer_config": {"2": {"head_dim": 8, "num_key_value_heads": 4}}}
    | rope(rope_type="linear", factor=8.0),
}


def adjusted(model):
    """Changes the layers' scalars, and shrinks the queries, since Gemma 4 does not scale its attention."""
    for name, tensor in model.state_dict().items():
        if name.endswith("layer_scalar"):
            tensor.uniform_(0.5, 1.2)
        if name.endswith("q_norm.weight"):
            tensor *= 0.3
    return model


def write_gemma(settings, family="Gemma4"):
    return load(save(adjusted(random_model(f"{family}ForCausalLM", SIZES | COMMON | settings)), "gemma.json"))


@pytest.mark.parametrize("name", MODELS)
def test_there_and_back(name):
    assert_there_and_back(write_gemma(MODELS[name]))
    assert read_keys("model.gguf")["tokenizer.ggml.model"] == "gemma4"


@pytest.mark.parametrize("name", ["31B", "untied, uncapped, with a scaled RoPE"])
def test_the_unified_model_there_and_back(name):
    model = write_gemma(MODELS[name], "Gemma4Unified")
    assert_there_and_back(model)
    assert_matters(model, setting("rope_freqs.weight", 1), setting("blk.1.layer_output_scale.weight", 1))


@pytest.mark.parametrize("original", [True, False])
@pytest.mark.parametrize("family", ["Gemma4", "Gemma4Unified"])
def test_the_towers_are_left_out(family, original):
    tower = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "output_proj_dims": 16}
    vision = tower | {"num_key_value_heads": 2, "head_dim": 8, "intermediate_size": 16, "position_embedding_size": 4}
    vision |= {"mm_embed_dim": 16, "mm_posemb_size": 4, "patch_size": 2}
    text = COMMON | (E2B if family == "Gemma4" else DENSE)
    model = adjusted(random_wrapper(family, text, vision_config=vision, audio_config=tower))
    save(model, "gemma.json", save_original_format=original)
    warnings = run("convert", "hf", "model.gguf", "--quiet").stderr.splitlines()
    assert ["not the vision tower or the audio tower" in line for line in warnings] == [True]
    assert_runs_and_comes_back(load("hf"), "model.gguf")
    assert read_json("back/config.json")["architectures"] == [f"{family}ForCausalLM"]


@pytest.mark.parametrize("name", ["E2B", "26B"])
def test_the_released_dialect_gives_the_same_file(name):
    write_gemma(MODELS[name])
    expected = convert("hf", Path("newer.gguf")).read_bytes()
    config = read_json("hf/config.json")
    del config["per_layer_config"]
    config |= {"global_head_dim": 32, "expert_intermediate_size": None}
    config["num_global_key_value_heads"] = MODELS[name].get("num_global_key_value_heads")
    Path("hf/config.json").unlink()
    edit_json(architectures=["Gemma4ForConditionalGeneration"], model_type="gemma4", text_config=config)
    weights = weights_of()
    if name == "E2B":  # Its shared layers have keys and values that nothing uses.
        unused = [
            key for key in weights if key.startswith(("model.layers.0.self_attn.k_", "model.layers.0.self_attn.v_"))
        ]
        weights |= {key.replace(".0.", ".3."): weights[key] for key in unused}
    edit_weights(
        dict.fromkeys(weights) | {key.replace("model.", "model.language_model.", 1): a for key, a in weights.items()}
    )
    assert run("convert", "hf", "released.gguf", "--quiet").stderr == ""
    assert Path("released.gguf").read_bytes() == expected


def test_each_special_weight_and_key_matters():
    model = write_gemma(MOE | E2B)
    convert("hf", Path("model.gguf"))
    undone = {
        "rope_freqs.weight": 1,
        "blk.1.layer_output_scale.weight": 1,
        "blk.0.ffn_gate_inp.scale": 1,
        "blk.0.ffn_down_exps.scale": 1,
        "per_layer_token_embd.weight": 0,
        "gemma4.rope.freq_base_swa": 1e6,
        "gemma4.attention.sliding_window": 512,
        "gemma4.final_logit_softcapping": 0,
    }
    assert_matters(model, *(setting(name, value) for name, value in undone.items()))


def test_experts_may_come_one_by_one():
    model = write_gemma(MOE)
    changes = {}
    for name, stack in weights_of().items():
        module, _, matrix = name.rpartition(".")
        if module.endswith("experts"):
            parts = (
                {matrix: stack}
                if matrix == "down_proj"
                else dict(zip(["gate_proj", "up_proj"], np.split(stack, 2, 1), strict=True))
            )
            changes |= {f"{module}.{i}.{key}.weight": one for key, part in parts.items() for i, one in enumerate(part)}
            changes[name] = None
    edit_weights(changes)
    assert "blk.0.ffn_gate_exps.weight" in read_tensors(convert("hf", Path("model.gguf")))
    assert_runs_and_comes_back(model, "model.gguf")


def test_bf16_quantizes_as_in_llama_cpp():
    wide = {"hidden_size": 256, "intermediate_size": 256, "moe_intermediate_size": 256, "num_experts": 2}
    write_gemma(MOE | E2B | wide | {"head_dim": 64, "global_head_dim": 128, "hidden_size_per_layer_input": 256})
    store_as(bfloat16)
    assert_quantizes_as_llama_cpp()
    assert read_tensors("ours.gguf")["blk.0.ffn_gate_up_exps.weight"][0] == "q4_k"


def test_a_gguf_from_llama_cpps_converter_comes_back():
    """It has no vocab_size, a list of key-value heads even if they are equal, and the shared layers' unused weights."""
    model = write_gemma(E2B)
    arrays = arrays_of(convert("hf", Path("model.gguf")))
    unused = {f"blk.3.attn_{name}.weight": arrays[f"blk.0.attn_{name}.weight"] for name in ("k", "k_norm", "v")}
    assert_runs_and_comes_back(model, rewritten({"vocab_size": None, "attention.head_count_kv": [1] * 5}, unused))


def test_what_llama_cpp_cannot_follow_is_refused():
    write_gemma(E2B | {"global_head_dim": 16})
    for cause, keys in [
        ("not causal", {"use_bidirectional_attention": "all"}),
        ("hidden_activation", {"hidden_activation": "silu"}),
        ("attention_bias", {"attention_bias": True}),
        ("attention_factor", rope(rope_type="yarn", factor=4.0)),
        ("sliding layers", {"rope_parameters": {S: {"rope_type": "linear", "rope_theta": 1e4}, F: {}}}),
        ("last two unshared", {"layer_types": [S, F, S, S, F]}),
        ("last two unshared", {"layer_types": [S, F, F, S, F]}),
        ("no sliding layer", {"layer_types": [F] * 5}),
        ("sliding_window", {"per_layer_config": {"0": {"sliding_window": 8}}}),
    ]:
        assert cause in inexact_cause_with(keys)
    for cause, keys in [
        ("vocab_size_per_layer_input", {"vocab_size_per_layer_input": 600}),
        ("shared layers", {"num_kv_shared_layers": 5}),
        ("numbers of layers", {"per_layer_config": {"5": {}}}),
        ("heads differ", {"per_layer_config": {"2": {"head_dim": 32}}}),
        ("head size", {"head_dim": 2**30}),
        ("from 0 to 1", rope(rope_type="proportional", partial_rotary_factor=1e9)),
    ]:
        assert cause in error_with(keys)
