"""GPT-2: tiny random models, and the real one as the hub serves it."""

import subprocess
from pathlib import Path

import numpy as np
import pytest
import transformers
from huggingface_hub import snapshot_download
from ml_dtypes import bfloat16

from judges import llama_cpp
from judges.arrays import assert_identical
from judges.folders import edit_json, edit_weights, inexact_cause, read_json, weights_of
from judges.gguf_changes import transposing
from judges.programs import PEERS, convert, error_of, run, run_peer
from judges.released_forms import store_as
from judges.rewritten_ggufs import arrays_of, rewritten
from judges.tiny_models import (
    assert_matters,
    assert_quantizes_as_llama_cpp,
    assert_runs_and_comes_back,
    assert_there_and_back,
    load,
    random_model,
    save,
)
from judges.vocabularies import TEXTS, token_ids

SIZES = {"vocab_size": 608, "n_embd": 64, "n_layer": 2, "n_head": 4, "n_positions": 256}
MODELS = {
    "tied": {},
    "untied, with odd heads": {"n_embd": 45, "n_head": 3, "n_inner": 70, "n_layer": 3, "tie_word_embeddings": False}
    | {"layer_norm_epsilon": 0.01, "activation_function": "gelu_pytorch_tanh", "reorder_and_upcast_attn": True},
    "not causal": {"is_causal": False},
}


def write_gpt2(**settings):
    tokens = {"bos_token_id": 595, "eos_token_id": 597}
    return load(save(random_model("GPT2LMHeadModel", SIZES | tokens | settings), "gpt-2"))


@pytest.mark.parametrize("name", MODELS)
def test_there_and_back(name):
    assert_there_and_back(write_gpt2(**MODELS[name]))


def test_the_matrices_must_be_transposed():
    model = write_gpt2()
    convert("hf", Path("model.gguf"))
    assert_matters(model, transposing("blk.0.attn_output.weight"))


def test_an_older_checkpoint_with_masks_and_no_prefix():
    write_gpt2()
    weights = weights_of()
    edit_weights(dict.fromkeys(weights) | {name.removeprefix("transformer."): a for name, a in weights.items()})
    edit_weights({"h.0.attn.bias": np.tri(256, dtype="f4")[None, None], "h.0.attn.masked_bias": np.array(-1e4, "f4")})
    edit_json(n_ctx=128)  # transformers ignores this key, and so must the GGUF's context length.
    assert_there_and_back(transformers.GPT2LMHeadModel.from_pretrained("hf"))


def test_a_gguf_of_llama_cpps_converter():
    model = write_gpt2()
    convert("hf", Path("model.gguf"))
    keys = {"block_count": 2, "context_length": 256, "embedding_length": 64, "feed_forward_length": 256}
    keys |= {"attention.head_count": 4, "attention.layer_norm_epsilon": 1e-5}
    # Older versions copy the head.
    theirs = rewritten(keys, {"output.weight": arrays_of()["token_embd.weight"]}, keeps_keys=False)
    assert_runs_and_comes_back(model, theirs)
    assert "head_count_kv" in inexact_cause(
        rewritten(keys | {"attention.head_count_kv": 2}, keeps_keys=False), "refused/"
    )


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("activation_function", "relu"),
        ("activation_function", "gelu"),
        ("scale_attn_weights", False),
        ("scale_attn_by_inverse_layer_idx", True),
        ("add_cross_attention", True),
        ("sliding_window", 16),
    ],
)
def test_a_variant_is_refused(key, value):
    write_gpt2()
    edit_json(**{key: value})
    assert key in inexact_cause("hf", "model.gguf")


def test_sizes_that_do_not_fit():
    write_gpt2()
    edit_json(n_head=5)
    assert "no multiple of its 5 heads" in error_of("convert", "hf", "model.gguf")
    edit_json(n_head=4, n_positions=128)
    assert "wpe.weight" in error_of("convert", "hf", "model.gguf")
    edit_json(n_embd=2**31 - 1)
    assert "n_inner" in error_of("convert", "hf", "model.gguf")


def test_quantizes_bf16_as_llama_cpp():
    write_gpt2(n_embd=256, n_inner=256)
    store_as(bfloat16)
    assert_quantizes_as_llama_cpp()


@pytest.fixture(scope="module")
def real():
    return snapshot_download("openai-community/gpt2", allow_patterns=["*.json", "merges.txt", "model.safetensors"])


def test_the_real_model_gives_transformers_greedy_text(real):
    assert run("convert", real, "gpt2.gguf", "--quiet").stderr == ""
    model, tokenizer = load(real), transformers.AutoTokenizer.from_pretrained(real)
    complete = [PEERS / "bin/llama-completion", "-m", "gpt2.gguf", "-no-cnv", "--temp", "0", "-n", "16", "-p"]
    for prompt in ["The capital of France is", "def fibonacci(n):", "In 1969, Neil Armstrong's café"]:
        tokens = tokenizer(prompt, return_tensors="pt")
        assert llama_cpp.token_ids("gpt2.gguf", prompt) == tokens.input_ids[0].tolist()
        expected = tokenizer.decode(model.generate(**tokens, do_sample=False, max_new_tokens=16)[0])
        text = subprocess.check_output(
            [*complete, prompt], stdin=subprocess.DEVNULL, stderr=subprocess.DEVNULL, text=True
        )
        assert text.rstrip("\n") == expected.rstrip("\n")


def test_the_real_model_comes_back_and_quantizes_as_llama_cpp(real):
    run("convert", convert(real, Path("gpt2.gguf")), "back/")
    learned = {f"transformer.{name}": a for name, a in weights_of(real).items() if not name.endswith(".attn.bias")}
    assert_identical(weights_of("back"), learned)
    config, original = read_json("back/config.json"), read_json(f"{real}/config.json")
    assert config.keys() >= {"n_embd", "n_head", "n_layer", "n_positions", "layer_norm_epsilon", "vocab_size"}
    assert all(config[key] == original[key] for key in config.keys() & original.keys())
    assert token_ids(Path("back"), TEXTS) == token_ids(Path(real), TEXTS)

    run_peer("llama-quantize", "gpt2.gguf", "theirs.gguf", "Q4_K_M")
    subprocess.check_call(["cmp", convert(real, Path("ours.gguf"), "--quantize", "Q4_K_M"), "theirs.gguf"])
