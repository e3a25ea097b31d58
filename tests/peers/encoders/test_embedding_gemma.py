"""EmbeddingGemma, against sentence-transformers."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from sentence_transformers.sentence_transformer.modules import Normalize

from judges import encoders
from judges.folders import edit_json, read_json, weights_of
from judges.gguf_changes import mapping, setting
from judges.gguf_files import read_tensors
from judges.programs import convert, error_of, run
from judges.refusals import inexact_cause_with
from judges.released_forms import count_planned_tensors
from judges.rewritten_ggufs import rewritten
from judges.sentence_models import (
    GEMMA,
    TEXTS,
    TOLERANCE,
    assert_comes_back,
    assert_quantizes_as_llama_cpp,
    assert_there_and_back,
    dense,
    difference,
    load,
    module_kinds,
    use_old_names,
    write_base,
    write_embedder,
)
from judges.tiny_models import change_gguf, hyperparameters

SLIDING, FULL = "sliding_attention", "full_attention"
SIX_LAYERS = {"num_hidden_layers": 6, "layer_types": None}
RELEASED = {"architectures": ["Gemma3TextModel"], "model_type": "gemma3_text", "use_bidirectional_attention": True}
RELEASED |= {"hidden_size": 768, "intermediate_size": 1152, "num_hidden_layers": 24, "num_attention_heads": 3}
RELEASED |= {"num_key_value_heads": 1, "head_dim": 256, "query_pre_attn_scalar": 256, "vocab_size": 262144}
RELEASED |= {"max_position_embeddings": 2048, "sliding_window": 512, "layer_types": ([SLIDING] * 5 + [FULL]) * 4}
RELEASED |= {"rope_theta": 1e6, "rope_local_base_freq": 1e4, "rope_scaling": None, "_sliding_window_pattern": 6}


def write_gemma(settings, size=64):
    write_base("Gemma3TextModel", "gemma.json", GEMMA | settings)
    return write_embedder("mean", dense(size, 4 * size), dense(4 * size, size), Normalize())


@pytest.mark.parametrize(
    "settings",
    [
        SIX_LAYERS,
        {"num_key_value_heads": 1, "head_dim": 8, "query_pre_attn_scalar": 8},
    ],
)
def test_there_and_back(settings):
    write_gemma(settings)
    assert run("convert", "hf", "model.gguf", "--quiet").stderr == ""
    model, _ = assert_there_and_back()
    assert len(model.tokenizer(TEXTS[0]).input_ids) > 2 * GEMMA["sliding_window"]
    assert read_json("back/config.json")["architectures"] == ["Gemma3TextModel"]
    assert weights_of("back").keys() == weights_of().keys()
    for folder in ("2_Dense", "3_Dense"):
        np.testing.assert_array_equal(*(weights_of(f"{top}/{folder}")["linear.weight"] for top in ("hf", "back")))


@pytest.mark.parametrize("window", [8, 9])
def test_the_window_reaches_as_far_as_in_transformers(window):
    write_gemma({})
    edit_json(sliding_window=window)
    model, _ = assert_there_and_back()
    assert read_json("back/config.json")["sliding_window"] == window
    key = "gemma-embedding.attention.sliding_window"
    changes = [setting(key, window + 2), setting(key, window - 2), mapping("dense_3.weight", lambda rows: rows[::-1])]
    for change in [*changes, mapping("output_norm.weight", lambda values: values - 1)]:
        change_gguf(shutil.copy("model.gguf", "broken.gguf"), change)
        assert difference("broken.gguf", model) > 2 * TOLERANCE


def test_a_bare_model_gives_its_tokens_states():
    write_base("Gemma3TextModel", "gemma.json", GEMMA, Path("hf"))
    ids = transformers.AutoTokenizer.from_pretrained("hf")(TEXTS[0], return_tensors="pt")
    expected = transformers.AutoModel.from_pretrained("hf")(**ids).last_hidden_state[0].detach()
    states = encoders.token_states(convert("hf", Path("model.gguf")), TEXTS[0])
    assert encoders.cosines(states, expected).min() > 0.9999


def test_the_released_layout_and_upstreams_files():
    write_gemma(SIX_LAYERS)
    use_old_names()
    model, _ = assert_there_and_back()
    sizes = {"dense_2_feat_in": 64, "dense_2_feat_out": 256, "dense_3_feat_in": 256, "dense_3_feat_out": 64}
    assert hyperparameters("model.gguf").items() >= {f"gemma-embedding.{k}": v for k, v in sizes.items()}.items()
    theirs = {"vocab_size": None, "rope.dimension_count": None, "rope.freq_base_swa": None, "attention.causal": False}
    assert_comes_back(rewritten(theirs), model)
    # By default, llama.cpp's converter leaves the Dense modules out.
    run("convert", rewritten(dict.fromkeys(sizes), {"dense_2.weight": None, "dense_3.weight": None}), "plain/")
    assert module_kinds("plain") == ["Transformer", "Pooling", "Normalize"]
    assert difference("rewritten.gguf", load("plain")) < TOLERANCE
    assert "dense_3.weight" in error_of("convert", rewritten({}, {"dense_3.weight": np.ones((64, 9), "f4")}), "bad/")
    assert "256 values" in error_of("convert", "model.gguf", "cut.gguf", "--exclude", "dense_3.*")


def test_the_released_config():
    assert count_planned_tensors(RELEASED) == 24 * 13 + 2


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_quantizes_as_llama_cpp(dtype):
    write_gemma({"hidden_size": 256}, 256).to(dtype).save("hf", create_model_card=False)
    assert difference(assert_quantizes_as_llama_cpp(), load("decoded")) < TOLERANCE
    assert "dense_2.weight" in read_tensors(Path("ours.gguf"))
    run("convert", "plain.gguf", "back/")
    assert weights_of("back/2_Dense")["linear.weight"].tobytes() == weights_of("hf/2_Dense")["linear.weight"].tobytes()


def test_settings_that_llama_cpp_cannot_follow():
    write_base("Gemma3TextModel", "gemma.json", GEMMA, Path("hf"))
    changes = {"query_pre_attn_scalar": 256, "attn_logit_softcapping": 5.0, "hidden_activation": "relu"}
    for key, value in changes.items():
        assert key in inexact_cause_with({key: value})
    for kinds in ([FULL, SLIDING], [FULL, FULL], [SLIDING, SLIDING]):
        assert "layer_types" in inexact_cause_with({"layer_types": kinds})
    assert "use_bidirectional_attention" in error_of("convert", "hf", "model.sbs")
    assert "no logits" in inexact_cause_with({"architectures": ["Gemma3ForCausalLM"]})
