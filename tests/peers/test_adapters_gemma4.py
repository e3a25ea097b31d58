"""Adapters on a small Gemma 4, which has an embedding for each layer, and layers that share their keys and values."""

from pathlib import Path

import numpy as np
import pytest
import transformers

from judges import llama_cpp
from judges.adapters import write_gguf, write_peft
from judges.arrays import gaussian
from judges.folders import inexact_cause, read_json
from judges.gguf_files import read_tensors
from judges.programs import convert, error_of
from judges.tiny_models import PROMPT, SIZES
from judges.vocabularies import write_tokenizer

BASE, OUT = Path("base.gguf"), Path("out.gguf")


@pytest.fixture(autouse=True)
def base(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    settings = {"num_hidden_layers": 4, "layer_types": ["sliding_attention", "full_attention"] * 2}
    settings |= {"num_kv_shared_layers": 2, "num_key_value_heads": 1, "head_dim": 16, "global_head_dim": 32}
    settings |= {"hidden_size_per_layer_input": 8, "vocab_size_per_layer_input": 608}
    transformers.Gemma4ForCausalLM(transformers.Gemma4TextConfig(**SIZES | settings)).save_pretrained("hf")
    write_tokenizer(Path("hf"), "gemma.json")
    convert("hf", BASE)


def test_changes_to_the_keys_of_a_shared_layer_are_dropped():
    def write(*layers):
        factors = {"A": gaussian(2, 64), "B": gaussian(16, 2)}
        name = "model.language_model.layers.{}.self_attn.k_proj.lora_{}.weight"
        write_peft({name.format(i, x): factors[x] for i in layers for x in factors})

    write(0)
    expected = read_tensors(convert(BASE, OUT, "--lora", "adapter"))
    write(0, 2)
    assert read_tensors(convert(BASE, OUT, "--lora", "adapter")) == expected != read_tensors(BASE)
    assert read_tensors(convert(convert(BASE, "out/", "--lora", "adapter"), OUT)) == expected
    pair = {"blk.2.attn_k.weight.lora_a": gaussian(2, 64), "blk.2.attn_k.weight.lora_b": gaussian(16, 2)}
    assert read_tensors(convert(BASE, OUT, "--lora", write_gguf(pair, "gemma4"))) == read_tensors(BASE)
    write(0, 4)
    assert "layers.4" in error_of("convert", BASE, OUT, "--lora", "adapter")


def test_new_tokens_need_rows_in_the_embedding_for_each_layer():
    tokens = {"model.embed_tokens.token_adapter.trainable_tokens_delta": gaussian(2, 64)}
    write_peft(tokens, trainable_token_indices=[608, 609])
    assert "with only 608 rows" in inexact_cause("hf", "short/", "--lora", "adapter")
    assert "would not load it" in error_of("convert", BASE, OUT, "--lora", "adapter", "--allow-inexact")
    write_peft(tokens | {"model.embed_tokens_per_layer.weight": gaussian(610, 32)}, trainable_token_indices=[608, 609])
    write_tokenizer(Path("adapter"), "gemma.json")
    convert("hf", "out/", "--lora", "adapter")
    assert read_json("out/config.json")["vocab_size_per_layer_input"] == 610
    logits = llama_cpp.last_logits(convert(BASE, OUT, "--lora", "adapter"), PROMPT)[1]
    assert np.isfinite(logits).sum() == 610
