"""Gemma 2 and Gemma 3."""

from pathlib import Path

import pytest

from judges.gguf_changes import adding, setting
from judges.programs import convert, run
from judges.tiny_models import (
    LINEAR,
    YARN,
    assert_matters,
    assert_runs_and_comes_back,
    assert_there_and_back,
    assert_tokenizer_came_back,
    random_wrapper,
    save,
    write_model,
)

OUT = Path("model.gguf")
GEMMA = {"num_hidden_layers": 7, "head_dim": 32, "query_pre_attn_scalar": 32, "sliding_window": 16}
OTHER_SHAPE = {"hidden_size": 72, "intermediate_size": 40, "num_attention_heads": 3, "num_key_value_heads": 1}
OTHER_SHAPE |= {"num_hidden_layers": 6, "head_dim": 12, "query_pre_attn_scalar": 12, "sliding_window": 24}
MODELS = {
    "gemma2": ("Gemma2", "gemma.model", GEMMA | {"attn_logit_softcapping": 3.0, "final_logit_softcapping": 5.0}),
    "other gemma2": ("Gemma2", "gemma.json", OTHER_SHAPE | {"num_hidden_layers": 3, "rope_theta": 500.0}),
    "gemma3": ("Gemma3", "gemma.json", GEMMA | {"rope_scaling": LINEAR}),
    "gemma3 with yarn": ("Gemma3", "gemma.json", GEMMA | {"rope_scaling": YARN}),
    "untied gemma3": ("Gemma3", "gemma.model", GEMMA | {"tie_word_embeddings": False, "rope_local_base_freq": 300.0}),
    "other gemma3": ("Gemma3", "gemma.model", OTHER_SHAPE | {"final_logit_softcapping": 5.0}),
}
NORMS = ["output", "blk.0.attn", "blk.0.post_attention", "blk.0.ffn", "blk.0.post_ffw"]


@pytest.mark.parametrize("name", MODELS)
def test_there_and_back(name):
    assert_there_and_back(write_model(*MODELS[name]))
    assert_tokenizer_came_back()


def test_the_norms_and_keys_of_gemma_2_matter():
    model = write_model(*MODELS["gemma2"])
    convert("hf", OUT)
    undone = {"attn_logit_softcapping": 50, "final_logit_softcapping": 30, "attention.sliding_window": 512}
    keys = [setting(f"gemma2.{key}", value) for key, value in undone.items()]
    assert_matters(model, *(adding(f"{name}_norm.weight", -1) for name in NORMS), *keys)


def test_the_norms_and_keys_of_gemma_3_matter():
    model = write_model("Gemma3", "gemma.json", GEMMA | {"rope_scaling": LINEAR, "rope_local_base_freq": 300.0})
    convert("hf", OUT)
    undone = {"rope.scaling.factor": 1, "rope.freq_base_swa": 1e4, "attention.sliding_window": 512}
    keys = [setting(f"gemma3.{key}", value) for key, value in undone.items()]
    norms = [adding(f"{name}_norm.weight", -1) for name in [*NORMS, "blk.0.attn_q", "blk.0.attn_k"]]
    assert_matters(model, *norms, *keys)


@pytest.mark.parametrize("family", ["Gemma2", "Gemma3"])
@pytest.mark.parametrize("period", [1, 3])
def test_other_patterns_of_sliding_layers(family, period):
    types = ["sliding_attention" if (i + 1) % period else "full_attention" for i in range(4)]
    model = write_model(family, "gemma.model", GEMMA | {"num_hidden_layers": 4, "layer_types": types})
    assert_there_and_back(model)


def test_a_model_whose_layers_all_slide_is_right_within_its_window():
    model = write_model("Gemma3", "gemma.model", GEMMA | {"num_hidden_layers": 2, "sliding_window": 256})
    assert "the context is 256" in run("convert", "hf", OUT).stderr
    assert_runs_and_comes_back(model, OUT)


def test_the_text_model_of_a_gemma_3_that_sees():
    vision = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    vision |= {"image_size": 28, "patch_size": 14}
    model = random_wrapper("Gemma3", GEMMA, vision_config=vision, mm_tokens_per_image=4)
    save(model, "gemma.model")
    assert "only the text model" in run("convert", "hf", OUT).stderr
    assert_runs_and_comes_back(model, OUT)
