"""Adapters merged from GGUF to GGUF, which llama.cpp must run as PEFT runs the adapter, and as it runs it itself."""

from pathlib import Path

import numpy as np
import pytest
from transformers import AutoTokenizer

import tensorferry as ferry
from judges import llama_cpp
from judges.adapted_models import adapt, logits_with_adapter
from judges.adapters import as_gguf_tensors, write_gguf
from judges.arrays import gaussian
from judges.programs import convert, run_peer
from judges.qwen_models import EXPERTS, HYBRID, SHARED_EXPERT
from judges.tiny_models import PROMPT, TOLERANCE, assert_comes_back, assert_runs_as, load, write_model

BASE, MERGED = Path("base.gguf"), Path("merged.gguf")
TIED = {"tie_word_embeddings": True}
GEMMA = {"num_hidden_layers": 6, "head_dim": 32, "query_pre_attn_scalar": 32, "sliding_window": 16}
DEEPSEEK = {"num_key_value_heads": 4, "q_lora_rank": 24, "kv_lora_rank": 32, "qk_nope_head_dim": 16, "v_head_dim": 12}
DEEPSEEK |= {"qk_rope_head_dim": 8, "moe_intermediate_size": 32, "n_routed_experts": 6, "num_experts_per_tok": 2}
DEEPSEEK |= {"first_k_dense_replace": 1, "n_group": 1, "topk_group": 1}
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def assert_runs_as_llama_cpp_does(adapter):
    ours = llama_cpp.last_logits(convert(BASE, MERGED, "--lora", adapter), PROMPT)[1]
    difference = np.abs(ours - logits_with_adapter(BASE, adapter)[1]).max()
    print(f"llama.cpp with --lora differs by {difference:.1e}")
    assert difference < 0.001
    assert np.abs(ours - llama_cpp.last_logits(BASE, PROMPT)[1]).max() > 2 * TOLERANCE


@pytest.mark.parametrize(
    ("family", "tokenizer", "settings", "adapter"),
    [
        ("Llama", "llama-bpe", {}, {"use_dora": True}),
        ("Llama", "llama.model", TIED, {"target_modules": ["embed_tokens", "k_proj"]}),
        ("Qwen2", "qwen2", TIED, {"bias": "all", "trainable_token_indices": list(range(0, 608, 3))}),
        ("Gemma3", "gemma.model", GEMMA, {"modules_to_save": ["norm"]}),
        ("Mixtral", "llama.model", {"num_local_experts": 3}, {}),
        ("Phi3", "llama.model", {"pad_token_id": 0}, {}),
        ("DeepseekV3", "gpt-2", DEEPSEEK, {}),
        ("Qwen3Next", "qwen2", HYBRID | EXPERTS | SHARED_EXPERT, {}),
        ("Qwen3_5", "qwen2", HYBRID, {}),
    ],
)
def test_an_adapter_of_peft(family, tokenizer, settings, adapter):
    adapted = adapt(write_model(family, tokenizer, settings), **adapter)
    AutoTokenizer.from_pretrained("hf").save_pretrained("adapter")
    assert_runs_as(adapted, convert(convert("hf", BASE), MERGED, "--lora", "adapter"))


def test_sentencepiece_as_transformers_saves_it():
    adapt(write_model("Llama", "llama.model", {}))
    tokenizer = AutoTokenizer.from_pretrained("hf")
    tokenizer.save_pretrained("adapter")
    convert(convert("hf", BASE), MERGED, "--lora", "adapter")
    convert("hf", "direct.gguf", "--lora", "adapter")
    for text in ["the  cat", " the", "   the"]:
        expected = tokenizer(text).input_ids
        assert llama_cpp.token_ids("direct.gguf", text) == expected
        assert llama_cpp.token_ids(MERGED, text) == [tokenizer.bos_token_id, *expected]  # The base's BOS stays.


def test_added_tokens():
    model = write_model("Llama", "llama-bpe", {})
    convert("hf", BASE)
    tokenizer = AutoTokenizer.from_pretrained("hf")
    tokenizer.add_tokens([f"<new{i}>" for i in range(20)])
    model.resize_token_embeddings(len(tokenizer))
    adapted = adapt(model, trainable_token_indices=list(range(600, len(tokenizer))))
    tokenizer.save_pretrained("adapter")
    assert_runs_as(adapted, convert(BASE, MERGED, "--lora", "adapter"))
    assert llama_cpp.token_ids(MERGED, "a<new19>") == tokenizer("a<new19>").input_ids


@pytest.mark.parametrize("tied", [False, True])
def test_a_gguf_adapter(tied):
    modules = ["q_proj", "k_proj", "down_proj", "embed_tokens", *([] if tied else ["lm_head"])]
    adapted = adapt(write_model("Llama", "llama-bpe", {"tie_word_embeddings": tied}), target_modules=modules)
    adapter = write_gguf(as_gguf_tensors(head_dim=16))
    assert_runs_as(adapted, convert("hf", Path("direct.gguf"), "--lora", adapter))
    assert_comes_back(MERGED, *assert_runs_as(adapted, convert(convert("hf", BASE), MERGED, "--lora", adapter)))
    if tied:  # llama.cpp aborts on an adapter for an embedding that is also the head.
        return
    assert_runs_as_llama_cpp_does(adapter)
    run_peer("llama-export-lora", "-m", BASE, "--lora", adapter, "-o", "theirs.gguf")
    for name, theirs in ferry.load("theirs.gguf").items():
        np.testing.assert_allclose(ferry.load(MERGED)[name], theirs, 0, 1e-6, err_msg=name)


def test_a_gguf_adapter_for_experts():
    write_model("Mixtral", "llama.model", {"num_local_experts": 3})
    tensors = {}
    for name, weight in ferry.load(convert("hf", BASE)).items():
        if "_exps" in name or "gate_inp" in name:
            *count, rows, columns = weight.shape
            tensors |= {f"{name}.lora_a": gaussian(*count, 4, columns), f"{name}.lora_b": gaussian(*count, rows, 4)}
    assert_runs_as_llama_cpp_does(write_gguf({name: 0.1 * a / a.std() for name, a in tensors.items()}))


def test_a_quantized_base():
    write_model("Llama", "llama-bpe", {"hidden_size": 256, "intermediate_size": 256} | TIED)
    convert("hf", BASE, "--quantize", "Q4_K_M")
    from_base = convert(BASE, "decoded/")
    adapted = adapt(load(from_base), target_modules=["q_proj", "v_proj"])
    convert(BASE, MERGED, "--lora", "adapter")
    assert_runs_as(adapted, convert(MERGED, Path("f32.gguf"), "--dtype", "f32"))
    assert np.isfinite(llama_cpp.last_logits(MERGED, PROMPT)[1]).all()
    run_peer("llama-quantize", "--allow-requantize", MERGED, "theirs.gguf", "Q4_K_M")
    ours = convert(BASE, Path("ours.gguf"), "--lora", "adapter", "--quantize", "Q4_K_M")
    assert ours.read_bytes() == Path("theirs.gguf").read_bytes()
