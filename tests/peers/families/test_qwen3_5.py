"""Qwen3.5, dense and MoE."""

import re
from pathlib import Path

import numpy as np
import pytest
import torch
from ml_dtypes import bfloat16

from judges.arrays import assert_identical
from judges.folders import edit_json, inexact_cause, read_json, weights_of
from judges.gguf_changes import adding, setting, swapping_gate_and_up, without_exp
from judges.gguf_files import read_tensors
from judges.mtp_layers import add_qwen_mtp, qwen_gguf_block
from judges.programs import convert, error_of, run
from judges.qwen_models import EXPERTS, HYBRID, OTHER_HYBRID, SHARED_EXPERT
from judges.refusals import error_with, inexact_cause_with
from judges.released_forms import assert_reads_fp8, count_planned_tensors, store_as
from judges.rewritten_ggufs import arrays_of, rewritten, with_fused_experts
from judges.tiny_models import (
    YARN,
    assert_comes_back,
    assert_matters,
    assert_quantizes_as_llama_cpp,
    assert_quantizes_with_imatrix_as_llama_cpp,
    assert_runs_and_comes_back,
    assert_runs_as,
    assert_runs_otherwise,
    assert_there_and_back,
    hyperparameters,
    load,
    random_wrapper,
    save,
    write_model,
)

FAMILIES = {"dense": ("Qwen3_5", HYBRID), "moe": ("Qwen3_5Moe", HYBRID | EXPERTS | SHARED_EXPERT)}
ROPE = {"rope_type": "default", "rope_theta": 10000000, "partial_rotary_factor": 0.25}
ROPE |= {"mrope_interleaved": True, "mrope_section": [11, 11, 10]}
# The released configs have these keys, which transformers ignores.
RELEASED = {"attn_output_gate": True, "output_gate_type": "swish", "mamba_ssm_dtype": "float32", "mlp_only_layers": []}
RELEASED |= {"mtp_num_hidden_layers": 1, "mtp_use_dedicated_embeddings": False, "full_attention_interval": 4}
OTHER = OTHER_HYBRID | {"rope_parameters": ROPE | YARN | {"rope_theta": 1e4, "partial_rotary_factor": 0.5}}
LAYER = "model.language_model.layers.0.linear_attn"


def write(kind="dense", changes=(), **saving):
    family, settings = FAMILIES[kind]
    return write_model(family, "qwen2", settings | dict(changes), **saving)


def write_multimodal(kind, changes=(), **saving):
    family, settings = FAMILIES[kind]
    text = settings | RELEASED | dict(changes)
    vision = {"depth": 1, "hidden_size": 16, "intermediate_size": 16, "num_heads": 2, "num_position_embeddings": 4}
    is_tied = text.get("tie_word_embeddings", False)
    model = random_wrapper(family, text, vision_config=vision, tie_word_embeddings=is_tied)
    save(model, "qwen2", **saving)
    return model


@pytest.mark.parametrize("changes", [{}, OTHER], ids=["grouped", "other"])
@pytest.mark.parametrize("kind", FAMILIES)
def test_there_and_back(kind, changes):
    assert_there_and_back(write(kind, changes))


@pytest.mark.parametrize("interval", [1, 3])
def test_layers_of_one_kind_are_refused(interval):
    write(changes={"num_hidden_layers": 2, "full_attention_interval": interval})
    assert "llama.cpp aborts unless" in inexact_cause("hf", "model.gguf")


@pytest.mark.parametrize(("kind", "is_tied", "original"), [("dense", True, True), ("moe", False, False)])
def test_the_released_form(kind, is_tied, original):
    changes = {"head_dim": 256, "rope_parameters": ROPE, "tie_word_embeddings": is_tied}
    model = write_multimodal(kind, changes, save_original_format=original)
    assert "not the vision tower" in run("convert", "hf", "model.gguf").stderr
    architecture = "qwen35" if kind == "dense" else "qwen35moe"
    assert hyperparameters("model.gguf")[f"{architecture}.rope.dimension_sections"] == [11, 11, 10, 0]
    assert_runs_and_comes_back(model, "model.gguf")
    assert weights_of("back").keys() == {name for name in weights_of("hf") if ".visual." not in name}
    assert read_json("back/config.json")["rope_parameters"] == ROPE


def test_each_transform_matters():
    model = write_multimodal("dense")
    convert("hf", Path("model.gguf"))
    folder = weights_of()
    unordered = {"attn_qkv": "in_proj_qkv", "attn_gate": "in_proj_z", "ssm_alpha": "in_proj_a", "ssm_beta": "in_proj_b"}
    unordered |= {"ssm_conv1d": "conv1d", "ssm_out": "out_proj"}
    undone = {f"blk.0.{own}.weight": folder[f"{LAYER}.{name}.weight"].squeeze() for own, name in unordered.items()}
    undone |= {"blk.0.ssm_dt.bias": folder[f"{LAYER}.dt_bias"], "blk.0.ssm_a": -np.exp(folder[f"{LAYER}.A_log"])}
    offsets = {"blk.0.attn_norm.weight": -1, "blk.3.attn_q_norm.weight": -1, "blk.0.ssm_norm.weight": 1}
    changes = [setting(name, array) for name, array in undone.items()]
    assert_matters(model, *changes, *(adding(name, offset) for name, offset in offsets.items()), without_exp(0))


def test_the_experts_transforms_matter():
    model = write("moe")
    convert("hf", Path("model.gguf"))
    norm, gate = adding("blk.0.post_attention_norm.weight", -1), setting("blk.0.ffn_gate_inp_shexp.weight", 0.01)
    assert_matters(model, swapping_gate_and_up(0), norm, gate, without_exp(0))


def test_sections_with_which_llama_cpp_would_not_rotate_every_pair():
    model = write(changes={"rope_parameters": ROPE | {"rope_theta": 100, "mrope_section": [4, 0, 0]}})
    assert_runs_as(model, convert("hf", Path("model.gguf")))
    uneven = rewritten({"rope.dimension_sections": [4, 0, 0, 0]})
    assert_runs_otherwise(model, uneven)
    assert "rope.dimension_sections" in inexact_cause(uneven, "back/")


@pytest.mark.parametrize("kind", FAMILIES)
def test_the_mtp_layer_comes_back_from_upstreams_gguf(kind):
    model = write(kind)
    convert("hf", Path("model.gguf"))
    mtp = add_qwen_mtp()
    block = qwen_gguf_block(mtp, 4)
    keys = {"block_count": 5, "nextn_predict_layers": 1, "vocab_size": None}
    other = rewritten(keys, with_fused_experts(arrays_of() | block) if kind == "moe" else block)
    assert_runs_and_comes_back(model, other)
    back = weights_of("back")
    plain = {name: array for name, array in mtp.items() if ".experts." not in name}
    assert_identical({name: back[name] for name in plain}, plain)
    again = arrays_of(convert("back", Path("again.gguf")))  # This covers the experts, whichever layout they have.
    assert_identical({name: again[name] for name in block}, block)
    assert read_json("back/config.json")["mtp_num_hidden_layers"] == 1
    own_head = {"blk.4.nextn.shared_head_head.weight": np.ones((608, 64), "f4")}
    other = rewritten(keys, block | own_head)
    assert "multi-token prediction are left out" in run("convert", other, "without/").stderr
    assert not any("mtp" in name for name in [*weights_of("without"), *read_json("without/config.json")])


@pytest.mark.parametrize("kind", FAMILIES)
def test_the_mtp_layer_is_written_as_upstream_writes_it(kind):
    model = write(kind, RELEASED)
    convert("hf", Path("model.gguf"))
    block = qwen_gguf_block(add_qwen_mtp(), 4)
    upstreams = rewritten({"block_count": 5, "nextn_predict_layers": 1}, block)
    assert_there_and_back(model)
    assert read_tensors("model.gguf") == read_tensors(upstreams)
    assert hyperparameters("model.gguf") == hyperparameters(upstreams)
    edit_json(mtp_use_dedicated_embeddings=True)
    assert "multi-token prediction are left out" in run("convert", "hf", "without.gguf").stderr


def test_ollamas_gguf():
    model = write("moe")
    tokens, expected = assert_runs_as(model, convert("hf", Path("model.gguf")))
    keys = {"attention.head_count_kv": [0, 0, 0, 2], "rope.dimension_sections": [2, 1, 1], "feed_forward_length": 0}
    keys |= {"ssm.v_head_reordered": True, "rope.mrope_interleaved": True, "vision.block_count": 1}
    others = dict.fromkeys(["v.blk.0.attn_q.weight", "mtp.fc.weight"], np.ones((8, 8), "f4"))
    for name, array in arrays_of().items():
        if name.endswith("ssm_dt.bias"):
            others |= {name: None, name.removesuffix(".bias"): array}
    assert_comes_back(rewritten(keys, others), tokens, expected)
    assert "v_head_reordered" in inexact_cause(rewritten(keys | {"ssm.v_head_reordered": False}, others), "other/")


def test_a_fine_tune_whose_config_names_an_mtp_layer_that_it_lacks():
    model = write(changes=RELEASED)
    assert run("convert", "hf", "model.gguf", "--quiet").stderr == ""
    assert_runs_as(model, "model.gguf")


def test_irregular_layers_are_refused_but_come_back_from_a_newer_gguf():
    layers = write().model.layers
    convert("hf", Path("model.gguf"))
    arrays = arrays_of()
    moved = {re.sub(r"(?<=^blk\.)\d", lambda n: str((int(n[0]) + 1) % 4), name): a for name, a in arrays.items()}
    other = rewritten({"attention.recurrent_layers": [False, True, True, True]}, dict.fromkeys(arrays) | moved)
    run("convert", other, "back/")
    back = load("back")
    assert back.config.layer_types == ["full_attention"] + ["linear_attention"] * 3
    for i, layer in enumerate(back.model.layers):
        torch.testing.assert_close(layer.state_dict(), layers[i - 1].state_dict())
    assert "cannot hold the config's layer_types" in error_of("convert", "back", "again.gguf")


@pytest.mark.parametrize("kind", FAMILIES)
def test_fp8(kind):
    write_multimodal(kind)
    assert_reads_fp8(r"language_model.*_(proj|qkv|z)\.weight$", block=32)


@pytest.mark.parametrize("kind", FAMILIES)
def test_quantizing(kind):
    sizes = {"hidden_size": 256, "intermediate_size": 256, "head_dim": 64, "moe_intermediate_size": 256}
    sizes |= {"num_experts": 3, "linear_key_head_dim": 64, "linear_value_head_dim": 64, "linear_num_value_heads": 4}
    write(kind, sizes | {"num_hidden_layers": 8} if kind == "dense" else sizes)
    add_qwen_mtp()
    edit_json(mtp_num_hidden_layers=1)
    store_as(bfloat16)
    assert_quantizes_as_llama_cpp()
    assert_quantizes_with_imatrix_as_llama_cpp()


def test_bad_configs_and_ggufs():
    write()
    convert("hf", Path("model.gguf"))
    for key, value in {"output_gate_type": "sigmoid", "hidden_act": "gelu"}.items():
        assert key in inexact_cause_with({"output_gate_type": "swish", key: value})
    assert "no multiple of its 4 key heads" in error_with({"linear_num_key_heads": 4})
    bad = {"full_attention_interval": 0, "nextn_predict_layers": 4, "ssm.inner_size": 7, "ssm.group_count": 0}
    for key, value in (bad | {"rope.dimension_sections": [1, -1, 1, 0], "attention.recurrent_layers": [1]}).items():
        assert key in error_of("convert", rewritten({key: value}), "back/")


@pytest.mark.parametrize(("kind", "tensors"), [("dense", 851), ("moe", 733)])
def test_the_configs_of_qwen3_6_27b_and_35b_a3b(kind, tensors):
    """transformers' defaults have the releases' other values."""
    family = FAMILIES[kind][0]
    model_type = "qwen3_5" if kind == "dense" else "qwen3_5_moe"
    text = RELEASED | {"model_type": f"{model_type}_text", "max_position_embeddings": 262144, "rope_parameters": ROPE}
    if kind == "dense":
        text |= {"hidden_size": 5120, "intermediate_size": 17408, "num_hidden_layers": 64}
        text |= {"num_attention_heads": 24, "linear_num_value_heads": 48}
    config = {"architectures": [f"{family}ForConditionalGeneration"], "model_type": model_type, "text_config": text}
    assert count_planned_tensors(config) == tensors
