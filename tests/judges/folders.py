"""Hugging Face folders of models with random weights, made with NumPy alone."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from ml_dtypes import bfloat16

from judges.programs import error_of, run
from judges.safetensors_files import read_arrays, write_arrays
from judges.vocabularies import write_tokenizer

FAMILIES = ["llama", "mistral", "mixtral", "qwen2", "qwen3", "gemma2", "gemma3"]


def config_of(family, **changes):
    config = {"architectures": [f"{family.capitalize()}ForCausalLM"], "model_type": family.replace("a3", "a3_text")}
    config |= {"vocab_size": 608, "hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2, "head_dim": 32}
    config |= {"num_attention_heads": 4, "num_key_value_heads": 2, "max_position_embeddings": 512, "rms_norm_eps": 1e-6}
    if family == "qwen2":
        config |= {"head_dim": 16}
    if family == "mixtral":
        config |= {"num_local_experts": 3}
    if family.startswith("gemma"):
        config |= {"query_pre_attn_scalar": 32, "sliding_window": 16, "tie_word_embeddings": True}
    if family == "gemma3":
        config |= {"num_hidden_layers": 6}
    return config | changes


def shapes_of(family, config):
    width, hidden, head = config["hidden_size"], config["intermediate_size"], config["head_dim"]
    queries, keys = config["num_attention_heads"] * head, config["num_key_value_heads"] * head
    rows = {"q": queries, "k": keys, "v": keys}
    layer = {f"self_attn.{x}_proj.weight": (rows[x], width) for x in rows} | {
        "self_attn.o_proj.weight": (width, queries)
    }
    norms = ["input", "post_attention", *(["pre_feedforward", "post_feedforward"] if "gemma" in family else [])]
    layer |= {f"{norm}_layernorm.weight": (width,) for norm in norms}
    if family == "qwen2":
        layer |= {f"self_attn.{x}_proj.bias": (rows[x],) for x in rows}
    if family in ("qwen3", "gemma3"):
        layer |= {f"self_attn.{x}_norm.weight": (head,) for x in "qk"}
    matrices = [(hidden, width), (width, hidden), (hidden, width)]
    if experts := config.get("num_local_experts"):
        layer["block_sparse_moe.gate.weight"] = (experts, width)
        layer |= {
            f"block_sparse_moe.experts.{e}.w{i + 1}.weight": matrices[i] for e in range(experts) for i in range(3)
        }
    else:
        layer |= {f"mlp.{x}_proj.weight": shape for x, shape in zip(["gate", "down", "up"], matrices, strict=True)}
    shapes = {"model.embed_tokens.weight": (config["vocab_size"], width), "model.norm.weight": (width,)}
    shapes |= {f"model.layers.{i}.{name}": layer[name] for i in range(config["num_hidden_layers"]) for name in layer}
    return shapes if config.get("tie_word_embeddings") else shapes | {"lm_head.weight": (config["vocab_size"], width)}


def write_folder(
    family: str = "llama", folder: Path = Path("hf"), tokenizer: str = "", dtype: Any = bfloat16, **changes: Any
) -> Path:
    folder.mkdir()
    config = config_of(family, **changes)
    (folder / "config.json").write_text(json.dumps(config))
    random = np.random.default_rng(0)
    shapes = shapes_of(family, config)
    arrays = {name: random.standard_normal(shapes[name], "f4") * np.float32(0.02) for name in shapes}
    write_arrays(folder / "model.safetensors", {n: a.astype(dtype) for n, a in arrays.items()}, {"format": "pt"})
    if tokenizer != "none":
        write_tokenizer(folder, tokenizer or ("gemma.model" if "gemma" in family else "llama-bpe"))
    return folder


def write_multimodal(folder: Path = Path("hf"), seed: int = 0) -> Path:
    """Writes a Gemma 3 whose vision tower has one layer."""
    write_folder("gemma3", folder)
    vision = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = {"architectures": ["Gemma3ForConditionalGeneration"], "model_type": "gemma3", "mm_tokens_per_image": 4}
    config |= {"text_config": config_of("gemma3"), "vision_config": vision | {"image_size": 32, "patch_size": 8}}
    (folder / "config.json").write_text(json.dumps(config))
    edit_json(folder / "preprocessor_config.json", image_mean=[0.5] * 3, image_std=[0.25] * 3, size=32)

    layer = {f"self_attn.{name}_proj": (32, 32) for name in ("q", "k", "v", "out")}
    layer |= {"layer_norm1": (32,), "layer_norm2": (32,), "mlp.fc1": (48, 32), "mlp.fc2": (32, 48)}
    tower = {f"encoder.layers.0.{name}": shape for name, shape in layer.items()}
    tower |= {"embeddings.patch_embedding": (32, 3, 8, 8), "post_layernorm": (32,)}
    shapes = {f"{name}.weight": shape for name, shape in tower.items()}
    shapes |= {f"{name}.bias": shape[:1] for name, shape in tower.items()}
    shapes = {f"vision_tower.vision_model.{name}": shape for name, shape in shapes.items()}
    shapes["vision_tower.vision_model.embeddings.position_embedding.weight"] = (16, 32)
    shapes["multi_modal_projector.mm_input_projection_weight"] = (32, 64)
    shapes["multi_modal_projector.mm_soft_emb_norm.weight"] = (32,)
    shapes |= {f"language_model.{name}": array.shape for name, array in weights_of(folder).items()}
    random = np.random.default_rng(seed)
    arrays = {name: random.standard_normal(shape, "f4").astype(bfloat16) for name, shape in shapes.items()}
    write_arrays(folder / "model.safetensors", arrays)
    return folder


def write_adapter(base: Path = Path("hf"), rank: int = 3, **settings: Any) -> Path:
    """Writes a LoRA adapter for every projection matrix of the base model, in a folder beside the base."""
    folder = base.with_name("adapter")
    folder.mkdir()
    random, arrays = np.random.default_rng(1), {}
    for name, weight in weights_of(base).items():
        if name.endswith("_proj.weight"):
            for part, shape in {"A": (rank, weight.shape[1]), "B": (weight.shape[0], rank)}.items():
                key = f"base_model.model.{name.removesuffix('.weight')}.lora_{part}.weight"
                arrays[key] = random.standard_normal(shape, "f4") * np.float32(0.05)
    write_arrays(folder / "adapter_model.safetensors", arrays)
    edit_json(folder / "adapter_config.json", **{"peft_type": "LORA", "r": rank, "lora_alpha": 2 * rank} | settings)
    return folder


def inexact_cause(source, destination, *options):
    """Checks that a job is refused with no output, and that --allow-inexact does it. Returns the stated cause."""
    refusal = error_of("convert", source, destination, *options)
    assert not Path(destination).exists()
    cause, flag, _ = refusal.partition(" (--allow-inexact")
    assert flag, refusal
    assert cause[-30:] in run("convert", source, destination, *options, "--allow-inexact").stderr
    return cause


def weights_of(folder="hf"):
    return read_arrays(Path(folder, "model.safetensors"))


def edit_weights(changes, folder="hf"):
    """Adds or replaces tensors in the folder's weights. A value of None removes that tensor."""
    arrays = weights_of(folder) | changes
    write_arrays(Path(folder, "model.safetensors"), {name: a for name, a in arrays.items() if a is not None})


def read_json(path):
    return json.loads(Path(path).read_text())


def edit_json(path="hf/config.json", **changes):
    Path(path).write_text(json.dumps((read_json(path) if Path(path).exists() else {}) | changes))
