"""Rewrites a Hugging Face folder in Meta's or Mistral's own layout, by undoing transformers' conversion scripts."""

import json
import re
import shutil
from pathlib import Path

import numpy as np

from judges import torch_files
from judges.folders import read_json, weights_of
from judges.safetensors_files import write_arrays

NAMES = {
    "model.embed_tokens": "tok_embeddings",
    "lm_head": "output",
    "model.": "",
    "input_layernorm": "attention_norm",
    "post_attention_layernorm": "ffn_norm",
    r"self_attn\.(.)_proj": r"attention.w\1",
    "mlp.gate_proj": "feed_forward.w1",
    "mlp.down_proj": "feed_forward.w2",
    "mlp.up_proj": "feed_forward.w3",
    "block_sparse_moe": "feed_forward",
}
KEYS = {"dim": "hidden_size", "n_layers": "num_hidden_layers", "n_heads": "num_attention_heads"}
KEYS |= {"n_kv_heads": "num_key_value_heads", "norm_eps": "rms_norm_eps", "vocab_size": "vocab_size"}


def native_weights(folder="hf"):
    head_dim, weights = read_json(f"{folder}/config.json")["head_dim"], {}
    for name, array in weights_of(folder).items():
        for pattern, replacement in NAMES.items():
            name = re.sub(pattern, replacement, name)
        halves = re.search(r"\.w[qk]\.", name) and array.reshape(-1, 2, head_dim // 2, array.shape[1])
        weights[name] = array if halves is None else halves.swapaxes(1, 2).reshape(array.shape)
    return weights


def start_folder(params, source="hf", folder="native"):
    """Writes params.json, with the source's sizes and `params`, and copies the tokenizer. None removes a key."""
    shutil.copytree(source, folder, ignore=shutil.ignore_patterns("config.json", "generation_*", "*.safetensors"))
    config = read_json(f"{source}/config.json")
    params = {key: config[usual] for key, usual in KEYS.items()} | params
    Path(folder, "params.json").write_text(json.dumps({key: v for key, v in params.items() if v is not None}))
    return Path(folder)


def write_mistral(weights=None, **params):
    config = read_json("hf/config.json")
    folder = start_folder({"hidden_dim": config["intermediate_size"], "head_dim": config["head_dim"]} | params)
    write_arrays(folder / "consolidated.safetensors", weights or native_weights())
    return folder


def slice_of(name, array, rank, ranks, embedding_axis, kv_heads):
    if array.ndim == 1:
        return array
    if re.search(r"\.w[kv]\.", name) and ranks > kv_heads:
        return np.split(array, kv_heads)[rank * kv_heads // ranks]
    axis = embedding_axis if name.startswith("tok_") else int(name.endswith(("wo.weight", "w2.weight")))
    return np.split(array, ranks, axis)[rank]


def write_slices(folder, slices):
    for rank, arrays in enumerate(slices):
        tensors = {name: torch_files.tensor(np.ascontiguousarray(array)) for name, array in arrays.items()}
        (folder / f"consolidated.{rank:02}.pth").write_bytes(torch_files.checkpoint(tensors))
    return folder


def write_meta(ranks=1, embedding_axis=0, **params):
    """The source's weights must be f32 or f16. As in Meta's releases, the head is stored even if it is tied."""
    weights = native_weights()
    weights = {"output.weight": weights["tok_embeddings.weight"], "rope.freqs": np.ones(8, "f4")} | weights
    kv_heads = read_json("hf/config.json")["num_key_value_heads"]
    slices = [
        {name: slice_of(name, array, rank, ranks, embedding_axis, kv_heads) for name, array in weights.items()}
        for rank in range(ranks)
    ]
    return write_slices(start_folder({"multiple_of": 32} | params), slices)
