"""Phi-3, Phi-3.5, Phi-4 and Phi-4-mini."""

from pathlib import Path

import numpy as np
import pytest
from ml_dtypes import bfloat16

from judges import llama_cpp
from judges.folders import edit_json, inexact_cause, read_json
from judges.gguf_changes import setting
from judges.programs import convert, error_of, run
from judges.released_forms import store_as
from judges.rewritten_ggufs import arrays_of, rewritten
from judges.tiny_models import (
    PROMPT,
    assert_comes_back,
    assert_matters,
    assert_quantizes_as_llama_cpp,
    assert_runs_and_comes_back,
    assert_runs_as,
    assert_there_and_back,
    hyperparameters,
    load,
    logits,
    write_model,
)


def longrope(count, original=32, **more):
    factors = {"short_factor": [1 + i / 4 for i in range(count)], "long_factor": [1.5 + 3 * i for i in range(count)]}
    return {"original_max_position_embeddings": original, "rope_scaling": {"type": "longrope"} | factors | more}


MODELS = {
    "phi-4": ("gpt-4o", {"hidden_size": 80, "num_attention_heads": 8, "rope_theta": 2.5e5}),
    "phi-3.5": ("llama.model", {"num_key_value_heads": 4, "sliding_window": 1024} | longrope(8)),
    "phi-4-mini": (
        "gpt-4o",
        {"hidden_size": 96, "num_attention_heads": 3, "num_key_value_heads": 1, "num_hidden_layers": 3}
        | {"partial_rotary_factor": 0.75, "tie_word_embeddings": True}
        | longrope(12),
    ),
    "a stated factor": ("gpt-4o", longrope(8, factor=3.0)),
    "a stated attention factor": ("gpt-4o", longrope(8, attention_factor=0.8)),
}
UPSTREAM_KEYS = {"context_length": 512, "rope.scaling.original_context_length": 32, "embedding_length": 64}
UPSTREAM_KEYS |= {"feed_forward_length": 96, "block_count": 2, "attention.head_count": 4, "attention.head_count_kv": 2}
UPSTREAM_KEYS |= {"attention.layer_norm_rms_epsilon": 1e-5, "rope.dimension_count": 16, "rope.freq_base": 1e4}
UPSTREAM_KEYS |= {"attention.sliding_window": 0}


def write_phi3(tokenizer="gpt-4o", settings=None):
    return write_model("Phi3", tokenizer, {"pad_token_id": None, "eos_token_id": 2} | (settings or {}))


@pytest.mark.parametrize("name", MODELS)
def test_there_and_back(name):
    assert_there_and_back(write_phi3(*MODELS[name]))


@pytest.mark.parametrize("name", ["rope_factors_long.weight", "phi3.rope.scaling.attn_factor"])
def test_longrope_matters(name):
    model = write_phi3(*MODELS["phi-4-mini"])
    convert("hf", Path("model.gguf"))
    assert_matters(model, setting(name, 1))


def test_the_partial_rotation_matters():
    model = write_phi3(settings={"partial_rotary_factor": 0.5})
    assert_runs_as(model, convert("hf", Path("model.gguf")))
    assert_matters(model, setting("phi3.rope.dimension_count", 16))


def test_a_short_text_gets_the_short_factors_only_in_a_short_context(monkeypatch):
    model = write_phi3(settings=longrope(8, original=256))
    monkeypatch.setenv("LLAMA_ARG_CTX_SIZE", "256")
    tokens, expected = assert_runs_as(model, convert("hf", Path("model.gguf")))
    assert_comes_back("model.gguf", tokens, expected)
    assert_matters(model, setting("rope_factors_short.weight", 1))

    monkeypatch.setenv("LLAMA_ARG_CTX_SIZE", "512")
    assert np.abs(llama_cpp.last_logits("model.gguf", PROMPT)[1] - expected).max() > 0.1
    scaling = longrope(8)["rope_scaling"]
    edit_json(rope_parameters=None, rope_scaling=scaling | {"short_factor": scaling["long_factor"]})
    assert_runs_as(load("hf"), "model.gguf")


@pytest.mark.parametrize("kind", ["longrope", "su", "yarn"])
def test_the_settings_of_the_released_phi_4_mini(kind):
    write_phi3(settings={"hidden_size": 384, "num_attention_heads": 3, "num_key_value_heads": 1})
    config = read_json("hf/config.json")
    del config["rope_parameters"]
    Path("hf/config.json").unlink()
    remote = {"AutoConfig": "configuration_phi3.Phi3Config", "AutoModelForCausalLM": "modeling_phi3.Phi3ForCausalLM"}
    config |= {"auto_map": remote | {"AutoTokenizer": "Xenova/gpt-4o"}, "full_attn_mod": 1, "interpolate_factor": 1}
    config |= {"attention_bias": False, "mlp_bias": False, "lm_head_bias": False, "partial_rotary_factor": 0.75}
    config |= {"max_position_embeddings": 131072, "sliding_window": 262144, "rope_theta": 10000.0}
    config |= longrope(48, 4096, type=kind)
    edit_json(**config)
    assert run("convert", "hf", "model.gguf", "--quiet").stderr == ""
    keys = hyperparameters("model.gguf")
    attention_factor = load("hf").model.rotary_emb.attention_scaling
    assert keys["phi3.rope.scaling.attn_factor"] == pytest.approx(attention_factor)
    assert (keys["phi3.context_length"], keys["phi3.rope.dimension_count"]) == (131072, 96)
    run("convert", "model.gguf", "back/")
    back = read_json("back/config.json")
    assert back["rope_scaling"] == config["rope_scaling"] | {"type": "longrope"}
    for key in ("original_max_position_embeddings", "sliding_window", "partial_rotary_factor"):
        assert back[key] == config[key]


def test_a_window_becomes_the_context():
    model = write_phi3(settings={"sliding_window": 255} | longrope(8))
    assert "the context is 255 tokens" in run("convert", "hf", "model.gguf").stderr
    tokens, expected = assert_runs_as(model, "model.gguf")
    assert_comes_back("model.gguf", tokens, expected)
    longer = tokens * 4
    assert np.abs(logits(load("back"), longer) - logits(model, longer)).max() < 0.001


def test_a_gguf_of_llama_cpps_converter():
    model = write_phi3(settings=longrope(8))
    convert("hf", Path("model.gguf"))
    theirs = rewritten(
        UPSTREAM_KEYS | {"rope.scaling.attn_factor": (1 + 4 / 5) ** 0.5, "attention.sliding_window": 16},
        keeps_keys=False,
    )
    assert_runs_and_comes_back(model, theirs)
    assert "llama.cpp ignores the GGUF's 16" in run("convert", theirs, "again/").stderr


def test_a_gguf_with_three_projections_and_one_list_of_factors():
    write_phi3(settings=longrope(8))
    tensors = {"rope_factors_long.weight": None}
    for i in range(2):
        parts = np.split(arrays_of(convert("hf", Path(f"{i}.gguf")))[f"blk.{i}.attn_qkv.weight"], [64, 96])
        tensors |= {f"blk.{i}.attn_{name}.weight": part for name, part in zip("qkv", parts, strict=True)}
        tensors[f"blk.{i}.attn_qkv.weight"] = None
    theirs = rewritten(UPSTREAM_KEYS | {"rope.scaling.type": "longrope"}, tensors, "0.gguf", keeps_keys=False)
    run("convert", theirs, "back/")
    assert_runs_as(load("back"), theirs)


def test_a_bad_gguf_is_refused():
    write_phi3(settings=longrope(8))
    convert("hf", Path("model.gguf"))
    assert "no linear or YaRN" in inexact_cause(
        rewritten(UPSTREAM_KEYS | {"rope.scaling.factor": 2.0}, keeps_keys=False), "linear/"
    )
    for keys, tensors, message in [
        ({"rope.scaling.attn_factor": float("nan")}, {}, "attn_factor"),
        ({"rope.scaling.original_context_length": 0}, {}, "original_context_length"),
        ({}, {"rope_factors_long.weight": np.zeros(8, "f4")}, "not above 0"),
        ({}, {"rope_factors_short.weight": np.ones(9, "f4")}, "shape"),
    ]:
        assert message in error_of("convert", rewritten(UPSTREAM_KEYS | keys, tensors, keeps_keys=False), "back/")


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"hidden_act": "gelu"}, "hidden_act"),
        ({"rope_parameters": {"rope_type": "linear", "factor": 2}}, "no RoPE scaling"),
        ({"rope_parameters": {"rope_theta": 500}} | longrope(8), "rope_scaling beside rope_parameters"),
        ({"auto_map": {"AutoModelForCausalLM": "modeling_phi3_v.Phi3VForCausalLM"}}, "own code"),
    ],
)
def test_a_variant_is_refused(changes, cause):
    write_phi3()
    edit_json(**changes)
    assert cause in inexact_cause("hf", "model.gguf")


def test_heads_that_do_not_fill_the_hidden_size_are_refused():
    write_phi3(settings={"head_dim": 32})
    assert "head_dim" in inexact_cause("hf", "model.gguf")


def test_bad_longrope_settings():
    write_phi3()
    for settings, key in [
        (longrope(7), "long_factor"),
        (longrope(8, short_factor=None), "short_factor"),
        (longrope(8, short_factor=[0] * 8), "short_factor"),
        (longrope(8, long_factor=["x"] * 8), "long_factor"),
        (longrope(8, attention_factor=-1), "attention_factor"),
        (longrope(8, original=1), "attention_factor"),
        (longrope(8, original=0), "original_max_position_embeddings"),
    ]:
        edit_json(**settings)
        assert key in error_of("convert", "hf", "model.gguf")


def test_quantizes_bf16_as_llama_cpp():
    settings = {"hidden_size": 256, "intermediate_size": 256, "num_attention_heads": 8} | longrope(16)
    write_phi3(settings=settings)
    store_as(bfloat16)
    assert_quantizes_as_llama_cpp()
