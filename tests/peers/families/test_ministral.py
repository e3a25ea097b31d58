"""Ministral 3, Devstral 2, Mistral Small 3.1 and the first Ministral."""

import json
from pathlib import Path

import gguf
import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

from judges import tiny_models as tiny
from judges import vocabularies
from judges.folders import edit_json, inexact_cause, read_json
from judges.gguf_files import finish
from judges.programs import convert, error_of, run

OUT = Path("model.gguf")
YARN = {"rope_type": "yarn", "rope_theta": 1e4, "factor": 16.0, "original_max_position_embeddings": 32}
YARN |= {"beta_fast": 32.0, "beta_slow": 1.0, "mscale": 1.0, "mscale_all_dim": 1.0, "llama_4_scaling_beta": 0.3}
SMALL = {"head_dim": 32, "rope_parameters": YARN}
VISION = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
VISION |= {"head_dim": 8, "image_size": 28, "patch_size": 14, "model_type": "pixtral"}


def with_rope(**changes):
    return SMALL | {"rope_parameters": YARN | changes}


MODELS = {
    "ministral 3": SMALL,
    "tied": {"head_dim": 8, "num_attention_heads": 6, "num_key_value_heads": 1, "num_hidden_layers": 3}
    | {"hidden_size": 96, "tie_word_embeddings": True, "rope_parameters": YARN | {"mscale_all_dim": 0.5}},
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
    text = tiny.SIZES | text
    config = transformers.Mistral3Config(
        text_config=json.loads(json.dumps(text)), vision_config=VISION, tie_word_embeddings=text["tie_word_embeddings"]
    )
    tiny.randomize(transformers.Mistral3ForConditionalGeneration(config)).save_pretrained("hf", **saving)
    vocabularies.write_tokenizer(Path("hf"), "tekken")
    return transformers.Mistral3ForConditionalGeneration.from_pretrained("hf", attn_implementation="eager")


@pytest.mark.parametrize("name", MODELS)
def test_there_and_back(name):
    tiny.assert_there_and_back(tiny.write_model("Ministral3", "tekken", MODELS[name]))


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("attention.temperature_scale", 0),
        ("rope.scaling.yarn_log_multiplier", 0),
        ("rope.scaling.yarn_beta_fast", 32),
    ],
)
def test_each_special_key_matters(key, value):
    model = tiny.write_model("Ministral3", "tekken", with_rope(beta_fast=2.0))
    convert("hf", OUT)
    tiny.assert_matters(model, lambda parts: parts[f"mistral3.{key}"].fill(value))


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
    tiny.assert_comes_back(OUT, *tiny.assert_runs_as(model, OUT))


def test_the_wrapper_decides_whether_the_head_is_tied():
    model = write_wrapper(SMALL | {"model_type": "ministral3", "tie_word_embeddings": True})
    edit_json(text_config=read_json("hf/config.json")["text_config"] | {"tie_word_embeddings": False})
    tiny.assert_runs_as(model, convert("hf", OUT))


def test_the_released_fp8_form_is_decoded():
    model = write_wrapper(SMALL | {"model_type": "ministral3", "tie_word_embeddings": False})
    weights, modules = load_file("hf/model.safetensors"), dict(model.named_modules())
    for name in [name for name in weights if name.startswith("language_model.") and "_proj" in name]:
        scale = (weights[name].abs().max() / 448).bfloat16()
        weights[name] = (weights[name] / scale.float()).clamp(-448, 448).to(torch.float8_e4m3fn)
        module = name.removesuffix(".weight")
        weights |= {f"{name}_scale_inv": scale, f"{module}.activation_scale": torch.tensor(0.5).bfloat16()}
        own = modules[module.replace("language_model.model", "model.language_model")]
        own.weight.data = weights[name].float() * scale.float()
    save_file(weights, "hf/model.safetensors")
    settings = {"quant_method": "fp8", "activation_scheme": "static", "weight_block_size": None, "dequantize": False}
    edit_json(quantization_config=settings | {"modules_to_not_convert": ["model.vision_tower", "lm_head"]})
    tiny.assert_runs_as(model, convert("hf", OUT))


def test_the_first_ministral_runs_as_far_as_its_window_reaches():
    settings = {"head_dim": 32, "layer_types": ["full_attention", "sliding_attention"], "sliding_window": 512}
    tiny.assert_there_and_back(tiny.write_model("Ministral", "tekken", settings))
    edit_json(sliding_window=100)
    assert "the context is 100 tokens" in run("convert", "hf", OUT).stderr


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_quantizing(dtype):
    model = tiny.write_model(
        "Ministral3", "tekken", SMALL | {"hidden_size": 256, "intermediate_size": 256, "head_dim": 64}
    )
    model.to(dtype).save_pretrained("hf")
    tiny.assert_quantizes_as_llama_cpp()


def test_the_released_rope_gives_upstreams_keys_and_comes_back():
    rope = YARN | {"rope_theta": 1e8, "factor": 48.0, "original_max_position_embeddings": 8192}
    rope |= {"llama_4_scaling_beta": 0.1, "type": "yarn"}
    model = tiny.write_model("Ministral3", "tekken", {"rope_parameters": rope, "max_position_embeddings": 393216})
    tiny.assert_there_and_back(model)
    keys = {key.removeprefix("mistral3."): value for key, value in tiny.hyperparameters(OUT).items()}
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
    model = tiny.write_model("Ministral3", "tekken", {"max_position_embeddings": 262144})
    edit_json(rope_parameters=None)
    tiny.assert_runs_as(model, convert("hf", OUT))


def test_upstreams_mistral_small_comes_back_as_a_mistral():
    model = tiny.write_model("Mistral", "tekken", {"head_dim": 32, "sliding_window": None})
    reader, writer = gguf.GGUFReader(convert("hf", Path("ours.gguf"))), gguf.GGUFWriter(OUT, "mistral3")
    for key, field in reader.fields.items():
        if key.startswith(("llama.", "tokenizer.ggml.")):
            item_type = field.types[-1] if len(field.types) > 1 else None
            writer.add_key_value(key.replace("llama.", "mistral3."), field.contents(), field.types[0], item_type)
    for tensor in reader.tensors:
        writer.add_tensor(tensor.name, tensor.data)
    finish(writer)
    tiny.assert_comes_back(OUT, *tiny.assert_runs_as(model, OUT))
    assert read_json("back/config.json")["architectures"] == ["MistralForCausalLM"]


def test_refusals():
    tiny.write_model("Ministral3", "tekken", SMALL)
    convert("hf", OUT)
    assert "attention.scale" in error_of("convert", OUT, "back/", "--metadata", "mistral3.attention.scale=0.5")
    assert "yarn_log" in error_of("convert", OUT, "back/", "--metadata", "mistral3.rope.scaling.yarn_log_multiplier=-1")
    edit_json(rope_parameters=YARN | {"rope_type": "dynamic"})
    assert "dynamic" in inexact_cause("hf", "other.gguf")
