"""GLM-4 MoE and the text model of GLM-4.5V, in llama.cpp and in transformers."""

from pathlib import Path

import gguf
import numpy as np
import pytest
import transformers
from ml_dtypes import bfloat16

from judges import routed_models, tiny_models, vocabularies
from judges.folders import edit_json, edit_weights, inexact_cause, read_json, weights_of
from judges.programs import convert, error_of, run
from judges.routed_models import rewrite_gguf, write_model
from judges.tiny_models import assert_comes_back, assert_matters, assert_runs_as, assert_there_and_back, hyperparameters

OUT = Path("model.gguf")
AIR = {"head_dim": 32, "attention_bias": True, "moe_intermediate_size": 24, "n_routed_experts": 6}
AIR |= {"num_experts_per_tok": 2, "rope_parameters": {"rope_type": "default", "rope_theta": 1e6}}
YARN = {"rope_type": "yarn", "factor": 8.0, "original_max_position_embeddings": 64, "partial_rotary_factor": 0.25}
GROUPED = {"num_hidden_layers": 3, "num_attention_heads": 2, "num_key_value_heads": 1, "use_qk_norm": True}
GROUPED |= {"moe_intermediate_size": 16, "n_routed_experts": 12, "num_experts_per_tok": 3, "n_group": 3}
GROUPED |= {"n_shared_experts": 2, "first_k_dense_replace": 0, "routed_scaling_factor": 2.5, "norm_topk_prob": False}
GROUPED |= {"tie_word_embeddings": True, "rope_parameters": YARN}
# transformers expects an MTP layer only after as many layers as a released model has.
DEEP = AIR | {"num_hidden_layers": 46, "first_k_dense_replace": 45, "hidden_size": 32, "intermediate_size": 16}


@pytest.mark.parametrize(("settings", "is_original"), [(AIR, True), (GROUPED, False)], ids=["air", "grouped"])
def test_there_and_back(settings, is_original):
    model = write_model("Glm4Moe", settings, save_original_format=is_original)
    # As in every model that transformers has saved, the config counts an MTP layer that the weights lack.
    assert read_json("hf/config.json")["num_nextn_predict_layers"] == 1
    assert_there_and_back(model)
    assert_matters(model, routed_models.zero_router_biases)
    assert_matters(model, lambda parts: parts["glm4moe.rope.dimension_count"].fill(32))


def test_the_released_config_in_fp8():
    write_model("Glm4Moe", AIR | {"hidden_size": 160})
    model = routed_models.store_as_fp8()
    edit_json(rope_parameters=None, rope_scaling=None, rope_theta=1000000, partial_rotary_factor=0.5)
    assert_runs_as(model, convert("hf", OUT))


def test_the_mtp_layer():
    model = write_model("Glm4Moe", DEEP)
    layer = routed_models.under_gguf_names(routed_models.add_mtp_layer(46), gguf.MODEL_ARCH.GLM4_MOE)
    assert_there_and_back(model)
    stored = {name: array for name, array in routed_models.gguf_arrays().items() if name.startswith("blk.46.")}
    np.testing.assert_equal(stored, layer)
    np.testing.assert_equal(weights_of("back"), weights_of())


@pytest.mark.parametrize("is_original", [True, False])
def test_glm_4_5v_gives_its_text_model(is_original):
    rope = {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [2, 3, 3]}
    vision = {"depth": 1, "hidden_size": 16, "num_heads": 2, "intermediate_size": 16, "out_hidden_size": 64}
    text = tiny_models.SIZES | AIR | {"rope_parameters": rope}
    config = transformers.Glm4vMoeConfig(text_config=text, vision_config=vision)
    model = tiny_models.randomize(transformers.Glm4vMoeForConditionalGeneration(config))
    model.save_pretrained("hf", save_original_format=is_original)
    vocabularies.write_tokenizer(Path("hf"), "llama-bpe")
    assert "not the vision tower" in run("convert", "hf", OUT).stderr
    assert hyperparameters(OUT)["glm4moe.rope.dimension_sections"] == [2, 3, 3, 0]
    assert_comes_back(OUT, *assert_runs_as(model, OUT))
    assert "fourth section" in inexact_cause(rewrite_gguf({"rope.dimension_sections": [2, 2, 2, 2]}), "refused/")


def test_quantizes_as_llama_cpp(monkeypatch):
    sizes = {"hidden_size": 256, "intermediate_size": 256, "moe_intermediate_size": 256, "head_dim": 64}
    write_model("Glm4Moe", AIR | sizes)
    routed_models.add_mtp_layer(2)
    edit_weights({name: weight.astype(bfloat16) for name, weight in weights_of().items()})
    monkeypatch.setattr(transformers.Glm4MoeForCausalLM, "_keys_to_ignore_on_load_unexpected", [r"model\.layers\.2\."])
    tiny_models.assert_quantizes_as_llama_cpp()


def test_refusals():
    write_model("Glm4Moe", AIR)
    convert("hf", OUT)
    assert "expert_gating_func" in inexact_cause(rewrite_gguf({"expert_gating_func": 1}), "softmax/")
    edit_json(rope_parameters=YARN | {"beta_fast": 2.0, "partial_rotary_factor": 0.5})
    assert "beta_fast" in inexact_cause("hf", "refused.gguf")
    edit_json(rope_parameters=None, n_shared_experts=0)
    assert "no shared expert" in error_of("convert", "hf", "none.gguf")
