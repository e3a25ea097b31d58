"""The vision tower of Mistral 3 and Pixtral, judged by llama.cpp's mtmd library and by transformers."""

import re
from pathlib import Path

import pytest
import transformers

from judges import native_files, towers
from judges.folders import edit_json, inexact_cause, read_json, weights_of
from judges.gguf_changes import adding, unpairing
from judges.gguf_files import read_tensors
from judges.programs import run
from judges.released_forms import store_as
from judges.safetensors_files import write_arrays
from judges.tiny_models import random_wrapper, save

VISION = {"model_type": "pixtral", "hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2}
VISION |= {"num_attention_heads": 2, "image_size": 112, "patch_size": 7, "hidden_act": "silu"}
OTHER_VISION = VISION | {"hidden_size": 48, "intermediate_size": 48, "num_attention_heads": 6, "hidden_act": "gelu"}
MISTRAL = {"model_type": "mistral", "head_dim": 16, "sliding_window": None, "tie_word_embeddings": False}
YARN = {"rope_type": "yarn", "rope_theta": 1e4, "factor": 4.0, "original_max_position_embeddings": 128}
YARN |= {"mscale": 1.0, "mscale_all_dim": 1.0, "llama_4_scaling_beta": 0.1}
MINISTRAL = {"model_type": "ministral3", "head_dim": 16, "rope_parameters": YARN, "tie_word_embeddings": True}
LLAVA = {"vision_feature_layer": -1, "vision_feature_select_strategy": "full"}
IMAGE, BREAK = 600, 601
ROWS, COLUMNS = 3, 5


def write_model(family="Mistral3", text=MISTRAL, vision=VISION, saving=None, **settings):
    """Saves a model in hf/, and returns a picture of ROWS by COLUMNS tokens."""
    settings |= {"image_token_index": IMAGE, "tie_word_embeddings": text["tie_word_embeddings"]}
    model = random_wrapper(family, text, vision_config=vision, **settings)
    save(model, "tekken", **saving or {})
    assert towers.add_special_tokens(["[IMG]", "[IMG_BREAK]", "[IMG_END]"])[:2] == [IMAGE, BREAK]
    transformers.PixtralImageProcessorPil(size={"longest_edge": 112}, patch_size=7).save_pretrained("hf")
    side = 7 * getattr(model.config, "spatial_merge_size", 1)
    return towers.picture(ROWS * side, COLUMNS * side)


def with_breaks(ids, _):
    """llama.cpp counts the token between two rows as a part of the picture."""
    ids[0, (ids[0] == IMAGE).nonzero()[COLUMNS :: COLUMNS + 1]] = BREAK
    return {}


def test_mistral_small_3():
    pixels = write_model()
    changes = [unpairing("v.blk.0.attn_k.weight", 16), adding("v.token_embd.img_break", 1)]
    towers.assert_pair_there_and_back(pixels, with_breaks, *changes)
    assert weights_of("back").keys() == weights_of("hf").keys()
    assert read_json("back/processor_config.json")["spatial_merge_size"] == 2


def test_ministral_3():
    settings = {"spatial_merge_size": 3, "multimodal_projector_bias": True}
    pixels = write_model(text=MINISTRAL, vision=OTHER_VISION, saving={"save_original_format": False}, **settings)
    towers.assert_pair_there_and_back(pixels, with_breaks)


def test_pixtral():
    towers.assert_pair_there_and_back(write_model("Llava", **LLAVA), with_breaks)
    assert read_json("back/config.json")["model_type"] == "llava"


@pytest.mark.parametrize("options", [[], ["--mmproj-type", "F16"], ["--mmproj-type", "Q8_0"]])
def test_a_16_bit_or_quantized_tower_runs(options):
    pixels = write_model()
    store_as()
    run("convert", "hf", "model.gguf", "--mmproj", "mmproj.gguf", "--quantize", "Q8_0", *options)
    assert towers.differences(pixels, with_breaks)[0] < 0.05


def test_the_native_layout_gives_the_same_tower():
    write_model()
    names = {"vision_tower": "vision_encoder", "multi_modal_projector.norm": "pre_mm_projector_norm"}
    names |= {"multi_modal_projector.patch": "patch", "multi_modal_projector": "vision_language_adapter"}
    names |= {"linear_1": "w_in", "linear_2": "w_out", r"\.(.)_proj": r".w\1"}
    names |= {"gate_proj": "w1", "down_proj": "w2", "up_proj": "w3"}
    run("convert", "hf", "model.gguf", "--mmproj", "mmproj.gguf")
    run("convert", "model.gguf", "text/")
    weights = native_files.native_weights("text")
    for name, array in weights_of().items():
        if not name.startswith("language_model."):
            for pattern, replacement in names.items():
                name = re.sub(pattern, replacement, name)
            is_rotated = re.search(r"\.w[qk]\.", name)
            weights[name] = array.reshape(2, 2, 8, 32).swapaxes(1, 2).reshape(32, 32) if is_rotated else array
    encoder = {key: value for key, value in VISION.items() if key not in ("model_type", "hidden_act")}
    encoder |= {"mm_projector_id": "patch_merge", "spatial_merge_size": 2, "adapter_bias": False, "rope_theta": 1e4}
    params = {"hidden_dim": 96, "head_dim": 16, "rope_theta": 1e4, "vision_encoder": encoder}
    write_arrays(native_files.start_folder(params, "text") / "consolidated.safetensors", weights)
    run("convert", "native", "native.gguf", "--mmproj", "native-mmproj.gguf")
    assert read_tensors(Path("native-mmproj.gguf")) == read_tensors(Path("mmproj.gguf"))
    assert towers.settings("native-mmproj.gguf") == towers.settings("mmproj.gguf")
    run("diff", "native", "mmproj.gguf")


def test_a_folder_for_mistral_common_needs_no_processor():
    """Mistral Small 3.2 is released so."""
    write_model()
    run("convert", "hf", "model.gguf", "--mmproj", "mmproj.gguf")
    Path("hf/preprocessor_config.json").unlink()
    towers.write_json("params.json", {})
    run("convert", "hf", "model.gguf", "--mmproj", "bare.gguf")
    assert towers.settings("bare.gguf") == towers.settings("mmproj.gguf")


def test_what_llama_cpp_cannot_follow_is_refused():
    write_model()
    vision = read_json("hf/config.json")["vision_config"]
    variants = {
        "vision_feature_layer": ("config.json", {"vision_feature_layer": -2}),
        "projector_hidden_act": ("config.json", {"projector_hidden_act": "relu"}),
        "hidden_act": ("config.json", {"vision_config": vision | {"hidden_act": "relu"}}),
        "rope_theta": ("config.json", {"vision_config": vision | {"rope_parameters": {"rope_theta": 100.0}}}),
        "image_break_token": ("processor_config.json", {"image_break_token": "<br>"}),
    }
    for index, (cause, (name, changes)) in enumerate(variants.items()):
        path = Path("hf", name)
        original = path.read_text() if path.exists() else "{}"
        edit_json(path, **changes)
        assert cause in inexact_cause("hf", f"{index}.gguf", "--mmproj", "mmproj.gguf")
        run("convert", "hf", "text.gguf")
        path.write_text(original)
