"""Layers for multi-token prediction, which releases have and transformers does not make."""

import re

import gguf
import numpy as np

from judges.folders import edit_json, edit_weights, weights_of


def add_deepseek_mtp(index):
    """Adds a layer after the `index` layers of hf/, as DeepSeek and GLM store it, and returns its tensors."""
    weights, last = weights_of(), f"model.layers.{index - 1}."
    layer = {name.removeprefix(last): -weight for name, weight in weights.items() if name.startswith(last)}
    embedding, norm = weights["model.embed_tokens.weight"], weights["model.norm.weight"]
    layer |= {"embed_tokens.weight": embedding, "shared_head.head.weight": -embedding}
    layer |= {"enorm.weight": norm + 1, "hnorm.weight": norm + 2, "shared_head.norm.weight": norm + 3}
    layer["eh_proj.weight"] = embedding[: 2 * len(norm)].T.copy()
    layer = {f"model.layers.{index}.{name}": weight for name, weight in layer.items()}
    edit_weights(layer)
    edit_json(num_nextn_predict_layers=1)
    return layer


def add_qwen_mtp():
    """Adds the module "mtp" to hf/, and returns its tensors. The model's last layer must have full attention."""
    weights, random = weights_of(), np.random.default_rng(0)
    last = max(name for name in weights if "self_attn.q_norm" in name).partition("self_attn")[0]
    shapes = {name.replace(last, "mtp.layers.0."): w.shape for name, w in weights.items() if name.startswith(last)}
    size = len(weights[f"{last}input_layernorm.weight"])
    shapes |= {f"mtp.{name}.weight": size for name in ["norm", "pre_fc_norm_embedding", "pre_fc_norm_hidden"]}
    shapes["mtp.fc.weight"] = (size, 2 * size)
    # Multiples of 1/256 survive the norms' added 1 exactly.
    mtp = {name: random.integers(-64, 64, shape).astype("f4") / 256 for name, shape in shapes.items()}
    edit_weights(mtp)
    return mtp


def gguf_block(layer, architecture):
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


def qwen_gguf_block(mtp, index):
    """Returns the tensors of `add_qwen_mtp` as llama.cpp's converter writes them to the block `index`."""
    own = {"fc": "eh_proj", "pre_fc_norm_embedding": "enorm", "pre_fc_norm_hidden": "hnorm", "norm": "shared_head_norm"}
    layer, block = {}, {}
    for name, weight in mtp.items():
        module = re.sub(r"^mtp\.(layers\.0\.)?|\.weight$", "", name)
        stored = weight + 1 if "norm" in module else weight
        if module in own:
            block[f"blk.{index}.nextn.{own[module]}.weight"] = stored
        else:
            layer[f"model.layers.{index}.{module}.weight"] = stored
    is_sparse = "mtp.layers.0.mlp.gate.weight" in mtp
    return block | gguf_block(layer, gguf.MODEL_ARCH.QWEN35MOE if is_sparse else gguf.MODEL_ARCH.QWEN35)
