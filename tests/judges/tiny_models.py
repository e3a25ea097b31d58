"""Tiny random models made by transformers, and the checks that every family of models has to pass."""

import copy
import json
import shutil
import subprocess
from pathlib import Path

import gguf
import numpy as np
import torch
import transformers

from judges import llama_cpp, vocabularies
from judges.gguf_files import read_tensors
from judges.programs import convert, run, run_peer

PROMPT = " ".join(vocabularies.TEXTS[:2]) + "And so on"
SIZES = {"vocab_size": 608, "hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2}
SIZES |= {"num_attention_heads": 4, "num_key_value_heads": 2, "max_position_embeddings": 512}
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 128}
LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
LLAMA3 |= {"original_max_position_embeddings": 64}
LINEAR = {"rope_type": "linear", "factor": 8.0}
TOLERANCE = 0.02


def randomize(model, seed=0):
    """Norms and biases too, whose usual values would hide a mistake."""
    torch.manual_seed(seed)
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += torch.randn_like(parameter) * (0.3 if parameter.dim() == 1 else 0.12)
        for name, buffer in model.named_buffers():
            if name.endswith(("e_score_correction_bias", "expert_bias")):  # These are the routers' biases.
                buffer.normal_(0, 0.3)
    return model.eval()


def random_model(class_name, settings):
    architecture = getattr(transformers, class_name)
    torch.manual_seed(0)
    return randomize(architecture(architecture.config_class(**json.loads(json.dumps(settings)))))


def random_wrapper(family, text, **settings):
    """Returns a "<family>ForConditionalGeneration". `text` sets up its text model, and `settings` its towers."""
    return random_model(f"{family}ForConditionalGeneration", settings | {"text_config": SIZES | text})


def save(model, tokenizer, folder=Path("hf"), **saving):
    model.save_pretrained(folder, **saving)
    vocabularies.write_tokenizer(folder, tokenizer)
    return folder


def write_model(family, tokenizer, settings, folder=Path("hf"), **saving):
    """Saves a random model of the class "<family>ForCausalLM", and returns it as transformers loads it again."""
    return load(save(random_model(f"{family}ForCausalLM", SIZES | settings), tokenizer, folder, **saving))


def load(folder, architecture=transformers.AutoModelForCausalLM):
    options = {"dtype": torch.float32, "attn_implementation": "eager", "output_loading_info": True}
    model, found = architecture.from_pretrained(folder, **options)
    assert not any(found.values()), found
    return copy.deepcopy(model)  # The original maps the folder's file, which a test may overwrite.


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


def assert_runs_and_comes_back(model, path):
    assert_comes_back(path, *assert_runs_as(model, path))


def assert_tokenizer_came_back():
    """Compares the tokenizer of back/ with that of hf/."""
    back = transformers.AutoTokenizer.from_pretrained("back")
    assert back(vocabularies.TEXTS).input_ids == vocabularies.token_ids(Path("hf"), vocabularies.TEXTS)
    assert back.chat_template == vocabularies.TEMPLATE
    assert back.eos_token_id in np.ravel(transformers.GenerationConfig.from_pretrained("back").eos_token_id)


def assert_there_and_back(model, folder="hf"):
    """Converts the folder to model.gguf and that to back/, and runs each. Neither step may warn."""
    assert run("convert", folder, "model.gguf", "--quiet").stderr == ""
    assert_runs_and_comes_back(model, "model.gguf")
    run("diff", folder, "model.gguf")
    run("diff", "back", "model.gguf", "--atol", "1e-5")
    assert hyperparameters(convert("back", Path("again.gguf"))) == hyperparameters("model.gguf")


def hyperparameters(path):
    fields = gguf.GGUFReader(path).fields
    prefix = fields["general.architecture"].contents() + "."
    return {key: field.contents() for key, field in fields.items() if key.startswith(prefix)}


def assert_runs_otherwise(model, path):
    tokens, theirs = llama_cpp.last_logits(path, PROMPT)
    difference = np.abs(theirs - logits(model, tokens)).max()
    print(f"llama.cpp differs by {difference:.1e}, and must disagree")
    assert not difference < 2 * TOLERANCE  # A NaN counts as a difference.


def assert_matters(model, *changes, path="model.gguf"):
    """Shows that a test would notice a missing transform: llama.cpp must agree, but not after any one of the changes.

    A change gets a copy's tensors by name, as arrays to overwrite in place, and its numeric keys in the same way.
    gguf_changes.py has the usual ones.
    """
    assert changes
    assert_runs_as(model, path)
    for change in changes:
        change_gguf(shutil.copy(path, "broken.gguf"), change)
        assert_runs_otherwise(model, "broken.gguf")


def change_gguf(path, change):
    reader = gguf.GGUFReader(path, "r+")
    keys = {key: field.parts[field.data[0]] for key, field in reader.fields.items() if len(field.data) == 1}
    change({tensor.name: tensor.data for tensor in reader.tensors} | keys)
    reader.data.flush()


def assert_quantizes_as_llama_cpp(folder="hf", mix="Q4_K_M"):
    """Our one step gives the file that llama-quantize makes of our unquantized GGUF. That file runs and comes back."""
    ours = convert(folder, Path("ours.gguf"), "--quantize", mix)
    run_peer("llama-quantize", convert(folder, Path("plain.gguf")), "theirs.gguf", mix)
    subprocess.check_call(["cmp", ours, "theirs.gguf"])
    assert np.isfinite(llama_cpp.last_logits(ours, PROMPT)[1]).all()
    run("convert", ours, "decoded/")
    assert_runs_as(load("decoded"), decoded_by_llama_cpp(ours))


def decoded_by_llama_cpp(path):
    """llama.cpp rounds the inputs of bf16 and quantized matrices, so only an f32 copy can agree with transformers."""
    run_peer("llama-quantize", "--allow-requantize", path, "decoded.gguf", "F32")
    return Path("decoded.gguf")


def assert_quantizes_with_imatrix_as_llama_cpp(mix="Q4_K_M"):
    """Follows `assert_quantizes_as_llama_cpp`, whose files it uses."""
    Path("text.txt").write_text("\n".join(vocabularies.CORPUS[:60]))
    briefly = ["--ctx-size", 64, "--chunks", 2, "--threads", 1]
    run_peer("llama-imatrix", "-m", "plain.gguf", "-f", "text.txt", "-o", "imatrix.gguf", *briefly)
    run_peer("llama-quantize", "--imatrix", "imatrix.gguf", "plain.gguf", "theirs-weighted.gguf", mix)
    ours = convert("hf", Path("weighted.gguf"), "--quantize", mix, "--imatrix", "imatrix.gguf")
    subprocess.check_call(["cmp", ours, "theirs-weighted.gguf"])
    assert read_tensors(ours) != read_tensors(Path("ours.gguf"))
