"""Ministral 3, Devstral 2, Mistral Small 3.1 and the first Ministral."""

from pathlib import Path

import numpy as np
import pytest
from ml_dtypes import bfloat16

from judges.folders import edit_json, edit_weights, inexact_cause, read_json, weights_of
from judges.gguf_changes import setting, unpairing
from judges.programs import convert, error_of, run
from judges.released_forms import store_as, store_as_fp8
from judges.rewritten_ggufs import rewritten
from judges.tiny_models import (
    SIZES,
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

OUT = Path("model.gguf")
YARN = {"rope_type": "yarn", "rope_theta": 1e4, "factor": 16.0, "original_max_position_embeddings": 32}
YARN |= {"beta_fast": 32.0, "beta_slow": 1.0, "mscale": 1.0, "mscale_all_dim": 1.0, "llama_4_scaling_beta": 0.3}
SMALL = {"head_dim": 32, "rope_parameters": YARN}
OTHER_SHAPE = {"head_dim": 8, "num_attention_heads": 6, "num_key_value_heads": 1, "num_hidden_layers": 3}
OTHER_SHAPE |= {"hidden_size": 96, "tie_word_embeddings": True}
VISION = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
VISION |= {"head_dim": 8, "image_size": 28, "patch_size": 14, "model_type": "pixtral"}


def with_rope(**changes):
    return SMALL | {"rope_parameters": YARN | changes}


MODELS = {
    "ministral 3": SMALL,
    "tied": OTHER_SHAPE | {"rope_parameters": YARN | {"mscale_all_dim": 0.5}},
    "devstral 2": with_rope(beta_fast=4.0, mscale_all_dim=0.0, llama_4_scaling_beta=0.0),
    "other mscale": with_rope(mscale=0.6),
    "attention factor": with_rope(attention_factor=1.2772589),
    "no truncation": with_rope(truncate=False),
    "no yarn": SMALL
    | {
        "rope_parameters": {"rope_type": "default", "rope_theta": 1e4}
        | {"original_max_position_embeddings": 16, "llama_4_scaling_beta": 0.3}
    },
}


def write_wrapper(text, **saving):
    """Saves a Mistral3ForConditionalGeneration, and returns it as transformers loads it again."""
    model = random_wrapper("Mistral3", text, vision_config=VISION, tie_word_embeddings=text["tie_word_embeddings"])
    return load(save(model, "tekken", **saving), type(model))


@pytest.mark.parametrize("name", MODELS)
def test_there_and_back(name):
    assert_there_and_back(write_model("Ministral3", "tekken", MODELS[name]))


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("attention.temperature_scale", 0),
        ("rope.scaling.yarn_log_multiplier", 0),
        ("rope.scaling.yarn_beta_fast", 32),
    ],
)
def test_each_special_key_matters(key, value):
    model = write_model("Ministral3", "tekken", with_rope(beta_fast=2.0))
    convert("hf", OUT)
    assert_matters(model, setting(f"mistral3.{key}", value))


def test_the_order_of_the_rows_matters():
    model = write_model("Ministral3", "tekken", SMALL)
    convert("hf", OUT)
    assert_matters(model, unpairing("blk.0.attn_q.weight", 32), unpairing("blk.0.attn_k.weight", 32))


@pytest.mark.parametrize(
    ("text", "original"),
    [
        (SMALL | {"model_type": "ministral3", "tie_word_embeddings": True}, True),
        (SMALL | {"model_type": "ministral3", "tie_word_embeddings": False}, False),
        ({"model_type": "mistral", "head_dim": 32, "sliding_window": None, "tie_word_embeddings": False}, True),
    ],
)
def test_the_text_model_is_taken_out_of_its_wrapper(text, original):
    model = write_wrapper(text, save_original_format=original)
    assert "not the vision tower" in run("convert", "hf", OUT).stderr
    assert_runs_and_comes_back(model, OUT)


def test_the_wrapper_decides_whether_the_head_is_tied():
    model = write_wrapper(SMALL | {"model_type": "ministral3", "tie_word_embeddings": True})
    edit_json(text_config=read_json("hf/config.json")["text_config"] | {"tie_word_embeddings": False})
    assert_runs_as(model, convert("hf", OUT))


def test_the_released_fp8_form_is_decoded():
    model = write_wrapper(SMALL | {"model_type": "ministral3", "tie_word_embeddings": False})
    model = load(store_as_fp8(r"^language_model\..*_proj", None, bfloat16), type(model))
    modules = [name.removesuffix(".weight_scale_inv") for name in weights_of() if name.endswith("_scale_inv")]
    edit_weights({f"{module}.activation_scale": np.array(0.5, bfloat16) for module in modules})
    settings = {"quant_method": "fp8", "activation_scheme": "static", "weight_block_size": None, "dequantize": False}
    edit_json(quantization_config=settings | {"modules_to_not_convert": ["model.vision_tower", "lm_head"]})
    assert_runs_as(model, convert("hf", OUT))


@pytest.mark.parametrize("shape", [{"head_dim": 32}, OTHER_SHAPE], ids=["usual", "other"])
def test_the_first_ministral_runs_as_far_as_its_window_reaches(shape):
    layers = ["full_attention"] + ["sliding_attention"] * ((SIZES | shape)["num_hidden_layers"] - 1)
    model = write_model("Ministral", "tekken", shape | {"layer_types": layers, "sliding_window": 512})
    assert_there_and_back(model)
    assert_matters(model, unpairing("blk.0.attn_k.weight", shape["head_dim"]))
    edit_json(sliding_window=100)
    assert "the context is 100 tokens" in run("convert", "hf", OUT).stderr
    assert hyperparameters(OUT)["llama.context_length"] == 100


@pytest.mark.parametrize("dtype", ["f4", bfloat16])
def test_quantizing(dtype):
    write_model("Ministral3", "tekken", SMALL | {"hidden_size": 256, "intermediate_size": 256, "head_dim": 64})
    store_as(dtype)
    assert_quantizes_as_llama_cpp()


def test_the_released_rope_gives_upstreams_keys_and_comes_back():
    rope = YARN | {"rope_theta": 1e8, "factor": 48.0, "original_max_position_embeddings": 8192}
    rope |= {"llama_4_scaling_beta": 0.1, "type": "yarn"}
    model = write_model("Ministral3", "tekken", {"rope_parameters": rope, "max_position_embeddings": 393216})
    assert_there_and_back(model)
    keys = {key.removeprefix("mistral3."): value for key, value in hyperparameters(OUT).items()}
    assert {key.removeprefix("rope.scaling."): keys[key] for key in keys if "scaling" in key} == {
        "type": "yarn",
        "factor": 48,
        "original_context_length": 8192,
        "yarn_beta_fast": 32,
        "yarn_beta_slow": 1,
        "yarn_log_multiplier": 1,
    }
    assert keys["attention.temperature_scale"] == np.float32(0.1)
    assert read_json("back/config.json")["rope_parameters"].items() <= rope.items()


def test_a_config_without_rope_parameters_has_those_of_transformers():
    model = write_model("Ministral3", "tekken", {"max_position_embeddings": 262144})
    edit_json(rope_parameters=None)
    assert_runs_as(model, convert("hf", OUT))


def test_upstreams_mistral_small_comes_back_as_a_mistral():
    model = write_model("Mistral", "tekken", {"head_dim": 32, "sliding_window": None})
    assert_runs_and_comes_back(model, rewritten({}, source=convert("hf", OUT), architecture="mistral3"))
    assert read_json("back/config.json")["architectures"] == ["MistralForCausalLM"]


def test_refusals():
    write_model("Ministral3", "tekken", SMALL)
    convert("hf", OUT)
    assert "attention.scale" in error_of("convert", OUT, "back/", "--metadata", "mistral3.attention.scale=0.5")
    assert "yarn_log" in error_of("convert", OUT, "back/", "--metadata", "mistral3.rope.scaling.yarn_log_multiplier=-1")
    edit_json(rope_parameters=YARN | {"rope_type": "dynamic"})
    assert "dynamic" in inexact_cause("hf", "other.gguf")
