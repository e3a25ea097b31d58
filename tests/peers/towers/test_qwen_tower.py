"""The vision towers of Qwen2-VL, Qwen2.5-VL, Qwen3-VL and Qwen3.5, judged by llama.cpp's mtmd and by transformers."""

from pathlib import Path

import gguf
import numpy as np
import pytest
import torch
import transformers
from ml_dtypes import bfloat16

from judges import mtmd, towers
from judges.folders import edit_json, edit_weights, inexact_cause, read_json, weights_of
from judges.gguf_changes import setting
from judges.gguf_files import read_tensors
from judges.programs import error_of, run
from judges.qwen_models import INTERLEAVED, MULTIMODAL
from judges.released_forms import store_as
from judges.rewritten_ggufs import arrays_of, rewritten
from judges.tiny_models import TOLERANCE, random_wrapper, save

TOKENS = {"vision_start": "<|vision_start|>", "vision_end": "<|vision_end|>"}
TOKENS |= {"image": "<|image_pad|>", "video": "<|video_pad|>"}
IDS = {f"{name}_token_id": 600 + i for i, name in enumerate(TOKENS)}
PROCESSOR = {"image_mean": [0.4, 0.5, 0.6], "image_std": [0.2, 0.3, 0.5]}
PROCESSOR |= {"size": {"shortest_edge": 256, "longest_edge": 16777216}}
PAIR = ["model.gguf", "--mmproj", "mmproj.gguf"]


def write(family, text=(), vision=(), is_tied=False, **saving):
    """Saves a model in hf/, and returns a picture that needs no resizing.

    Qwen2's is not square, and is larger than a window. Qwen3's has as many patches as the model has position
    embeddings, since the two libraries interpolate those differently.
    """
    text, vision = MULTIMODAL[family][0] | dict(text), MULTIMODAL[family][1] | dict(vision)
    if "num_experts" in text:  # llama.cpp's rounding in the tower could otherwise make a router choose another expert.
        text["num_experts_per_tok"] = text["num_experts"]
    model = random_wrapper(family, text, vision_config=vision, tie_word_embeddings=is_tied, **IDS)
    model.model.visual.patch_embed.proj.weight.data *= 0.1  # Large values would drown what the other weights add.
    save(model, "qwen2", **saving)
    assert towers.add_special_tokens(list(TOKENS.values())) == list(IDS.values())
    patch_size = model.config.vision_config.patch_size
    transformers.Qwen2VLImageProcessorPil(patch_size=patch_size, **PROCESSOR).save_pretrained("hf")
    side = int(vision.get("num_position_embeddings", 0) ** 0.5) * patch_size
    return towers.picture(side, side) if side else towers.picture(140, 196)


def token_types(ids, config):
    return {"mm_token_type_ids": (ids == config.image_token_id).int()}


def assert_sees_all(pixels, align_corners=True):
    """Compares the logits and all of the picture's embeddings, which include those for DeepStack."""
    seen = mtmd.see("model.gguf", "mmproj.gguf", pixels, towers.PROMPT)
    model = towers.load("hf")
    model.model.visual.interpolation_align_corners = align_corners
    inputs = transformers.Qwen2VLImageProcessorPil.from_pretrained("hf")(pixels, return_tensors="pt")
    ids = torch.tensor(np.where(seen["tokens"] < 0, IDS["image_token_id"], seen["tokens"]))[None]
    with torch.no_grad():
        output = model.model.visual(inputs["pixel_values"], inputs["image_grid_thw"])
        logits = model(input_ids=ids, **inputs, **token_types(ids, model.config)).logits[0, -1].numpy()
    expected = torch.cat([output.pooler_output, *getattr(output, "deepstack_features", [])], 1).numpy()
    differences = np.abs(seen["embeddings"] - expected).max() / np.abs(expected).max()
    print(f"all embeddings differ by {differences:.1e}, and the logits by {np.abs(seen['logits'] - logits).max():.1e}")
    assert differences < 0.005
    assert np.abs(seen["logits"] - logits).max() < TOLERANCE


def tower_keys(path="mmproj.gguf"):
    fields = gguf.GGUFReader(path).fields
    return {key.removeprefix("clip."): field.contents() for key, field in fields.items() if key.startswith("clip.")}


@pytest.mark.parametrize("family", MULTIMODAL)
def test_there_and_back(family):
    pixels = write(family)
    towers.assert_pair_there_and_back(pixels, token_types)
    config = read_json("back/config.json")
    assert config["architectures"] == [f"{family}ForConditionalGeneration"]
    assert config.items() >= IDS.items()
    assert read_json("back/preprocessor_config.json").items() >= PROCESSOR.items()
    run("diff", "again.gguf", "model.gguf", "--atol", "1e-5")
    assert read_tensors("again-mmproj.gguf") == read_tensors("mmproj.gguf")
    plain = [{name for name in weights_of(folder) if ".experts." not in name} for folder in ("hf", "back")]
    assert plain[0] == plain[1]
    if family.startswith("Qwen3"):
        assert read_json("back/video_preprocessor_config.json")["video_processor_type"] == "Qwen3VLVideoProcessor"
        assert_sees_all(towers.picture(192, 320), align_corners=False)


def test_llama_cpp_does_not_align_the_corners_of_position_embeddings():
    """If this test fails, llama.cpp has come to agree with transformers, and the manual should say so."""
    write("Qwen3VL")
    run("convert", "hf", *PAIR)
    assert towers.differences(towers.picture(192, 320), token_types)[0] > 0.01


def test_deepstack_in_another_order_and_with_an_unused_merger():
    vision = {"deepstack_visual_indexes": [3, 9, 1], "depth": 4, "patch_size": 4, "num_position_embeddings": 64}
    vision |= {"hidden_size": 48, "num_heads": 4, "intermediate_size": 48, "hidden_act": "silu"}
    pixels = write("Qwen3VL", vision=vision, is_tied=True, save_original_format=False)
    assert "follow no layer" in run("convert", "hf", *PAIR).stderr
    assert_sees_all(pixels)
    assert tower_keys()["vision.is_deepstack_layers"] == [False, True, False, True]
    run("convert", "model.gguf", "back/", "--mmproj", "mmproj.gguf")
    towers.assert_sees_as_transformers(pixels, token_types, folder="back")


@pytest.mark.parametrize("full", [[], [0, 1, 2, 3], [2, 31]])
def test_other_windows_with_a_square_mlp(full):
    vision = {"fullatt_block_indexes": full, "patch_size": 7, "window_size": 120, "intermediate_size": 32}
    towers.assert_pair_there_and_back(write("Qwen2_5_VL", vision=vision, save_original_format=False), token_types)


def test_the_windows_the_frames_and_the_sections_matter():
    pixels = write("Qwen2_5_VL")
    changes = [setting("clip.vision.n_wa_pattern", 4), setting("v.patch_embd.weight.1", 0)]
    towers.assert_pair_there_and_back(pixels, token_types, *changes)
    rewritten({"rope.dimension_sections": [8, 0, 0, 0]}).replace("model.gguf")
    assert towers.differences(pixels, token_types)[1] > 2 * TOLERANCE


@pytest.mark.parametrize(("size", "shape"), [(48, (6, 64, 96)), (32, (6, 64, 64))])
def test_experts_come_back_in_the_released_form_unless_they_are_square(size, shape):
    towers.assert_pair_there_and_back(write("Qwen3VLMoe", {"moe_intermediate_size": size}), token_types)
    assert weights_of("back")["model.language_model.layers.0.mlp.experts.gate_up_proj"].shape == shape


@pytest.mark.parametrize("family", ["Qwen2VL", "Qwen2_5_VL", "Qwen3VL"])
def test_upstreams_mmproj(family):
    """Early files swap the MLP's names, and have no size for it. None has tensorferry's key."""
    pixels = write(family)
    run("convert", "hf", *PAIR)
    keys, tensors = {"tensorferry.settings": None, "has_text_encoder": False}, {}
    if family != "Qwen3VL":
        keys |= {"vision.feed_forward_length": 0, "has_qwen2vl_merger": True, "use_gelu": False}
        for name, array in arrays_of("mmproj.gguf").items():
            tensors[name.replace("ffn_up", "ffn_down") if "_up" in name else name.replace("ffn_down", "ffn_up")] = array
    theirs = rewritten(keys, tensors, "mmproj.gguf")
    assert run("convert", "model.gguf", "back/", "--mmproj", theirs, "--quiet").stderr == ""
    towers.assert_sees_as_transformers(pixels, token_types, str(theirs), "back")
    token_pixels = (32 if family == "Qwen3VL" else 28) ** 2
    limits = {"shortest_edge": 8 * token_pixels, "longest_edge": 4096 * token_pixels}
    assert read_json("back/preprocessor_config.json")["size"] == limits


@pytest.mark.parametrize("family", ["Qwen2_5_VL", "Qwen3VL"])
def test_bf16_and_quantized_files_run(family):
    heads = {"num_attention_heads": 16 if family == "Qwen2_5_VL" else 8}
    pixels = write(family, {"hidden_size": 256, "intermediate_size": 256} | heads, {"out_hidden_size": 256})
    store_as(bfloat16)
    for kind, limit in {"BF16": 0.03, "F16": 0.005, "Q8_0": 0.08}.items():
        options = [] if kind == "BF16" else ["--mmproj-type", kind, "--quantize", "Q4_K_M"]
        run("convert", "hf", *PAIR, *options)
        types = {tensor.name: tensor.tensor_type.name for tensor in gguf.GGUFReader("mmproj.gguf").tensors}
        assert (types["mm.0.weight"], types["v.patch_embd.weight.1"]) == (kind, "F32")
        embeddings, logits = towers.differences(pixels, token_types)
        print(f"in {kind}, the embeddings differ by {embeddings:.1e} of the largest")
        assert embeddings < limit
        assert np.isfinite(logits)
    run("convert", "model.gguf", "back/", "--mmproj", "mmproj.gguf")
    towers.load("back")


def test_mlx_has_the_channels_last():
    write("Qwen2_5_VL")
    run("convert", "hf", *PAIR)
    weights = weights_of()
    weights["visual.patch_embed.proj.weight"] = np.moveaxis(weights["visual.patch_embed.proj.weight"], 1, -1).copy()
    names = {
        name: name.replace("visual.", "vision_tower.") if "visual." in name else f"language_model.{name}"
        for name in weights
    }
    edit_weights(dict.fromkeys(weights) | {names[name]: array for name, array in weights.items()})
    run("convert", "hf", "mlx.gguf", "--mmproj", "mlx-mmproj.gguf")
    assert read_tensors("mlx-mmproj.gguf") == read_tensors("mmproj.gguf")
    assert read_tensors("mlx.gguf") == read_tensors("model.gguf")


def test_the_released_processor_of_qwen2_5_vl():
    pixels = write("Qwen2_5_VL")
    released = {"min_pixels": 3136, "max_pixels": 12845056, "patch_size": 14, "temporal_patch_size": 2, "merge_size": 2}
    released |= {"image_mean": [0.48145466, 0.4578275, 0.40821073], "image_std": [0.26862954, 0.26130258, 0.27577711]}
    towers.write_json("preprocessor_config.json", released | {"image_processor_type": "Qwen2VLImageProcessor"})
    towers.assert_pair_there_and_back(pixels, token_types)
    size = transformers.AutoImageProcessor.from_pretrained("back", backend="pil").size
    assert (size.shortest_edge, size.longest_edge) == (3136, 12845056)


@pytest.mark.parametrize("is_nested", [False, True])
def test_the_video_processor_comes_back(is_nested):
    write("Qwen3_5")
    video = {"video_processor_type": "Qwen3VLVideoProcessor", "fps": 3, "size": {"shortest_edge": 1, "longest_edge": 9}}
    nested = {"image_processor": read_json("hf/preprocessor_config.json"), "video_processor": video | {"from": "/a"}}
    if is_nested:
        Path("hf/preprocessor_config.json").unlink()
        towers.write_json("processor_config.json", nested)
    else:
        towers.write_json("video_preprocessor_config.json", nested["video_processor"])
    run("convert", "hf", *PAIR)
    run("convert", "model.gguf", "back/", "--mmproj", "mmproj.gguf")
    assert read_json("back/video_preprocessor_config.json") == video
    assert "video_processor" not in read_json("back/processor_config.json")


def refusal(path, changes, part=None, reason=inexact_cause):
    """Returns why the pair is refused if a JSON file has these changes, in its member `part` if that is given."""
    original = Path(path).read_text()
    edit_json(path, **({part: read_json(path)[part] | changes} if part else changes))
    cause = reason("hf", *PAIR)
    Path(path).write_text(original)
    for output in ("model.gguf", "mmproj.gguf"):
        Path(output).unlink(missing_ok=True)
    return cause


def error(*arguments):
    return error_of("convert", *arguments, "--allow-inexact")


def test_settings_that_llama_cpp_cannot_follow():
    write("Qwen2_5_VL")
    inexact = {"window_size": 56, "fullatt_block_indexes": [0, 3], "hidden_act": "relu"}
    for key, value in inexact.items():
        assert key in refusal("hf/config.json", {key: value}, "vision_config")
    assert "rope_theta" in refusal("hf/config.json", {"rope_parameters": {"rope_theta": 100}}, "vision_config")
    impossible = {"spatial_merge_size": 1, "temporal_patch_size": 1, "in_channels": 4, "window_size": 1, "depth": 10**9}
    for key, value in impossible.items():
        assert key in refusal("hf/config.json", {key: value}, "vision_config", error)
    processor = {"patch_size": 16, "merge_size": 1, "temporal_patch_size": 1, "resample": 0, "do_resize": False}
    for key, value in processor.items():
        assert key in refusal("hf/preprocessor_config.json", {key: value})


def test_qwen3_vl_that_llama_cpp_cannot_follow():
    write("Qwen3VL")
    for key, value in {"deepstack_visual_indexes": [0, 1, 2], "num_position_embeddings": 35}.items():
        assert key in refusal("hf/config.json", {key: value}, "vision_config", error)
    rope = {"rope_parameters": INTERLEAVED | {"mrope_section": [10, 3, 3]}}
    assert "mrope_section" in refusal("hf/config.json", rope, "text_config")
    run("convert", "hf", *PAIR)
    other = rewritten({"n_deepstack_layers": 1})
    assert "n_deepstack_layers" in error(other, "back/", "--mmproj", "mmproj.gguf")
    for key, value in {"spatial_merge_size": 4, "attention.layer_norm_epsilon": 0.1, "embedding_length": 0}.items():
        mmproj = rewritten({f"vision.{key}": value}, source="mmproj.gguf")
        assert key in error_of("convert", "model.gguf", "back/", "--mmproj", mmproj)
