"""LFM2, dense and with experts, and the text model of LFM2-VL."""

import numpy as np
import pytest
from ml_dtypes import bfloat16

from judges.folders import edit_json, edit_weights, inexact_cause, weights_of
from judges.gguf_changes import setting, swapping_gate_and_up, transposing
from judges.programs import error_of, run
from judges.released_forms import store_as
from judges.rewritten_ggufs import arrays_of, rewritten
from judges.tiny_models import (
    YARN,
    assert_comes_back,
    assert_matters,
    assert_quantizes_as_llama_cpp,
    assert_runs_and_comes_back,
    assert_runs_as,
    assert_there_and_back,
    hyperparameters,
    load,
    random_wrapper,
    save,
    write_model,
)

DENSE = {"layer_types": ["conv", "full_attention"], "block_multiple_of": 16}
OTHER_SHAPE = {"num_hidden_layers": 4, "layer_types": ["full_attention", "conv", "full_attention", "conv"]}
OTHER_SHAPE |= {"num_attention_heads": 2, "num_key_value_heads": 1, "conv_L_cache": 5, "tie_word_embeddings": False}
MOE = {"layer_types": ["conv", "full_attention"], "num_dense_layers": 1, "num_experts": 6, "num_experts_per_tok": 2}
MOE |= {"moe_intermediate_size": 32}
MODELS = {
    "dense": ("Lfm2", DENSE | {"block_ffn_dim_multiplier": 1.3}),
    "unadjusted": (
        "Lfm2",
        OTHER_SHAPE | {"block_auto_adjust_ff_dim": False, "rope_parameters": YARN | {"rope_theta": 1e4}},
    ),
    "moe": ("Lfm2Moe", MOE | OTHER_SHAPE | {"num_dense_layers": 0, "num_experts_per_tok": 3}),
}


@pytest.mark.parametrize("name", MODELS)
def test_there_and_back(name):
    family, settings = MODELS[name]
    assert_there_and_back(write_model(family, "llama-bpe", settings))
    assert weights_of("back").keys() == weights_of().keys()


def test_the_routers_bias_and_function_matter():
    write_model("Lfm2Moe", "llama-bpe", MOE, save_original_format=False)
    edit_weights({"model.layers.1.feed_forward.expert_bias": np.linspace(-1, 1, 6, dtype="f4")})
    model = load("hf")
    assert_there_and_back(model)
    assert_matters(
        model,
        setting("blk.1.exp_probs_b.bias", 0),
        setting("lfm2moe.expert_gating_func", 1),
        swapping_gate_and_up(1),
        swapping_gate_and_up(0, ".weight"),
    )


def test_the_dense_models_convolution_and_mlp_matter():
    model = write_model("Lfm2", "llama-bpe", DENSE)
    run("convert", "hf", "model.gguf")
    assert_matters(model, transposing("blk.0.shortconv.conv.weight"), swapping_gate_and_up(0, ".weight"))


def test_a_router_without_a_bias_gets_zeros():
    model = write_model("Lfm2Moe", "llama-bpe", MOE | {"use_expert_bias": False})
    run("convert", "hf", "model.gguf")
    converters = {"attention.key_length": None, "attention.value_length": None, "rope.dimension_count": None}
    converters["attention.layer_norm_epsilon"] = 1e-5
    assert_runs_and_comes_back(model, rewritten(converters))


def test_ollamas_file_comes_back():
    model = write_model("Lfm2", "llama-bpe", DENSE)
    run("convert", "hf", "model.gguf")
    renamed = {"token_embd_norm.weight": None, "output_norm.weight": arrays_of()["token_embd_norm.weight"]}
    assert_comes_back(rewritten({"feed_forward_length": 96}, renamed), *assert_runs_as(model, "model.gguf"))


def test_the_first_released_config_gives_the_same_keys():
    write_model("Lfm2", "llama-bpe", DENSE)
    run("convert", "hf", "model.gguf")
    edit_json(layer_types=None, full_attn_idxs=[1], intermediate_size=12288, block_ff_dim=96, rope_parameters=None)
    edit_json(tie_word_embeddings=False, tie_embedding=True, architectures=["LFM2ForCausalLM"], block_dim=64)
    assert run("convert", "hf", "older.gguf", "--quiet").stderr == ""
    assert hyperparameters("older.gguf") == hyperparameters("model.gguf")


@pytest.mark.parametrize("original", [True, False])
def test_the_text_model_of_lfm2_vl(original):
    vision = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    model = random_wrapper("Lfm2Vl", DENSE, vision_config=vision, image_token_id=607)
    save(model, "llama-bpe", save_original_format=original)
    assert "vision tower" in run("convert", "hf", "model.gguf").stderr
    assert_runs_and_comes_back(model, "model.gguf")


def test_quantizes_as_llama_cpp():
    sizes = {"hidden_size": 256, "intermediate_size": 256, "moe_intermediate_size": 256}
    write_model("Lfm2Moe", "llama-bpe", MOE | sizes)
    store_as(bfloat16)
    assert_quantizes_as_llama_cpp()


@pytest.mark.parametrize(
    "settings",
    [
        {"conv_bias": True},
        {"conv_L_cache": 1},
        {"norm_topk_prob": False},
        {"routed_scaling_factor": 2.5},
        {"head_dim": 8},
        {"is_causal": False},
    ],
    ids=str,
)
def test_what_llama_cpp_cannot_compute_is_refused(settings):
    write_model("Lfm2Moe", "llama-bpe", MOE | settings)
    assert next(iter(settings)).removeprefix("is_") in inexact_cause("hf", "model.gguf")


@pytest.mark.parametrize(("layers", "lacking"), [(None, "recurrent"), (["conv", "conv"], "attention")])
def test_a_model_with_one_kind_of_layer_is_refused(layers, lacking):
    write_model("Lfm2", "llama-bpe", {"layer_types": layers})
    assert f"no {lacking} layer" in inexact_cause("hf", "model.gguf")


def test_what_transformers_cannot_compute_is_refused():
    write_model("Lfm2", "llama-bpe", DENSE)
    run("convert", "hf", "model.gguf")
    assert "sliding_window" in inexact_cause(rewritten({"attention.sliding_window": 8}), "back/")
    edit_json(block_multiple_of=0)
    assert "block_multiple_of" in error_of("convert", "hf", "wrong.gguf")
