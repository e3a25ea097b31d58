"""The dense GLM-4, in both of transformers' families."""

from pathlib import Path

import pytest
from ml_dtypes import bfloat16

from judges.folders import edit_json, inexact_cause, read_json
from judges.gguf_changes import setting
from judges.programs import convert
from judges.released_forms import store_as
from judges.rewritten_ggufs import arrays_of, rewritten, with_fused_qkv
from judges.tiny_models import (
    YARN,
    assert_matters,
    assert_quantizes_as_llama_cpp,
    assert_runs_and_comes_back,
    assert_there_and_back,
    load,
    write_model,
)

OTHER_SHAPE = {"hidden_size": 72, "num_attention_heads": 3, "num_key_value_heads": 1, "num_hidden_layers": 3}
OTHER_SHAPE |= {"attention_bias": False, "tie_word_embeddings": True}
MODELS = {
    "glm-4-0414": ("Glm4", {}),
    "glm-z1, with yarn and wide heads": ("Glm4", OTHER_SHAPE | {"head_dim": 48, "rope_scaling": YARN}),
    "glm-4": ("Glm", {}),
    "glm-edge": ("Glm", OTHER_SHAPE | {"head_dim": 24, "partial_rotary_factor": 1.0, "rope_theta": 500.0}),
}
UPSTREAM_KEYS = {"block_count": 2, "context_length": 512, "embedding_length": 64, "feed_forward_length": 96}
UPSTREAM_KEYS |= {"attention.head_count": 4, "attention.head_count_kv": 2, "rope.dimension_count": 8}
UPSTREAM_KEYS |= {"attention.layer_norm_rms_epsilon": 1.5625e-7, "rope.freq_base": 1e4}


def write_glm(family, settings):
    usual = {"head_dim": 16, "pad_token_id": None, "eos_token_id": 597}
    return write_model(family, "llama-bpe", usual | settings)


@pytest.mark.parametrize("name", MODELS)
def test_there_and_back(name):
    assert_there_and_back(write_glm(*MODELS[name]))


@pytest.mark.parametrize(
    ("family", "name", "value"),
    [
        ("Glm4", "glm4.rope.dimension_count", 16),
        ("Glm4", "blk.0.post_attention_norm.weight", 1),
        ("Glm4", "blk.0.post_ffw_norm.weight", 1),
        ("Glm", "chatglm.rope.dimension_count", 16),
        ("Glm", "blk.0.attn_q.bias", 0),
    ],
)
def test_a_setting_matters(family, name, value):
    model = write_glm(family, {})
    convert("hf", Path("model.gguf"))
    assert_matters(model, setting(name, value))


@pytest.mark.parametrize("family", ["Glm4", "Glm"])
def test_a_released_config_that_leaves_keys_to_their_defaults(family):
    write_glm(family, {"hidden_size": 256, "num_attention_heads": 2, "head_dim": 128})
    config = read_json("hf/config.json")
    for key in ("rope_parameters", "partial_rotary_factor", "head_dim", "attention_bias", "num_key_value_heads"):
        config.pop(key, None)
    Path("hf/config.json").unlink()
    edit_json(**config, rope_theta=10000.0)
    assert_there_and_back(load("hf"))


@pytest.mark.parametrize("family", ["Glm4", "Glm"])
def test_a_gguf_of_llama_cpps_converter(family):
    model = write_glm(family, {})
    convert("hf", Path("model.gguf"))
    assert_runs_and_comes_back(model, rewritten(UPSTREAM_KEYS, keeps_keys=False))


def test_a_gguf_of_chatglm_has_one_projection():
    model = write_glm("Glm", {})
    tensors = with_fused_qkv(arrays_of(convert("hf", Path("model.gguf"))))
    assert "blk.1.attn_qkv.bias" in tensors
    assert_runs_and_comes_back(model, rewritten(UPSTREAM_KEYS, tensors, keeps_keys=False))


def test_the_gguf_of_a_model_that_sees_is_refused():
    write_glm("Glm4", {})
    convert("hf", Path("model.gguf"))
    theirs = rewritten(UPSTREAM_KEYS | {"rope.dimension_sections": [2, 1, 1, 0]}, keeps_keys=False)
    assert "dimension_sections" in inexact_cause(theirs, "back/")


@pytest.mark.parametrize(
    ("family", "settings", "cause"),
    [
        ("Glm4", {"hidden_act": "gelu"}, "hidden_act"),
        ("Glm4", {"rope_scaling": {"rope_type": "dynamic", "factor": 2.0}}, "dynamic"),
        ("Glm", {"head_dim": 32}, "head_dim"),
    ],
)
def test_a_variant_is_refused(family, settings, cause):
    write_glm(family, settings)
    assert cause in inexact_cause("hf", "model.gguf")


@pytest.mark.parametrize("family", ["Glm4", "Glm"])
def test_quantizes_bf16_as_llama_cpp(family):
    settings = {"hidden_size": 256, "intermediate_size": 288, "head_dim": 64}  # As in GLM-4-9B, ffn_down falls back.
    write_glm(family, settings)
    store_as(bfloat16)
    assert_quantizes_as_llama_cpp()
