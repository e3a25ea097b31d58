"""The text models of Qwen2-VL, Qwen2.5-VL and Qwen3-VL. towers/test_qwen_tower.py runs them on pictures."""

import shutil
from pathlib import Path

import pytest
from ml_dtypes import bfloat16, float8_e4m3fn

from judges import checkpoints
from judges.folders import edit_json, edit_weights, inexact_cause, read_json, weights_of
from judges.gguf_changes import swapping_gate_and_up, transposing
from judges.gguf_files import read_tensors
from judges.programs import convert, error_of, run
from judges.qwen_models import CHUNKED, INTERLEAVED, MULTIMODAL
from judges.refusals import error_with, inexact_cause_with
from judges.released_forms import assert_reads_fp8, count_planned_tensors, store_as
from judges.rewritten_ggufs import rewritten
from judges.tiny_models import (
    YARN,
    assert_matters,
    assert_quantizes_as_llama_cpp,
    assert_runs_and_comes_back,
    assert_runs_as,
    hyperparameters,
    random_wrapper,
    save,
)

PLAIN = {"Qwen2VL": "Qwen2", "Qwen2_5_VL": "Qwen2", "Qwen3VL": "Qwen3", "Qwen3VLMoe": "Qwen3Moe"}
RELEASED_ROPE = {"rope_type": "default", "mrope_section": [24, 20, 20], "mrope_interleaved": True}


def write(family, changes=(), is_tied=False, **saving):
    text, vision = MULTIMODAL[family]
    model = random_wrapper(family, text | dict(changes), vision_config=vision, tie_word_embeddings=is_tied)
    save(model, "qwen2", **saving)
    return model


def with_text(**changes):
    return {"text_config": read_json("hf/config.json")["text_config"] | changes}


def transpose_experts():
    edit_weights({name: array.swapaxes(1, 2).copy() for name, array in weights_of().items() if ".experts." in name})


@pytest.mark.parametrize("family", PLAIN)
def test_it_comes_back_as_the_plain_model(family):
    model = write(family)
    warnings = run("convert", "hf", "model.gguf", "--quiet").stderr.splitlines()
    assert len(warnings) == 1
    assert "--mmproj FILE" in warnings[0]
    assert_runs_and_comes_back(model, "model.gguf")
    assert read_json("back/config.json")["architectures"] == [f"{PLAIN[family]}ForCausalLM"]
    assert read_tensors(convert("back", Path("again.gguf"))) == read_tensors("model.gguf")
    run("diff", "back", "model.gguf")


@pytest.mark.parametrize("family", ["Qwen2_5_VL", "Qwen3VL", "Qwen3VLMoe"])
def test_yarn_with_a_tied_head_and_other_sizes(family):
    rope = MULTIMODAL[family][0]["rope_parameters"] | YARN | {"rope_theta": 1e4}
    sizes = {"hidden_size": 96, "num_attention_heads": 6, "num_key_value_heads": 1, "num_hidden_layers": 1}
    model = write(family, sizes | {"rope_parameters": rope}, is_tied=True, save_original_format=False)
    assert_runs_and_comes_back(model, convert("hf", Path("model.gguf")))
    assert "output.weight" not in read_tensors("model.gguf")


def test_a_flat_config_as_qwen2_5_vl_was_released():
    model = write("Qwen2_5_VL", {"rope_parameters": CHUNKED | {"rope_theta": 1e6}})
    config = read_json("hf/config.json")
    config = config.pop("text_config") | config
    config |= {"rope_scaling": {"type": "mrope", "mrope_section": [2, 3, 3]}, "sliding_window": 8}
    Path("hf/config.json").unlink()
    edit_json(**{key: value for key, value in config.items() if key not in ("rope_parameters", "layer_types")})
    assert_runs_as(model, convert("hf", Path("model.gguf")))
    keys = hyperparameters("model.gguf")
    assert (keys["qwen2vl.rope.dimension_sections"], keys["qwen2vl.context_length"]) == ([2, 3, 3, 0], 512)


def test_the_released_sections_are_written_and_read_as_upstream_writes_them():
    model = write("Qwen3VL", {"head_dim": 128, "rope_parameters": RELEASED_ROPE | {"rope_theta": 5e6}})
    keys = hyperparameters(convert("hf", Path("model.gguf")))
    assert (keys["qwen3vl.rope.dimension_sections"], keys["qwen3vl.n_deepstack_layers"]) == ([24, 20, 20, 0], 2)
    assert_runs_and_comes_back(model, rewritten({"vocab_size": None, "rope.dimension_count": None}))


def test_sections_that_would_leave_fast_pairs_unrotated_are_replaced():
    model = write("Qwen3VL", {"rope_parameters": INTERLEAVED | {"mrope_section": [10, 3, 3]}})
    assert_runs_as(model, convert("hf", Path("model.gguf")))
    assert "rope.dimension_sections" in inexact_cause(rewritten({"rope.dimension_sections": [10, 3, 3, 0]}), "back/")


def test_each_form_of_the_experts():
    model = write("Qwen3VLMoe")
    expected = read_tensors(convert("hf", Path("model.gguf")))
    assert_matters(model, swapping_gate_and_up(0), transposing("blk.0.ffn_down_exps.weight"))
    stacks = {name: array for name, array in weights_of().items() if ".experts." in name}
    transpose_experts()
    assert read_tensors(convert("hf", Path("released.gguf"))) == expected
    single = dict.fromkeys(stacks)
    for name, stack in stacks.items():
        prefix, _, kind = name.rpartition(".")
        for i, matrix in enumerate(stack):
            parts = {"down": matrix} if kind == "down_proj" else {"gate": matrix[:48], "up": matrix[48:]}
            single |= {f"{prefix}.{i}.{part}_proj.weight": array for part, array in parts.items()}
    edit_weights(single)
    assert read_tensors(convert("hf", Path("single.gguf"))) == expected


@pytest.mark.parametrize("size", [32, 64])
def test_transposed_experts_of_which_one_stack_is_square(size):
    write("Qwen3VLMoe", {"moe_intermediate_size": size})
    expected = read_tensors(convert("hf", Path("model.gguf")))
    transpose_experts()
    assert read_tensors(convert("hf", Path("released.gguf"))) == expected


def test_fp8():
    write("Qwen3VL")
    assert_reads_fp8(r"language_model.*_proj\.weight$", block=32)


def test_fp8_stacks_of_transposed_experts():
    write("Qwen3VLMoe", {"moe_intermediate_size": 96})
    transpose_experts()
    stored, decoded = {}, {}
    for name, stack in weights_of().items():
        if ".experts." in name:
            layer = checkpoints.fp8_blocks(*stack.shape[1:], block=(32, 32), stack=stack.shape[:1])
            stored |= {name: layer.parts["weight"], f"{name}_scale_inv": layer.parts["weight_scale_inv"]}
            decoded[name] = layer.decode()
            assert stored[name].dtype == float8_e4m3fn
    edit_weights(decoded, shutil.copytree("hf", "exact"))
    edit_weights(stored)
    edit_json(quantization_config=layer.config)
    assert read_tensors(convert("hf", Path("fp8.gguf"))) == read_tensors(convert("exact", Path("exact.gguf")))


def test_awq():
    write("Qwen2_5_VL")
    module, layer = "model.layers.0.mlp.up_proj", checkpoints.awq(96, 64, group=32)
    edit_weights({f"{module}.weight": layer.decode().astype("f4", order="C")}, shutil.copytree("hf", "exact"))
    edit_weights(layer.tensors(module) | {f"{module}.weight": None})
    edit_json(quantization_config=layer.config | {"modules_to_not_convert": ["visual"]})
    assert read_tensors(convert("hf", Path("awq.gguf"))) == read_tensors(convert("exact", Path("exact.gguf")))


@pytest.mark.parametrize("family", ["Qwen2_5_VL", "Qwen3VL", "Qwen3VLMoe"])
def test_quantizing(family):
    sizes = {"hidden_size": 256, "intermediate_size": 256, "num_hidden_layers": 2}
    sizes |= {"num_attention_heads": 16} if family == "Qwen2_5_VL" else {"num_attention_heads": 8}
    write(family, sizes | {"num_experts": 3, "moe_intermediate_size": 512} if family == "Qwen3VLMoe" else sizes)
    transpose_experts()
    store_as(bfloat16)
    assert_quantizes_as_llama_cpp()


def test_bad_configs_and_ggufs():
    write("Qwen2_5_VL")
    for key, value in {"hidden_act": "gelu", "rms_norm_eps": 1e-3}.items():
        assert key in inexact_cause_with(with_text(**{key: value}))
    for sections in [[2, 3, 4], [4, 4], [9, -1, 0], "all"]:
        assert "mrope_section" in error_with(with_text(rope_parameters=CHUNKED | {"mrope_section": sections}))
    convert("hf", Path("model.gguf"))
    for sections in [None, [0, 0, 0, 0], [2, 2, 2, 2], [9, -1, 0, 0]]:
        assert "dimension_sections" in error_of("convert", rewritten({"rope.dimension_sections": sections}), "back/")


def test_the_config_of_qwen2_5_vl_7b():
    config = {"architectures": ["Qwen2_5_VLForConditionalGeneration"], "model_type": "qwen2_5_vl", "rope_theta": 1e6}
    config |= {"hidden_size": 3584, "intermediate_size": 18944, "num_hidden_layers": 28, "num_attention_heads": 28}
    config |= {"num_key_value_heads": 4, "rms_norm_eps": 1e-6, "max_position_embeddings": 128000}
    config |= {"sliding_window": 32768, "use_sliding_window": False, "max_window_layers": 28}
    assert count_planned_tensors(config | {"rope_scaling": {"type": "mrope", "mrope_section": [16, 24, 24]}}) == 339


def test_the_config_of_qwen3_vl_30b_a3b():
    text = {"model_type": "qwen3_vl_moe_text", "rope_scaling": RELEASED_ROPE, "rope_theta": 5000000, "head_dim": 128}
    text |= {"intermediate_size": 6144, "moe_intermediate_size": 768, "num_experts": 128, "num_experts_per_tok": 8}
    text |= {"num_hidden_layers": 48, "num_attention_heads": 32, "num_key_value_heads": 4, "norm_topk_prob": True}
    config = {"architectures": ["Qwen3VLMoeForConditionalGeneration"], "model_type": "qwen3_vl_moe"}
    assert count_planned_tensors(config | {"text_config": text}) == 579
