"""GGUF adapters translated back to folders, which PEFT must load and run as it ran the original."""

from pathlib import Path

import numpy as np
import pytest
import torch
from peft import PeftModel, get_peft_model_state_dict

import tensorferry as ferry
from judges.adapted_models import (
    ENCODERS,
    FAMILIES,
    WRAPPERS,
    adapt,
    adapt_everything,
    outputs_of,
    write_base,
    write_encoder,
    write_multimodal,
)
from judges.adapters import write_gguf
from judges.arrays import gaussian
from judges.folders import read_json
from judges.programs import convert, error_of
from judges.tiny_models import load, logits

LORA, TOKENS = Path("lora.gguf"), list(range(3, 40))
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def load_back(model):
    assert Path("back/adapter_model.safetensors").is_file()  # PEFT would otherwise look for it on the hub.
    return PeftModel.from_pretrained(model, "back")


def assert_loads_as(expected, adapter=LORA, base="hf", **loading):
    convert(adapter, "back/", "--base", base)
    back = load_back(load("hf", **loading))
    assert set(get_peft_model_state_dict(back, save_embedding_layers=False)) == set(ferry.load("back"))
    assert np.abs(logits(back, TOKENS) - logits(expected, TOKENS)).max() < 1e-3


@pytest.mark.parametrize("name", FAMILIES)
def test_every_family(name):
    adapted = adapt_everything(write_base(name), name)
    convert("adapter", LORA, "--base", "hf")
    assert_loads_as(adapted)
    assert read_json("back/adapter_config.json")["r"] == 4
    assert (
        ferry.load(convert(LORA, "other/", "--base", convert("hf", Path("base.gguf")))).keys()
        == ferry.load("back").keys()
    )


def test_ranks_scales_and_embeddings():
    targets = ["q_proj", "v_proj", "embed_tokens", "lm_head"]
    adapted = adapt(write_base("llama"), target_modules=targets, rank_pattern={"v_proj": 7}, use_rslora=True)
    assert_loads_as(adapted, convert("adapter", LORA, "--base", "hf"))


@pytest.mark.parametrize("family", WRAPPERS)
def test_a_multimodal_base(family):
    model = write_multimodal(family)
    assert_loads_as(adapt_everything(model, family), convert("adapter", LORA, "--base", "hf"), architecture=type(model))


@pytest.mark.parametrize("name", ENCODERS)
def test_every_encoder(name):
    model = write_encoder(name)
    expected = outputs_of(adapt(model), TOKENS)
    convert(convert("adapter", LORA, "--base", "hf"), "back/", "--base", convert("hf", Path("base.gguf")))
    assert np.abs(outputs_of(load_back(load("hf", type(model))), TOKENS) - expected).max() < 1e-3


@pytest.mark.parametrize(
    ("name", "shapes"),
    [
        ("llama", {"attn_q": (64, 64), "attn_norm": (64,)}),
        ("gemma3", {"attn_k": (64, 64), "post_attention_norm": (64,)}),  # GGUF adds 1 to the norm.
        ("mixtral", {"ffn_gate_exps": (3, 96, 64), "ffn_up_exps": (3, 96, 64)}),
        ("deepseek3", {"attn_k_b": (4, 32, 16), "attn_v_b": (4, 12, 32), "attn_q_b": (96, 24)}),
    ],
)
def test_an_adapter_from_another_converter(name, shapes):
    write_base(name)
    tensors = {}
    for kind, (*outer, columns) in shapes.items():
        if not outer:
            tensors[f"blk.1.{kind}.weight"] = 1 + gaussian(columns)
            continue
        torch.manual_seed(len(tensors))
        tensors[f"blk.1.{kind}.weight.lora_a"] = 0.2 * torch.randn(*outer[:-1], 2, columns).numpy()
        tensors[f"blk.1.{kind}.weight.lora_b"] = 0.2 * torch.randn(*outer, 2).numpy()
    base = convert("hf", Path("base.gguf"))
    adapter = write_gguf(tensors, ferry.open(base).metadata["general.architecture"], adapter_lora_alpha=None)
    assert_loads_as(load(convert(base, "merged/", "--lora", adapter)), adapter)


def test_an_adapter_for_another_model():
    write_base("llama")
    pair = {"blk.0.attn_q.weight.lora_a": gaussian(4, 64), "blk.0.attn_q.weight.lora_b": gaussian(64, 4)}
    assert "architecture" in error_of("convert", write_gguf(pair, "qwen2"), "back/", "--base", "hf")
    deeper = {name.replace("0", "7"): values for name, values in pair.items()}
    assert "blk.7.attn_q.weight" in error_of("convert", write_gguf(deeper), "back/", "--base", "hf")
    wider = {name.replace("_q", "_k"): values for name, values in pair.items()}
    assert "do not fit" in error_of("convert", write_gguf(wider), "back/", "--base", "hf")


def test_the_invocation_tokens_of_alora():
    adapted = adapt(write_base("llama"), task_type="CAUSAL_LM", alora_invocation_tokens=TOKENS[20:23])
    assert_loads_as(adapted, convert("adapter", LORA, "--base", "hf"))


def test_options_that_nothing_would_load():
    adapt(write_base("llama"))
    for options in [["--max-shard-size", "1kB"], ["--dtype", "f64"]]:
        assert options[0] in error_of("convert", "adapter", LORA, "--base", "hf", *options, status=2)
