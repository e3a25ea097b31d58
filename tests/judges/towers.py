"""The checks that every vision tower has to pass, on a tiny random model in hf/."""

import json
import shutil
from pathlib import Path

import numpy as np
import torch
import transformers

from judges import mtmd, tiny_models
from judges.programs import run

PROMPT = f"Look at this: {mtmd.MARKER} and say what it shows."
LIMIT = 0.005  # How far the embeddings may differ, as a share of the largest.


def picture(height, width):
    return np.random.default_rng(0).integers(0, 256, (height, width, 3), "u1")


def add_special_tokens(texts, folder=Path("hf")):
    """Appends tokens to the folder's tokenizer.json, and returns their ids."""
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_file=str(folder / "tokenizer.json"))
    tokenizer.add_tokens(texts, special_tokens=True)
    tokenizer.backend_tokenizer.save(str(folder / "tokenizer.json"))
    return tokenizer.convert_tokens_to_ids(texts)


def load(folder):
    return tiny_models.load(folder, transformers.AutoModelForImageTextToText)


def computed(folder, pixels, tokens, inputs_of):
    """Returns transformers' embeddings of the picture, and its logits after `tokens`, in which -1 stands for those.

    `inputs_of(ids, config)` gives the model's further inputs, such as the type of each token.
    """
    model = load(folder)
    processor = transformers.AutoImageProcessor.from_pretrained(folder, backend="pil")
    inputs = dict(processor(pixels, return_tensors="pt", input_data_format="channels_last"))
    inputs = {name: value for name, value in inputs.items() if not name.startswith("num_")}
    ids = torch.tensor([[model.config.image_token_id if token < 0 else token for token in tokens]])
    fed = {}
    language_model = model.model.language_model
    language_model.register_forward_pre_hook(lambda _, __, keywords: fed.update(keywords), with_kwargs=True)
    with torch.no_grad():
        logits = model(input_ids=ids, **inputs, **inputs_of(ids, model.config)).logits[0, -1].numpy()
    return fed["inputs_embeds"][0, np.array(tokens) < 0].numpy(), logits


def _share(seen, embeddings):
    """Returns the greatest difference of llama.cpp's embeddings, as a share of the largest value."""
    theirs = seen["embeddings"][:, : embeddings.shape[1]]  # The embeddings for deeper layers may follow in each row.
    return np.abs(theirs - embeddings).max() / np.abs(embeddings).max()


def differences(pixels, inputs_of, mmproj="mmproj.gguf", folder="hf"):
    """Returns how far llama.cpp is from transformers: the embeddings relative to the largest, and the logits."""
    seen = mtmd.see("model.gguf", mmproj, pixels, PROMPT)
    embeddings, logits = computed(folder, pixels, seen["tokens"].tolist(), inputs_of)
    return _share(seen, embeddings), np.abs(seen["logits"] - logits).max()


def assert_sees_as_transformers(pixels, inputs_of, mmproj="mmproj.gguf", folder="hf"):
    """Returns the prompt's tokens, and what `computed` gives for them."""
    seen = mtmd.see("model.gguf", mmproj, pixels, PROMPT)
    tokens = seen["tokens"].tolist()
    embeddings, logits = computed(folder, pixels, tokens, inputs_of)
    share, distance = _share(seen, embeddings), np.abs(seen["logits"] - logits).max()
    print(f"llama.cpp's embeddings differ by {share:.1e} of the largest, and its logits by {distance:.1e}")
    assert share < LIMIT
    assert distance < tiny_models.TOLERANCE
    return tokens, (embeddings, logits)


def assert_pair_there_and_back(pixels, inputs_of, *changes):
    """Converts hf/ to model.gguf and mmproj.gguf, and those to back/, and runs each. Neither step may warn.

    Each of `changes` must then spoil the mmproj's embeddings, as in `tiny_models.assert_matters`.
    """
    assert run("convert", "hf", "model.gguf", "--mmproj", "mmproj.gguf", "--quiet").stderr == ""
    tokens, original = assert_sees_as_transformers(pixels, inputs_of)
    for change in changes:
        tiny_models.change_gguf(shutil.copy("mmproj.gguf", "broken.gguf"), change)
        assert not _share(mtmd.see("model.gguf", "broken.gguf", pixels), original[0]) < LIMIT  # A NaN counts too.
    assert run("convert", "model.gguf", "back/", "--mmproj", "mmproj.gguf", "--quiet").stderr == ""
    back = computed("back", pixels, tokens, inputs_of)
    print(f"the way back differs by {np.abs(original[1] - back[1]).max():.1e}")
    for expected, found in zip(original, back, strict=True):
        assert np.abs(expected - found).max() < 0.001
    run("diff", "hf", "mmproj.gguf")
    run("convert", "back", "again.gguf", "--mmproj", "again-mmproj.gguf")
    assert settings("again-mmproj.gguf") == settings("mmproj.gguf")


def settings(path):
    keys = tiny_models.hyperparameters(path)
    return {key: value for key, value in keys.items() if ".tensorferry." not in key}


def write_json(name, contents, folder=Path("hf")):
    (folder / name).write_text(json.dumps(contents))
