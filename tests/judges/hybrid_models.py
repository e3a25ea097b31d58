"""What the tests of Granite, LFM2 and Nemotron-H share."""

from pathlib import Path

import gguf
import numpy as np

from judges.gguf_files import finish


def with_keys(keys, tensors=None, source="model.gguf", path=Path("edited.gguf")):
    """Copies a GGUF with other keys under its architecture's prefix, and other tensors. None removes either."""
    reader = gguf.GGUFReader(source)
    architecture = reader.fields["general.architecture"].contents()
    writer = gguf.GGUFWriter(path, architecture)
    changes = {f"{architecture}.{key}": value for key, value in keys.items()}
    for key, field in reader.fields.items():
        if key not in changes and not key.startswith(("GGUF.", "general.architecture", "general.tensorferry.")):
            writer.add_key_value(key, field.contents(), *field.types[:2])
    adders = {bool: writer.add_bool, int: writer.add_uint32, float: writer.add_float32, list: writer.add_array}
    for key, value in changes.items():
        if value is not None:
            adders[type(value)](key, value)
    for name, data in ({tensor.name: tensor.data for tensor in reader.tensors} | (tensors or {})).items():
        if data is not None:
            writer.add_tensor(name, data)
    finish(writer)
    return path


def setting(key, value):
    """Returns a change for `assert_matters` that overwrites a key or a tensor."""
    return lambda parts: parts[key].fill(value)


def swapping(first, second):
    def change(parts):
        parts[first][:], parts[second][:] = parts[second].copy(), parts[first].copy()

    return change


def without_exp(layer):
    """Returns a change that puts A_log in the place of A."""
    return lambda parts: np.log(-parts[f"blk.{layer}.ssm_a"], out=parts[f"blk.{layer}.ssm_a"])


def unpaired(rows, head_dim):
    """Undoes the pairing of a query or key projection's rows."""
    return rows.reshape(-1, head_dim // 2, 2, rows.shape[-1]).swapaxes(1, 2).reshape(rows.shape)
