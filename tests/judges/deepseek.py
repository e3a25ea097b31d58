"""An FP8 checkpoint with the config, names, shapes and index of DeepSeek-V3. Its shards are sparse files of zeros."""

import json
import math
import os
from pathlib import Path

from judges.safetensors_files import entry, handmade

YARN = {"type": "yarn", "factor": 40, "original_max_position_embeddings": 4096, "beta_fast": 32, "beta_slow": 1}
CONFIG = {
    "architectures": ["DeepseekV3ForCausalLM"],
    "attention_bias": False,
    "attention_dropout": 0.0,
    "auto_map": {
        "AutoConfig": "configuration_deepseek.DeepseekV3Config",
        "AutoModel": "modeling_deepseek.DeepseekV3Model",
        "AutoModelForCausalLM": "modeling_deepseek.DeepseekV3ForCausalLM",
    },
    "bos_token_id": 0,
    "eos_token_id": 1,
    "ep_size": 1,
    "first_k_dense_replace": 3,
    "hidden_act": "silu",
    "hidden_size": 7168,
    "initializer_range": 0.02,
    "intermediate_size": 18432,
    "kv_lora_rank": 512,
    "max_position_embeddings": 163840,
    "model_type": "deepseek_v3",
    "moe_intermediate_size": 2048,
    "moe_layer_freq": 1,
    "n_group": 8,
    "n_routed_experts": 256,
    "n_shared_experts": 1,
    "norm_topk_prob": True,
    "num_attention_heads": 128,
    "num_experts_per_tok": 8,
    "num_hidden_layers": 61,
    "num_key_value_heads": 128,
    "num_nextn_predict_layers": 1,
    "q_lora_rank": 1536,
    "qk_nope_head_dim": 128,
    "qk_rope_head_dim": 64,
    "quantization_config": {
        "activation_scheme": "dynamic",
        "fmt": "e4m3",
        "quant_method": "fp8",
        "weight_block_size": [128, 128],
    },
    "rms_norm_eps": 1e-06,
    "rope_scaling": YARN | {"mscale": 1.0, "mscale_all_dim": 1.0},
    "rope_theta": 10000,
    "routed_scaling_factor": 2.5,
    "scoring_func": "sigmoid",
    "tie_word_embeddings": False,
    "topk_group": 4,
    "topk_method": "noaux_tc",
    "torch_dtype": "bfloat16",
    "use_cache": True,
    "v_head_dim": 128,
    "vocab_size": 129280,
}
ITEM_SIZES = {"F8_E4M3": 1, "BF16": 2, "F32": 4}


def fp8(name, rows, columns):
    yield f"{name}.weight", "F8_E4M3", [rows, columns]
    yield f"{name}.weight_scale_inv", "F32", [math.ceil(rows / 128), math.ceil(columns / 128)]


def bf16(name, *shape):
    yield f"{name}.weight", "BF16", list(shape)


def mlp(prefix, hidden_size, intermediate_size):
    yield from fp8(f"{prefix}.gate_proj", intermediate_size, hidden_size)
    yield from fp8(f"{prefix}.up_proj", intermediate_size, hidden_size)
    yield from fp8(f"{prefix}.down_proj", hidden_size, intermediate_size)


def attention(prefix, config):
    hidden_size, heads = config["hidden_size"], config["num_attention_heads"]
    plain, rotated, values = config["qk_nope_head_dim"], config["qk_rope_head_dim"], config["v_head_dim"]
    q_rank, kv_rank = config["q_lora_rank"], config["kv_lora_rank"]
    yield from fp8(f"{prefix}.q_a_proj", q_rank, hidden_size)
    yield from bf16(f"{prefix}.q_a_layernorm", q_rank)
    yield from fp8(f"{prefix}.q_b_proj", heads * (plain + rotated), q_rank)
    yield from fp8(f"{prefix}.kv_a_proj_with_mqa", kv_rank + rotated, hidden_size)
    yield from bf16(f"{prefix}.kv_a_layernorm", kv_rank)
    yield from fp8(f"{prefix}.kv_b_proj", heads * (plain + values), kv_rank)
    yield from fp8(f"{prefix}.o_proj", hidden_size, heads * values)


def layer(index, config):
    prefix, hidden_size, experts = f"model.layers.{index}", config["hidden_size"], config["n_routed_experts"]
    yield from attention(f"{prefix}.self_attn", config)
    if index < config["first_k_dense_replace"]:
        yield from mlp(f"{prefix}.mlp", hidden_size, config["intermediate_size"])
    else:
        yield from bf16(f"{prefix}.mlp.gate", experts, hidden_size)
        yield f"{prefix}.mlp.gate.e_score_correction_bias", "F32", [experts]
        for name in ["shared_experts", *(f"experts.{expert}" for expert in range(experts))]:
            yield from mlp(f"{prefix}.mlp.{name}", hidden_size, config["moe_intermediate_size"])
    yield from bf16(f"{prefix}.input_layernorm", hidden_size)
    yield from bf16(f"{prefix}.post_attention_layernorm", hidden_size)


def tensors_of(config):
    """Yields each tensor's name, dtype and shape. The layers for multi-token prediction come last."""
    hidden_size, vocab_size, layers = config["hidden_size"], config["vocab_size"], config["num_hidden_layers"]
    yield from bf16("model.embed_tokens", vocab_size, hidden_size)
    for index in range(layers):
        yield from layer(index, config)
    yield from bf16("model.norm", hidden_size)
    yield from bf16("lm_head", vocab_size, hidden_size)
    for index in range(layers, layers + config["num_nextn_predict_layers"]):
        yield from layer(index, config)
        for name in ["enorm", "hnorm", "shared_head.norm"]:
            yield from bf16(f"model.layers.{index}.{name}", hidden_size)
        for name in ["embed_tokens", "shared_head.head"]:
            yield from bf16(f"model.layers.{index}.{name}", vocab_size, hidden_size)
        yield from bf16(f"model.layers.{index}.eh_proj", hidden_size, 2 * hidden_size)


def write_shard(path, tensors):
    """Returns the number of bytes that the tensors take."""
    header, size = {"__metadata__": {"format": "pt"}}, 0
    for name, dtype, shape in tensors:
        header[name] = entry(dtype, shape, size, size := size + ITEM_SIZES[dtype] * math.prod(shape))
    os.truncate(path, path.write_bytes(handmade(header)) + size)
    return size


def write_checkpoint(folder: Path = Path("hf"), shards: int = 163, **changes: int) -> Path:
    """Writes the model without a tokenizer. `changes` replace values of the config, such as num_hidden_layers.

    The shards have equal numbers of tensors, so some weights lie in another shard than their scales.
    """
    folder.mkdir()
    config = CONFIG | changes
    tensors, weight_map, total_size = list(tensors_of(config)), {}, 0
    for shard in range(shards):
        name = f"model-{shard + 1:05}-of-{shards:06}.safetensors"
        own = tensors[shard * len(tensors) // shards : (shard + 1) * len(tensors) // shards]
        total_size += write_shard(folder / name, own)
        weight_map |= {tensor[0]: name for tensor in own}
    index = {"metadata": {"total_size": total_size}, "weight_map": weight_map}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index, indent=2))
    (folder / "config.json").write_text(json.dumps(config, indent=2))
    return folder
