"""Tiny random models made by transformers, and the checks that every family of models has to pass."""

import json
import shutil
import subprocess
from pathlib import Path

import gguf
import numpy as np
import torch
import transformers

from judges import llama_cpp, vocabularies
from judges.programs import convert, run, run_peer

PROMPT = " ".join(vocabularies.TEXTS[:2]) + "And so on"
SIZES = {"vocab_size": 608, "hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2}
SIZES |= {"num_attention_heads": 4, "num_key_value_heads": 2, "max_position_embeddings": 512}
TOLERANCE = 0.02


def randomize(model, seed=0):
    """Norms and biases too, whose usual values would hide a mistake."""
    torch.manual_seed(seed)
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += torch.randn_like(parameter) * (0.3 if parameter.dim() == 1 else 0.12)
    return model.eval()


def write_model(family, tokenizer, settings, folder=Path("hf"), **saving):
    """Saves a random model of the class "<family>ForCausalLM", and returns it as transformers loads it again."""
    architecture = getattr(transformers, f"{family}ForCausalLM")
    torch.manual_seed(0)
    model = randomize(architecture(architecture.config_class(**json.loads(json.dumps(SIZES | settings)))))
    model.save_pretrained(folder, **saving)
    vocabularies.write_tokenizer(folder, tokenizer)
    return load(folder)


def load(folder):
    options = {"dtype": torch.float32, "attn_implementation": "eager", "output_loading_info": True}
    model, found = transformers.AutoModelForCausalLM.from_pretrained(folder, **options)
    assert not any(found.values()), found
    return model


def logits(model, tokens):
    with torch.no_grad():
        return model(torch.tensor([tokens])).logits[0, -1].float().numpy()


def assert_runs_as(model, path, tolerance=0.01):
    tokens, theirs = llama_cpp.last_logits(path, PROMPT)
    expected = logits(model, tokens)
    assert len(tokens) > 64
    assert np.abs(expected).max() > 1
    print(f"llama.cpp differs by {np.abs(theirs - expected).max():.1e}")
    assert np.abs(theirs - expected).max() < tolerance
    return tokens, expected


def assert_comes_back(path, tokens, expected):
    run("convert", path, "back/")
    difference = np.abs(logits(load("back"), tokens) - expected).max()
    print(f"the way back differs by {difference:.1e}")
    assert difference < 0.001


def assert_there_and_back(model, folder="hf"):
    """Converts the folder to model.gguf and that to back/, and runs each. Neither step may warn."""
    assert run("convert", folder, "model.gguf", "--quiet").stderr == ""
    tokens, expected = assert_runs_as(model, "model.gguf")
    assert_comes_back("model.gguf", tokens, expected)
    run("diff", folder, "model.gguf")
    run("diff", "back", "model.gguf", "--atol", "1e-5")
    assert hyperparameters(convert("back", Path("again.gguf"))) == hyperparameters("model.gguf")


def hyperparameters(path):
    fields = gguf.GGUFReader(path).fields
    prefix = fields["general.architecture"].contents() + "."
    return {key: field.contents() for key, field in fields.items() if key.startswith(prefix)}


def assert_matters(model, change, path="model.gguf"):
    """Shows that a test would notice a missing transform: llama.cpp must disagree once `change` has edited a copy.

    `change` gets the GGUF's tensors by name, as arrays to overwrite in place, and its numeric keys in the same way.
    """
    reader = gguf.GGUFReader(shutil.copy(path, "broken.gguf"), "r+")
    keys = {key: field.parts[field.data[0]] for key, field in reader.fields.items() if len(field.data) == 1}
    change({tensor.name: tensor.data for tensor in reader.tensors} | keys)
    reader.data.flush()
    tokens, theirs = llama_cpp.last_logits("broken.gguf", PROMPT)
    difference = np.abs(theirs - logits(model, tokens)).max()
    print(f"without it, llama.cpp differs by {difference:.1e}")
    assert not difference < 2 * TOLERANCE  # A NaN counts as a difference.


def assert_quantizes_as_llama_cpp(folder="hf", mix="Q4_K_M"):
    """Our one step gives the file that llama-quantize makes of our unquantized GGUF. That file runs and comes back."""
    ours = convert(folder, Path("ours.gguf"), "--quantize", mix)
    run_peer("llama-quantize", convert(folder, Path("plain.gguf")), "theirs.gguf", mix)
    subprocess.check_call(["cmp", ours, "theirs.gguf"])
    assert np.isfinite(llama_cpp.last_logits(ours, PROMPT)[1]).all()
    run("convert", ours, "decoded/")
    load("decoded")
