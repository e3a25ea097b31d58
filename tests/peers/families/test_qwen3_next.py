"""Qwen3-Next."""

from pathlib import Path

import numpy as np
import pytest

from judges.arrays import assert_identical
from judges.folders import edit_json, inexact_cause, weights_of
from judges.gguf_changes import setting
from judges.gguf_files import read_tensors
from judges.mtp_layers import add_qwen_mtp, qwen_gguf_block
from judges.programs import convert, run
from judges.qwen_models import EXPERTS, HYBRID, OTHER_HYBRID, SHARED_EXPERT
from judges.refusals import error_with, inexact_cause_with
from judges.released_forms import assert_reads_fp8, count_planned_tensors
from judges.rewritten_ggufs import arrays_of, rewritten, with_fused_experts
from judges.tiny_models import (
    YARN,
    assert_matters,
    assert_quantizes_as_llama_cpp,
    assert_runs_and_comes_back,
    assert_there_and_back,
    load,
    write_model,
)

OTHER = OTHER_HYBRID | {"partial_rotary_factor": 0.5, "rope_scaling": YARN, "num_experts": 9, "num_experts_per_tok": 4}


def write(changes=(), **saving):
    return write_model("Qwen3Next", "qwen2", EXPERTS | SHARED_EXPERT | HYBRID | dict(changes), **saving)


@pytest.mark.parametrize("changes", [{}, OTHER])
def test_there_and_back(changes):
    assert_there_and_back(write(changes))
    assert weights_of("back").keys() == weights_of("hf").keys()


def test_stacked_experts_and_the_released_dialect():
    write()
    expected = read_tensors(convert("hf", Path("expected.gguf")))
    write(save_original_format=False)
    edit_json(layer_types=None, full_attention_interval=4, rope_parameters=None, rope_scaling=None)
    edit_json(rope_theta=10000000, partial_rotary_factor=0.25, use_sliding_window=False)
    assert read_tensors(convert("hf", Path("model.gguf"))) == expected
    assert_runs_and_comes_back(load("hf"), "model.gguf")


def test_the_order_of_the_projections_matters():
    model = write()
    convert("hf", Path("model.gguf"))

    def keep_the_folders_order(file):
        qkv, gate = file["blk.0.attn_qkv.weight"], file["blk.0.attn_gate.weight"]
        qkv[:], gate[:] = np.split(weights_of()["model.layers.0.linear_attn.in_proj_qkvz.weight"], [len(qkv)])

    assert_matters(model, keep_the_folders_order, setting("qwen3next.rope.dimension_count", 32))


def test_an_early_gguf_and_one_with_fused_experts():
    model = write()
    convert("hf", Path("model.gguf"))
    tensors, weights = with_fused_experts(arrays_of()), weights_of()
    for i in range(3):
        tensors |= dict.fromkeys([f"blk.{i}.attn_qkv.weight", f"blk.{i}.attn_gate.weight"])
        tensors[f"blk.{i}.ssm_in.weight"] = weights[f"model.layers.{i}.linear_attn.in_proj_qkvz.weight"]
    assert_runs_and_comes_back(model, rewritten({"full_attention_interval": None}, tensors))


def test_the_mtp_layer_is_left_out_but_comes_back_from_a_newer_gguf():
    write()
    mtp = add_qwen_mtp()
    assert "multi-token prediction are left out" in run("convert", "hf", "model.gguf").stderr
    keys = {"block_count": 5, "nextn_predict_layers": 1}
    run("convert", rewritten(keys, qwen_gguf_block(mtp, 4)), "back/")
    assert_identical({name: array for name, array in weights_of("back").items() if name.startswith("mtp.")}, mtp)
    assert load("back").config.num_hidden_layers == 4


def test_fp8():
    write()
    assert_reads_fp8(r"(_proj|qkvz)\.weight$", block=32)


def test_quantizing():
    write({"hidden_size": 256, "head_dim": 64, "linear_num_value_heads": 16, "num_experts": 3})
    assert_quantizes_as_llama_cpp()


def test_what_llama_cpp_cannot_run_is_refused():
    write()
    assert "makes some layers dense" in error_with({"mlp_only_layers": [0]})
    assert "norm_topk_prob" in inexact_cause_with({"norm_topk_prob": False})
    write({"linear_value_head_dim": 8})
    assert "linear_value_head_dim" in inexact_cause("hf", "unequal.gguf")


def test_the_config_of_qwen3_next_80b():
    """transformers' defaults have the release's other values."""
    config = {"architectures": ["Qwen3NextForCausalLM"], "model_type": "qwen3_next", "full_attention_interval": 4}
    config |= {
        "intermediate_size": 5120,
        "max_position_embeddings": 262144,
        "mlp_only_layers": [],
        "rope_scaling": None,
    }
    assert count_planned_tensors(config | {"rope_theta": 10000000, "use_sliding_window": False}) == 843
