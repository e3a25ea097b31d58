"""A pruned model, in llama.cpp and in transformers, computes what the whole model does if it skips those layers."""

from pathlib import Path

import numpy as np
import pytest
import torch

from judges.folders import edit_json, inexact_cause, read_json
from judges.gguf_files import read_tensors
from judges.mtp_layers import add_qwen_mtp
from judges.programs import convert, run, run_peer
from judges.qwen_models import EXPERTS, HYBRID, MULTIMODAL, SHARED_EXPERT
from judges.rewritten_ggufs import rewritten
from judges.tiny_models import (
    SIZES,
    assert_runs_as,
    assert_runs_otherwise,
    hyperparameters,
    load,
    logits,
    random_model,
    random_wrapper,
    save,
)

S, F = "sliding_attention", "full_attention"
OUT = Path("pruned.gguf")
TOKENS = {"bos_token_id": 0, "eos_token_id": 1, "pad_token_id": None}
GEMMA = {"head_dim": 32, "query_pre_attn_scalar": 32, "sliding_window": 16}
GEMMA4 = {"head_dim": 16, "global_head_dim": 32, "sliding_window": 16, "num_key_value_heads": 1}
GEMMA4 |= {"layer_types": [S, S, F, S, S, F, S, S, F], "num_kv_shared_layers": 3, "use_double_wide_mlp": True}
GEMMA4 |= {"hidden_size_per_layer_input": 32, "vocab_size_per_layer_input": 608}
DEEPSEEK = {"num_key_value_heads": 4, "q_lora_rank": 24, "kv_lora_rank": 32, "qk_nope_head_dim": 16, "v_head_dim": 12}
DEEPSEEK |= {"qk_rope_head_dim": 8, "moe_intermediate_size": 32, "n_routed_experts": 2, "num_experts_per_tok": 2}
LFM2 = {"layer_types": ["conv", "conv", F, "conv", F], "num_dense_layers": 2, "num_experts": 2} | EXPERTS
NEMOTRON = {"mamba_num_heads": 6, "mamba_head_dim": 16, "ssm_state_size": 16, "n_groups": 3, "chunk_size": 32}
NEMOTRON |= {"head_dim": 24, "hybrid_override_pattern": "M-M*-*"}
GRANITE = {"mamba_n_heads": 8, "mamba_d_state": 16, "mamba_chunk_size": 32, "shared_intermediate_size": 48}
GRANITE |= {"position_embedding_type": "nope", "num_local_experts": 0, "num_experts_per_tok": 0}
GRANITE |= {"layer_types": ["mamba", "attention", "mamba", "attention"]}
LLAMA4 = {"head_dim": 16, "num_local_experts": 4, "intermediate_size_mlp": 128, "interleave_moe_layer_step": 2}

# Each family's tokenizer, number of layers and settings.
MODELS = {
    "Llama": ("llama-bpe", 6, {}),
    "Qwen3": ("qwen2", 4, {"head_dim": 16}),
    "Gemma2": ("gemma.json", 6, GEMMA),
    "Gemma3": ("gemma.json", 13, GEMMA),
    "Gemma4": ("gemma.json", 9, GEMMA4),
    "DeepseekV2": ("llama-bpe", 4, DEEPSEEK | {"first_k_dense_replace": 2}),
    "Glm4MoeLite": ("llama-bpe", 3, DEEPSEEK),
    "Lfm2Moe": ("llama-bpe", 5, LFM2),
    "NemotronH": ("tekken", 6, NEMOTRON),
    "GraniteMoeHybrid": ("llama-bpe", 4, GRANITE),
    "Qwen3Next": ("qwen2", 8, EXPERTS | SHARED_EXPERT | HYBRID),
    "SmolLM3": ("llama-bpe", 9, {}),
    "Llama4": ("gpt-4o", 8, LLAMA4),
}
# The lists that older configs lack, and that transformers then derives from the layers' numbers.
DERIVED = {
    "Gemma2": ["layer_types"],
    "Gemma3": ["layer_types"],
    "Glm4MoeLite": ["mlp_layer_types"],
    "Qwen3Next": ["layer_types"],
    "SmolLM3": ["layer_types", "no_rope_layers"],
    "Llama4": ["layer_types", "no_rope_layers", "moe_layers"],
}


def write(family, **changes):
    tokenizer, layers, settings = MODELS[family]
    model = random_model(f"{family}ForCausalLM", SIZES | TOKENS | settings | {"num_hidden_layers": layers} | changes)
    for name, tensor in model.state_dict().items():
        if family == "Gemma4" and name.endswith("q_norm.weight"):
            tensor *= 0.3  # Gemma 4 does not scale its attention.
    save(model, tokenizer)
    edit_json(**dict.fromkeys(DERIVED.get(family, [])))
    return load("hf")


def skipping(model, layers):
    """Makes each of those layers pass its input on."""
    decoder = getattr(model.model, "language_model", model.model)
    for layer in layers.split(","):
        decoder.layers[int(layer)].register_forward_hook(lambda _, inputs, __: inputs[0])
    return model


def assert_folder_runs_as(model, folder, tokens=range(3, 90)):
    assert np.abs(logits(load(folder), list(tokens)) - logits(model, list(tokens))).max() < 0.001


@pytest.mark.parametrize(
    ("family", "layers"),
    [
        ("Llama", "5,0,2"),
        ("Qwen3", "1"),
        ("Gemma2", "1,2"),
        ("Gemma3", "1,2,7,9"),
        ("Gemma3", "2,3,4,5,6,7"),
        ("Gemma4", "0,1,3,7"),
        ("Gemma4", "3,6,7,8"),
        ("DeepseekV2", "0,3"),
        ("Glm4MoeLite", "0"),
        ("Lfm2Moe", "0,1"),
        ("NemotronH", "1,3"),
        ("GraniteMoeHybrid", "0"),
        ("Qwen3Next", "1,6"),
        ("SmolLM3", "2,3,4,5"),
        ("Llama4", "1,2,3,4"),
    ],
)
def test_every_route_gives_the_model_without_those_layers(family, layers):
    model = write(family)
    whole = convert("hf", Path("whole.gguf"))
    skipping(model, layers)
    assert_runs_otherwise(model, whole)
    assert_runs_as(model, convert(whole, OUT, "--prune-layers", layers))
    assert convert("hf", Path("direct.gguf"), "--prune-layers", layers).read_bytes() == OUT.read_bytes()
    for source in "hf", whole:
        run("convert", source, folder := f"from-{source}/", "--prune-layers", layers)
        assert_folder_runs_as(model, folder)


@pytest.mark.parametrize(
    ("family", "layers", "cause"),
    [
        ("Gemma2", "2", "full attention to one layer in every 2"),
        ("Gemma3", "1", "full attention to one layer in every 6"),
        ("SmolLM3", "0", "no RoPE to one layer in every 4"),
    ],
)
def test_a_pattern_that_only_a_folder_can_hold(family, layers, cause):
    model = skipping(write(family), layers)
    assert cause in inexact_cause("hf", OUT, "--prune-layers", layers)
    assert_runs_otherwise(model, OUT)
    run("convert", "hf", "pruned/", "--prune-layers", layers)
    assert_folder_runs_as(model, "pruned")


@pytest.mark.parametrize(
    ("family", "layers"),
    [("Gemma2", "0,2,4"), ("Gemma2", "1,3,5"), ("Qwen3Next", "3,7"), ("Lfm2Moe", "2,4"), ("NemotronH", "0,2")],
)
def test_a_model_with_one_kind_of_layer_left_is_refused(family, layers):
    write(family)
    assert "llama.cpp needs" in inexact_cause("hf", OUT, "--prune-layers", layers)


@pytest.mark.parametrize(
    ("family", "layers", "cause"), [("Qwen3Next", "3,7", "an attention layer"), ("NemotronH", "0", "first layer")]
)
def test_a_hybrid_that_transformers_cannot_run_is_refused(family, layers, cause):
    write(family)
    assert cause in inexact_cause("hf", "pruned/", "--prune-layers", layers)
    with pytest.raises((ValueError, AttributeError)):
        logits(load("pruned"), [3, 4])


def test_gemma_4_keeps_the_layers_that_others_depend_on():
    write("Gemma4")
    for destination in OUT, "pruned/":
        assert "keys and values" in inexact_cause("hf", destination, "--prune-layers", "4")
    assert "last layer" in inexact_cause("hf", "other/", "--prune-layers", "8")


def test_a_lite_deepseek_gets_the_key_that_its_layer_count_stood_for():
    lite = {"num_hidden_layers": 26, "q_lora_rank": None, "first_k_dense_replace": 25}
    model = skipping(write("DeepseekV2", **lite), "7")
    convert("hf", Path("model.gguf"))
    assert_runs_as(model, convert(rewritten({"attention.q_lora_rank": None}), OUT, "--prune-layers", "7"))


def test_a_multimodal_model_keeps_its_tower_and_can_lose_its_draft_layer():
    text, tower = MULTIMODAL["Qwen3_5"]
    model = random_wrapper("Qwen3_5", text | {"num_hidden_layers": 8}, vision_config=tower)
    save(model, "qwen2")
    run("convert", "hf", "pruned/", "--prune-layers", "0,5")
    tokens = list(range(3, 90))
    expected = logits(skipping(model, "0,5"), tokens)
    assert np.abs(logits(load("pruned", type(model)), tokens) - expected).max() < 0.001
    assert read_json("pruned/config.json")["vision_config"] == read_json("hf/config.json")["vision_config"]

    add_qwen_mtp()
    edit_json(text_config=read_json("hf/config.json")["text_config"] | {"mtp_num_hidden_layers": 1})
    for layers, draft_layers in ("0,5", 1), ("0,5,8", 0):
        assert_runs_as(model, convert("hf", OUT, "--prune-layers", layers))
        assert hyperparameters(OUT)["qwen35.nextn_predict_layers"] == draft_layers


def test_qwen3_vl_keeps_the_layers_that_get_a_pictures_embeddings():
    text, tower = MULTIMODAL["Qwen3VL"]
    model = random_wrapper("Qwen3VL", text | {"num_hidden_layers": 4}, vision_config=tower)
    save(model, "qwen2")
    for destination, layers in (OUT, "1"), ("pruned/", "1"), ("short.gguf", "2,3"):
        assert "first 2 layers" in inexact_cause("hf", destination, "--prune-layers", layers)
    run("convert", "hf", "short/", "--prune-layers", "2,3")
    assert_runs_as(skipping(model, "2"), convert("hf", OUT, "--prune-layers", "2"))


def test_one_step_from_a_folder_gives_llama_quantizes_file():
    write("Llama", hidden_size=256, intermediate_size=256, num_hidden_layers=9)
    run_peer("llama-quantize", "--prune-layers", "7,8", convert("hf", Path("whole.gguf")), "theirs.gguf", "Q4_K_M")
    run("quantize", "--prune-layers", "7,8", "hf", OUT, "Q4_K_M")
    assert OUT.read_bytes() == Path("theirs.gguf").read_bytes()


@pytest.mark.parametrize("family", ["Gemma4", "Lfm2Moe"])
def test_a_quantized_file_keeps_its_blocks(family):
    write(family)
    quantized = convert("hf", Path("q8.gguf"), "--quantize", "Q8_0")
    assert read_tensors(convert(quantized, OUT, "--prune-layers", "1")) == read_tensors(
        convert("hf", Path("direct.gguf"), "--prune-layers", "1", "--quantize", "Q8_0")
    )


def test_an_encoder_and_a_model_with_other_names_for_its_keys():
    tokens = torch.tensor([range(3, 40)])
    for name, layers in ("BertModel", "encoder.layer"), ("GPT2Model", "h"):
        model = random_model(name, SIZES | TOKENS | {"num_hidden_layers": 4})
        model.save_pretrained(name)
        run("convert", name, f"pruned-{name}/", "--prune-layers", "1")
        del model.get_submodule(layers)[1]
        pruned = load(f"pruned-{name}", type(model))
        assert torch.allclose(pruned(tokens, use_cache=False)[0], model(tokens, use_cache=False)[0], atol=1e-4)
