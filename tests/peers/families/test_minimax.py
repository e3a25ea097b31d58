"""MiniMax-M2, in llama.cpp and in transformers."""

from pathlib import Path

import pytest
from ml_dtypes import bfloat16

from judges.folders import edit_json, inexact_cause, read_json, weights_of
from judges.gguf_changes import setting, zero_router_biases
from judges.programs import convert, error_of
from judges.released_forms import store_as, store_as_fp8
from judges.rewritten_ggufs import rewritten
from judges.tiny_models import (
    assert_comes_back,
    assert_matters,
    assert_quantizes_as_llama_cpp,
    assert_runs_as,
    assert_there_and_back,
    load,
    write_model,
)

OUT = Path("model.gguf")
PARTIAL = {"head_dim": 32, "rotary_dim": 16, "intermediate_size": 24, "num_local_experts": 6, "num_experts_per_tok": 2}
TOKENS = {"bos_token_id": 0, "eos_token_id": 1}
PARTIAL |= TOKENS
WHOLE = {"num_hidden_layers": 3, "num_attention_heads": 3, "num_key_value_heads": 1, "head_dim": 12}
WHOLE |= TOKENS | {"num_local_experts": 5, "num_experts_per_tok": 3, "tie_word_embeddings": True}
WHOLE |= {"rope_parameters": {"rope_type": "yarn", "factor": 8.0, "original_max_position_embeddings": 64}}
RELEASED = {"auto_map": {"AutoModelForCausalLM": "modeling_minimax_m2.MiniMaxM2ForCausalLM"}, "attn_type_list": [1, 1]}
RELEASED |= {"rope_theta": 5000000, "scoring_func": "sigmoid", "use_routing_bias": True, "use_qk_norm": True}
RELEASED |= {"qk_norm_type": "per_layer", "use_mtp": True, "num_mtp_modules": 3, "mtp_transformer_layers": 1}
RELEASED |= {"shared_intermediate_size": 0, "mlp_intermediate_size": 8192, "sliding_window": None}


@pytest.mark.parametrize(("settings", "is_original"), [(PARTIAL, True), (WHOLE, False)], ids=["partial", "whole"])
def test_there_and_back(settings, is_original):
    model = write_model("MiniMaxM2", "llama-bpe", settings, save_original_format=is_original)
    assert_there_and_back(model)
    assert "model.layers.0.block_sparse_moe.experts.0.w1.weight" in weights_of("back")
    assert_matters(
        model,
        zero_router_biases,
        setting("minimax-m2.rope.dimension_count", 4),
        setting("minimax-m2.expert_gating_func", 1),
    )


@pytest.mark.parametrize("model_type", ["minimax_m2", "minimax"])
def test_the_released_config_in_fp8(model_type):
    write_model("MiniMaxM2", "llama-bpe", PARTIAL | {"hidden_size": 160})
    model = load(store_as_fp8())
    edit_json(**RELEASED, model_type=model_type, rope_parameters=None, partial_rotary_factor=None)
    outcome = assert_runs_as(model, convert("hf", OUT))
    # These are the keys in which upstream's converter differs.
    assert_comes_back(rewritten({"vocab_size": None}), *outcome)
    config = read_json("back/config.json")
    assert (config["rotary_dim"], config["scoring_func"], config["use_qk_norm"]) == (16, "sigmoid", True)


def test_quantizes_as_llama_cpp():
    write_model("MiniMaxM2", "llama-bpe", PARTIAL | {"hidden_size": 256, "intermediate_size": 256, "head_dim": 64})
    store_as(bfloat16)
    assert_quantizes_as_llama_cpp()


def test_refusals():
    write_model("MiniMaxM2", "llama-bpe", PARTIAL)
    convert("hf", OUT)
    assert "expert_gating_func" in inexact_cause(rewritten({"expert_gating_func": 1}), "softmax/")
    assert "expert_group_count" in inexact_cause(rewritten({"expert_group_count": 2}), "groups/")
    edit_json(scoring_func="softmax")
    assert "scoring_func" in inexact_cause("hf", "refused.gguf")
    edit_json(model_type="minimax", architectures=["MiniMaxForCausalLM"])
    assert "is unknown" in error_of("convert", "hf", "none.gguf")
