"""Adapters on mixtures of experts, merged into folders and GGUFs, against PEFT's adapted model."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from peft import LoraConfig, get_peft_model

from judges.adapters import write_peft
from judges.checkpoints import codes_of
from judges.folders import edit_json, edit_weights, read_json, weights_of
from judges.gguf_files import read_tensors
from judges.programs import convert, run
from judges.tiny_models import assert_runs_as, load, logits, write_model

EXPERTS = {"num_experts_per_tok": 2, "head_dim": 16}
PLAIN_ROPE = {"rope_parameters": {"rope_type": "default"}}
# The sizes make one of the two stacks square, so that its shape does not show its orientation.
MODELS = {
    "Mixtral": ("llama.model", EXPERTS | {"num_local_experts": 3, "intermediate_size": 64}),
    "Qwen3Moe": ("qwen2", EXPERTS | {"num_experts": 4, "moe_intermediate_size": 32, "norm_topk_prob": True}),
    "GptOss": ("gpt-2", EXPERTS | {"num_local_experts": 4, "intermediate_size": 64} | PLAIN_ROPE),
    "Llama4": ("llama-bpe", EXPERTS | {"num_local_experts": 3, "intermediate_size": 64, "num_hidden_layers": 4}),
    "GraniteMoe": ("gpt-2", {"num_local_experts": 3, "num_experts_per_tok": 2, "intermediate_size": 32}),
}
STACKS = ["experts.gate_up_proj", "experts.down_proj"]
TOKENS = list(range(3, 40))
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def adapt(model, parameters=STACKS):
    patterns = {"rank_pattern": {STACKS[1]: 2}, "alpha_pattern": {STACKS[0]: 5}}
    config = LoraConfig(r=4, lora_alpha=12, target_modules=["q_proj"], target_parameters=parameters, **patterns)
    adapted = get_peft_model(model, config)
    with torch.no_grad():
        for name, parameter in adapted.named_parameters():
            parameter += parameter.requires_grad * (0.1 if "experts" in name else 0.01) * torch.randn_like(parameter)
    adapted.save_pretrained("adapter")
    return adapted.eval()


def assert_same_logits(model, expected):
    difference = np.abs(logits(model, TOKENS) - logits(expected, TOKENS)).max()
    print(f"the merged folder differs by {difference:.1e}")
    assert difference < 0.001


def assert_merges(expected, base="hf"):
    shutil.rmtree("merged", ignore_errors=True)
    assert run("convert", base, "merged/", "--lora", "adapter", "--quiet").stderr == ""
    assert_same_logits(load("merged"), expected)


@pytest.mark.parametrize("parameters", [STACKS, STACKS[:1], STACKS[1:]], ids=["both", "gate_up", "down"])
@pytest.mark.parametrize("family", MODELS)
def test_target_parameters(family, parameters):
    model = write_model(family, *MODELS[family])
    model.save_pretrained("stacked", save_original_format=False)
    before = logits(model, TOKENS)
    adapted = adapt(model, parameters)
    assert np.abs(logits(adapted, TOKENS) - before).max() > 0.1
    assert_merges(adapted)
    assert_merges(adapted, "stacked")


@pytest.mark.parametrize("family", ["Mixtral", "Qwen3Moe", "Llama4", "GptOss"])
def test_to_gguf_and_from_it(family):
    adapted = adapt(write_model(family, *MODELS[family]))
    assert_runs_as(adapted, convert("hf", Path("direct.gguf"), "--lora", "adapter"))
    assert_runs_as(adapted, convert(convert("hf", Path("base.gguf")), Path("merged.gguf"), "--lora", "adapter"))
    assert_merges(adapted, "base.gguf")


@pytest.mark.parametrize(("parameters", "changed"), [(None, 0), (["1.mlp.experts.down_proj"], 1), (STACKS, 6)])
def test_a_base_in_mxfp4(parameters, changed):
    write_model("GptOss", *MODELS["GptOss"])
    for name, stack in weights_of().items():
        if stack.ndim == 3:
            shape = (len(stack), stack.shape[2], stack.shape[1] // 32)
            parts = {f"{name}_blocks": codes_of(8, *shape, 16), f"{name}_scales": 119 + codes_of(2, *shape)}
            edit_weights({name: None} | parts)
    edit_json(quantization_config={"quant_method": "mxfp4"})
    base = convert("hf", Path("base.gguf"))
    adapted = adapt(load(convert("hf", "decoded/", "--dtype", "f32")), parameters)
    for source in "hf", base:
        run("convert", source, "merged.gguf", "--lora", "adapter")
        kinds = [kind for name, (kind, _) in read_tensors(Path("merged.gguf")).items() if "exps.weight" in name]
        assert sorted(kinds) == ["f32"] * changed + ["mxfp4"] * (6 - changed)
        assert_runs_as(adapted, convert("merged.gguf", Path("f32.gguf"), "--dtype", "f32"))
        shutil.rmtree("kept", ignore_errors=True)
        convert(source, "kept/", "--lora", "adapter")
        assert ("quantization_config" in read_json("kept/config.json")) == (parameters is None)
        shutil.rmtree("decoded")
        assert_same_logits(load(convert("kept", "decoded/", "--dtype", "f32")), adapted)


@pytest.mark.parametrize("family", ["Mixtral", "Qwen3Moe"])
def test_an_adapter_for_each_expert(family):
    """transformers 4 had a linear layer for each matrix in the folder, so plain sums give the expected model."""
    write_model(family, *MODELS[family]).save_pretrained("stacked", save_original_format=False)
    random, tensors, sums = np.random.default_rng(0), {}, {}
    for name, weight in weights_of().items():
        if ".experts." in name and ".experts.1." not in name:
            a, b = (0.1 * random.standard_normal(shape, "f4") for shape in [(4, weight.shape[1]), (len(weight), 4)])
            tensors |= {name.replace("weight", f"lora_{part}.weight"): x for part, x in {"A": a, "B": b}.items()}
            sums[name] = weight + 2 * b @ a
    write_peft(tensors)
    edit_weights(sums, shutil.copytree("hf", "expected"))
    for base in "hf", "stacked":
        assert_merges(load("expected"), base)
    assert_runs_as(
        load("expected"), convert(convert("hf", Path("base.gguf")), Path("merged.gguf"), "--lora", "adapter")
    )


def test_experts_that_are_trained_whole():
    model = write_model("Qwen3Moe", *MODELS["Qwen3Moe"])
    adapted = get_peft_model(model, LoraConfig(target_modules=["q_proj"], modules_to_save=["experts"]))
    with torch.no_grad():
        for parameter in adapted.parameters():
            parameter += parameter.requires_grad * 0.05 * torch.randn_like(parameter)
    adapted.save_pretrained("adapter")
    assert_merges(adapted.eval())
