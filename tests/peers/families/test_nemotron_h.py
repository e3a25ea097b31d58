"""Nemotron-H, dense and with experts."""

from pathlib import Path

import numpy as np
import pytest
from ml_dtypes import bfloat16

from judges.folders import edit_json, edit_weights, inexact_cause, read_json, weights_of
from judges.gguf_changes import setting, transposing, unpaired, without_exp
from judges.gguf_files import read_keys
from judges.programs import error_of, run
from judges.released_forms import store_as
from judges.rewritten_ggufs import arrays_of, rewritten
from judges.tiny_models import (
    assert_comes_back,
    assert_matters,
    assert_quantizes_as_llama_cpp,
    assert_runs_and_comes_back,
    assert_runs_as,
    assert_there_and_back,
    hyperparameters,
    write_model,
)

BASE = {"mamba_num_heads": 6, "mamba_head_dim": 16, "ssm_state_size": 16, "n_groups": 3, "chunk_size": 32}
BASE |= {"head_dim": 24, "n_routed_experts": 8, "moe_intermediate_size": 32, "moe_shared_expert_intermediate_size": 48}
OTHER_SHAPE = {"mamba_num_heads": 4, "mamba_head_dim": 8, "ssm_state_size": 32, "n_groups": 1, "conv_kernel": 1}
OTHER_SHAPE |= {"num_attention_heads": 2, "num_key_value_heads": 2, "head_dim": 8}
GROUPED = {"n_group": 4, "topk_group": 2, "num_experts_per_tok": 3, "routed_scaling_factor": 2.5}
MODELS = {
    "M-M*-": {},
    "*-MM-*": OTHER_SHAPE | {"mlp_bias": True},
    "MEM*E": {"routed_scaling_factor": 2.5, "n_group": 2, "topk_group": 2},
    "*EME": OTHER_SHAPE | {"moe_latent_size": 24, "norm_topk_prob": False},
}


def write_nemotron(pattern, settings, **saving):
    return write_model("NemotronH", "tekken", BASE | settings | {"hybrid_override_pattern": pattern}, **saving)


@pytest.mark.parametrize("pattern", MODELS)
def test_there_and_back(pattern):
    assert_there_and_back(write_nemotron(pattern, MODELS[pattern]))
    assert read_keys(Path("model.gguf"))["general.architecture"] == "nemotron_h" + "_moe" * ("E" in pattern)
    assert read_json("back/config.json")["hybrid_override_pattern"] == pattern
    assert weights_of("back").keys() == weights_of().keys()
    assert "backbone.embeddings.weight" in weights_of("back")


def test_each_key_and_transform_matters():
    model = write_nemotron("*MEEM", GROUPED, save_original_format=False)
    assert_there_and_back(model)
    undone = {"expert_weights_scale": 1, "expert_weights_norm": False, "expert_group_count": 1}
    keys = [setting(f"nemotron_h_moe.{key}", value) for key, value in undone.items()]
    assert_matters(model, without_exp(1), setting("blk.3.exp_probs_b.bias", 0), *keys)
    # No logit shows the pairing, which makes the weights equal to those of llama.cpp's converter.
    original = model.model.layers[0].mixer.k_proj.weight.detach().numpy()
    np.testing.assert_array_equal(unpaired(arrays_of()["blk.0.attn_k.weight"], 24), original)


def test_the_dense_models_transforms_matter():
    model = write_nemotron("M*-", {"mlp_bias": True})
    run("convert", "hf", "model.gguf")
    assert_matters(model, without_exp(0), transposing("blk.0.ssm_norm.weight"), setting("blk.2.ffn_up.bias", 0))


def test_a_released_checkpoint_gives_the_same_file():
    write_nemotron("M*E", {})
    run("convert", "hf", "model.gguf")
    code = {"AutoModelForCausalLM": "modeling_nemotron_h.NemotronHForCausalLM"}
    edit_json(layers_block_type=None, hybrid_override_pattern="M*E", num_hidden_layers=3, auto_map=code)
    edit_json(num_nextn_predict_layers=1, mtp_hybrid_override_pattern="*E", time_step_limit=[0.0, float("inf")])
    edit_json(rope_theta=10000, partial_rotary_factor=1.0, norm_eps=1e-5, n_groups=1, mamba_n_groups=3)
    edit_weights({"mtp.layers.0.eh_proj.weight": np.ones((64, 128), "f4")})
    assert "multi-token prediction" in run("convert", "hf", "released.gguf").stderr
    assert hyperparameters("released.gguf") == hyperparameters("model.gguf")
    run("diff", "released.gguf", "model.gguf")


def test_the_embedding_may_be_named_in_the_singular():
    write_nemotron("M*-", {})
    run("convert", "hf", "model.gguf")
    embedding = weights_of()["backbone.embeddings.weight"]
    edit_weights({"backbone.embeddings.weight": None, "backbone.embedding.weight": embedding})
    run("convert", "hf", "singular.gguf")
    run("diff", "singular.gguf", "model.gguf")


def test_a_gguf_of_a_newer_converter_comes_back():
    model = write_nemotron("M*E", {})
    run("convert", "hf", "model.gguf")
    keys = {"rope.dimension_count": 16, "rope.freq_base": 1e4, "attention.layer_norm_epsilon": 1e-5}
    tokens, expected = assert_runs_as(model, rewritten(keys))
    keys |= {"block_count": 4, "nextn_predict_layers": 1}
    keys |= {"attention.head_count_kv": [0, 2, 0, 2], "feed_forward_length": [0, 0, 32, 32]}
    draft = {"blk.3.nextn.eh_proj.weight": np.ones((64, 128), "f4"), "blk.3.attn_norm.weight": np.ones(64, "f4")}
    assert "multi-token prediction" in run("convert", rewritten(keys, draft), "warned/").stderr
    assert_comes_back("rewritten.gguf", tokens, expected)


def test_ollamas_file_comes_back():
    model = write_nemotron("M*E", {"moe_latent_size": 24})
    run("convert", "hf", "model.gguf")
    changes = {"mtp.layers.0.norm.weight": np.ones(64, "f4")}
    for ours, theirs in ("down", "in"), ("up", "out"):
        name = f"blk.2.ffn_latent_{ours}.weight"
        changes |= {name: None, name.replace(ours, theirs): arrays_of()[name]}
    assert_comes_back(rewritten({"moe_latent_size": None}, changes), *assert_runs_as(model, "model.gguf"))


def test_a_tied_head_comes_back_as_a_copy():
    model = write_nemotron("M*-", {})
    model.lm_head.weight = model.model.embeddings.weight
    run("convert", "hf", "model.gguf")
    assert_runs_and_comes_back(model, rewritten({}, {"output.weight": None}))


@pytest.mark.parametrize("pattern", ["M-M*-*-", "MEM*E"])
def test_quantizes_as_llama_cpp(pattern):
    sizes = {"hidden_size": 256, "intermediate_size": 256, "mamba_num_heads": 16, "n_groups": 2, "head_dim": 64}
    write_nemotron(pattern, sizes | {"moe_shared_expert_intermediate_size": 256})
    store_as(bfloat16)
    assert_quantizes_as_llama_cpp()


@pytest.mark.parametrize(
    "settings",
    [
        {"use_bias": True},
        {"mlp_bias": True, "moe_latent_size": 24},
        {"mlp_hidden_act": "silu"},
        {"mamba_hidden_act": "relu"},
        {"time_step_limit": [0.001, 0.1]},
        {"sliding_window": 16},
    ],
    ids=str,
)
def test_what_llama_cpp_cannot_compute_is_refused(settings):
    write_nemotron("M*E", settings)
    assert next(iter(settings)) in inexact_cause("hf", "model.gguf")


@pytest.mark.parametrize(("pattern", "lacking"), [("*-", "recurrent"), ("ME", "attention")])
def test_a_model_with_one_kind_of_mixer_is_refused(pattern, lacking):
    write_nemotron(pattern, {})
    assert f"no {lacking} layer" in inexact_cause("hf", "model.gguf")


def test_patterns_and_sizes_that_do_not_fit_are_errors():
    write_nemotron("ME*E", {})
    run("convert", "hf", "model.gguf")
    for keys, cause in [
        ({"feed_forward_length": [0, 32, 0, 64]}, "differs between layers"),
        ({"nextn_predict_layers": 4}, "multi-token prediction"),
        ({"expert_group_count": 3}, "8 experts in 3 groups"),
    ]:
        assert cause in error_of("convert", rewritten(keys), "back/")
    for pattern, cause in {"ME*-": "both MLP layers", "MX": "one of M", "": "one of M", "M" * 5000: "4096"}.items():
        edit_json(layers_block_type=None, hybrid_override_pattern=pattern)
        assert cause in error_of("convert", "hf", "wrong.gguf")
