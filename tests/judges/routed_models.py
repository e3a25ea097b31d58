"""Tiny models whose routers have a bias, as DeepSeek-V3's does, and the forms in which such models are released."""

from pathlib import Path

import gguf
import numpy as np
from ml_dtypes import float8_e4m3fn

from judges import tiny_models
from judges.checkpoints import spread
from judges.folders import edit_json, edit_weights, weights_of
from judges.gguf_files import finish
from judges.safetensors_files import write_arrays


def randomize_router_biases():
    """They are buffers, which `tiny_models.randomize` leaves at 0."""
    random = np.random.default_rng(0)
    biases = {name: bias for name, bias in weights_of().items() if name.endswith("e_score_correction_bias")}
    edit_weights({name: random.normal(0, 0.3, bias.shape).astype("f4") for name, bias in biases.items()})


def write_model(family, settings, **saving):
    tiny_models.write_model(family, "llama-bpe", {"bos_token_id": 0, "eos_token_id": 1} | settings, **saving)
    randomize_router_biases()
    return tiny_models.load("hf")


def zero_router_biases(gguf_parts):
    for name, values in gguf_parts.items():
        if name.endswith("exp_probs_b.bias"):
            values[:] = 0


def store_as_fp8():
    """Stores the projections as FP8 with a scale for each block of 128 x 128. Returns the model that they decode to."""
    stored, decoded, random = {}, {}, np.random.default_rng(0)
    for name, weight in weights_of().items():
        if weight.ndim == 2 and ".layers." in name and not name.endswith(".gate.weight"):
            scales = random.uniform(0.003, 0.01, [-(-size // 128) for size in weight.shape]).astype("f4")
            each = spread(scales, weight.shape, (128, 128))
            stored |= {name: (weight / each).astype(float8_e4m3fn), f"{name}_scale_inv": scales}
            decoded[name] = stored[name].astype("f4") * each
    edit_weights(decoded)
    model = tiny_models.load("hf")
    # transformers maps the file into memory, so the codes go to a new one.
    arrays = weights_of() | stored
    Path("hf/model.safetensors").unlink()
    write_arrays(Path("hf/model.safetensors"), arrays)
    edit_json(quantization_config={"quant_method": "fp8", "fmt": "e4m3", "weight_block_size": [128, 128]})
    return model


def add_mtp_layer(index):
    """Adds a layer for multi-token prediction after the model's `index` layers, and returns its tensors."""
    weights, last = weights_of(), f"model.layers.{index - 1}."
    layer = {name.removeprefix(last): -weight for name, weight in weights.items() if name.startswith(last)}
    embedding, norm = weights["model.embed_tokens.weight"], weights["model.norm.weight"]
    layer |= {"embed_tokens.weight": embedding, "shared_head.head.weight": -embedding}
    layer |= {"enorm.weight": norm + 1, "hnorm.weight": norm + 2, "shared_head.norm.weight": norm + 3}
    layer["eh_proj.weight"] = embedding[: 2 * len(norm)].T.copy()
    layer = {f"model.layers.{index}.{name}": weight for name, weight in layer.items()}
    Path("hf/model.safetensors").unlink()
    write_arrays(Path("hf/model.safetensors"), weights | layer)
    edit_json(num_nextn_predict_layers=1)
    return layer


def gguf_arrays(path="model.gguf"):
    return {tensor.name: np.array(tensor.data) for tensor in gguf.GGUFReader(path).tensors}


def rewrite_gguf(keys, tensors=None, source="model.gguf"):
    """Writes other.gguf, as another converter might. `keys` lack their prefix, and None removes a key or a tensor."""
    fields = gguf.GGUFReader(source).fields
    architecture = fields["general.architecture"].contents()
    keys = {f"{architecture}.{key}": value for key, value in keys.items()}
    writer = gguf.GGUFWriter("other.gguf", architecture)
    for key, field in fields.items():
        if key not in keys and not key.startswith(("GGUF.", "general.")) and "tensorferry" not in key:
            writer.add_key_value(key, field.contents(), *field.types)
    adders = {bool: writer.add_bool, int: writer.add_uint32, float: writer.add_float32, list: writer.add_array}
    for key, value in keys.items():
        if value is not None:
            adders[type(value)](key, value)
    for name, array in (gguf_arrays(source) | (tensors or {})).items():
        if array is not None:
            writer.add_tensor(name, np.ascontiguousarray(array))
    finish(writer)
    return "other.gguf"


def under_gguf_names(layer, architecture):
    """Renames a layer's tensors and stacks its experts. gguf-py knows the names."""
    names, tensors = gguf.get_tensor_name_map(architecture, 64), {}
    for name, weight in layer.items():
        before, is_expert, after = name.partition(".experts.")
        if is_expert:
            matrix = after.partition(".")[2]
            count = sum(is_expert in other and other.endswith(matrix) for other in layer)
            weight = np.stack([layer[f"{before}.experts.{i}.{matrix}"] for i in range(count)])
            name = f"{before}.experts.{matrix}"
        tensors[names.get_name(name.replace("correction_bias", "correction.bias"), [".weight", ".bias"])] = weight
    return tensors
