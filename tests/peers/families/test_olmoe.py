"""OLMoE."""

import json
from pathlib import Path

import gguf
import pytest

from judges import tiny_models
from judges.folders import edit_json, inexact_cause, read_json
from judges.programs import convert, error_of
from judges.rewritten_ggufs import rewritten
from judges.tiny_models import assert_comes_back, assert_matters, assert_runs_as, assert_there_and_back

BASE = {"num_key_value_heads": 4, "num_experts": 6, "num_experts_per_tok": 2, "eos_token_id": 597}
YARN = {"rope_type": "yarn", "factor": 8.0, "original_max_position_embeddings": 64}
OTHER_SHAPE = {"hidden_size": 72, "num_attention_heads": 3, "num_key_value_heads": 3, "tie_word_embeddings": True}
UPSTREAM_KEYS = {"block_count": 2, "context_length": 512, "embedding_length": 64, "feed_forward_length": 96}
UPSTREAM_KEYS |= {"attention.head_count": 4, "attention.head_count_kv": 4, "attention.layer_norm_rms_epsilon": 1e-5}
UPSTREAM_KEYS |= {"rope.freq_base": 1e4, "expert_count": 6, "expert_used_count": 2}


def write_model(settings):
    return tiny_models.write_model("Olmoe", "gpt-2", BASE | settings)


@pytest.mark.parametrize("settings", [{}, OTHER_SHAPE, {"rope_scaling": YARN, "num_experts_per_tok": 6}])
def test_there_and_back(settings):
    assert_there_and_back(write_model(settings))


def test_the_tokenizer_keeps_its_normalizer():
    write_model({})
    tokenizer = read_json("hf/tokenizer.json") | {"normalizer": {"type": "NFC"}}
    Path("hf/tokenizer.json").write_text(json.dumps(tokenizer))
    settings = read_json("hf/tokenizer_config.json") | {"tokenizer_class": "GPTNeoXTokenizer"}
    Path("hf/tokenizer_config.json").write_text(json.dumps(settings))
    assert_there_and_back(tiny_models.load("hf"))
    assert gguf.GGUFReader("model.gguf").fields["tokenizer.ggml.pre"].contents() == "olmo"
    assert read_json("back/tokenizer.json")["normalizer"] == {"type": "NFC"}


@pytest.mark.parametrize("name", ["blk.0.attn_k_norm.weight", "olmoe.expert_used_count"])
def test_a_setting_matters(name):
    model = write_model({})
    convert("hf", Path("model.gguf"))
    assert_matters(model, lambda contents: contents[name].fill(1))


def test_a_gguf_of_llama_cpps_converter():
    model = write_model({})
    convert("hf", Path("model.gguf"))
    theirs = rewritten(UPSTREAM_KEYS)
    assert_comes_back(theirs, *assert_runs_as(model, theirs))


@pytest.mark.parametrize(
    "changes", [{"hidden_act": "gelu"}, {"attention_bias": True}, {"clip_qkv": 8.0}, {"norm_topk_prob": True}]
)
def test_a_variant_is_refused(changes):
    write_model({})
    edit_json(**changes)
    assert next(iter(changes)) in inexact_cause("hf", "model.gguf")


def test_grouped_queries_are_refused():
    write_model({"num_key_value_heads": 2})
    assert "num_key_value_heads" in error_of("convert", "hf", "model.gguf", "--allow-inexact")
