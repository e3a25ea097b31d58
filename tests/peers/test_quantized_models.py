"""Whole quantized models, into transformers and out of it."""

import bitsandbytes as bnb
import pytest
import torch
import transformers
from huggingface_hub import snapshot_download
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM, AutoTokenizer, BitsAndBytesConfig

import tensorferry as ferry
from judges.programs import run

SMALL = {
    "vocab_size": 300,
    "hidden_size": 128,
    "intermediate_size": 256,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
}
FAMILIES = {
    "llama": ("LlamaForCausalLM", {**SMALL, "tie_word_embeddings": True}),
    "qwen3_moe": (
        "Qwen3MoeForCausalLM",
        {**SMALL, "num_key_value_heads": 1, "num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 128},
    ),
    "gpt2": ("GPT2LMHeadModel", {"vocab_size": 300, "n_embd": 128, "n_layer": 2, "n_head": 2}),
    "modernbert": ("ModernBertForMaskedLM", {**SMALL, "pad_token_id": 0}),
    "bert": ("BertForMaskedLM", SMALL),
    "t5": (
        "T5ForConditionalGeneration",
        {"vocab_size": 300, "d_model": 128, "d_ff": 256, "num_layers": 2, "num_heads": 2},
    ),
}


@pytest.fixture(scope="module")
def smollm():
    return snapshot_download("HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=["*.json", "model.safetensors"])


def load(folder, architecture=AutoModelForCausalLM, **options):
    model, found = architecture.from_pretrained(folder, device_map="cpu", output_loading_info=True, **options)
    assert not any(found.values()), found
    return model


def save_random_model(family):
    name, options = FAMILIES[family]
    architecture = getattr(transformers, name)
    torch.manual_seed(0)
    architecture(architecture.config_class(**options)).save_pretrained("model")
    return architecture


def answer(folder):
    tokenizer = AutoTokenizer.from_pretrained(folder)
    chat = [{"role": "user", "content": "What is the capital of France?"}]
    prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt")
    return tokenizer.decode(load(folder).generate(**prompt, max_new_tokens=10, do_sample=False)[0])


def quantized_by_bitsandbytes(source, folder, **options):
    config = BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_type="nf4", **options)
    load(source, quantization_config=config).save_pretrained(folder, max_shard_size="40MB")


def test_a_real_model_as_nf4(smollm):
    run("convert", smollm, "ours/", "--quantize", "nf4")
    quantized_by_bitsandbytes(smollm, "theirs")
    ours, theirs = load_file("ours/model.safetensors"), ferry.load("theirs", "torch", parts=True)
    assert sorted(ours) == sorted(theirs)
    assert [name for name, part in theirs.items() if not torch.equal(ours[name], part)] == []
    assert "Paris" in answer("ours")


@pytest.mark.parametrize("options", ["nf4 --double-quant --max-shard-size 40MB", "fp8"])
def test_a_real_model_answers(smollm, options):
    run("convert", smollm, "out/", "--quantize", *options.split())
    assert "Paris" in answer("out")


def test_a_real_model_that_bitsandbytes_quantized(smollm):
    quantized_by_bitsandbytes(smollm, "nf4", bnb_4bit_use_double_quant=True)
    AutoTokenizer.from_pretrained(smollm).save_pretrained("nf4")
    run("convert", "nf4", "plain/", "--dtype", "bf16", "--max-shard-size", "100MB")
    ours = load("plain").state_dict()
    for name, weight in load("nf4").named_parameters():
        state = getattr(weight, "quant_state", None)
        if state is not None:
            state.dtype = torch.float32
        expected = weight if state is None else bnb.functional.dequantize_4bit(weight.data, state).bfloat16()
        assert torch.equal(ours[name], expected), name
    assert "Paris" in answer("plain")


@pytest.mark.parametrize("kind", ["nf4", "fp8"])
@pytest.mark.parametrize("family", FAMILIES)
def test_transformers_sees_the_values_that_we_decode(family, kind):
    architecture = save_random_model(family)
    run("convert", "model", "quantized/", "--quantize", kind)
    run("convert", "quantized", "plain/", "--dtype", "f32")
    tokens = torch.arange(3, 19)[None]
    inputs = {"input_ids": tokens} | ({"decoder_input_ids": tokens} if family == "t5" else {})
    original, quantized, plain = (load(f, architecture)(**inputs).logits for f in ("model", "quantized", "plain"))
    loss = (plain - original).abs().max()
    assert (loss == 0) == ((family, kind) == ("gpt2", "fp8"))
    assert (quantized - plain).abs().max() <= loss / 4


@pytest.mark.parametrize("family", ["llama", "bert"])
def test_nf4_takes_a_new_head(family):
    save_random_model(family)
    run("convert", "model", "quantized/", "--quantize", "nf4")
    model = transformers.AutoModelForSequenceClassification.from_pretrained("quantized", device_map="cpu", num_labels=3)
    assert model(torch.arange(3, 19)[None]).logits.shape == (1, 3)
