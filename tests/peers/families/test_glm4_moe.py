"""GLM-4 MoE and the text model of GLM-4.5V, in llama.cpp and in transformers."""

from pathlib import Path

import gguf
import numpy as np
import pytest
import transformers
from ml_dtypes import bfloat16

from judges.folders import edit_json, inexact_cause, read_json, weights_of
from judges.gguf_changes import setting, zero_router_biases
from judges.mtp_layers import add_deepseek_mtp, gguf_block
from judges.programs import convert, error_of, run
from judges.released_forms import store_as, store_as_fp8
from judges.rewritten_ggufs import arrays_of, rewritten
from judges.tiny_models import (
    assert_matters,
    assert_quantizes_as_llama_cpp,
    assert_runs_and_comes_back,
    assert_runs_as,
    assert_there_and_back,
    hyperparameters,
    load,
    random_wrapper,
    save,
    write_model,
)

OUT = Path("model.gguf")
TOKENS = {"bos_token_id": 0, "eos_token_id": 1}
AIR = TOKENS | {"head_dim": 32, "attention_bias": True, "moe_intermediate_size": 24, "n_routed_experts": 6}
AIR |= {"num_experts_per_tok": 2, "rope_parameters": {"rope_type": "default", "rope_theta": 1e6}}
YARN = {"rope_type": "yarn", "factor": 8.0, "original_max_position_embeddings": 64, "partial_rotary_factor": 0.25}
GROUPED = {"num_hidden_layers": 3, "num_attention_heads": 2, "num_key_value_heads": 1, "use_qk_norm": True}
GROUPED |= {"moe_intermediate_size": 16, "n_routed_experts": 12, "num_experts_per_tok": 3, "n_group": 3}
GROUPED |= {"n_shared_experts": 2, "first_k_dense_replace": 0, "routed_scaling_factor": 2.5, "norm_topk_prob": False}
GROUPED |= TOKENS | {"tie_word_embeddings": True, "rope_parameters": YARN}
# transformers expects an MTP layer only after as many layers as a released model has.
DEEP = AIR | {"num_hidden_layers": 46, "first_k_dense_replace": 45, "hidden_size": 32, "intermediate_size": 16}


@pytest.mark.parametrize(("settings", "is_original"), [(AIR, True), (GROUPED, False)], ids=["air", "grouped"])
def test_there_and_back(settings, is_original):
    model = write_model("Glm4Moe", "llama-bpe", settings, save_original_format=is_original)
    # As in every model that transformers has saved, the config counts an MTP layer that the weights lack.
    assert read_json("hf/config.json")["num_nextn_predict_layers"] == 1
    assert_there_and_back(model)
    assert_matters(model, zero_router_biases, setting("glm4moe.rope.dimension_count", 32))


def test_the_released_config_in_fp8():
    write_model("Glm4Moe", "llama-bpe", AIR | {"hidden_size": 160})
    model = load(store_as_fp8())
    edit_json(rope_parameters=None, rope_scaling=None, rope_theta=1000000, partial_rotary_factor=0.5)
    assert_runs_as(model, convert("hf", OUT))


def test_the_mtp_layer():
    model = write_model("Glm4Moe", "llama-bpe", DEEP)
    layer = gguf_block(add_deepseek_mtp(46), gguf.MODEL_ARCH.GLM4_MOE)
    assert_there_and_back(model)
    stored = {name: array for name, array in arrays_of().items() if name.startswith("blk.46.")}
    np.testing.assert_equal(stored, layer)
    np.testing.assert_equal(weights_of("back"), weights_of())


@pytest.mark.parametrize("is_original", [True, False])
def test_glm_4_5v_gives_its_text_model(is_original):
    rope = {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [2, 3, 3]}
    vision = {"depth": 1, "hidden_size": 16, "num_heads": 2, "intermediate_size": 16, "out_hidden_size": 64}
    model = random_wrapper("Glm4vMoe", AIR | {"rope_parameters": rope}, vision_config=vision)
    save(model, "llama-bpe", save_original_format=is_original)
    assert "not the vision tower" in run("convert", "hf", OUT).stderr
    assert hyperparameters(OUT)["glm4moe.rope.dimension_sections"] == [2, 3, 3, 0]
    assert_runs_and_comes_back(model, OUT)
    assert "fourth section" in inexact_cause(rewritten({"rope.dimension_sections": [2, 2, 2, 2]}), "refused/")


def test_quantizes_as_llama_cpp(monkeypatch):
    sizes = {"hidden_size": 256, "intermediate_size": 256, "moe_intermediate_size": 256, "head_dim": 64}
    write_model("Glm4Moe", "llama-bpe", AIR | sizes)
    add_deepseek_mtp(2)
    store_as(bfloat16)
    monkeypatch.setattr(transformers.Glm4MoeForCausalLM, "_keys_to_ignore_on_load_unexpected", [r"model\.layers\.2\."])
    assert_quantizes_as_llama_cpp()


def test_refusals():
    write_model("Glm4Moe", "llama-bpe", AIR)
    convert("hf", OUT)
    assert "expert_gating_func" in inexact_cause(rewritten({"expert_gating_func": 1}), "softmax/")
    edit_json(rope_parameters=YARN | {"beta_fast": 2.0, "partial_rotary_factor": 0.5})
    assert "beta_fast" in inexact_cause("hf", "refused.gguf")
    edit_json(rope_parameters=None, n_shared_experts=0)
    assert "no shared expert" in error_of("convert", "hf", "none.gguf")
