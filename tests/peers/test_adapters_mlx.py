"""Adapters that mlx-lm saves. A merged folder, loaded in mlx-lm, must have the weights that mlx-lm's fuse gives."""

import json
from pathlib import Path

import mlx.core as mx
import pytest
from mlx.utils import tree_flatten, tree_unflatten
from mlx_lm.tuner.utils import linear_to_lora_layers, load_adapters
from mlx_lm.utils import dequantize_model, load_model, quantize_model, save_config, save_model

from judges.folders import edit_json
from judges.programs import convert, run
from judges.tiny_models import assert_runs_as, load, write_model

EXPERTS = {"num_experts_per_tok": 2, "head_dim": 16, "intermediate_size": 64}
LINEAR_ATTENTION = {f"linear_{key}": 32 for key in ("key_head_dim", "value_head_dim")}
LINEAR_ATTENTION |= {"linear_num_key_heads": 2, "linear_num_value_heads": 4, "full_attention_interval": 2}
MAMBA = {"mamba_n_heads": 4, "mamba_d_state": 32, "layer_types": ["mamba", "attention"]}
MODELS = {
    "Llama": {"tie_word_embeddings": True, "intermediate_size": 128},
    "Mixtral": EXPERTS | {"num_local_experts": 3},
    "Qwen3Moe": EXPERTS | {"num_experts": 4, "moe_intermediate_size": 32},
    "Qwen3Next": EXPERTS
    | LINEAR_ATTENTION
    | {"num_experts": 4, "moe_intermediate_size": 32, "shared_expert_intermediate_size": 32},
    "GraniteMoe": EXPERTS | {"num_local_experts": 3},
    "GraniteMoeHybrid": MAMBA | {"num_local_experts": 0, "shared_intermediate_size": 96},
}


def write_base(family):
    write_model(family, "qwen2" if "Qwen" in family else "llama-bpe", MODELS[family])
    config = json.loads(Path("hf/config.json").read_text())
    # mlx-lm reads the keys of the released configs.
    edit_json(**{key: value for key, value in config["rope_parameters"].items() if key != "rope_type"})
    edit_json(**{key: value for key, value in MODELS[family].items() if key not in config or key == "layer_types"})


def train(base, kind, keys=None):
    """Saves an adapter as `mlx_lm.lora` does, with random values in place of training."""
    model, _ = load_model(Path(base))
    model.freeze()
    parameters = None if kind == "full" else {"rank": 4, "scale": 3.0, "dropout": 0.0, "keys": keys}
    if kind == "full":
        model.layers[0].unfreeze()
    else:
        linear_to_lora_layers(model, 2, parameters, use_dora=kind == "dora")
    mx.random.seed(0)
    trained = {name: x + 0.05 * mx.random.normal(x.shape) for name, x in tree_flatten(model.trainable_parameters())}
    Path("adapter").mkdir()
    mx.save_safetensors("adapter/adapters.safetensors", trained)
    settings = {"fine_tune_type": kind, "num_layers": 2, "lora_parameters": parameters}
    Path("adapter/adapter_config.json").write_text(json.dumps(settings))


def assert_fuses(base):
    model = load_adapters(load_model(Path(base))[0], "adapter")
    fused = [(name, module.fuse(dequantize=True)) for name, module in model.named_modules() if hasattr(module, "fuse")]
    model.update_modules(tree_unflatten(fused) if fused else {})
    expected = dict(tree_flatten(dequantize_model(model).parameters()))
    assert run("convert", base, "merged/", "--lora", "adapter", "--quiet").stderr == ""
    ours = dict(tree_flatten(load_model(Path("merged"))[0].parameters()))
    assert ours.keys() == expected.keys()
    for name, theirs in expected.items():
        # mlx-lm decodes MXFP4 to bf16, and rounds both the update and the sum to that type.
        tolerance = mx.abs(theirs).max().item() / 128 if theirs.dtype == mx.bfloat16 else 1e-6
        assert mx.abs(ours[name] - theirs).max().item() < tolerance, name


@pytest.mark.parametrize("kind", ["lora", "full"])
@pytest.mark.parametrize("family", MODELS)
def test_on_a_hugging_face_folder(family, kind):
    write_base(family)
    train("hf", kind)
    assert_fuses("hf")


@pytest.mark.parametrize("kind", ["lora", "dora"])
def test_the_embedding_and_a_gguf(kind):
    write_base("Llama")
    train("hf", kind, ["model.embed_tokens", "self_attn.k_proj", "mlp.down_proj"])
    assert_fuses("hf")
    assert_runs_as(load("merged"), convert(convert("hf", Path("base.gguf")), Path("merged.gguf"), "--lora", "adapter"))


@pytest.mark.parametrize(
    ("family", "kind", "bits", "mode"),
    [("Llama", "dora", 4, "affine"), ("Llama", "lora", 4, "mxfp4"), ("Qwen3Moe", "lora", 3, "affine")],
)
def test_on_a_base_that_mlx_quantized(family, kind, bits, mode):
    write_base(family)
    model, config = quantize_model(*load_model(Path("hf")), group_size=32, bits=bits, mode=mode)
    save_model("mlx", model)
    Path("mlx/model.safetensors.index.json").unlink()
    save_config(config, "mlx/config.json")
    train("mlx", kind)
    assert_fuses("mlx")
