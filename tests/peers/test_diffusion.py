"""GGUFs of diffusion transformers, against diffusers."""

import json
import shutil
from pathlib import Path

import bitsandbytes.functional as bnb
import diffusers
import gguf
import numpy as np
import peft
import pytest
import torch
from diffusers.loaders import single_file_model, single_file_utils
from ml_dtypes import bfloat16
from safetensors.torch import save_file

from judges import diffusion
from judges.gguf_files import read_keys, read_tensors
from judges.programs import convert, error_of, run
from judges.safetensors_files import read_arrays, write_arrays

FLUX = {"num_layers": 1, "num_single_layers": 1, "joint_attention_dim": 96, "pooled_projection_dim": 32}
SD3 = {"num_layers": 2, "joint_attention_dim": 96, "pooled_projection_dim": 32, "pos_embed_max_size": 8}
SD3 |= {"num_attention_heads": 4, "caption_projection_dim": 256}
WAN = {"num_layers": 2, "num_attention_heads": 2, "ffn_dim": 512, "text_dim": 96}
# Each has diffusers' class, its config, and the shapes of the original's tensors.
MODELS = {
    "flux-dev": (
        diffusers.FluxTransformer2DModel,
        FLUX | {"num_attention_heads": 2, "guidance_embeds": True},
        diffusion.flux(head=128),
    ),
    "flux-fill": (
        diffusers.FluxTransformer2DModel,
        FLUX | {"num_attention_heads": 2, "num_single_layers": 2, "in_channels": 384, "out_channels": 64},
        diffusion.flux(head=128, singles=2, channels=384, guidance=False),
    ),
    "sd3": (diffusers.SD3Transformer2DModel, SD3, diffusion.sd3()),
    "sd3.5-medium": (
        diffusers.SD3Transformer2DModel,
        SD3 | {"qk_norm": "rms_norm", "dual_attention_layers": [0]},
        diffusion.sd3(duals=1, norm=True),
    ),
    "wan-t2v": (diffusers.WanTransformer3DModel, WAN, diffusion.wan()),
    "wan-i2v": (
        diffusers.WanTransformer3DModel,
        WAN | {"in_channels": 36, "image_dim": 64, "added_kv_proj_dim": 256},
        diffusion.wan(channels=36, image=64),
    ),
    "wan-vace": (diffusers.WanVACETransformer3DModel, WAN | {"vace_layers": [0]}, diffusion.wan(vace=1)),
}


def converter_of(kind):
    """Returns diffusers' function from the original names to its own. FLUX's gets the hidden size 256 for its 3072."""
    function = single_file_model.SINGLE_FILE_LOADABLE_CLASSES[kind.__name__]["checkpoint_mapping_fn"]
    constants = tuple(256 if constant == 3072 else constant for constant in function.__code__.co_consts)
    return type(function)(function.__code__.replace(co_consts=constants), function.__globals__)


def as_tensors(arrays):
    return {name: torch.from_numpy(array.astype(np.float32)) for name, array in arrays.items()}


def model_with(kind, config, arrays):
    """Returns the model that has these weights, under either set of names."""
    weights = as_tensors(arrays)
    model = kind(**config).eval()
    model.load_state_dict(weights if "proj_out.weight" in weights else converter_of(kind)(weights))
    return model


def decoded(path):
    tensors = gguf.GGUFReader(path).tensors
    return {t.name: gguf.dequantize(t.data, t.tensor_type).reshape(t.shape[::-1]) for t in tensors}


def saved_config(kind, config):
    Path("config").mkdir(exist_ok=True)
    Path("config/config.json").write_text(json.dumps({"_class_name": kind.__name__} | config))
    return "config"


def load_gguf(kind, config, path):
    quantization = diffusers.GGUFQuantizationConfig(compute_dtype=torch.float32)
    return kind.from_single_file(str(path), config=saved_config(kind, config), quantization_config=quantization)


@torch.no_grad()
def output_of(model):
    generator = torch.Generator().manual_seed(0)
    config = model.config

    def noise(*shape):
        return torch.randn(shape, generator=generator)

    inputs = {"encoder_hidden_states": noise(1, 512 if config.get("image_dim") else 5, 96)}
    if isinstance(model, diffusers.FluxTransformer2DModel):
        inputs |= {"img_ids": noise(12, 3) * 4, "txt_ids": noise(5, 3), "pooled_projections": noise(1, 32)}
        inputs |= {"guidance": torch.tensor([3.5])} if config.guidance_embeds else {}
        return model(noise(1, 12, config.in_channels), timestep=torch.tensor([0.4]), **inputs).sample
    if isinstance(model, diffusers.SD3Transformer2DModel):
        return model(noise(1, 16, 8, 8), timestep=torch.tensor([400.0]), pooled_projections=noise(1, 32), **inputs)[0]
    inputs |= {"encoder_hidden_states_image": noise(1, 3, 64)} if config.image_dim else {}
    inputs |= {"control_hidden_states": noise(1, 96, 2, 4, 4)} if "vace_layers" in config else {}
    return model(noise(1, config.in_channels, 2, 4, 4), timestep=torch.tensor([400]), **inputs).sample


def distance(model, reference):
    expected = output_of(reference)
    return float((output_of(model) - expected).norm() / expected.norm())


def check_quantized(kind, config, path, source_model):
    loaded = load_gguf(kind, config, path)
    assert any(getattr(weight, "quant_type", 0) in range(2, 30) for weight in loaded.parameters())
    # diffusers decodes blocks in f16.
    assert distance(loaded, model_with(kind, config, decoded(path))) < 2e-3
    assert distance(loaded, source_model) < (0.02 if read_keys(path)["general.file_type"] == 7 else 0.25)


@pytest.mark.parametrize(("source", "mix"), [("folder", "Q8_0"), ("folder", "Q4_K"), ("file", "Q4_K_S")])
def test_diffusers_loads_a_tiny_flux(source, mix):
    kind, config, _ = MODELS["flux-dev"]
    config = config | {"num_attention_heads": 8, "attention_head_dim": 32, "axes_dims_rope": [8, 12, 12]}
    model = model_with(kind, config, diffusion.random_weights(diffusion.flux(head=32), bfloat16))
    model.to(torch.bfloat16).save_pretrained("folder")
    shutil.copy("folder/diffusion_pytorch_model.safetensors", "file")
    assert "keeps diffusers' names" in run("convert", source, "a.gguf", "--quantize", mix).stderr
    check_quantized(kind, config, Path("a.gguf"), model.float())
    if source == "folder":
        back = kind.from_pretrained(convert("a.gguf", "back/"))
        assert distance(back, model_with(kind, config, decoded("a.gguf"))) == 0


@pytest.mark.parametrize("mix", ["Q8_0", "Q4_K"])
@pytest.mark.parametrize("name", MODELS)
def test_diffusers_loads_the_original_names(name, mix, monkeypatch):
    kind, config, shapes = MODELS[name]
    loadable = single_file_model.SINGLE_FILE_LOADABLE_CLASSES[kind.__name__]
    monkeypatch.setitem(loadable, "checkpoint_mapping_fn", converter_of(kind))
    weights = diffusion.random_weights(shapes, bfloat16)
    path = convert(write_arrays(Path("a.safetensors"), weights), Path("a.gguf"), "--quantize", mix)
    check_quantized(kind, config, path, model_with(kind, config, weights))


@pytest.mark.parametrize("name", MODELS)
def test_the_way_to_a_folder_and_back(name):
    kind, config, shapes = MODELS[name]
    weights = diffusion.random_weights(shapes, bfloat16)
    path = convert(write_arrays(Path("a.safetensors"), weights), Path("a.gguf"))
    back, report = kind.from_pretrained(convert(path, "back/"), output_loading_info=True)
    assert not any(report.values())
    model = model_with(kind, config, weights)
    assert distance(back, model) == 0

    model.to(torch.bfloat16).save_pretrained("folder", max_shard_size="1MB")
    again = convert("folder", Path("b.gguf"))
    assert distance(load_gguf(kind, config, again), back) < 1e-5
    if not name.startswith("flux"):
        assert read_tensors(again) == read_tensors(path)


@pytest.mark.parametrize("mix", ["Q2_K", "Q3_K_M", "Q4_0", "Q5_0", "Q5_K_M", "IQ4_NL", "IQ4_XS", "F16"])
def test_diffusers_decodes_each_type(mix):
    kind, config, shapes = MODELS["wan-t2v"]
    path = convert(write_arrays(Path("a.safetensors"), diffusion.random_weights(shapes)), "a.gguf", "--quantize", mix)
    assert distance(load_gguf(kind, config, path), model_with(kind, config, decoded(path))) < 2e-3


def test_a_flux_of_the_released_width_gets_the_original_names():
    # Only the numbers of rows matter to the translation, so each matrix has 8 columns.
    shapes = {name: (shape[0], 8)[: len(shape)] for name, shape in diffusion.flux(3072, 128, 2, 2).items()}
    weights = diffusion.random_weights(shapes)
    theirs = single_file_utils.convert_flux_transformer_checkpoint_to_diffusers(as_tensors(weights))
    write_arrays(Path("a.safetensors"), {name: tensor.numpy() for name, tensor in theirs.items()})
    assert "warning" not in run("convert", "a.safetensors", "a.gguf").stderr
    np.testing.assert_equal(decoded("a.gguf"), weights)


def test_diffusers_own_converter_takes_a_tiny_flux_without_single_blocks():
    # The converter needs one single block of the released width, which the model then does not use.
    kind, config, _ = MODELS["flux-dev"]
    unused = {name: (s[0], 32)[: len(s)] for name, s in diffusion.flux(3072).items() if name.startswith("single")}
    weights = diffusion.random_weights(diffusion.flux(head=128, singles=0) | unused, bfloat16)
    path = convert(write_arrays(Path("a.safetensors"), weights), Path("a.gguf"), "--quantize", "Q8_0")
    config = config | {"num_single_layers": 0}
    reference = kind.from_single_file(as_tensors(decoded(path)), config=saved_config(kind, config))
    assert distance(load_gguf(kind, config, path), reference) < 2e-3


def test_diffusers_tells_the_variant_of_a_bf16_flux():
    write_arrays(Path("a.safetensors"), diffusion.random_weights(diffusion.flux(), bfloat16))
    checkpoint = single_file_utils.load_single_file_checkpoint(str(convert("a.safetensors", Path("a.gguf"))))
    assert single_file_utils.infer_diffusers_model_type(checkpoint) == "flux-dev"


def test_settings_that_no_tensor_tells_come_back():
    kind, config, shapes = MODELS["wan-vace"]
    config = config | {"num_attention_heads": 4, "attention_head_dim": 64, "eps": 1e-2}
    model = model_with(kind, config, diffusion.random_weights(shapes))
    model.save_pretrained("folder")
    assert '"eps"' in run("convert", "folder", "a.gguf").stderr
    assert distance(kind.from_pretrained(convert("a.gguf", "back/")), model) == 0


@pytest.mark.parametrize("name", ["sd3", "wan-t2v"])
def test_a_config_that_leaves_out_channels_to_the_default(name):
    kind, config, _ = MODELS[name]
    model = kind(**config, out_channels=None).eval()
    model.save_pretrained("folder")
    assert distance(load_gguf(kind, config, convert("folder", "a.gguf")), model) == 0


def test_an_sd3_that_computes_its_positions_keeps_diffusers_names():
    kind, config, _ = MODELS["sd3"]
    config = config | {"pos_embed_max_size": None, "sample_size": 8}
    model = kind(**config).eval()
    model.save_pretrained("folder")
    assert distance(load_gguf(kind, config, convert("folder", "a.gguf")), model) == 0
    assert distance(kind.from_pretrained(convert("a.gguf", "back/")), model) == 0


@pytest.mark.parametrize(("source", "destination"), [("folder", "b.gguf"), ("a.gguf", "back/")])
def test_an_adapter_is_merged(source, destination):
    kind, config, shapes = MODELS["sd3"]
    model = model_with(kind, config, diffusion.random_weights(shapes))
    model.save_pretrained("folder")
    convert("folder", "a.gguf")
    settings = peft.LoraConfig(r=4, target_modules=["to_k", "norm_out.linear", "proj_out"], init_lora_weights=False)
    adapted = peft.get_peft_model(model, settings)
    adapted.save_pretrained("adapter")
    convert(source, destination, "--lora", "adapter")
    merged = load_gguf(kind, config, destination) if source == "folder" else kind.from_pretrained(destination)
    assert distance(merged, adapted.merge_and_unload()) < 1e-5


def test_an_adapter_for_diffusers_names_does_not_fit_the_original():
    kind, config, shapes = MODELS["sd3"]
    peft.get_peft_model(kind(**config), peft.LoraConfig(r=4, target_modules=["to_k"])).save_pretrained("adapter")
    write_arrays(Path("a.safetensors"), diffusion.random_weights(shapes))
    for source in "a.safetensors", convert("a.safetensors", "a.gguf"):
        assert "attn.to_k" in error_of("convert", source, "b.gguf", "--lora", "adapter")


def test_a_controlnet_is_refused():
    _, config, _ = MODELS["flux-dev"]
    diffusers.FluxControlNetModel(**config).save_pretrained("folder")
    assert '"FluxControlNetModel" is no whole FLUX' in error_of("convert", "folder", "a.gguf")


def test_a_checkpoint_of_pytorch():
    weights = diffusion.random_weights(diffusion.wan())
    torch.save({"module": as_tensors(weights), "step": 3}, "a.pt")
    np.testing.assert_equal(decoded(convert("a.pt", "a.gguf")), weights)


def test_a_checkpoint_of_bitsandbytes():
    weights, stored = as_tensors(diffusion.random_weights(diffusion.flux())), {}
    for name, weight in weights.items():
        stored[name] = weight
        if weight.ndim == 2 and "blocks" in name:
            stored[name], state = bnb.quantize_4bit(weight, quant_type="nf4")
            stored |= {f"{name}.{part}": value.clone() for part, value in state.as_dict(packed=True).items()}
            weights[name] = bnb.dequantize_4bit(stored[name], state)
    save_file({f"model.diffusion_model.{name}": tensor for name, tensor in stored.items()}, "a.safetensors")
    back = read_arrays(convert(convert("a.safetensors", "a.gguf"), Path("b.safetensors")))
    np.testing.assert_equal(back, {name: weight.numpy() for name, weight in weights.items()})
