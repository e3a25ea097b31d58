"""Tiny random encoders made by transformers, and the checks that each of their families has to pass."""

import shutil
import subprocess
from pathlib import Path

import numpy as np
import torch
import transformers

from judges import encoders, vocabularies
from judges.folders import edit_json, read_json
from judges.programs import convert, run, run_peer
from judges.tiny_models import change_gguf, hyperparameters, random_model, save

TEXT = vocabularies.TEXTS[0] + " The parser prints its usage, and then exits with an error."
PAIRS = [("what does the parser print?", TEXT), ("usage", "Each argument has a name and a default value.")]
SIZES = {"vocab_size": 608, "hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2}
SIZES |= {"num_attention_heads": 4, "max_position_embeddings": 160}
TOLERANCE = 0.02


def write_encoder(class_name, tokenizer, settings, **saving):
    """Saves a random model as hf/. `settings` replace the SIZES, or drop them with None."""
    settings = {key: value for key, value in (SIZES | settings).items() if value is not None}
    save(random_model(class_name, settings), tokenizer, **saving)


def add_mean_pooling(folder=Path("hf")):
    """Makes the folder an embedder for sentence-transformers."""
    (folder / "1_Pooling").mkdir()
    edit_json(folder / "1_Pooling/config.json", word_embedding_dimension=64, pooling_mode_mean_tokens=True)
    modules = [("", "Transformer"), ("1_Pooling", "Pooling")]
    entry = '{{"idx": {0}, "name": "{0}", "path": "{1}", "type": "sentence_transformers.models.{2}"}}'
    (folder / "modules.json").write_text(f"[{','.join(entry.format(i, *one) for i, one in enumerate(modules))}]")


def is_classifier(folder):
    return read_json(Path(folder, "config.json"))["architectures"][0].endswith("ForSequenceClassification")


def outputs(folder, inputs=(TEXT,), *, bare=False):
    """Returns a classifier's scores for the inputs, or the states of the first one's tokens, from transformers.

    Unless `bare` strips a head off, the folder must have exactly the model's weights, but for an unused pooler.
    """
    classifies = is_classifier(folder) and not bare
    auto = transformers.AutoModelForSequenceClassification if classifies else transformers.AutoModel
    model, found = auto.from_pretrained(folder, dtype=torch.float32, output_loading_info=True)
    assert bare or not found["unexpected_keys"], found
    assert all(not classifies and name.startswith("pooler.") for name in found["missing_keys"]), found
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    with torch.no_grad():
        results = [model(**tokenizer([one], return_tensors="pt")) for one in inputs]
    return np.concatenate([one.logits for one in results]) if classifies else results[0].last_hidden_state[0].numpy()


def difference(path, expected, inputs=None):
    """Returns how far llama.cpp is from the expected scores of `inputs`, or without those, from the states of TEXT."""
    theirs = encoders.scores(path, inputs) if inputs else encoders.token_states(path, TEXT)
    assert theirs.shape == expected.shape
    assert np.abs(expected).max() > 0.2
    print(f"llama.cpp differs by {np.abs(theirs - expected).max():.1e}")
    return np.abs(theirs - expected).max()


def assert_runs_and_comes_back(path, expected, inputs=None):
    """Runs the GGUF, and then the folder back/ that is made of it."""
    assert difference(path, expected, inputs) < TOLERANCE
    shutil.rmtree("back", ignore_errors=True)
    run("convert", path, "back/")
    assert np.abs(outputs("back", inputs or [TEXT]) - expected).max() < 1e-4


def assert_there_and_back(inputs=None):
    """Converts hf/ to model.gguf and that to back/, and runs each. Returns transformers' outputs."""
    expected = outputs("hf", inputs or [TEXT])
    assert_runs_and_comes_back(convert("hf", Path("model.gguf")), expected, inputs)
    for key in ("architectures", "model_type"):
        assert read_json("back/config.json")[key] == read_json("hf/config.json")[key]
    run("diff", "hf", "model.gguf")
    run("diff", convert("back", Path("again.gguf")), "model.gguf")
    assert hyperparameters("again.gguf") == hyperparameters("model.gguf")
    return expected


def assert_matters(change, expected, inputs=None):
    """Shows that llama.cpp disagrees after a change to model.gguf, as `tiny_models.assert_matters` does."""
    change_gguf(shutil.copy("model.gguf", "broken.gguf"), change)
    assert not difference("broken.gguf", expected, inputs) < 2 * TOLERANCE


def assert_quantizes_as_llama_cpp(mix, inputs=None):
    """Our one step gives the file that llama-quantize makes of our unquantized GGUF. That file runs and comes back."""
    ours = convert("hf", Path(f"{mix}.gguf"), "--quantize", mix)
    run_peer("llama-quantize", convert("hf", Path("plain.gguf")), "theirs.gguf", mix, 1)
    subprocess.check_call(["cmp", ours, "theirs.gguf"])
    assert np.isfinite(encoders.scores(ours, inputs) if inputs else encoders.token_states(ours, TEXT)).all()
    run("convert", ours, f"{mix}/")
    run_peer("llama-quantize", "--allow-requantize", ours, "decoded.gguf", "F32", 1)
    assert difference("decoded.gguf", outputs(mix, inputs or [TEXT]), inputs) < 2 * TOLERANCE
