"""Whole quantized models, into transformers and out of it."""

import copy

import bitsandbytes as bnb
import numpy as np
import pytest
import torch
import transformers
from huggingface_hub import snapshot_download
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM, AutoTokenizer, BitsAndBytesConfig

import tensorferry as ferry
from judges import checkpoints
from judges.folders import edit_json, edit_weights, weights_of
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
    "rwkv": ("RwkvForCausalLM", SMALL),
    "xlnet": ("XLNetLMHeadModel", {"vocab_size": 300, "d_model": 128, "n_layer": 1, "n_head": 2, "d_inner": 256}),
    "longt5": ("LongT5ForConditionalGeneration", {"vocab_size": 300, "d_model": 128, "d_ff": 256, "num_layers": 1}),
    "mamba": ("MambaForCausalLM", {"vocab_size": 300, "hidden_size": 128, "num_hidden_layers": 1}),
    "ctrl": ("CTRLLMHeadModel", {"vocab_size": 300, "n_embd": 128, "dff": 256, "n_layer": 1, "n_head": 2}),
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
    inputs = {"input_ids": tokens} | ({"decoder_input_ids": tokens} if family.endswith("t5") else {})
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


def pack_layers(make, ending, with_biases=False):
    """Puts random layers in place of those weights of "model". Returns their values."""
    values = {}
    for name, weight in weights_of("model").items():
        if name.endswith(ending):
            layer, module = make(*weight.shape), name.removesuffix(".weight")
            biases = {f"{module}.bias": np.zeros(len(weight), "f2")} if with_biases else {}
            edit_weights({name: None} | layer.tensors(module) | biases, "model")
            values[name] = torch.from_numpy(layer.decode())
    edit_json("model/config.json", quantization_config=layer.config)
    return values


def assert_decodes_to(expected):
    run("convert", "model", "plain/", "--dtype", "f32")
    tokens = torch.arange(3, 19)[None]
    model, found = AutoModelForCausalLM.from_pretrained("plain", output_loading_info=True)
    assert not found["missing_keys"]
    torch.testing.assert_close(model(tokens).logits, expected.eval()(tokens).logits, atol=1e-4, rtol=1e-4)


def test_the_zero_biases_of_autogptq_change_nothing():
    expected = save_random_model("llama").from_pretrained("model")
    expected = copy.deepcopy(expected)  # Its weights map the file, which is about to change.
    expected.load_state_dict(pack_layers(checkpoints.gptq, "_proj.weight", with_biases=True), strict=False)
    assert_decodes_to(expected)


@pytest.mark.parametrize(
    ("family", "activation", "layer"),
    [
        ("Falcon", "mlp.act", "mlp.dense_4h_to_h"),
        ("Bloom", "mlp.gelu_impl", "mlp.dense_4h_to_h"),
        ("GPTNeoX", "mlp.act", "mlp.dense_4h_to_h"),
        ("GPTBigCode", "mlp.act", "mlp.c_proj"),
        ("Starcoder2", "mlp.act", "mlp.c_proj"),
        ("GPTJ", "mlp.act", "mlp.fc_out"),
        ("Mpt", "ffn.act", "ffn.down_proj"),
    ],
)
def test_a_decoded_awq_model_computes_what_one_with_scaled_activations_does(family, activation, layer):
    architecture = getattr(transformers, f"{family}ForCausalLM")
    torch.manual_seed(0)
    expected = architecture(architecture.config_class(**SMALL | {"num_hidden_layers": 1, "num_key_value_heads": 2}))
    expected.save_pretrained("model")
    ((name, values),) = pack_layers(checkpoints.awq, f"{layer}.weight").items()
    expected.load_state_dict({name: values}, strict=False)
    module, divisors = name.replace(f"{layer}.weight", activation), torch.rand(values.shape[1]) + 0.5
    expected.get_submodule(module).register_forward_hook(lambda _module, _inputs, output: output / divisors)
    edit_weights({f"{module}.scales": divisors.numpy()}, "model")
    assert_decodes_to(expected)
