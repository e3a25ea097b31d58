"""Seed-OSS."""

import json
from pathlib import Path

import gguf
import pytest

from judges import llama_cpp, vocabularies
from judges.folders import edit_json, inexact_cause, read_json
from judges.programs import convert, run
from judges.rewritten_ggufs import rewritten
from judges.tiny_models import assert_comes_back, assert_matters, assert_runs_as, assert_there_and_back, write_model

YARN = {"rope_type": "yarn", "factor": 8.0, "original_max_position_embeddings": 64}
SHAPES = [
    {"head_dim": 32, "rope_theta": 1e7},
    {"head_dim": 8, "num_attention_heads": 6, "num_key_value_heads": 3, "tie_word_embeddings": True},
    {"head_dim": 16, "attention_bias": False, "rope_scaling": YARN},
]
UPSTREAM_KEYS = {"block_count": 2, "context_length": 512, "embedding_length": 64, "feed_forward_length": 96}
UPSTREAM_KEYS |= {"attention.head_count": 4, "attention.head_count_kv": 2, "attention.layer_norm_rms_epsilon": 1e-6}
UPSTREAM_KEYS |= {"attention.key_length": 32, "attention.value_length": 32, "rope.freq_base": 1e7}
PATTERN = (
    "(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\\p{L}\\p{N}]?\\p{L}+|\\p{N}{1}| ?[^\\s\\p{L}\\p{N}\r\n]+"
    "|\\s*[\r\n]+|\\s+(?!\\S)|\\s+"
)


@pytest.mark.parametrize("settings", SHAPES)
def test_there_and_back(settings):
    assert_there_and_back(write_model("SeedOss", "qwen2", settings))


@pytest.mark.parametrize(("name", "value"), [("blk.0.post_attention_norm.weight", 1), ("blk.0.attn_v.bias", 0)])
def test_a_weight_matters(name, value):
    model = write_model("SeedOss", "qwen2", SHAPES[0])
    convert("hf", Path("model.gguf"))
    assert_matters(model, lambda tensors: tensors[name].fill(value))


def test_a_gguf_of_llama_cpps_converter():
    model = write_model("SeedOss", "qwen2", SHAPES[0])
    convert("hf", Path("model.gguf"))
    theirs = rewritten(UPSTREAM_KEYS)
    assert_comes_back(theirs, *assert_runs_as(model, theirs))


def test_the_pre_tokenizer():
    write_model("SeedOss", "qwen2", SHAPES[0])
    tokenizer = read_json("hf/tokenizer.json")
    tokenizer["pre_tokenizer"]["pretokenizers"][0]["pattern"]["Regex"] = PATTERN
    Path("hf/tokenizer.json").write_text(json.dumps(tokenizer))
    fields = gguf.GGUFReader(convert("hf", Path("model.gguf"))).fields
    assert fields["tokenizer.ggml.pre"].contents() == "seed-coder"
    run("convert", "model.gguf", "back/")
    texts = [" ".join(vocabularies.TEXTS) + "And so on"]
    expected = vocabularies.token_ids(Path("hf"), texts)
    assert vocabularies.token_ids(Path("back"), texts) == expected
    assert list(llama_cpp.last_logits("model.gguf", texts[0])[0]) == expected[0]


@pytest.mark.parametrize("changes", [{"hidden_act": "gelu"}, {"attention_out_bias": True}, {"mlp_bias": True}])
def test_a_variant_is_refused(changes):
    write_model("SeedOss", "qwen2", SHAPES[0])
    edit_json(**changes)
    assert next(iter(changes)) in inexact_cause("hf", "model.gguf")
