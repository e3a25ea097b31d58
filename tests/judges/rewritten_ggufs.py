"""Rewrites a GGUF with gguf-py, so that it has the keys and the tensors that another converter gives it."""

from pathlib import Path

import gguf

from judges.gguf_files import finish


def rewritten(hyperparameters, tensors=None, source="model.gguf"):
    """Returns a copy that keeps only the source's tokenizer and tensors, and has exactly these hyperparameters.

    The hyperparameters lack the architecture's prefix. `tensors` adds or replaces tensors, and None removes one.
    """
    reader = gguf.GGUFReader(source)
    architecture = reader.fields["general.architecture"].contents()
    writer = gguf.GGUFWriter("rewritten.gguf", architecture)
    adders = {int: writer.add_uint32, float: writer.add_float32, str: writer.add_string, list: writer.add_array}
    for key, value in hyperparameters.items():
        adders[type(value)](f"{architecture}.{key}", value)
    for key, field in reader.fields.items():
        if key.startswith("tokenizer.ggml."):
            writer.add_key_value(key, field.contents(), *field.types)
    for name, values in (arrays_of(source) | (tensors or {})).items():
        if values is not None:
            writer.add_tensor(name, values)
    finish(writer)
    return Path("rewritten.gguf")


def arrays_of(path="model.gguf"):
    return {tensor.name: tensor.data for tensor in gguf.GGUFReader(path).tensors}
