"""Granite 3, dense and with experts."""

import pytest

from judges.folders import edit_json, edit_weights, inexact_cause, read_json, weights_of
from judges.gguf_changes import setting, swapping_gate_and_up, unpairing
from judges.programs import error_of, run
from judges.rewritten_ggufs import arrays_of, rewritten, with_fused_experts
from judges.tiny_models import (
    LLAMA3,
    YARN,
    assert_comes_back,
    assert_matters,
    assert_quantizes_as_llama_cpp,
    assert_runs_as,
    assert_there_and_back,
    write_model,
)

MULTIPLIERS = {
    "attention_multiplier": 0.4,
    "embedding_multiplier": 3,
    "residual_multiplier": 0.7,
    "logits_scaling": 2,
}
# The released models have multipliers of this size.
RELEASED = {"attention_multiplier": 0.0078125, "embedding_multiplier": 12.0, "residual_multiplier": 0.22}
RELEASED |= {"logits_scaling": 16.0, "rope_theta": 1e7, "rms_norm_eps": 1e-5, "tie_word_embeddings": True}
WIDE_HEADS = {"head_dim": 32, "num_attention_heads": 3, "num_key_value_heads": 1, "num_hidden_layers": 3}
EXPERTS = MULTIPLIERS | {"num_local_experts": 5, "num_experts_per_tok": 3}
SHARED = EXPERTS | {"shared_intermediate_size": 48}
BIASES = {"attention_bias": True, "mlp_bias": True}
MODELS = {
    "released": ("Granite", RELEASED | {"hidden_size": 256}),
    "biases": ("Granite", WIDE_HEADS | BIASES | {"rope_parameters": LLAMA3 | {"rope_theta": 1e4}}),
    "moe": ("GraniteMoe", EXPERTS | {"tie_word_embeddings": True}),
    "moe-yarn": ("GraniteMoe", WIDE_HEADS | {"attention_bias": True, "rope_parameters": YARN | {"rope_theta": 1e4}}),
    "shared": ("GraniteMoeShared", SHARED | WIDE_HEADS),
    "nothing-shared": ("GraniteMoeShared", EXPERTS),
}


@pytest.mark.parametrize("name", MODELS)
def test_there_and_back(name):
    family, settings = MODELS[name]
    assert_there_and_back(write_model(family, "smollm", settings))
    assert read_json("back/config.json")["architectures"] == [f"{family}ForCausalLM"]
    assert weights_of("back").keys() == weights_of().keys()


def test_each_multiplier_and_transform_matters():
    model = write_model("GraniteMoeShared", "smollm", SHARED)
    assert_there_and_back(model)
    scales = [setting(f"granitemoe.{name}_scale", 1) for name in ("embedding", "residual", "logit")]
    halves = [swapping_gate_and_up(0), swapping_gate_and_up(0, "_shexp.weight")]
    assert_matters(
        model, unpairing("blk.0.attn_q.weight", 16), setting("granitemoe.attention.scale", 0), *scales, *halves
    )


def test_the_dense_models_transforms_matter():
    model = write_model("Granite", "smollm", MULTIPLIERS | BIASES)
    run("convert", "hf", "model.gguf")
    rows = [unpairing(f"blk.0.attn_{name}", 16) for name in ("k.weight", "q.bias")]
    assert_matters(model, *rows, setting("granite.residual_scale", 1), setting("blk.0.ffn_up.bias", 0))


def test_every_form_of_the_experts_gives_the_same_file():
    write_model("GraniteMoeShared", "smollm", SHARED)
    run("convert", "hf", "released.gguf")
    write_model("GraniteMoeShared", "smollm", SHARED, save_original_format=False)
    run("convert", "hf", "stacked.gguf")
    run("diff", "released.gguf", "stacked.gguf")
    for layer in range(2):
        prefix = f"model.layers.{layer}.block_sparse_moe.experts."
        gate_up, down = weights_of()[prefix + "gate_up_proj"], weights_of()[prefix + "down_proj"]
        stacks = {"gate": gate_up[:, :96], "up": gate_up[:, 96:], "down": down}
        single = {f"{prefix}{i}.{name}_proj.weight": stacks[name][i].copy() for name in stacks for i in range(5)}
        edit_weights(single | {prefix + "gate_up_proj": None, prefix + "down_proj": None})
    run("convert", "hf", "single.gguf")
    run("diff", "released.gguf", "single.gguf")


def test_a_gguf_with_llama_cpps_defaults_and_fused_tensors_comes_back():
    model = write_model("GraniteMoe", "smollm", {"attention_multiplier": 0.25})
    run("convert", "hf", "model.gguf")
    absent = ["attention.scale", "embedding_scale", "attention.key_length", "attention.value_length"]
    keys = dict.fromkeys(absent) | {"residual_scale": 0.0}
    tokens, expected = assert_runs_as(model, rewritten(keys))
    assert_comes_back(rewritten(keys, with_fused_experts(arrays_of())), tokens, expected)
    assert read_json("back/config.json")["model_type"] == "granitemoe"


def test_quantizes_as_llama_cpp():
    write_model("GraniteMoeShared", "smollm", SHARED | {"hidden_size": 256, "intermediate_size": 256})
    assert_quantizes_as_llama_cpp()


def test_refusals():
    write_model("GraniteMoe", "smollm", EXPERTS)
    run("convert", "hf", "model.gguf")
    assert "logit_scale" in error_of("convert", rewritten({"logit_scale": -1.0}), "back/")
    assert "expert_weights_scale" in inexact_cause(rewritten({"expert_weights_scale": 2.0}), "back/")
    edit_json(hidden_act="gelu")
    assert "hidden_act" in inexact_cause("hf", "gelu.gguf")
    edit_json(hidden_act="silu", residual_multiplier=0)
    assert "residual_multiplier" in error_of("convert", "hf", "zero.gguf")
