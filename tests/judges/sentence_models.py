"""Tiny random embedders, saved and run by sentence-transformers."""

import json
import shutil
import subprocess
import time
import urllib.error
import urllib.request
from pathlib import Path

import numpy as np
import torch
from sentence_transformers import CrossEncoder, SentenceTransformer
from sentence_transformers.sentence_transformer import modules

from judges import encoders, servers, vocabularies
from judges.folders import edit_json, read_json
from judges.programs import PEERS, convert, run, run_peer
from judges.tiny_models import SIZES, hyperparameters, random_model, randomize, save

TEXTS = [vocabularies.TEXTS[0] + " The parser prints its usage, and then exits with an error.", "a short one"]
TOLERANCE = 0.01
GEMMA = {"use_bidirectional_attention": True, "head_dim": 32, "query_pre_attn_scalar": 32, "sliding_window": 16}
GEMMA |= {"layer_types": ["sliding_attention", "full_attention"]}
_LOADING = {"device": "cpu", "local_files_only": True, "model_kwargs": {"dtype": torch.float32}}


def dense(in_features, out_features, *, bias=False, activation=torch.nn.Identity, **options):
    return randomize(modules.Dense(in_features, out_features, bias, activation(), **options), out_features)


def write_base(class_name, tokenizer, settings, folder=Path("base")):
    """Saves a random model whose tokenizer has no chat template."""
    save(random_model(class_name, SIZES | settings), tokenizer, folder)
    edit_json(folder / "tokenizer_config.json", chat_template=None)
    if tokenizer not in vocabularies.ENCODER_KINDS:
        edit_json(folder / "tokenizer_config.json", pad_token="<pad>" if "gemma" in tokenizer else "<|begin|>")
    return folder


def write_embedder(pooling, *later, base="base", saving=None, **options):
    """Saves hf/, in which a pooling and the `later` modules follow the base model."""
    transformer = modules.Transformer(base)
    pool = modules.Pooling(transformer.get_embedding_dimension(), pooling)
    model = SentenceTransformer(modules=[transformer, pool, *later], device="cpu", **options)
    model.save("hf", create_model_card=False, **saving or {})
    return model


def use_old_names(folder=Path("hf")):
    """Gives the modules' files the form that they had from version 2 to 5.3."""
    entries = read_json(folder / "modules.json")
    for entry in entries:
        kind = entry["type"].rpartition(".")[2]
        entry["type"] = f"sentence_transformers.models.{kind}"
        path = folder / entry["path"] / "config.json"
        if kind == "Pooling":
            config = read_json(path)
            flags = {"cls": "cls_token", "mean": "mean_tokens", "max": "max_tokens", "lasttoken": "lasttoken"}
            old = {f"pooling_mode_{flag}": config["pooling_mode"] == mode for mode, flag in flags.items()}
            path.write_text(json.dumps(old | {"word_embedding_dimension": config["embedding_dimension"]}))
        elif kind == "Dense":
            path.write_text(json.dumps({key: value for key, value in read_json(path).items() if "module" not in key}))
        elif kind == "Normalize":
            shutil.rmtree(path.parent)
    (folder / "modules.json").write_text(json.dumps(entries))
    (folder / "sentence_bert_config.json").write_text(json.dumps({"max_seq_length": 200, "do_lower_case": False}))


def load(folder):
    return SentenceTransformer(str(folder), **_LOADING)


def load_cross_encoder(folder, **options):
    return CrossEncoder(str(folder), **_LOADING, **options)


def module_kinds(folder):
    return [entry["type"].rpartition(".")[2] for entry in read_json(Path(folder, "modules.json"))]


def difference(path, model, texts=TEXTS):
    """Returns the largest difference of llama.cpp's embeddings from the model's, as a share of their largest value."""
    expected, theirs = model.encode(texts), encoders.embeddings(path, texts)
    assert theirs.shape == expected.shape
    if isinstance(model[-1], modules.Normalize):
        theirs /= np.linalg.norm(theirs, axis=1, keepdims=True)
    share = np.abs(theirs - expected).max() / np.abs(expected).max()
    print(f"llama.cpp differs by {share:.1e}")
    return share


def assert_comes_back(path, model):
    shutil.rmtree("back", ignore_errors=True)
    run("convert", path, "back/")
    back = load("back")
    np.testing.assert_allclose(back.encode(TEXTS), model.encode(TEXTS), atol=1e-4)
    return back


def assert_there_and_back(*, keeps_modules=True):
    """Converts hf/ to model.gguf and that to back/, and runs each. Returns the models of the two folders."""
    model = load("hf")
    assert difference(convert("hf", Path("model.gguf")), model) < TOLERANCE
    back = assert_comes_back("model.gguf", model)
    assert (module_kinds("back") == module_kinds("hf")) == keeps_modules
    run("diff", "hf", "model.gguf")
    run("diff", "back", "model.gguf", "--atol", "1e-5")
    assert hyperparameters(convert("back", Path("again.gguf"))) == hyperparameters("model.gguf")
    return model, back


def assert_quantizes_as_llama_cpp(mix="Q4_K_M"):
    """Our one step gives llama-quantize's file. Returns the path of that file's values in f32, to compare decoded/."""
    ours = convert("hf", Path("ours.gguf"), "--quantize", mix)
    run_peer("llama-quantize", convert("hf", Path("plain.gguf")), "theirs.gguf", mix, 1)
    subprocess.check_call(["cmp", ours, "theirs.gguf"])
    run("convert", ours, "decoded/")
    run_peer("llama-quantize", "--allow-requantize", ours, "decoded.gguf", "F32", 1)
    return Path("decoded.gguf")


def ask_llama_server(path, flag, route, **request):
    """Starts llama-server with `flag`, and returns its answer to one request."""
    port = servers.free_port()
    command = [PEERS / "bin/llama-server", "-m", path, flag, "--host", "127.0.0.1", "--port", str(port)]
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with servers.running([*command, "--no-warmup", "-t", "1"], port, Path("server.log")):
        for _ in range(1200):
            try:
                return json.load(opener.open(f"http://127.0.0.1:{port}/{route}", json.dumps(request).encode()))
            except urllib.error.HTTPError as error:
                if error.code != 503:  # That status means that the model is still loading.
                    raise
                time.sleep(0.05)
    raise TimeoutError(route)
