"""Adapters translated with --base, which llama.cpp must apply as PEFT does."""

import copy
import os
import re
from pathlib import Path
from unittest.mock import patch

import gguf
import numpy as np
import pytest
import torch

import tensorferry as ferry
from judges import llama_cpp
from judges.adapted_encoders import last_outputs
from judges.adapted_models import (
    ENCODERS,
    FAMILIES,
    NOT_APPLIED,
    WRAPPERS,
    adapt,
    adapt_everything,
    assert_runs_with,
    logits_with_adapter,
    outputs_of,
    write_base,
    write_encoder,
    write_multimodal,
)
from judges.adapters import write_gguf
from judges.arrays import gaussian
from judges.programs import convert, error_of, run, run_peer
from judges.rewritten_ggufs import arrays_of, rewritten, with_fused_experts, with_fused_qkv
from judges.tiny_models import PROMPT, SIZES, TOLERANCE, assert_runs_as, logits, random_model, save

BASE, LORA = Path("base.gguf"), Path("lora.gguf")
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def translate(*options, base="hf/config.json"):
    convert("hf", BASE)
    return convert("adapter", LORA, "--base", base, *options)


def refusal():
    return error_of("convert", "adapter", LORA, "--base", "hf")


@pytest.mark.parametrize("name", FAMILIES)
def test_every_family(name):
    adapted = adapt_everything(write_base(name), name)
    assert translate().read_bytes() == convert("adapter", Path("other.gguf"), "--base", BASE).read_bytes()
    assert_runs_with(adapted)


@pytest.mark.parametrize("name", NOT_APPLIED)
def test_layers_that_llama_cpp_does_not_adapt(name):
    model = write_base(name)
    for word in NOT_APPLIED[name]:
        if modules := [key for key, _ in model.named_modules() if key.endswith(word)]:
            adapt(copy.deepcopy(model), target_modules=rf"({'|'.join(modules)})")
            assert re.search(f"(ignores|aborts on) .*{word}.*--lora", refusal())


def run_with_update_of(names):
    """Returns llama.cpp's logits with random updates of these tensors of the base, or None if it aborts."""
    base, tensors = ferry.open(BASE), {}
    for name in names:
        *outer, rows, columns = base[name].shape
        a, b = ((rows, 2), (columns, 2)) if "token_embd" in name else ((*outer, 2, columns), (*outer, rows, 2))
        tensors |= {f"{name}.lora_a": gaussian(*a), f"{name}.lora_b": gaussian(*b)}
    adapter = write_gguf(tensors, base.metadata["general.architecture"])
    try:
        with patch.dict(os.environ, GGML_NO_BACKTRACE="1"):  # A backtrace takes seconds.
            return logits_with_adapter(BASE, adapter)[1]
    except AssertionError as error:
        if "GGML_ASSERT" not in str(error):
            raise
        return None


@pytest.mark.parametrize(
    ("name", "ignored", "fatal"),
    [
        ("deepseek3", r"attn_(q|k|v|kv)_[ab](_mqa)?\.|^output\.", []),
        ("gemma4", r"^per_layer_(model_proj|token_embd)", ["token_embd"]),
        ("nemotronmoe", r"ffn_latent|conv1d\.weight", []),
        ("glm4moe", None, ["blk.0.attn_output", "blk.0.ffn_down", "blk.1.ffn_down_shexp"]),
    ],
)
def test_llama_cpp_does_what_the_refusals_say(name, ignored, fatal):
    write_base(name)
    tensors = list(ferry.open(convert("hf", BASE)))
    if ignored:
        found = run_with_update_of([tensor for tensor in tensors if re.search(ignored, tensor)])
        assert np.abs(found - llama_cpp.last_logits(BASE, PROMPT)[1]).max() < 1e-5
    for tensor in fatal:
        assert run_with_update_of([f"{tensor}.weight"]) is None


def test_the_embedding_of_a_classifier():
    model = random_model("Qwen3ForSequenceClassification", SIZES | {"head_dim": 16, "pad_token_id": 0})
    convert(save(model, "qwen2"), BASE)
    assert run_with_update_of(["token_embd.weight"]) is None
    adapt(model, target_modules=["embed_tokens"])
    assert "aborts" in refusal()


@pytest.mark.parametrize(
    "settings",
    [
        {"use_rslora": True, "r": 6},
        {"rank_pattern": {"k_proj": 7, "layers.1.mlp.up_proj": 1}, "alpha_pattern": {"q_proj": 3, "down_proj": 20}},
        {"use_rslora": True, "rank_pattern": {"q_proj": 9}, "alpha_pattern": {"v_proj": 0}},
        {"target_modules": ["embed_tokens", "lm_head", "q_proj"]},
    ],
)
def test_scales_and_embeddings(settings):
    adapted = adapt(write_base("llama"), **settings)
    translate()
    assert_runs_with(adapted)
    assert_runs_as(adapted, convert(BASE, Path("merged.gguf"), "--lora", LORA))
    run_peer("llama-export-lora", "-m", BASE, "--lora", LORA, "-o", "theirs.gguf", "--threads", 1)
    assert_runs_as(adapted, "theirs.gguf", tolerance=0.02)


@pytest.mark.parametrize(
    ("name", "is_tied", "settings"),
    [
        ("gemma3", False, {}),  # The embedding is scaled.
        ("granite", False, {}),
        ("olmo2", True, {}),  # The GGUF has a copy of the tied head.
        ("olmo2", True, {"ensure_weight_tying": True}),
        ("olmo2", True, {"target_modules": ["lm_head"]}),
    ],
)
def test_an_embedding_or_a_head(name, is_tied, settings):
    model = write_base(name, tie_word_embeddings=is_tied)
    adapted = adapt(model, **{"target_modules": ["embed_tokens"]} | settings)
    translate()
    assert_runs_with(adapted)


@pytest.mark.parametrize(("targets", "rank"), [(["q_proj", "k_proj", "v_proj"], 10), (["q_proj", "v_proj"], 8)])
def test_a_base_with_fused_attention(targets, rank):
    adapted = adapt(write_base("llama"), target_modules=targets, rank_pattern={"k_proj": 2})
    rewritten({}, with_fused_qkv(arrays_of(convert("hf", Path("model.gguf"))))).rename(BASE)
    assert ferry.load(convert("adapter", LORA, "--base", BASE))["blk.0.attn_qkv.weight.lora_a"].shape == (rank, 64)
    assert_runs_with(adapted)


def test_a_base_with_fused_experts():
    adapted = adapt_everything(write_base("qwen35moe"), "qwen35moe")
    rewritten({}, with_fused_experts(arrays_of(convert("hf", Path("model.gguf"))))).rename(BASE)
    assert ferry.load(convert("adapter", LORA, "--base", BASE))["blk.0.ffn_gate_up_exps.weight.lora_a"].shape[1] == 4
    assert_runs_with(adapted)


@pytest.mark.parametrize(
    ("name", "targets"),
    [*((name, "all-linear") for name in ENCODERS), ("bert", ["word_embeddings"]), ("embeddinggemma", ["embed_tokens"])],
)
def test_every_encoder(name, targets):
    adapted, tokens = adapt(write_encoder(name), target_modules=targets), list(range(5, 45))
    assert translate().read_bytes() == convert("adapter", Path("other.gguf"), "--base", BASE).read_bytes()
    expected = outputs_of(adapted, tokens)
    difference = np.abs(last_outputs(BASE, LORA, tokens) - expected).max()
    print(f"llama.cpp differs by {difference:.1e}")
    assert difference < TOLERANCE
    with adapted.disable_adapter():
        assert np.abs(outputs_of(adapted, tokens) - expected).max() > 5 * TOLERANCE


@pytest.mark.parametrize(
    ("name", "target"),
    [("bert", "position_embeddings"), ("bert", "token_type_embeddings"), ("t5", "relative_attention_bias")],
)
def test_tables_that_llama_cpp_does_not_adapt(name, target):
    adapt(write_encoder(name), target_modules=[target])
    assert re.search(f"ignores .*{target}", refusal())


@pytest.mark.parametrize("family", WRAPPERS)
def test_a_multimodal_base(family):
    adapted = adapt_everything(write_multimodal(family), family)
    translate()
    assert_runs_with(adapted)


def test_an_adapter_that_covers_a_vision_tower():
    adapted = adapt(write_multimodal("Gemma3"))
    assert "vision_tower" in refusal()
    translate("--exclude", "*vision_tower*")
    assert_runs_with(adapted)

    with torch.no_grad():  # Training on text leaves the tower's factors as they were initialized.
        for name, parameter in adapted.named_parameters():
            parameter *= not ("vision_tower" in name and "lora_B" in name)
    adapted.save_pretrained("adapter")
    assert "zero" in run("convert", "adapter", "again.gguf", "--base", "hf").stderr
    assert Path("again.gguf").read_bytes() == LORA.read_bytes()


@pytest.mark.parametrize("options", [["--dtype", "f16"], ["--dtype", "bf16"], ["--quantize", "Q8_0"]])
@pytest.mark.parametrize("rank", [4, 32])
def test_smaller_types(options, rank):
    parameters = ["experts.gate_up_proj", "experts.down_proj"]
    model = write_base("mixtral")
    adapted = adapt(model, r=rank, target_modules=["q_proj", "embed_tokens"], target_parameters=parameters)
    tensors = gguf.GGUFReader(translate(*options)).tensors
    assert options[1].upper() in {tensor.tensor_type.name for tensor in tensors}
    tokens, theirs = logits_with_adapter(BASE, LORA)
    with adapted.disable_adapter():
        plain = logits(adapted, tokens)
    expected = logits(adapted, tokens)
    assert np.abs(theirs - expected).max() < 0.05 * np.abs(plain - expected).max()


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"use_dora": True}, "DoRA"),
        ({"modules_to_save": ["norm"]}, "modules_to_save"),
        ({"modules_to_save": ["lm_head"]}, "lm_head.weight"),
        ({"bias": "all"}, "_proj.bias"),
        ({"lora_bias": True, "target_modules": ["q_proj"]}, "lora_bias"),
        ({"trainable_token_indices": [3, 4]}, "trainable tokens"),
        ({"init_lora_weights": "pissa"}, "pissa"),
    ],
)
def test_what_is_no_low_rank_update(settings, words):
    adapt(write_base("qwen2"), **settings)
    assert words in refusal()
