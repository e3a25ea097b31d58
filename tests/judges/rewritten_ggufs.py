"""Rewrites a GGUF with gguf-py, so that it has the keys and the tensors that another converter gives it."""

from pathlib import Path

import gguf
import numpy as np

from judges.gguf_files import finish


def arrays_of(path="model.gguf"):
    return {tensor.name: np.array(tensor.data) for tensor in gguf.GGUFReader(path).tensors}


def rewritten(keys, tensors=None, source="model.gguf", *, keeps_keys=True, architecture=None):
    """Copies an f32 GGUF's hyperparameters, tokenizer and tensors to rewritten.gguf, and returns that path.

    `keys`, which lack the architecture's prefix, and `tensors` add or replace items, and None removes one. Without
    `keeps_keys`, the copy has no hyperparameters but `keys`. `architecture` renames the source's.
    """
    fields, path = gguf.GGUFReader(source).fields, Path("rewritten.gguf")
    own = fields["general.architecture"].contents()
    architecture = architecture or own
    writer = gguf.GGUFWriter(path, architecture)
    for key, field in fields.items():
        prefix, _, name = key.partition(".")
        if prefix == "tokenizer":
            writer.add_key_value(key, field.contents(), *field.types)
        elif prefix == own and keeps_keys and name not in keys:
            writer.add_key_value(f"{architecture}.{name}", field.contents(), *field.types)
    adders = {bool: writer.add_bool, int: writer.add_uint32, float: writer.add_float32}
    adders |= {str: writer.add_string, list: writer.add_array}
    for name, value in keys.items():
        if value is not None:
            adders[type(value)](f"{architecture}.{name}", value)
    for name, array in (arrays_of(source) | (tensors or {})).items():
        if array is not None:
            writer.add_tensor(name, np.ascontiguousarray(array))
    finish(writer)
    return path


def _fused(arrays, parts, whole, axis):
    changes = {}
    for first in (name for name in arrays if parts[0] in name):
        names = [first.replace(parts[0], part) for part in parts]
        changes |= dict.fromkeys(names)
        changes[first.replace(parts[0], whole)] = np.concatenate([arrays[name] for name in names], axis)
    assert changes, f"no tensor is named {parts[0]}"
    return arrays | changes


def with_fused_experts(arrays):
    """Returns `tensors` for `rewritten` as the option --fuse-gate-up-exps of llama.cpp's converter leaves them."""
    return _fused(arrays, [".ffn_gate_exps.", ".ffn_up_exps."], ".ffn_gate_up_exps.", 1)


def with_fused_qkv(arrays):
    """Returns `tensors` for `rewritten` in which each layer has one attn_qkv, and one bias if it had three."""
    return _fused(arrays, [".attn_q.", ".attn_k.", ".attn_v."], ".attn_qkv.", 0)
