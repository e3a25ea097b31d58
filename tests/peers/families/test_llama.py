"""Llama, Mistral and Mixtral."""

from pathlib import Path

import pytest

from judges.arrays import assert_identical
from judges.folders import weights_of
from judges.gguf_changes import mapping, setting, swapping_gate_and_up, unpairing
from judges.programs import convert, run
from judges.rewritten_ggufs import arrays_of, rewritten, with_fused_experts, with_fused_qkv
from judges.tiny_models import (
    LINEAR,
    LLAMA3,
    YARN,
    assert_comes_back,
    assert_matters,
    assert_runs_and_comes_back,
    assert_runs_as,
    assert_there_and_back,
    assert_tokenizer_came_back,
    write_model,
)

OUT = Path("model.gguf")
OTHER_SHAPE = {"hidden_size": 72, "intermediate_size": 40, "num_hidden_layers": 3, "tie_word_embeddings": True}
OTHER_SHAPE |= {"num_attention_heads": 6, "num_key_value_heads": 1, "head_dim": 20}
BIASES = {"attention_bias": True, "mlp_bias": True}
MODELS = {
    "llama 2": ("Llama", "llama.model", {}),
    "llama 3": ("Llama", "llama-bpe", {"rope_scaling": LLAMA3, "rope_theta": 5e5, "tie_word_embeddings": True}),
    "odd llama 3": ("Llama", "gpt-2", {"rope_scaling": LLAMA3 | {"low_freq_factor": 0.7, "high_freq_factor": 9.0}}),
    "llama with biases": ("Llama", "smollm", BIASES | {"rope_scaling": LINEAR}),
    "llama with its own yarn": ("Llama", "gpt-2", {"rope_scaling": YARN | {"beta_fast": 4, "beta_slow": 2}}),
    "llama with untruncated yarn": ("Llama", "gpt-2", {"rope_scaling": YARN | {"truncate": False}}),
    "llama that sees both ways": ("Llama", "gpt-2", {"is_causal": False}),
    "other llama": ("Llama", "llama-bpe", OTHER_SHAPE | BIASES | {"rope_scaling": LLAMA3}),
    "mistral": ("Mistral", "tekken", {"head_dim": 32, "rope_theta": 1e6}),
    "other mistral": ("Mistral", "llama.model", OTHER_SHAPE | {"sliding_window": None, "rope_scaling": YARN}),
    "mixtral": ("Mixtral", "llama.json", {"num_local_experts": 4}),
    "other mixtral": ("Mixtral", "tekken", OTHER_SHAPE | {"num_local_experts": 11, "num_experts_per_tok": 3}),
}


@pytest.mark.parametrize("name", MODELS)
def test_there_and_back(name):
    assert_there_and_back(write_model(*MODELS[name]))
    assert_tokenizer_came_back()


@pytest.mark.parametrize("name", ["other llama", "other mistral", "other mixtral"])
def test_the_order_of_the_rows_matters(name):
    model = write_model(*MODELS[name])
    convert("hf", OUT)
    assert_matters(model, unpairing("blk.0.attn_q.weight", 20), unpairing("blk.0.attn_k.weight", 20))


def test_the_biases_and_the_scaling_matter():
    model = write_model(*MODELS["other llama"])
    convert("hf", OUT)
    orders = [unpairing(f"blk.0.attn_{name}.bias", 20) for name in "qk"]
    biases = [setting(f"blk.0.{name}.bias", 0) for name in ("attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down")]
    assert_matters(model, *orders, *biases, setting("rope_freqs.weight", 1))


def test_the_order_of_the_experts_matters():
    model = write_model(*MODELS["other mixtral"])
    convert("hf", OUT)
    alphabetical = mapping("blk.0.ffn_down_exps.weight", lambda stack: stack[sorted(range(11), key=str)])
    assert_matters(model, alphabetical, swapping_gate_and_up(0), setting("llama.expert_used_count", 2))


@pytest.mark.parametrize("name", ["mixtral", "other mixtral"])
def test_experts_saved_in_stacks(name):
    model = write_model(*MODELS[name], save_original_format=False)
    assert "gate_up_proj" in run("inspect", "hf").stdout
    assert_there_and_back(model)


@pytest.mark.parametrize("name", ["other llama", "mistral", "mixtral"])
def test_a_gguf_with_one_projection_comes_back(name):
    model = write_model(*MODELS[name])
    tensors = with_fused_qkv(arrays_of(convert("hf", OUT)))
    assert ("blk.1.attn_qkv.bias" in tensors) == (name == "other llama")
    assert_runs_and_comes_back(model, rewritten({}, tensors))
    assert_identical(weights_of("back"), weights_of())


def test_a_gguf_with_fused_experts_comes_back():
    outcome = assert_runs_as(write_model(*MODELS["other mixtral"]), convert("hf", OUT))
    assert_comes_back(rewritten({}, with_fused_experts(arrays_of())), *outcome)
    assert_identical(weights_of("back"), weights_of())


def test_a_mistral_is_right_within_its_window():
    model = write_model("Mistral", "llama.model", {"head_dim": 32, "sliding_window": 256})
    assert "the context is 256" in run("convert", "hf", OUT).stderr
    assert_runs_and_comes_back(model, OUT)
