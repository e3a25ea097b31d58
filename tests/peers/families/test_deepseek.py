"""DeepSeek V2 and V3, Kimi K2 and GLM-4 MoE Lite, in llama.cpp and in transformers."""

import shutil
from pathlib import Path

import gguf
import numpy as np
import pytest
import transformers
from ml_dtypes import bfloat16

from judges import deepseek, llama_cpp
from judges.folders import edit_json, inexact_cause, read_json, weights_of
from judges.gguf_changes import setting, swapping_gate_and_up, transposing, zero_router_biases
from judges.mtp_layers import add_deepseek_mtp, gguf_block
from judges.programs import convert, error_of, run, run_peer
from judges.released_forms import store_as, store_as_fp8
from judges.rewritten_ggufs import arrays_of, rewritten, with_fused_experts
from judges.tiny_models import (
    PROMPT,
    SIZES,
    assert_comes_back,
    assert_matters,
    assert_quantizes_as_llama_cpp,
    assert_runs_and_comes_back,
    assert_runs_as,
    assert_runs_otherwise,
    assert_there_and_back,
    hyperparameters,
    load,
    logits,
    write_model,
)

OUT = Path("model.gguf")
YARN = {"rope_type": "yarn", "factor": 8.0, "original_max_position_embeddings": 64}
SMALL = {"num_key_value_heads": 4, "q_lora_rank": 24, "kv_lora_rank": 32, "qk_nope_head_dim": 16, "v_head_dim": 12}
SMALL |= {"bos_token_id": 0, "eos_token_id": 1}
SMALL |= {"qk_rope_head_dim": 8, "moe_intermediate_size": 32, "n_routed_experts": 6, "num_experts_per_tok": 2}
OTHER = SMALL | {"num_hidden_layers": 3, "num_attention_heads": 2, "num_key_value_heads": 2, "q_lora_rank": None}
OTHER |= {"kv_lora_rank": 20, "qk_nope_head_dim": 6, "qk_rope_head_dim": 16, "v_head_dim": 40, "n_shared_experts": 3}
OTHER |= {"n_routed_experts": 4, "num_experts_per_tok": 3, "tie_word_embeddings": True}
V2 = SMALL | {"first_k_dense_replace": 1, "routed_scaling_factor": 4.0}
V2 |= {"rope_parameters": YARN | {"mscale": 0.707, "mscale_all_dim": 0.707}}
V3 = SMALL | {"first_k_dense_replace": 1, "n_routed_experts": 12, "num_experts_per_tok": 4, "n_group": 4}
V3 |= {"topk_group": 2, "rope_parameters": YARN | {"mscale": 1.0, "mscale_all_dim": 1.0}}
UNGROUPED = {"n_group": 2, "topk_group": 2, "norm_topk_prob": False, "first_k_dense_replace": 0}
MODELS = {
    "v2": ("DeepseekV2", V2),
    "v2 with groups that greedy ignores": ("DeepseekV2", OTHER | {"n_group": 2, "topk_group": 1}),
    "v2 with as many groups as picks": (
        "DeepseekV2",
        V2 | {"topk_method": "group_limited_greedy", "n_group": 3, "topk_group": 2},
    ),
    "v3": ("DeepseekV3", V3),
    "v3 in halves": ("DeepseekV3", OTHER | UNGROUPED | {"rope_interleave": False}),
    "glm": ("Glm4MoeLite", SMALL),
    "glm in halves": (
        "Glm4MoeLite",
        OTHER | {"q_lora_rank": 8, "rope_interleave": False, "mlp_layer_types": ["dense", "dense", "sparse"]},
    ),
}


@pytest.fixture(scope="module")
def v3_files(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("v3"))
        model = write_model("DeepseekV3", "llama-bpe", V3)
        convert("hf", OUT)
        return model, Path.cwd()


@pytest.fixture
def v3(v3_files):
    """Gives the model, and a copy of its folder and its GGUF."""
    model, folder = v3_files
    shutil.copytree(folder, ".", dirs_exist_ok=True)
    return model


@pytest.mark.parametrize("name", MODELS)
def test_there_and_back(name):
    family, settings = MODELS[name]
    assert_there_and_back(write_model(family, "llama-bpe", settings))
    assert read_json("back/config.json")["model_type"] == read_json("hf/config.json")["model_type"]
    assert weights_of("back").keys() == weights_of("hf").keys()


def test_stacked_experts_give_the_same_file(v3):
    stacked = write_model("DeepseekV3", "llama-bpe", V3, save_original_format=False)
    assert "model.layers.1.mlp.experts.gate_up_proj" in weights_of()
    assert_runs_as(stacked, convert("hf", Path("stacked.gguf")))
    assert Path("stacked.gguf").read_bytes() == OUT.read_bytes()


@pytest.mark.parametrize(
    "scaling",
    [
        YARN,
        YARN | {"mscale": 1.5, "mscale_all_dim": 0.5},
        YARN | {"mscale_all_dim": 1.0},
        YARN | {"attention_factor": 0.8},
        {"rope_type": "linear", "factor": 8.0},
    ],
    ids=str,
)
def test_each_scaling_keeps_the_attention_scale(v3, scaling):
    edit_json(rope_parameters=scaling | {"rope_theta": 1e4})
    assert_runs_and_comes_back(load("hf"), convert("hf", OUT))


def test_the_keys_and_transforms_matter(v3):
    undone = {"rope.scaling.yarn_log_multiplier": 0, "expert_group_count": 1, "expert_gating_func": 1}
    undone |= {"expert_weights_norm": 0, "expert_weights_scale": 1}
    keys = [setting(f"deepseek2.{key}", value) for key, value in undone.items()]
    assert_matters(v3, transposing("blk.0.attn_k_b.weight"), zero_router_biases, *keys)


@pytest.mark.parametrize(("name", "gating"), [("v2", 2), ("glm", 1)])
def test_the_gating_and_the_transforms_of_the_other_families_matter(name, gating):
    family, settings = MODELS[name]
    model = write_model(family, "llama-bpe", settings)
    convert("hf", OUT)
    keys = [setting("deepseek2.expert_gating_func", gating), setting("deepseek2.expert_weights_scale", 0.5)]
    assert_matters(model, transposing("blk.0.attn_k_b.weight"), swapping_gate_and_up(1), *keys)


def test_reordering_the_rotated_rows_matters(v3):
    edit_json(rope_interleave=False)
    unordered = arrays_of()
    changes = [setting(name, unordered[name]) for name in ("blk.0.attn_q_b.weight", "blk.0.attn_kv_a_mqa.weight")]
    assert_matters(load("hf"), *changes, path=convert("hf", Path("halves.gguf")))


def test_the_released_form_in_fp8_with_an_mtp_layer():
    # No matrix but the embedding and the head is a whole number of blocks.
    sizes = {"hidden_size": 160, "intermediate_size": 144, "q_lora_rank": 136, "kv_lora_rank": 128, "v_head_dim": 56}
    write_model("DeepseekV3", "llama-bpe", V3 | sizes)
    model = load(store_as_fp8())
    add_deepseek_mtp(2)
    saved = read_json("hf/config.json")
    released = {key: saved[key] for key in [*SIZES, *V3, *sizes] if key != "rope_parameters"}
    released["rope_scaling"] = deepseek.CONFIG["rope_scaling"] | {"factor": 8, "original_max_position_embeddings": 64}
    Path("hf/config.json").unlink()
    edit_json(**deepseek.CONFIG | released)
    assert "multi-token prediction are left out" in run("convert", "hf", OUT).stderr
    assert_runs_and_comes_back(model, OUT)
    assert read_json("back/config.json")["rope_scaling"]["mscale_all_dim"] == 1


def test_v2_lite_as_released():
    lite = V2 | {"num_hidden_layers": 27, "q_lora_rank": None, "n_routed_experts": 2, "num_experts_per_tok": 1}
    model = write_model("DeepseekV2", "llama-bpe", lite | {"routed_scaling_factor": 1.0, "first_k_dense_replace": 25})
    remote = {"AutoModelForCausalLM": "modeling_deepseek.DeepseekV2ForCausalLM"}
    edit_json(auto_map=remote, scoring_func="softmax", moe_layer_freq=1, n_group=1, topk_group=1, seq_aux=True)
    outcome = assert_runs_as(model, convert("hf", OUT))
    assert hyperparameters(OUT)["deepseek2.rope.scaling.yarn_log_multiplier"] == np.float32(0.0707)
    # The first GGUFs of this model have none of these keys.
    absent = ["attention.q_lora_rank", "expert_gating_func", "expert_weights_norm", "expert_group_count"]
    assert_comes_back(rewritten(dict.fromkeys([*absent, "expert_group_used_count"])), *outcome)
    assert read_json("back/config.json")["rope_scaling"]["mscale"] == 0.707


def test_kimi_k2_needs_its_betas_on_the_command_line(v3):
    kimi = {"beta_fast": 1.0, "beta_slow": 1.0, "rope_theta": 5e4, "original_max_position_embeddings": 256}
    edit_json(rope_parameters=V3["rope_parameters"] | kimi)
    model = load("hf")
    edit_json(model_type="kimi_k2", auto_map=deepseek.CONFIG["auto_map"])
    assert "--yarn-beta-fast 1 --yarn-beta-slow 1" in inexact_cause("hf", "kimi.gguf")
    assert_runs_otherwise(model, "kimi.gguf")
    tokens, _ = llama_cpp.last_logits("kimi.gguf", PROMPT)
    expected = logits(model, tokens)
    assert_comes_back("kimi.gguf", tokens, expected)
    options = ["-ctk", "f32", "-ctv", "f32", "-fa", "off", "--no-escape"]
    options += ["--save-logits", "--logits-output-dir", "betas"]
    run_peer("llama-debug", "-m", "kimi.gguf", "-p", PROMPT, *options, "--yarn-beta-fast", 1)
    assert np.abs(np.fromfile("betas/llamacpp-kimi.bin", "f4") - expected).max() < 1e-3


@pytest.mark.parametrize("is_original", [True, False])
def test_kimi_k25_gives_its_text_model(v3, is_original):
    vision = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.Kimi_K25Config(
        text_config=v3.config.to_dict(), vision_config=vision, projection_hidden_size=16, tie_word_embeddings=False
    )
    whole = transformers.Kimi_K25ForConditionalGeneration(config)
    whole.model.language_model.load_state_dict(v3.model.state_dict())
    whole.lm_head.load_state_dict(v3.lm_head.state_dict())
    whole.save_pretrained("hf", save_original_format=is_original)
    assert "not the vision tower" in run("convert", "hf", "kimi.gguf").stderr
    assert_runs_as(v3, "kimi.gguf")


def test_an_older_gguf_with_kv_b_proj_whole(v3):
    keys = {"attention.head_count_kv": 4, "attention.key_length": 24, "attention.value_length": 12}
    keys |= {"attention.key_length_mla": None, "attention.value_length_mla": None}
    tensors = {f"blk.{i}.attn_{half}_b.weight": None for i in range(2) for half in "kv"}
    for i in range(2):
        tensors[f"blk.{i}.attn_kv_b.weight"] = weights_of()[f"model.layers.{i}.self_attn.kv_b_proj.weight"]
    assert_runs_and_comes_back(v3, rewritten(keys, tensors))


def test_a_newer_gguf_with_fused_experts_and_an_mtp_layer(v3):
    layer = add_deepseek_mtp(2)
    tensors = arrays_of() | gguf_block(layer, gguf.MODEL_ARCH.GLM_DSA)
    heads = tensors.pop("blk.2.attn_kv_b.weight").reshape(4, 28, 32)
    tensors |= {"blk.2.attn_k_b.weight": heads[:, :16].transpose(0, 2, 1), "blk.2.attn_v_b.weight": heads[:, 16:]}
    tensors = with_fused_experts(tensors)
    run("convert", rewritten({"block_count": 3, "nextn_predict_layers": 1}, tensors), "back/")
    np.testing.assert_equal(weights_of("back"), weights_of())
    config = read_json("back/config.json")
    assert (config["num_hidden_layers"], config["num_nextn_predict_layers"]) == (2, 1)


def test_glm_is_told_by_its_sizes_in_a_gguf_with_no_gating_function():
    dense = {"num_hidden_layers": 47, "mlp_layer_types": ["dense"] * 46 + ["sparse"], "hidden_size": 16}
    model = write_model("Glm4MoeLite", "llama-bpe", SMALL | dense)
    other = rewritten({"expert_gating_func": None, "vocab_size": 154880}, source=convert("hf", OUT))
    assert_runs_and_comes_back(model, other)
    assert read_json("back/config.json")["model_type"] == "glm4_moe_lite"


@pytest.mark.parametrize(("dtype", "experts"), [("f4", 4), (bfloat16, 8)])
def test_quantizes_as_llama_cpp(dtype, experts):
    sizes = {"hidden_size": 256, "intermediate_size": 256, "moe_intermediate_size": 256, "q_lora_rank": 256}
    sizes |= {"kv_lora_rank": 256, "qk_nope_head_dim": 32, "v_head_dim": 64, "n_group": 1, "topk_group": 1}
    write_model("DeepseekV3", "llama-bpe", V3 | sizes | {"n_routed_experts": experts})
    store_as(dtype)
    assert_quantizes_as_llama_cpp()
    stored = {tensor.name: tensor for tensor in gguf.GGUFReader("ours.gguf").tensors}
    keys, values = (gguf.dequantize(t.data, t.tensor_type) for t in (stored[f"blk.0.attn_{x}_b.weight"] for x in "kv"))
    joined = np.concatenate([keys.transpose(0, 2, 1), values], 1).reshape(-1, 256)
    np.testing.assert_equal(weights_of("decoded")["model.layers.0.self_attn.kv_b_proj.weight"], joined)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"rms_norm_eps": 1e-3}, "latent norms"),
        ({"attention_bias": True}, "attention_bias"),
        ({"scoring_func": "softmax"}, "scoring_func"),
        ({"topk_method": "greedy"}, "topk_method"),
        ({"moe_layer_freq": 2}, "moe_layer_freq"),
        ({"hidden_act": "gelu"}, "hidden_act"),
        ({"rope_parameters": YARN | {"factor": 0.5}}, "factor is not above 1"),
        ({"rope_parameters": {"rope_type": "llama3"}}, "llama3"),
    ],
    ids=str,
)
def test_inexact_settings_are_refused(v3, changes, cause):
    edit_json(**changes)
    assert cause in inexact_cause("hf", "refused.gguf")


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"num_hidden_layers": 27}, "to have no q_lora_rank"),
        ({"num_hidden_layers": 1}, "unexpected"),
        ({"n_shared_experts": 0}, "no shared expert"),
        ({"n_group": 5}, "12 experts in 5 groups"),
        ({"topk_group": 1}, "from groups that have 3"),
        ({"n_group": 12, "topk_group": 6}, "groups of one expert"),
        ({"qk_rope_head_dim": 7}, "must be even"),
        ({"model_type": "deepseek_v2", "topk_method": "noaux_tc", "norm_topk_prob": False}, "topk_method"),
        ({"model_type": "deepseek_v2"}, "norm_topk_prob"),
        ({"model_type": "glm4_moe_lite", "mlp_layer_types": ["sparse", "dense"]}, "a dense layer after a sparse one"),
    ],
    ids=str,
)
def test_other_settings_are_refused(v3, changes, cause):
    edit_json(**changes)
    assert cause in error_of("convert", "hf", "refused.gguf")


def test_v2_with_limited_groups_is_refused_both_ways():
    limited = {"topk_method": "group_limited_greedy", "n_routed_experts": 24, "n_group": 4, "topk_group": 1}
    model = write_model(
        "DeepseekV2", "llama-bpe", V2 | limited | {"first_k_dense_replace": 0, "routed_scaling_factor": 16.0}
    )
    assert "two best" in inexact_cause("hf", OUT)
    assert_runs_otherwise(model, "model.gguf")
    assert "two best" in inexact_cause(OUT, "back/")


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"attention.temperature_scale": 0.1}, "temperature_scale"),
        ({"expert_gating_func": 3}, "expert_gating_func"),
        ({"attention.key_length_mla": 8}, "qk_nope_head_dim"),
        ({"nextn_predict_layers": 2}, "multi-token prediction"),
        ({"rope.scaling.yarn_log_multiplier": float("nan")}, "impossible scale"),
    ],
    ids=str,
)
def test_a_gguf_that_no_config_describes_is_refused(v3, keys, cause):
    assert cause in error_of("convert", rewritten(keys | {"expert_group_count": 1}), "back/")
