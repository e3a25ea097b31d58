"""Qwen2-MoE and Qwen3-MoE."""

from pathlib import Path

import pytest
from ml_dtypes import bfloat16

from judges.folders import edit_json, read_json, weights_of
from judges.gguf_changes import setting, swapping_gate_and_up
from judges.gguf_files import read_tensors
from judges.programs import convert, error_of, run
from judges.qwen_models import EXPERTS, SHARED_EXPERT
from judges.refusals import error_with, inexact_cause_with
from judges.released_forms import assert_reads_fp8, count_planned_tensors, store_as
from judges.rewritten_ggufs import rewritten
from judges.tiny_models import (
    YARN,
    assert_matters,
    assert_quantizes_as_llama_cpp,
    assert_quantizes_with_imatrix_as_llama_cpp,
    assert_runs_and_comes_back,
    assert_there_and_back,
    hyperparameters,
    write_model,
)

QWEN2 = EXPERTS | SHARED_EXPERT
QWEN3 = EXPERTS | {"norm_topk_prob": True, "head_dim": 32}
OTHER = {"num_hidden_layers": 3, "num_attention_heads": 8, "num_key_value_heads": 1, "tie_word_embeddings": True}
OTHER |= {"num_experts": 11, "num_experts_per_tok": 5, "moe_intermediate_size": 64, "rope_scaling": YARN}
MODELS = {
    "qwen2": ("Qwen2Moe", QWEN2),
    "other qwen2": ("Qwen2Moe", QWEN2 | OTHER | {"qkv_bias": False}),
    "qwen3": ("Qwen3Moe", QWEN3),
    "other qwen3": ("Qwen3Moe", OTHER | {"norm_topk_prob": True, "rope_theta": 1e6}),
    "qwen3 that uses all experts": ("Qwen3Moe", QWEN3 | {"num_experts_per_tok": 6, "norm_topk_prob": False}),
}


def write(name, changes=(), **saving):
    family, settings = MODELS[name]
    return write_model(family, "qwen2", settings | dict(changes), **saving)


@pytest.mark.parametrize("name", MODELS)
def test_there_and_back(name):
    assert_there_and_back(write(name))
    assert "model.layers.1.mlp.experts.5.up_proj.weight" in weights_of("back")
    assert read_json("back/config.json")["num_experts"] == MODELS[name][1]["num_experts"]


def test_stacked_experts_and_their_order():
    model = write("qwen3")
    write("qwen3", folder=Path("stacked"), save_original_format=False)
    assert "model.layers.0.mlp.experts.gate_up_proj" in weights_of("stacked")
    assert read_tensors(convert("stacked", Path("model.gguf"))) == read_tensors(convert("hf", Path("single.gguf")))
    assert_matters(model, swapping_gate_and_up(0), setting("qwen3moe.expert_used_count", 3))


def test_the_shared_experts_gate_matters():
    model = write("qwen2")
    convert("hf", Path("model.gguf"))
    assert_matters(model, setting("blk.0.ffn_gate_inp_shexp.weight", 0.01))


def test_an_early_gguf_without_the_experts_sizes():
    model = write("qwen2", {"shared_expert_intermediate_size": 96})
    convert("hf", Path("model.gguf"))
    absent = ["expert_feed_forward_length", "expert_shared_feed_forward_length", "vocab_size", "rope.dimension_count"]
    assert_runs_and_comes_back(model, rewritten(dict.fromkeys([*absent, "attention.key_length"])))


def test_upstreams_gguf_of_qwen3_coder():
    model = write("qwen3")
    convert("hf", Path("model.gguf"))
    keys = {"expert_shared_feed_forward_length": 0, "vocab_size": None, "rope.dimension_count": None}
    assert_runs_and_comes_back(model, rewritten(keys))


def test_fp8():
    write("qwen3")
    assert_reads_fp8(r"_proj\.weight$", block=16)


@pytest.mark.parametrize(("name", "experts"), [("qwen3", 8), ("qwen2", 5)])
def test_quantizing(name, experts):
    sizes = {"hidden_size": 256, "head_dim": 64, "moe_intermediate_size": 256, "shared_expert_intermediate_size": 256}
    write(name, sizes | {"num_experts": experts})
    store_as(bfloat16)
    assert_quantizes_as_llama_cpp()
    assert_quantizes_with_imatrix_as_llama_cpp()


@pytest.mark.parametrize("name", ["qwen2", "qwen3"])
def test_what_llama_cpp_cannot_run_is_refused(name):
    write(name)
    for key, value in {"mlp_only_layers": [1], "decoder_sparse_step": 2}.items():
        assert f"{key} makes some layers dense" in error_with({key: value}, "--allow-inexact")
    for key, value in {"norm_topk_prob": name == "qwen2", "hidden_act": "gelu"}.items():
        assert key in inexact_cause_with({key: value})


def test_qwen3_with_biases_is_refused():
    write("qwen3", {"attention_bias": True})
    assert "no attention_bias" in error_of("convert", "hf", "model.gguf")


@pytest.mark.parametrize("name", ["qwen2", "qwen3"])
def test_a_sliding_window_shortens_the_context(name):
    write(name)
    edit_json(use_sliding_window=True, sliding_window=100, max_window_layers=2, layer_types=None)
    assert "the context is 100 tokens" in run("convert", "hf", "model.gguf").stderr
    assert hyperparameters("model.gguf")[f"{name}moe.context_length"] == 100


def test_the_config_of_qwen3_30b_a3b():
    config = {"architectures": ["Qwen3MoeForCausalLM"], "model_type": "qwen3_moe", "attention_bias": False}
    config |= {"decoder_sparse_step": 1, "head_dim": 128, "hidden_act": "silu", "hidden_size": 2048}
    config |= {"intermediate_size": 6144, "max_position_embeddings": 40960, "max_window_layers": 48}
    config |= {"mlp_only_layers": [], "moe_intermediate_size": 768, "norm_topk_prob": True, "num_attention_heads": 32}
    config |= {"num_experts": 128, "num_experts_per_tok": 8, "num_hidden_layers": 48, "num_key_value_heads": 4}
    config |= {"rms_norm_eps": 1e-6, "rope_scaling": None, "rope_theta": 1e6, "sliding_window": None}
    config |= {"tie_word_embeddings": False, "torch_dtype": "bfloat16", "use_sliding_window": False}
    assert count_planned_tensors(config | {"vocab_size": 151936}) == 579
