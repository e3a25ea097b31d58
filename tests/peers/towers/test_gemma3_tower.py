"""Gemma 3's vision tower, judged by llama.cpp's mtmd library and by transformers."""

import gguf
import pytest
import transformers

from judges import towers
from judges.folders import edit_json
from judges.gguf_changes import adding
from judges.gguf_files import finish
from judges.programs import run
from judges.released_forms import store_as
from judges.rewritten_ggufs import arrays_of
from judges.tiny_models import random_wrapper, save

TOKENS = {"boi_token": "<start_of_image>", "eoi_token": "<end_of_image>", "image_token": "<image_soft_token>"}
TEXT = {"head_dim": 16, "query_pre_attn_scalar": 16, "sliding_window": 64, "sliding_window_pattern": 2}
VISION = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "num_attention_heads": 2}
VISION |= {"image_size": 56, "patch_size": 7, "vision_use_head": False}
PROCESSOR = {"image_mean": [0.4, 0.5, 0.6], "image_std": [0.2, 0.3, 0.5]}


def write_gemma(vision=VISION, image_tokens=4, processor=PROCESSOR, vocab_size=608, **saving):
    """Saves a model in hf/, and returns a picture that needs no resizing."""
    ids = {"boi_token_index": 600, "eoi_token_index": 601, "image_token_index": 602}
    text = TEXT | {"vocab_size": vocab_size}
    model = random_wrapper("Gemma3", text, vision_config=vision, mm_tokens_per_image=image_tokens, **ids)
    save(model, "gemma.json", **saving)
    assert towers.add_special_tokens(list(TOKENS.values())) == list(ids.values())
    edit_json("hf/tokenizer_config.json", **TOKENS)
    side = vision["image_size"]
    transformers.Gemma3ImageProcessorPil(size={"height": side, "width": side}, **processor).save_pretrained("hf")
    return towers.picture(side, side)


def token_types(ids, config):
    return {"token_type_ids": (ids == config.image_token_id).long()}


def test_there_and_back():
    pixels = write_gemma()
    towers.assert_pair_there_and_back(pixels, token_types, adding("mm.soft_emb_norm.weight", -1))
    processor = transformers.AutoProcessor.from_pretrained("back")
    assert processor(text="<start_of_image>", images=pixels)["input_ids"][0].count(602) == 4
    assert processor.chat_template


def test_a_vocabulary_that_ends_before_the_pictures_token():
    """llama.cpp's converter cuts Gemma 3's vocabulary there."""
    pixels = write_gemma(vocab_size=602)
    run("convert", "hf", "model.gguf", "--mmproj", "mmproj.gguf")
    run("convert", "model.gguf", "back/", "--mmproj", "mmproj.gguf")
    inputs = transformers.AutoProcessor.from_pretrained("back")(pixels, "<start_of_image>", return_tensors="pt")
    assert (inputs["input_ids"] == 602).sum() == 4
    assert towers.load("back")(**inputs).logits.allclose(towers.load("hf")(**inputs).logits, atol=1e-4)


@pytest.mark.parametrize("saving", [{}, {"save_original_format": False}])
def test_a_square_mlp_and_another_scaling(saving):
    vision = VISION | {"intermediate_size": 32, "image_size": 48, "patch_size": 8, "num_attention_heads": 4}
    vision |= {"vision_use_head": True, "hidden_act": "quick_gelu", "layer_norm_eps": 1e-3}
    pixels = write_gemma(vision, 9, PROCESSOR | {"rescale_factor": 1 / 100}, **saving)
    towers.assert_pair_there_and_back(pixels, token_types)


@pytest.mark.parametrize("mix", ["F16", "Q8_0"])
def test_a_bf16_tower_runs_and_can_be_quantized_later(mix):
    pixels = write_gemma()
    store_as()
    run("convert", "hf", "model.gguf", "--mmproj", "mmproj.gguf", "--quantize", "Q4_K_M")
    assert towers.differences(pixels, token_types)[0] < 0.02
    run("convert", "mmproj.gguf", "small.gguf", "--quantize", mix)
    assert towers.differences(pixels, token_types, "small.gguf")[0] < 0.05


def test_the_mmproj_of_an_early_converter_comes_back():
    """Such a file has ffn_up and ffn_down swapped, more keys, and none of tensorferry's."""
    pixels = write_gemma()
    run("convert", "hf", "model.gguf", "--mmproj", "ours.gguf")
    writer = gguf.GGUFWriter("mmproj.gguf", "clip")
    for key, field in gguf.GGUFReader("ours.gguf").fields.items():
        if key.startswith("clip.") and "tensorferry" not in key and "scale_factor" not in key:
            writer.add_key_value(key, field.contents(), *field.types)
    writer.add_bool("clip.has_text_encoder", False)
    writer.add_bool("clip.has_llava_projector", False)
    for name, array in arrays_of("ours.gguf").items():
        writer.add_tensor(name.replace("_up", "_down") if "_up" in name else name.replace("_down", "_up"), array)
    finish(writer)
    run("convert", "model.gguf", "back/", "--mmproj", "mmproj.gguf")
    towers.assert_sees_as_transformers(pixels, token_types, folder="back")
