"""SmolLM3."""

from pathlib import Path

import pytest
from ml_dtypes import bfloat16

from judges.folders import edit_json, inexact_cause, read_json
from judges.gguf_changes import unpairing
from judges.programs import convert, error_of, run
from judges.released_forms import store_as
from judges.rewritten_ggufs import rewritten
from judges.tiny_models import (
    assert_matters,
    assert_quantizes_as_llama_cpp,
    assert_runs_and_comes_back,
    assert_runs_as,
    assert_runs_otherwise,
    assert_there_and_back,
    load,
    write_model,
)

YARN = {"rope_type": "yarn", "factor": 2.0, "original_max_position_embeddings": 256}
MODELS = {
    "tied": {},
    "untied, with yarn": {"hidden_size": 48, "num_attention_heads": 3, "num_key_value_heads": 1, "head_dim": 32}
    | {"num_hidden_layers": 9, "tie_word_embeddings": False, "rope_scaling": YARN},
    "pruned, with the list of a deeper model": {"num_hidden_layers": 5, "no_rope_layers": [1, 1, 1, 0] * 9},
    "too shallow for its interval to matter": {"num_hidden_layers": 3, "no_rope_layer_interval": 6},
    "with a window that is switched off": {"sliding_window": 16},
}


def write_smollm3(**settings):
    usual = {"num_hidden_layers": 4, "pad_token_id": None, "bos_token_id": 595, "eos_token_id": 597}
    return write_model("SmolLM3", "llama-bpe", usual | settings)


@pytest.mark.parametrize("name", MODELS)
def test_there_and_back(name):
    assert_there_and_back(write_smollm3(**MODELS[name]))


def test_the_order_of_the_rows_matters():
    model = write_smollm3()
    convert("hf", Path("model.gguf"))
    assert_matters(model, unpairing("blk.0.attn_k.weight", 16))


def test_the_layers_without_rope_matter():
    model = write_smollm3(no_rope_layers=[1] * 4)
    assert "which layers have no RoPE" in inexact_cause("hf", "model.gguf")
    assert_runs_otherwise(model, "model.gguf")


def test_the_settings_of_the_released_model(monkeypatch):
    monkeypatch.setenv("LLAMA_ARG_CTX_SIZE", "256")
    write_smollm3(hidden_size=32, intermediate_size=32, num_hidden_layers=36)
    edit_json(rope_parameters=None, rope_theta=5e6, rope_scaling=None, max_position_embeddings=65536)
    edit_json(max_window_layers=28, pretraining_tp=2)
    assert_there_and_back(load("hf"))
    assert load("back").config.no_rope_layers == read_json("hf/config.json")["no_rope_layers"]


@pytest.mark.parametrize(
    "changes",
    [
        {"use_sliding_window": True, "layer_types": None},
        {"layer_types": ["sliding_attention", "full_attention"] * 2},
    ],
)
def test_a_window_becomes_the_context(changes):
    write_smollm3()
    edit_json(sliding_window=256, **changes)
    assert "the context is 256 tokens" in run("convert", "hf", "model.gguf").stderr
    assert_runs_as(load("hf"), "model.gguf")


def test_a_gguf_of_llama_cpps_converter():
    model = write_smollm3()
    convert("hf", Path("model.gguf"))
    keys = {"block_count": 4, "context_length": 512, "embedding_length": 64, "feed_forward_length": 96}
    keys |= {"attention.head_count": 4, "attention.head_count_kv": 2, "attention.layer_norm_rms_epsilon": 1e-6}
    assert_runs_and_comes_back(
        model,
        rewritten(keys | {"rope.freq_base": 2e6, "vocab_size": 608, "rope.dimension_count": 16}, keeps_keys=False),
    )


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"no_rope_layers": None, "no_rope_layer_interval": 2}, "which layers have no RoPE"),
        ({"attention_bias": True}, "attention_bias"),
        ({"mlp_bias": True}, "mlp_bias"),
        ({"rope_parameters": {"rope_type": "llama3"}}, "llama3"),
    ],
)
def test_a_variant_is_refused(changes, cause):
    write_smollm3()
    edit_json(**changes)
    assert cause in inexact_cause("hf", "model.gguf")


def test_a_bad_list_of_layers():
    write_smollm3()
    for layers in ([1, 1], [1, 1, 1, "x"], [], {}):
        edit_json(no_rope_layers=layers)
        assert "0 or 1, 4 times" in error_of("convert", "hf", "model.gguf")
    edit_json(no_rope_layers=None, no_rope_layer_interval=0)
    assert "no_rope_layer_interval" in error_of("convert", "hf", "model.gguf")


def test_quantizes_bf16_as_llama_cpp():
    write_smollm3(hidden_size=256, intermediate_size=256)
    store_as(bfloat16)
    assert_quantizes_as_llama_cpp()
