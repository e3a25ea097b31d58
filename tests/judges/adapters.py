"""Adapters in PEFT's, MLX's and llama.cpp's forms, written with NumPy alone."""

import shutil
from pathlib import Path

import gguf
import numpy as np

from judges.folders import edit_json
from judges.gguf_files import finish
from judges.safetensors_files import read_arrays, write_arrays

GGUF_NAMES = {"q_proj": "attn_q", "k_proj": "attn_k", "v_proj": "attn_v", "o_proj": "attn_output"}
GGUF_NAMES |= {"gate_proj": "ffn_gate", "up_proj": "ffn_up", "down_proj": "ffn_down", "gate": "ffn_gate_inp"}
GGUF_NAMES |= {"w1": "ffn_gate_exps", "w3": "ffn_up_exps", "w2": "ffn_down_exps"}
GGUF_NAMES |= {"embed_tokens": "token_embd", "lm_head": "output"}


def write_peft(tensors, **settings):
    shutil.rmtree("adapter", ignore_errors=True)
    Path("adapter").mkdir()
    arrays = {f"base_model.model.{name}": np.ascontiguousarray(values) for name, values in tensors.items()}
    write_arrays(Path("adapter/adapter_model.safetensors"), arrays)
    edit_json("adapter/adapter_config.json", **{"peft_type": "LORA", "lora_alpha": 8} | settings)


def write_mlx(tensors, kind="lora"):
    shutil.rmtree("adapter", ignore_errors=True)
    Path("adapter").mkdir()
    write_arrays(Path("adapter/adapters.safetensors"), {name: np.ascontiguousarray(a) for name, a in tensors.items()})
    parameters = None if kind == "full" else {"rank": 4, "scale": 20.0}
    edit_json("adapter/adapter_config.json", fine_tune_type=kind, lora_parameters=parameters)


def write_gguf(tensors, architecture="llama", **keys):
    """Writes adapter.gguf. A key is given with "_" for ".", and None leaves a key out."""
    writer = gguf.GGUFWriter("adapter.gguf", architecture)
    for key, value in ({"general_type": "adapter", "adapter_type": "lora", "adapter_lora_alpha": 8.0} | keys).items():
        if value is not None:
            writer.add_key_value(
                key if "." in key else key.replace("_", "."), value, gguf.GGUFValueType.get_type(value)
            )
    for name, values in tensors.items():
        writer.add_tensor(name, np.ascontiguousarray(values))
    finish(writer)
    return Path("adapter.gguf")


def as_gguf_tensors(head_dim):
    """Returns the factors in adapter/ for a Llama or a Mixtral, by the rules of llama.cpp's convert_lora_to_gguf.py."""
    tensors = {}
    for name, values in sorted(read_arrays(Path("adapter/adapter_model.safetensors")).items()):
        module, found, marker = name.partition(".lora_")
        if not found:
            continue
        layer, part = module.split(".")[-1], "a" if "A" in marker else "b"
        block = f"blk.{module.split('layers.')[1].split('.')[0]}." if "layers." in module else ""
        if layer in ("q_proj", "k_proj") and part == "b":
            values = values.reshape(-1, 2, head_dim // 2, values.shape[1]).swapaxes(1, 2).reshape(values.shape)
        if layer == "embed_tokens" and part == "a":
            values = values.T
        tensors.setdefault(f"{block}{GGUF_NAMES[layer]}.weight.lora_{part}", []).append(values)
    return {name: np.stack(parts) if "_exps" in name else parts[0] for name, parts in tensors.items()}
