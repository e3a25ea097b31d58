"""Qwen2 and the dense Qwen3."""

from pathlib import Path

import pytest

from judges.arrays import assert_identical
from judges.folders import weights_of
from judges.gguf_changes import setting, unpairing
from judges.programs import convert
from judges.rewritten_ggufs import arrays_of, rewritten, with_fused_qkv
from judges.tiny_models import (
    LINEAR,
    YARN,
    assert_matters,
    assert_runs_and_comes_back,
    assert_there_and_back,
    assert_tokenizer_came_back,
    write_model,
)

OUT = Path("model.gguf")
OTHER_SHAPE = {"hidden_size": 72, "intermediate_size": 40, "num_hidden_layers": 3, "rope_theta": 1e6}
OTHER_SHAPE |= {"num_attention_heads": 3, "num_key_value_heads": 1}
MODELS = {
    "qwen2": ("Qwen2", "qwen2", {"rope_scaling": YARN}),
    "other qwen2": ("Qwen2", "qwen2", OTHER_SHAPE | {"tie_word_embeddings": True}),
    "qwen3": ("Qwen3", "qwen2", {"head_dim": 32, "tie_word_embeddings": True}),
    "other qwen3": ("Qwen3", "qwen2", OTHER_SHAPE | {"head_dim": 12, "rope_scaling": LINEAR}),
    "qwen3 with an attention factor": (
        "Qwen3",
        "qwen2",
        {"head_dim": 16, "rope_scaling": YARN | {"attention_factor": 1.5}},
    ),
    "qwen3 that sees both ways": ("Qwen3", "qwen2", {"head_dim": 32, "is_causal": False}),
}


@pytest.mark.parametrize("name", MODELS)
def test_there_and_back(name):
    assert_there_and_back(write_model(*MODELS[name]))
    assert_tokenizer_came_back()


def test_the_biases_and_the_scaling_of_qwen2_matter():
    model = write_model(*MODELS["qwen2"])
    convert("hf", OUT)
    biases = [setting(f"blk.0.attn_{name}.bias", 0) for name in "qkv"]
    assert_matters(model, *biases, setting("qwen2.rope.scaling.factor", 1), unpairing("blk.0.attn_q.weight", 16))


def test_the_norms_and_the_attention_factor_of_qwen3_matter():
    model = write_model(*MODELS["qwen3 with an attention factor"])
    convert("hf", OUT)
    norms = [setting(f"blk.0.attn_{name}_norm.weight", 1) for name in "qk"]
    assert_matters(model, *norms, setting("qwen3.rope.scaling.attn_factor", 1))


@pytest.mark.parametrize("name", ["other qwen2", "qwen3"])
def test_a_gguf_with_one_projection_comes_back(name):
    model = write_model(*MODELS[name])
    tensors = with_fused_qkv(arrays_of(convert("hf", OUT)))
    assert ("blk.1.attn_qkv.bias" in tensors) == (name == "other qwen2")
    assert_runs_and_comes_back(model, rewritten({}, tensors))
    assert_identical(weights_of("back"), weights_of())
