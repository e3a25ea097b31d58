"""What the tests of Qwen's mixtures of experts and hybrid models share."""

import filecmp
import json
import math
import re
from pathlib import Path

import gguf
import numpy as np
import torch
import transformers
from safetensors.torch import load_file, save_file

from judges import vocabularies
from judges.folders import edit_json
from judges.gguf_files import finish, read_tensors
from judges.programs import convert, run, run_peer
from judges.safetensors_files import handmade
from judges.tiny_models import assert_comes_back, assert_runs_as

YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 128}
EXPERTS = {"num_experts": 6, "num_experts_per_tok": 2, "moe_intermediate_size": 48}
SHARED_EXPERT = {"shared_expert_intermediate_size": 80}
HYBRID = {"num_hidden_layers": 4, "head_dim": 32, "linear_key_head_dim": 16, "linear_value_head_dim": 16}
HYBRID |= {"linear_num_key_heads": 2, "linear_num_value_heads": 6}
OTHER_HYBRID = {"num_hidden_layers": 5, "full_attention_interval": 2, "head_dim": 48, "num_key_value_heads": 1}
OTHER_HYBRID |= {"linear_key_head_dim": 32, "linear_value_head_dim": 32, "linear_conv_kernel_dim": 3}
OTHER_HYBRID |= {"linear_num_key_heads": 3, "linear_num_value_heads": 3, "tie_word_embeddings": True}


def edit_tensors(change, folder="hf"):
    """Replaces the folder's tensors, a dict, with what `change` makes of them."""
    path = Path(folder, "model.safetensors")
    tensors = {name: tensor.clone().contiguous() for name, tensor in change(load_file(path)).items()}
    save_file(tensors, path, {"format": "pt"})


def rewritten(keys, change=dict, path="model.gguf"):
    """Copies an f32 GGUF as another converter might have written it, and returns the copy's path.

    `keys` are without the architecture's prefix, and None removes one. `change` gets the tensors and returns others.
    """
    reader = gguf.GGUFReader(path)
    architecture = reader.fields["general.architecture"].contents()
    writer = gguf.GGUFWriter("other.gguf", architecture)
    keys = {f"{architecture}.{key}": value for key, value in keys.items()}
    for key, field in reader.fields.items():
        if not key.startswith(("GGUF.", "general.architecture")) and "tensorferry" not in key and key not in keys:
            writer.add_key_value(key, field.contents(), *field.types)
    adders = {int: writer.add_uint32, float: writer.add_float32, bool: writer.add_bool, list: writer.add_array}
    for key, value in keys.items():
        if value is not None:
            adders[type(value)](key, value)
    for name, array in change({tensor.name: np.array(tensor.data) for tensor in reader.tensors}).items():
        writer.add_tensor(name, np.ascontiguousarray(array))
    finish(writer)
    return "other.gguf"


def with_fused_experts(tensors):
    """Does what the option --fuse-gate-up-exps of llama.cpp's converter does."""
    for name in [name for name in tensors if "ffn_gate_exps" in name]:
        parts = [tensors.pop(name), tensors.pop(name.replace("gate", "up"))]
        tensors[name.replace("gate", "gate_up")] = np.concatenate(parts, axis=1)
    return tensors


def assert_runs_and_comes_back(model, path):
    assert_comes_back(path, *assert_runs_as(model, path))


def assert_reads_fp8(is_quantized, block=16):
    """Stores some matrices of hf/ as Qwen's FP8 releases do. They must give the GGUF that their decoded values give."""
    stored, decoded = {}, {}
    for name, tensor in load_file("hf/model.safetensors").items():
        stored[name] = decoded[name] = tensor
        if is_quantized(name):
            scales = (1 + torch.rand([math.ceil(size / block) for size in tensor.shape])).bfloat16() / 256
            spread = scales.float().repeat_interleave(block, 0).repeat_interleave(block, 1)
            spread = spread[: tensor.shape[0], : tensor.shape[1]]
            stored[name] = (tensor / spread).to(torch.float8_e4m3fn)
            stored[f"{name}_scale_inv"] = scales
            decoded[name] = stored[name].float() * spread
    assert len(stored) > len(decoded)
    edit_tensors(lambda _: decoded)
    expected = read_tensors(convert("hf", Path("decoded.gguf")))
    edit_tensors(lambda _: stored)
    method = {"quant_method": "fp8", "activation_scheme": "dynamic", "fmt": "e4m3", "weight_block_size": [block] * 2}
    edit_json(quantization_config=method)
    assert read_tensors(convert("hf", Path("fp8.gguf"))) == expected


def assert_quantizes_with_imatrix_as_llama_cpp(mix="Q4_K_M"):
    """Follows `assert_quantizes_as_llama_cpp`, whose files it uses."""
    Path("text.txt").write_text("\n".join(vocabularies.CORPUS[:60]))
    briefly = ["--ctx-size", 64, "--chunks", 2, "--threads", 1]
    run_peer("llama-imatrix", "-m", "plain.gguf", "-f", "text.txt", "-o", "imatrix.gguf", *briefly)
    run_peer("llama-quantize", "--imatrix", "imatrix.gguf", "plain.gguf", "theirs-weighted.gguf", mix)
    ours = convert("hf", Path("weighted.gguf"), "--quantize", mix, "--imatrix", "imatrix.gguf")
    assert filecmp.cmp(ours, "theirs-weighted.gguf", shallow=False)
    assert read_tensors(ours) != read_tensors(Path("ours.gguf"))


def plan_release(config):
    """Plans the conversion of a sparse bf16 checkpoint of this config.json, whose shapes come from transformers.

    Returns what the dry run prints.
    """
    Path("hf").mkdir()
    edit_json(**config)
    with torch.device("meta"):
        model = getattr(transformers, config["architectures"][0])(transformers.AutoConfig.from_pretrained("hf"))
    header, size = {}, 0
    for name, tensor in model.named_parameters():
        header[name] = {"dtype": "BF16", "shape": tensor.shape, "data_offsets": [size, size + 2 * tensor.numel()]}
        size += 2 * tensor.numel()
    with open("hf/model.safetensors", "wb") as file:
        file.truncate(file.write(handmade(json.loads(json.dumps(header)))) + size)
    return run("convert", "hf", "model.gguf", "--dry-run", "--metadata", "tokenizer.ggml.model=none")


def add_mtp_layer(folder="hf"):
    """Gives a hybrid model the layer for multi-token prediction that its release has, and returns its tensors.

    The model's last layer must have full attention. transformers ignores the new tensors.
    """
    tensors = load_file(Path(folder, "model.safetensors"))
    last = max(name for name in tensors if "self_attn.q_norm" in name).partition("self_attn")[0]
    like = {name.replace(last, "mtp.layers.0."): tensor for name, tensor in tensors.items() if name.startswith(last)}
    norm = tensors[f"{last}input_layernorm.weight"]
    like |= {f"mtp.{name}.weight": norm for name in ["norm", "pre_fc_norm_embedding", "pre_fc_norm_hidden"]}
    like["mtp.fc.weight"] = norm.new_empty(len(norm), 2 * len(norm))
    mtp = {name: (torch.randn(tensor.shape) * 32).round().to(tensor.dtype) / 256 for name, tensor in like.items()}
    edit_tensors(lambda others: others | mtp, folder)
    return mtp


def with_mtp_block(mtp, block):
    """Returns a change for `rewritten` that adds the tensors of `add_mtp_layer` as llama.cpp's converter does."""
    is_sparse = "mtp.layers.0.mlp.gate.weight" in mtp
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.QWEN35MOE if is_sparse else gguf.MODEL_ARCH.QWEN35, block + 1)
    own = {"fc": "eh_proj", "pre_fc_norm_embedding": "enorm", "pre_fc_norm_hidden": "hnorm", "norm": "shared_head_norm"}
    parts = {}
    for name, tensor in sorted(mtp.items()):
        module = re.sub(r"^mtp\.(layers\.0\.)?|(?<=experts)\.\d|\.weight$", "", name)
        stem = f"blk.{block}.nextn.{own[module]}" if module in own else names.get_name(f"model.layers.{block}.{module}")
        parts.setdefault(f"{stem}.weight", []).append(tensor.numpy() + 1 if "norm" in module else tensor.numpy())
    added = {name: np.stack(arrays) if "_exps" in name else arrays[0] for name, arrays in parts.items()}
    return lambda tensors: tensors | added


def assert_has_tensors(folder, expected):
    found = load_file(Path(folder, "model.safetensors"))
    for name, tensor in expected.items():
        assert torch.equal(found[name], tensor), name
