"""ModernBERT, as an embedder and as a classifier."""

from pathlib import Path

import numpy as np
import pytest

from judges import encoders
from judges.folders import edit_json, edit_weights, inexact_cause, read_json, weights_of
from judges.gguf_changes import adding, setting
from judges.programs import convert, run
from judges.refusals import error_with, inexact_cause_with
from judges.released_forms import count_planned_tensors, store_as
from judges.rewritten_ggufs import rewritten
from judges.tiny_encoders import (
    PAIRS,
    TEXT,
    TOLERANCE,
    add_mean_pooling,
    assert_matters,
    assert_quantizes_as_llama_cpp,
    assert_runs_and_comes_back,
    assert_there_and_back,
    outputs,
    write_encoder,
)
from judges.tiny_models import LINEAR, YARN

SETTINGS = {"num_hidden_layers": 4, "local_attention": 16, "max_position_embeddings": 512, "pad_token_id": 598}
SETTINGS |= {"bos_token_id": 596, "cls_token_id": 596, "eos_token_id": 597, "sep_token_id": 597}
GLOBAL, LOCAL = "full_attention", "sliding_attention"


def write(ending="Model", **settings):
    write_encoder(f"ModernBert{ending}", "modernbert", SETTINGS | settings)


def scaled(scaling):
    return {"rope_parameters": {GLOBAL: scaling | {"rope_theta": 500.0}, LOCAL: {"rope_type": "default"}}}


@pytest.mark.parametrize(
    "settings",
    [
        {"hidden_size": 48, "num_attention_heads": 2, "local_attention": 7, "layer_types": [GLOBAL, LOCAL] * 2},
        {"layer_types": [GLOBAL] * 4, "norm_eps": 0.01, "hidden_activation": "gelu_pytorch_tanh"},
        {"layer_types": [GLOBAL, LOCAL, LOCAL, LOCAL]} | scaled(LINEAR),
        scaled(YARN),
    ],
)
def test_there_and_back(settings):
    write(**settings)
    assert_there_and_back()
    assert weights_of("back").keys() == weights_of().keys()


@pytest.mark.parametrize("local_base", [50.0, None])
def test_the_released_keys(local_base):
    """transformers 4 has no layer_types or rope_parameters, and takes a null local base to be the global one."""
    write()
    older = {"layer_types": None, "rope_parameters": None, "global_attn_every_n_layers": 2, "global_rope_theta": 900.0}
    edit_json(**older, local_rope_theta=local_base or 900.0, position_embedding_type="absolute", layer_norm_eps=1.0)
    expected = outputs("hf")
    edit_json(local_rope_theta=local_base)
    assert run("convert", "hf", "model.gguf", "--quiet").stderr == ""
    assert_runs_and_comes_back("model.gguf", expected)
    assert_matters(adding("modern-bert.attention.sliding_window", 2), expected)
    assert_matters(setting("modern-bert.rope.freq_base_swa", 10000), expected)


@pytest.mark.parametrize("labels", [1, 3])
def test_a_classifier(labels):
    write("ForSequenceClassification", num_labels=labels, classifier_pooling="mean")
    expected = assert_there_and_back(PAIRS)
    assert weights_of("back").keys() == weights_of().keys()
    assert_matters(setting("cls.norm.weight", 1), expected, PAIRS)


def test_a_masked_language_model():
    write("ForMaskedLM")
    expected = outputs("hf", bare=True).mean(0)
    assert "masked language" in inexact_cause("hf", "lenient.gguf")
    add_mean_pooling()
    embedding = "model.embeddings.tok_embeddings.weight"
    edit_weights({embedding: None, "decoder.weight": weights_of()[embedding]})
    assert run("convert", "hf", "model.gguf", "--quiet").stderr == ""
    assert np.abs(encoders.embeddings("model.gguf", [TEXT]) - expected).max() < TOLERANCE


def test_settings_that_llama_cpp_lacks_are_refused():
    write("ForSequenceClassification", classifier_pooling="mean")
    variants = {"classifier_pooling": "cls", "classifier_activation": "silu", "hidden_activation": "silu"}
    variants |= {"layer_types": [LOCAL, GLOBAL] * 2, "rope_scaling": LINEAR, "is_causal": True}
    for key, value in variants.items():
        assert key in inexact_cause_with({key: value})
    assert "sliding layers" in inexact_cause_with({"rope_parameters": {LOCAL: LINEAR}})
    assert "local_attention" in error_with({"local_attention": 0})
    assert "global_attn_every_n_layers" in error_with({"layer_types": None, "global_attn_every_n_layers": 0})


@pytest.mark.parametrize("key", ["norm_bias", "attention_bias", "mlp_bias", "classifier_bias"])
def test_biases_are_refused(key):
    write("ForSequenceClassification", classifier_pooling="mean", **{key: True})
    assert key in inexact_cause("hf", "model.gguf")


def test_another_converters_files():
    write()
    convert("hf", Path("model.gguf"))
    keys = {"attention.sliding_window_pattern": None, "rope.freq_base_swa": None, "rope.scaling.type": "none"}
    keys |= {"attention.layer_norm_rms_epsilon": 1e-5, "hidden_activation": "gelu", "rope.dimension_count": None}
    head = {"cls.weight": np.ones((64, 64), "f4"), "cls.norm.weight": np.ones(64, "f4")}
    assert_runs_and_comes_back(rewritten(keys, head), outputs("hf"))
    path = rewritten({"attention.sliding_window": None})
    run("convert", path, "global/")
    assert np.abs(outputs("global") - encoders.token_states(path, TEXT)).max() < TOLERANCE
    run("convert", rewritten({"hidden_activation": "silu"}), "silu/")
    assert read_json("silu/config.json")["hidden_activation"] == "silu"


def test_quantizes_as_llama_cpp():
    sizes = {"hidden_size": 256, "intermediate_size": 256, "num_hidden_layers": 2}
    write("ForSequenceClassification", classifier_pooling="mean", num_labels=1, **sizes)
    store_as()
    assert_quantizes_as_llama_cpp("Q4_K_M", PAIRS)


def test_the_released_size():
    config = {"architectures": ["ModernBertForSequenceClassification"], "model_type": "modernbert"}
    assert count_planned_tensors(config | {"classifier_pooling": "mean", "id2label": {"0": "LABEL_0"}}) == 138
