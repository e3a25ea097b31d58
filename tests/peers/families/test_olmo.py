"""OLMo 2 and OLMo 3."""

from pathlib import Path

import pytest
from ml_dtypes import bfloat16

from judges.folders import edit_json, inexact_cause, read_json
from judges.gguf_changes import setting
from judges.programs import convert, run
from judges.released_forms import store_as
from judges.rewritten_ggufs import rewritten
from judges.tiny_models import (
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

SLIDING, FULL = "sliding_attention", "full_attention"
YARN = {"rope_type": "yarn", "factor": 8.0, "original_max_position_embeddings": 64}
OTHER_SHAPE = {"hidden_size": 72, "num_attention_heads": 3, "num_key_value_heads": 3, "tie_word_embeddings": True}
OLMO3 = {"num_hidden_layers": 5, "sliding_window": 16, "rope_scaling": YARN}


def nested(theta, sliding_theta=None, **full):
    sliding = {"rope_type": "default", "rope_theta": sliding_theta or theta}
    return {"rope_parameters": {SLIDING: sliding, FULL: {"rope_type": "default", "rope_theta": theta} | full}}


MODELS = {
    "olmo 2": ("Olmo2", {"rope_theta": 5e5}),
    "olmo 2, tied, with yarn": ("Olmo2", OTHER_SHAPE | {"rope_scaling": YARN}),
    "olmo 3": ("Olmo3", OLMO3),
    "olmo 3, alternating": (
        "Olmo3",
        OTHER_SHAPE
        | {"num_hidden_layers": 4, "sliding_window": 24, "layer_types": [SLIDING, FULL] * 2}
        | nested(2e3, **YARN, attention_factor=1.5),
    ),
    "olmo 3, none sliding": ("Olmo3", {"layer_types": [FULL] * 2} | nested(1e3, 77.0, rope_type="linear", factor=2.0)),
    "olmo 3, all sliding": ("Olmo3", {"sliding_window": 512} | nested(1e3, 77.0, **YARN)),
}
UPSTREAM_KEYS = {"block_count": 5, "context_length": 512, "embedding_length": 64, "feed_forward_length": 96}
UPSTREAM_KEYS |= {"attention.head_count": 4, "attention.head_count_kv": 2, "attention.layer_norm_rms_epsilon": 1e-5}
UPSTREAM_KEYS |= {"rope.freq_base": 5e5}
UPSTREAM_OLMO3_KEYS = UPSTREAM_KEYS | {"rope.scaling.type": "yarn", "rope.scaling.factor": 8.0}
UPSTREAM_OLMO3_KEYS |= {"rope.scaling.original_context_length": 64, "rope.scaling.yarn_attn_factor": 1.2079442}
UPSTREAM_OLMO3_KEYS |= {"rope.scaling.yarn_beta_fast": 32.0, "rope.scaling.yarn_beta_slow": 1.0}
UPSTREAM_OLMO3_KEYS |= {"rope.freq_base_swa": 5e5, "attention.sliding_window": 16}
UPSTREAM_OLMO3_KEYS |= {"attention.sliding_window_pattern": [True, True, True, False, True]}


def write_olmo(family, settings):
    return write_model(family, "llama-bpe", {"eos_token_id": 597} | settings)


@pytest.mark.parametrize("name", MODELS)
def test_there_and_back(name):
    assert_there_and_back(write_olmo(*MODELS[name]))
    assert read_json("back/config.json")["model_type"] == read_json("hf/config.json")["model_type"]


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("olmo2.attention.sliding_window", 512),
        ("olmo2.attention.sliding_window_pattern", 4),
        ("olmo2.rope.scaling.factor", 1),
        ("olmo2.rope.scaling.attn_factor", 1),
        ("blk.0.attn_k_norm.weight", 1),
    ],
)
def test_a_setting_matters(name, value):
    model = write_olmo(*MODELS["olmo 3, alternating"])
    convert("hf", Path("model.gguf"))
    assert_matters(model, setting(name, value))


def test_the_norms_and_the_scaling_of_olmo_2_matter():
    model = write_olmo(*MODELS["olmo 2, tied, with yarn"])
    convert("hf", Path("model.gguf"))
    norms = [setting(f"blk.0.{name}_norm.weight", 1) for name in ("attn_q", "post_attention", "post_ffw")]
    assert_matters(model, *norms, setting("olmo2.rope.scaling.factor", 1))


def test_the_settings_of_the_released_olmo_3(monkeypatch):
    monkeypatch.setenv("LLAMA_ARG_CTX_SIZE", "256")
    write_olmo("Olmo3", {"hidden_size": 256, "num_attention_heads": 2, "num_hidden_layers": 4})
    scaling = YARN | {"original_max_position_embeddings": 8192, "attention_factor": 1.2079441541679836}
    edit_json(rope_parameters=None, rope_theta=500000, rope_scaling=scaling | {"beta_fast": 32.0, "beta_slow": 1.0})
    edit_json(max_position_embeddings=65536, rms_norm_eps=1e-6)
    assert_there_and_back(load("hf"))
    keys = hyperparameters("model.gguf")
    assert keys["olmo2.attention.sliding_window_pattern"] == [True, True, True, False]
    assert "olmo2.rope.scaling.attn_factor" not in keys


def test_irregular_layers_without_a_scaling_get_the_window_as_their_context():
    layers = {"num_hidden_layers": 3, "layer_types": [FULL, SLIDING, FULL], "sliding_window": 256}
    model = write_olmo("Olmo3", layers)
    assert "the context is 256 tokens" in run("convert", "hf", "model.gguf").stderr
    assert_runs_and_comes_back(model, "model.gguf")


@pytest.mark.parametrize(
    ("family", "settings", "keys"),
    [("Olmo2", {"num_hidden_layers": 5, "rope_theta": 5e5}, UPSTREAM_KEYS), ("Olmo3", OLMO3, UPSTREAM_OLMO3_KEYS)],
)
def test_a_gguf_of_llama_cpps_converter(family, settings, keys):
    model = write_olmo(family, settings)
    convert("hf", Path("model.gguf"))
    assert_runs_and_comes_back(model, rewritten(keys, keeps_keys=False))
    assert read_json("back/config.json")["architectures"] == [f"{family}ForCausalLM"]


def test_an_early_gguf_with_the_attention_factor_twice():
    model = write_olmo("Olmo3", OLMO3)
    tokens, expected = assert_runs_as(model, convert("hf", Path("model.gguf")))
    theirs = rewritten(UPSTREAM_OLMO3_KEYS | {"rope.scaling.attn_factor": 1.2079442}, keeps_keys=False)
    advice = run("convert", theirs, "twice/").stderr.partition("add ")[2].split()[:2]
    assert_runs_as(load("twice"), theirs)
    run("convert", theirs, "once/", *advice)
    assert logits(load("once"), tokens) == pytest.approx(expected, abs=0.001)


def test_a_list_of_layers_that_llama_cpp_ignores_is_refused():
    model = write_olmo("Olmo3", OLMO3)
    convert("hf", Path("model.gguf"))
    theirs = rewritten(
        UPSTREAM_OLMO3_KEYS | {"attention.sliding_window_pattern": [False, True, False, True, True]}, keeps_keys=False
    )
    assert_runs_as(model, theirs)
    assert "llama.cpp ignores it" in inexact_cause(theirs, "back/")


def test_a_flat_rope_parameters_is_read_as_the_released_model_if_that_is_allowed():
    model = write_olmo("Olmo3", OLMO3)
    edit_json(rope_parameters=YARN | {"rope_theta": 500000})
    assert "versions of transformers differ" in inexact_cause("hf", "model.gguf")
    assert_runs_as(model, "model.gguf")


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"hidden_act": "gelu"}, "hidden_act"),
        ({"attention_bias": True}, "attention_bias"),
        ({"layer_types": [FULL, SLIDING, SLIDING, FULL, FULL]}, "layer_types"),
        (nested(1e4, 1e3), "rope_theta of the others"),
        (nested(5e5, **YARN, beta_slow=0.01), "beta_fast"),
        ({"rope_parameters": {SLIDING: YARN, FULL: YARN}}, "of the sliding layers"),
        ({"rope_parameters": None, "rope_theta": 1e4}, "versions of transformers differ"),
    ],
)
def test_a_variant_is_refused(changes, cause):
    write_olmo("Olmo3", OLMO3)
    edit_json(**changes)
    assert cause in inexact_cause("hf", "model.gguf")


def test_quantizes_bf16_as_llama_cpp():
    settings = OLMO3 | {"hidden_size": 256, "intermediate_size": 256, "tie_word_embeddings": True}
    write_olmo("Olmo3", settings)
    store_as(bfloat16)
    assert_quantizes_as_llama_cpp()
