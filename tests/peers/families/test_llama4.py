"""Llama 4's text model, from transformers' layout and from Meta's."""

import io
from pathlib import Path

import numpy as np
import pytest
import torch
from ml_dtypes import bfloat16
from safetensors.torch import load_file, save_file

from judges import llama_cpp, native_files
from judges.folders import edit_json, read_json
from judges.gguf_changes import setting, swapping_gate_and_up, transposing
from judges.programs import convert, error_of, run
from judges.refusals import inexact_cause_with
from judges.released_forms import store_as
from judges.tiny_models import (
    PROMPT,
    SIZES,
    assert_matters,
    assert_quantizes_as_llama_cpp,
    assert_runs_and_comes_back,
    assert_runs_as,
    assert_there_and_back,
    hyperparameters,
    random_wrapper,
    save,
    write_model,
)

OUT = Path("model.gguf")
SCOUT_ROPE = {"rope_type": "llama3", "factor": 16.0, "low_freq_factor": 1.0, "high_freq_factor": 1.0}
SCOUT_ROPE |= {"original_max_position_embeddings": 8192}
SCOUT = {"num_hidden_layers": 5, "head_dim": 16, "num_local_experts": 4, "intermediate_size_mlp": 128}
SCOUT |= {"max_position_embeddings": 262144, "rope_parameters": SCOUT_ROPE | {"rope_theta": 5e5}}
MAVERICK = {"num_hidden_layers": 4, "head_dim": 32, "num_key_value_heads": 1, "num_local_experts": 128}
MAVERICK |= {"intermediate_size": 16, "intermediate_size_mlp": 48, "interleave_moe_layer_step": 2, "use_qk_norm": False}
MODELS = {
    "scout": SCOUT,
    "maverick": MAVERICK,
    "tied, with two experts for a token": SCOUT | {"tie_word_embeddings": True, "num_experts_per_tok": 2},
    "listed experts": SCOUT
    | {"moe_layers": [2], "layer_types": ["chunked_attention", "full_attention"] * 2}
    | {"num_hidden_layers": 4},
    "no layer with experts": SCOUT | {"moe_layers": []},
}


def write_llama4(settings=SCOUT):
    return write_model("Llama4", "gpt-4o", settings)


@pytest.mark.parametrize("name", MODELS)
def test_there_and_back(name):
    assert_there_and_back(write_llama4(MODELS[name]))
    assert name == "maverick" or read_json("back/config.json")["rope_scaling"] == SCOUT_ROPE


def test_each_transform_matters():
    rope = SCOUT_ROPE | {"rope_theta": 5e5, "original_max_position_embeddings": 64}
    model = write_llama4(SCOUT | {"rope_parameters": rope})
    convert("hf", OUT)
    experts = [transposing("blk.0.ffn_down_exps.weight"), swapping_gate_and_up(0)]
    assert_matters(model, *experts, setting("rope_freqs.weight", 1))


def test_the_released_wrapper_and_config_are_read():
    vision = {"hidden_size": 16, "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2}
    vision |= {"image_size": 28, "vision_output_dim": 16, "projector_input_dim": 16, "projector_output_dim": 16}
    model = random_wrapper("Llama4", SCOUT, vision_config=vision)
    save(model, "gpt-4o")
    text = SIZES | SCOUT | {"model_type": "llama4_text", "rope_theta": 5e5, "rope_scaling": SCOUT_ROPE}
    text |= {"no_rope_layers": [], "attn_temperature_tuning": 4, "for_llm_compressor": False, "rope_parameters": None}
    edit_json(text_config=text)
    assert "not the vision tower" in run("convert", "hf", OUT).stderr
    assert_runs_and_comes_back(model, OUT)


def test_mavericks_fp8_release_has_its_experts_one_by_one():
    model = write_llama4()
    weights = load_file("hf/model.safetensors")
    for index, layer in enumerate(model.model.layers):
        experts, prefix = layer.feed_forward.experts, f"model.layers.{index}.feed_forward.experts."
        del weights[prefix + "gate_up_proj"], weights[prefix + "down_proj"]
        stacks = [*experts.gate_up_proj.data.chunk(2, 2), experts.down_proj.data]
        for name, stack in zip(["gate", "up", "down"], stacks, strict=True):
            for expert, matrix in enumerate(stack):
                scale = matrix.abs().amax(0)[:, None] / 400
                codes = (matrix.T / scale).to(torch.float8_e4m3fn).contiguous()
                matrix[:] = (codes.float() * scale).T
                weights[f"{prefix}{expert}.{name}_proj.weight"] = codes
                weights[f"{prefix}{expert}.{name}_proj.weight_scale"] = scale
    save_file(weights, "hf/model.safetensors")
    group = {"targets": ["Linear"], "weights": {"num_bits": 8, "type": "float", "strategy": "channel"}}
    settings = {"quant_method": "compressed-tensors", "format": "float-quantized", "config_groups": {"group_0": group}}
    edit_json(quantization_config=settings)
    assert_runs_as(model, convert("hf", OUT))


@pytest.mark.parametrize("dtype", ["f4", bfloat16])
def test_quantizing(dtype):
    sizes = {"hidden_size": 256, "intermediate_size": 256, "intermediate_size_mlp": 512, "head_dim": 64}
    write_llama4(SCOUT | sizes | {"interleave_moe_layer_step": 2})
    store_as(dtype)
    assert_quantizes_as_llama_cpp()


@pytest.mark.parametrize(
    ("settings", "context"),
    [
        ({"attention_chunk_size": 128}, 128),
        ({"attention_chunk_size": None}, 8192),
        ({"floor_scale": 200}, 199),
        ({"attn_temperature_tuning": False}, 8191),
        ({"attn_scale": 0.2}, 8191),
    ],
)
def test_other_chunks_and_temperatures_shorten_the_context(settings, context):
    model = write_llama4(SCOUT | settings)
    assert "the context is" in run("convert", "hf", OUT).stderr
    assert hyperparameters(OUT)["llama4.context_length"] == context
    assert_runs_as(model, OUT)


def test_refusals():
    write_llama4()
    for key, value in {"use_qk_norm": False, "no_rope_layers": [1] * 5, "attention_bias": True}.items():
        assert key in inexact_cause_with({key: value})
    convert("hf", OUT)
    assert "which layers have RoPE" in error_of("convert", OUT, "back/", "--metadata=llama4.attention.sliding_window=0")
    edit_json(moe_layers=[0, 3])
    assert "moe_layers" in error_of("convert", "hf", OUT)
    edit_json(moe_layers=None, layer_types=None, num_hidden_layers=3)
    assert "fewer than four layers" in error_of("convert", "hf", OUT)
    edit_json(num_local_experts=0)
    assert "without experts" in error_of("convert", "hf", OUT)


def meta_slice(model, rank, ranks):
    """Returns one rank's part of the model, under the names that the load hooks in Meta's llama-models read."""

    def part(tensor, axis=0):
        return tensor.data.chunk(ranks, axis)[rank].contiguous()

    state = {
        "tok_embeddings.weight": part(model.model.embed_tokens.weight),
        "norm.weight": model.model.norm.weight.data,
    }
    state |= {"output.weight": part(model.lm_head.weight), "vision_projection.weight": part(torch.ones(4, 4))}
    for index, layer in enumerate(model.model.layers):
        attention, mlp = layer.self_attn, layer.feed_forward
        own = {
            "attention.wqkv.layer_norm_weight": layer.input_layernorm.weight.data,
            "attention.wqkv.weight": torch.cat([part(getattr(attention, f"{x}_proj").weight) for x in "qkv"]),
            "attention.wqkv._extra_state": io.BytesIO(b"state"),
            "attention.wo.weight": part(attention.o_proj.weight, 1),
        }
        if layer.is_moe_layer:
            gate, up = mlp.experts.gate_up_proj.chunk(2, 2)
            own |= {
                "feed_forward.norm.weight": layer.post_attention_layernorm.weight.data,
                "feed_forward.router_DE": mlp.router.weight.data.T.contiguous(),
                "feed_forward.global_gate_stats_3E": torch.full((3, 4), float(rank)),
                "feed_forward.experts.moe_w_in_eD_F": part(gate, 2).flatten(0, 1),
                "feed_forward.experts.moe_w_swiglu_eD_F": part(up, 2).flatten(0, 1),
                "feed_forward.experts.moe_w_out_eF_D": part(mlp.experts.down_proj, 1).flatten(0, 1),
                "feed_forward.w_in_shared_FD.weight": part(mlp.shared_expert.gate_proj.weight),
                "feed_forward.w_swiglu_FD.weight": part(mlp.shared_expert.up_proj.weight),
                "feed_forward.w_out_shared_DF.weight": part(mlp.shared_expert.down_proj.weight, 1),
            }
        else:
            own |= {
                "feed_forward.mlp.layer_norm_weight": layer.post_attention_layernorm.weight.data,
                "feed_forward.mlp.fc1_weight": torch.cat([part(mlp.gate_proj.weight), part(mlp.up_proj.weight)]),
                "feed_forward.mlp.fc2_weight": part(mlp.down_proj.weight, 1),
            }
        state |= {f"layers.{index}.{name}": value for name, value in own.items()}
    return state


def write_meta(model, ranks):
    moe = {"num_experts": 4, "capacity_factor": 1.0, "auto_scale_F": True, "top_k": 1, "interleave_moe_layer_step": 2}
    params = {"ffn_dim_multiplier": 1.2, "ffn_exp": 4.0, "multiple_of": 32, "rope_theta": 5e5, "use_scaled_rope": True}
    params |= {"attention_chunk_size": 8192, "nope_layer_interval": 4, "use_qk_norm": True, "moe_args": moe}
    folder = native_files.start_folder(params | {"vision_args": {"dim": 4}})
    for rank in range(ranks):
        torch.save(meta_slice(model, rank, ranks), folder / f"consolidated.{rank:02}.pth")
    return folder


@pytest.mark.parametrize("ranks", [1, 2])
def test_metas_layout_gives_the_same_gguf(ranks):
    model = write_llama4(SCOUT | {"interleave_moe_layer_step": 2, "eos_token_id": None})
    assert "not the vision tower" in run("convert", write_meta(model, ranks), OUT, "--metadata=general.name=hf").stderr
    assert OUT.read_bytes() == convert("hf", Path("expected.gguf")).read_bytes()
    assert np.isfinite(llama_cpp.last_logits(OUT, PROMPT)[1]).all()
