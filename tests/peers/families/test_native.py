"""Meta's and Mistral's own layouts, converted to GGUF, and from there to folders that transformers runs."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

from judges import native_files, vocabularies
from judges.programs import convert, run
from judges.tiny_models import LLAMA3, PROMPT, assert_comes_back, assert_runs_as, write_model

OUT = Path("model.gguf")
LLAMA_3_1 = LLAMA3 | {"rope_theta": 5e5, "original_max_position_embeddings": 8192}
YARN = {"rope_type": "yarn", "rope_theta": 1e6, "factor": 16.0, "original_max_position_embeddings": 32}
YARN |= {"mscale": 1.0, "mscale_all_dim": 1.0, "llama_4_scaling_beta": 0.3}
MINISTRAL3 = {"yarn": {"original_max_position_embeddings": 32, "factor": 16, "beta": 32, "alpha": 1}}
MINISTRAL3["yarn"] |= {"apply_scale": False}
MINISTRAL3 |= {"llama_4_scaling": {"original_max_position_embeddings": 32, "beta": 0.3}}
MODELS = {
    "Llama": ({"rope_parameters": LLAMA_3_1}, {"ranks": 2, "rope_theta": 5e5, "use_scaled_rope": True}),
    "Mistral": ({"sliding_window": 128}, {"sliding_window": 128}),
    "Ministral": (
        {"sliding_window": 128, "layer_types": ["full_attention", "sliding_attention"]},
        {"sliding_window": [None, 128]},
    ),
    "Mixtral": ({"num_local_experts": 3}, {"moe": {"num_experts": 3, "num_experts_per_tok": 2}}),
    "Ministral3": ({"rope_parameters": YARN, "tie_word_embeddings": True}, MINISTRAL3 | {"tied_embeddings": True}),
}


def write_native(family):
    settings, params = MODELS[family]
    model = write_model(family, "llama.model", {"head_dim": 16, "max_position_embeddings": 131072} | settings)
    Path("hf/tokenizer_config.json").unlink()
    (native_files.write_meta if family == "Llama" else native_files.write_mistral)(**params)
    return model


@pytest.mark.parametrize("family", MODELS)
def test_both_outputs_compute_what_the_model_does(family):
    model = write_native(family)
    tokens, expected = assert_runs_as(model, convert("native", OUT))
    assert_comes_back(OUT, tokens, expected)
    assert transformers.AutoTokenizer.from_pretrained("back").encode(PROMPT) == tokens


def test_llama_cpp_has_the_native_order_of_rows():
    write_native("Mistral")
    stored = load_file("native/consolidated.safetensors")["layers.0.attention.wk.weight"]
    assert stored.numpy().tobytes() in convert("native", OUT).read_bytes()


def test_fp8_layers_are_decoded():
    write_native("Ministral3")
    shutil.copytree("native", "decoded")
    weights = load_file("native/consolidated.safetensors")
    for name in [name for name in weights if ".w" in name.removesuffix(".weight")]:
        weights[name] = (weights[name] * 64).to(torch.float8_e4m3fn)
        weights |= {name.replace(".weight", f".qscale_{x}"): torch.tensor(1 / 64).bfloat16() for x in ("weight", "act")}
    assert weights["layers.0.attention.wq.weight"].element_size() == 1
    save_file(weights, "native/consolidated.safetensors")
    plain = {n: w.float() / 64 if w.element_size() == 1 else w for n, w in weights.items() if "qscale" not in n}
    save_file(plain, "decoded/consolidated.safetensors")
    run("diff", convert("native", OUT), convert("decoded", Path("decoded.gguf")))


def write_ranks(family):
    """Replaces the tokenizer with Llama 3's tiktoken file, or with a tekken.json. Each has 352 ordinary tokens."""
    letters = "etaoinsh"
    tokens = [bytes([byte]) for byte in range(256)] + [(a + b).encode() for a in " \ndlru" + letters for b in letters]
    if family == "Llama":
        Path("native/tokenizer.model").write_text(vocabularies.tiktoken_file(tokens[:352]))
    else:
        Path("native/tokenizer.model").unlink()
        Path("native/tekken.json").write_text(json.dumps(vocabularies.tekken_file(tokens[:352], 608, 256)))


@pytest.mark.parametrize(("family", "bos", "eos"), [("Llama", 352, [353, 361, 360]), ("Ministral3", 1, [2])])
def test_the_publishers_tokenizer_files_serve_both_outputs(family, bos, eos):
    model = write_native(family)
    write_ranks(family)
    tokens, _ = assert_runs_as(model, convert("native", OUT))
    run("convert", OUT, "out/")
    assert transformers.AutoTokenizer.from_pretrained("out").encode(PROMPT) == tokens
    config = transformers.GenerationConfig.from_pretrained("out")
    assert (tokens[0], config.bos_token_id) == (bos, bos)
    assert set(np.ravel(config.eos_token_id)) == set(eos)
