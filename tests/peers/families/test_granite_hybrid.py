"""Granite 4, and the Mamba-2 mixer."""

from pathlib import Path

import pytest
from ml_dtypes import bfloat16

from judges.folders import edit_json, inexact_cause, read_json, weights_of
from judges.gguf_changes import setting, swapping_gate_and_up, without_exp
from judges.gguf_files import read_keys
from judges.programs import error_of, run
from judges.released_forms import store_as
from judges.rewritten_ggufs import rewritten
from judges.tiny_models import (
    LLAMA3,
    assert_matters,
    assert_quantizes_as_llama_cpp,
    assert_runs_and_comes_back,
    assert_there_and_back,
    hyperparameters,
    write_model,
)

BASE = {"attention_multiplier": 0.4, "embedding_multiplier": 3, "residual_multiplier": 0.7, "logits_scaling": 0.6}
BASE |= {"mamba_n_heads": 8, "mamba_d_state": 16, "mamba_chunk_size": 32, "shared_intermediate_size": 48}
BASE |= {"position_embedding_type": "nope", "layer_types": ["mamba", "attention"], "num_local_experts": 4}
DENSE = {"num_local_experts": 0, "num_experts_per_tok": 0}
ROPE = {"position_embedding_type": "rope", "rope_theta": 1e3}
ATTENTION_ONLY = {"layer_types": ["attention"] * 2}
GROUPS = {"mamba_n_heads": 4, "mamba_n_groups": 2, "mamba_d_state": 32, "mamba_d_conv": 3, "attention_bias": True}
GROUPS |= {"num_hidden_layers": 4, "layer_types": ["mamba", "attention", "attention", "mamba"], "head_dim": 8}
MODELS = {
    "experts": ("granitehybrid", {"tie_word_embeddings": True}),
    "groups": ("granitehybrid", DENSE | GROUPS | ROPE | {"rope_scaling": LLAMA3}),
    "only-attention": ("granite", DENSE | ATTENTION_ONLY | ROPE | {"hidden_size": 48}),
    "only-attention-no-rope": ("granitemoe", ATTENTION_ONLY | {"position_embedding_type": None}),
}


def write_granite(settings, **saving):
    return write_model("GraniteMoeHybrid", "dbrx", BASE | settings, **saving)


@pytest.mark.parametrize("name", MODELS)
def test_there_and_back(name):
    architecture, settings = MODELS[name]
    assert_there_and_back(write_granite(settings))
    assert read_keys(Path("model.gguf"))["general.architecture"] == architecture
    assert weights_of("back").keys() == weights_of().keys()


def test_each_transform_matters():
    model = write_granite(DENSE | GROUPS, save_original_format=False)
    assert_there_and_back(model)
    assert_matters(
        model, without_exp(0), setting("granitehybrid.rope.scaling.finetuned", True), swapping_gate_and_up(0, ".weight")
    )


def test_a_convolution_without_a_bias_gets_zeros():
    model = write_granite({"mamba_conv_bias": False}, save_original_format=False)
    run("convert", "hf", "model.gguf")
    assert_runs_and_comes_back(model, "model.gguf")
    assert not weights_of("back")["model.layers.0.mamba.conv1d.bias"].any()
    run("diff", "hf", "model.gguf")


@pytest.mark.parametrize("settings", [{}, ATTENTION_ONLY | ROPE])
def test_a_gguf_of_llama_cpps_converter_comes_back(settings):
    model = write_granite(DENSE | settings | {"intermediate_size": 48})
    run("convert", "hf", "model.gguf")
    keys = {"expert_count": 0, "expert_used_count": 0, "expert_shared_feed_forward_length": 48}
    keys |= {"ssm.conv_kernel": 4, "ssm.state_size": 16, "ssm.group_count": 1, "ssm.inner_size": 128}
    keys |= {"ssm.time_step_rank": 8, "attention.key_length": None, "attention.value_length": None}
    keys |= {"attention.head_count_kv": [2, 2]} if settings else {"rope.freq_base": 1e4, "context_length": 2**20}
    assert_runs_and_comes_back(model, rewritten(keys))
    assert read_json("back/config.json")["model_type"] == "granitemoehybrid"


def test_transformers_4s_config_gives_the_same_keys():
    write_granite({})
    run("convert", "hf", "model.gguf")
    older = {"layer_types": ["mamba", "attention"], "rope_parameters": None, "rope_theta": 10000, "rope_scaling": None}
    edit_json(**older, time_step_limit=[0.0, float("inf")], mamba_d_head="auto", normalization_function="rmsnorm")
    run("convert", "hf", "older.gguf")
    assert hyperparameters("older.gguf") == hyperparameters("model.gguf")


def test_quantizes_as_llama_cpp():
    layers = {"num_hidden_layers": 4, "layer_types": ["mamba", "attention", "mamba", "attention"]}
    write_granite(layers | {"hidden_size": 256, "intermediate_size": 256, "shared_intermediate_size": 256})
    store_as(bfloat16)
    assert_quantizes_as_llama_cpp()


@pytest.mark.parametrize(
    "settings",
    [
        {"time_step_limit": [0.0, 0.5]},
        {"time_step_limit": [0.1, float("inf")]},
        {"mamba_proj_bias": True},
        {"mamba_expand": 1},
        {"mamba_d_state": 48},
        {"hidden_act": "gelu"},
    ],
    ids=str,
)
def test_what_llama_cpp_cannot_compute_is_refused(settings):
    write_granite(settings)
    assert next(iter(settings)) in inexact_cause("hf", "model.gguf")


def test_a_model_without_attention_is_refused():
    write_granite({"layer_types": None})
    assert "no attention layer" in inexact_cause("hf", "model.gguf")


def test_sizes_that_do_not_fit_are_errors():
    write_granite(GROUPS)
    run("convert", "hf", "model.gguf")
    for keys, cause in [
        ({"attention.head_count_kv": [0, 2, 4, 0]}, "differs between layers"),
        ({"attention.head_count_kv": [0, 2]}, "an item for each layer"),
        ({"ssm.group_count": 3}, "no multiple of its 3 groups"),
        ({"ssm.time_step_rank": 0}, "time_step_rank"),
        ({"ssm.inner_size": 2}, "mamba_d_head"),
        ({"ssm.inner_size": 100}, "mamba_expand"),
        ({"ssm.state_size": 2**31 - 1}, "has the shape"),
    ]:
        assert cause in error_of("convert", rewritten(keys), "back/")
    edit_json(mamba_d_head=16)
    assert "mamba_expand" in error_of("convert", "hf", "wrong.gguf")
    edit_json(layer_types=["mamba", "moe", "mamba", "mamba"])
    assert "layer_types" in error_of("convert", "hf", "wrong.gguf")
