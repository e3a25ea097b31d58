"""Gemma 4's vision and audio towers, judged by llama.cpp's mtmd library and by transformers.

With pictures, build 9222 differs from transformers in two ways that no file can change, and a test shows each. It
normalizes after the projector's matrix instead of before it, so the other tests use an orthogonal matrix, for which the
order does not matter. And it lets a picture's tokens attend to each other in every layer.
"""

import json
from pathlib import Path

import gguf
import numpy as np
import pytest
import torch
import transformers

from judges import mtmd, towers
from judges.folders import edit_json, edit_weights, inexact_cause, read_json, weights_of
from judges.gguf_changes import mapping, setting
from judges.gguf_files import finish, read_keys
from judges.programs import error_of, run
from judges.rewritten_ggufs import arrays_of
from judges.tiny_models import TOLERANCE, change_gguf, random_wrapper, save

TOKENS = {"boi_token": "<|image>", "eoi_token": "<image|>", "image_token": "<|image|>"}
TOKENS |= {"boa_token": "<|audio>", "eoa_token": "<audio|>", "audio_token": "<|audio|>"}
IDS = {"boi_token_id": 600, "eoi_token_id": 601, "image_token_id": 602}
IDS |= {"boa_token_id": 603, "eoa_token_index": 604, "audio_token_id": 605, "video_token_id": 606}

S, F = "sliding_attention", "full_attention"
DENSE = {"head_dim": 16, "global_head_dim": 32, "sliding_window": 64, "num_hidden_layers": 3, "layer_types": [S, S, F]}
DENSE |= {"hidden_size_per_layer_input": 0, "use_bidirectional_attention": "vision"}
SMALL = DENSE | {"num_hidden_layers": 5, "layer_types": [S, S, F, S, F], "num_kv_shared_layers": 2}
SMALL |= {"hidden_size_per_layer_input": 32, "vocab_size_per_layer_input": 608}
MOE = DENSE | {"enable_moe_block": True, "num_experts": 4, "top_k_experts": 2, "moe_intermediate_size": 32}
MOE |= {"attention_k_eq_v": True, "num_global_key_value_heads": 1}

CLIPPED = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "position_embedding_size": 64}
CLIPPED |= {"num_attention_heads": 2, "num_key_value_heads": 2, "head_dim": 16, "use_clipped_linears": True}
CLIPPED |= {"patch_size": 4, "pooling_kernel_size": 2}
STANDARDIZED = CLIPPED | {"hidden_size": 24, "intermediate_size": 40, "head_dim": 12, "num_hidden_layers": 1}
STANDARDIZED |= {"patch_size": 16, "pooling_kernel_size": 3, "use_clipped_linears": False, "standardize": True}
GROUPED = CLIPPED | {"hidden_size": 48, "num_attention_heads": 4, "head_dim": 12, "patch_size": 5}
GROUPED |= {"hidden_activation": "silu", "rms_norm_eps": 1e-3, "standardize": True}
SCALING = {"do_normalize": True, "image_mean": [0.1, 0.2, 0.3], "image_std": [0.9, 0.7, 0.8], "resample": 2}
AUDIO = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "output_proj_dims": 96}
AUDIO |= {"subsampling_conv_channels": [128, 4]}
UNCLIPPED_AUDIO = {"hidden_size": 24, "num_hidden_layers": 1, "num_attention_heads": 3, "output_proj_dims": 20}
UNCLIPPED_AUDIO |= {"subsampling_conv_channels": [40, 6], "use_clipped_linears": False}

PAIR = ["model.gguf", "--mmproj", "mmproj.gguf"]


def adjusted(model, orthogonal):
    """Fills the buffers, and shrinks the queries, since Gemma 4 does not scale its attention."""
    for name, tensor in model.state_dict().items():
        if name.endswith("q_norm.weight"):
            tensor *= 0.3
        elif name.endswith(("input_min", "input_max")):  # llama.cpp clips in place, so shared inputs share bounds.
            tensor.fill_(-1.25 if name.endswith("min") else 1.5)
        elif name.endswith(("output_min", "output_max")):
            tensor.uniform_(0.5, 1).mul_(-1 if name.endswith("min") else 1)
        elif name.endswith(("std_bias", "std_scale")):
            tensor.normal_(1, 0.5)
        elif name.endswith("embed_vision.embedding_projection.weight") and orthogonal:
            torch.nn.init.orthogonal_(tensor, gain=(tensor.shape[0] / tensor.shape[1]) ** 0.5)
    return model


def write_gemma(text=DENSE, vision=CLIPPED, processor=None, audio=None, *, orthogonal=True, dtype=None, **saving):
    """Saves a model in hf/, and returns a picture of 14 by 20 tokens, which needs no resizing."""
    model = adjusted(random_wrapper("Gemma4", text, vision_config=vision, audio_config=audio, **IDS), orthogonal)
    save(model.to(dtype), "gemma.json", **saving)
    assert towers.add_special_tokens([*TOKENS.values(), "<|video|>"]) == list(IDS.values())
    edit_json("hf/tokenizer_config.json", **TOKENS)
    sizes = {key: vision[key] for key in ("patch_size", "pooling_kernel_size")}
    image = transformers.Gemma4ImageProcessorPil(**sizes, **processor or {}).to_json_string()
    Path("hf/processor_config.json").write_text(f'{{"image_processor": {image}, "image_seq_length": 280}}')
    side = vision["patch_size"] * vision["pooling_kernel_size"]
    return towers.picture(14 * side, 20 * side)


def token_types(ids, config):
    return {"mm_token_type_ids": (ids == config.image_token_id).long()}


def edit_part(part, path="hf/config.json", **changes):
    edit_json(path, **{part: read_json(path).get(part, {}) | changes})


def test_clipped_layers_and_embeddings_for_each_layer():
    pixels = write_gemma(SMALL)
    towers.assert_pair_there_and_back(
        pixels,
        token_types,
        mapping("v.patch_embd.weight", lambda kernel: kernel.transpose(0, 2, 3, 1)),
        setting("v.blk.0.attn_v.output_max", 100),
        setting("clip.use_gelu", False),
    )


def test_standardization_and_experts():
    pixels = write_gemma(MOE, STANDARDIZED, save_original_format=False)
    edit_part("vision_config", rope_parameters={"rope_theta": 100.0, "rope_type": "default"})  # As it was released.
    towers.assert_pair_there_and_back(pixels, token_types)


def test_shared_heads_and_another_scaling():
    towers.assert_pair_there_and_back(write_gemma(DENSE, GROUPED, SCALING), token_types)
    assert read_json("back/config.json")["vision_config"]["num_key_value_heads"] == 2


def test_any_projector_gives_the_embeddings_up_to_a_factor_for_each_token():
    pixels = write_gemma(DENSE, CLIPPED | {"hidden_size": 96, "head_dim": 48}, orthogonal=False)
    run("convert", "hf", *PAIR)
    seen = mtmd.see("model.gguf", "mmproj.gguf", pixels)
    embeddings, _ = towers.computed("hf", pixels, seen["tokens"].tolist(), token_types)
    factors = np.sqrt((embeddings**2).mean(1, keepdims=True))
    assert np.abs(seen["embeddings"] - embeddings / factors).max() < 0.01
    assert np.abs(factors - 1).max() > 0.1


def test_llama_cpp_lets_the_picture_attend_to_itself_in_a_causal_model_too():
    pixels = write_gemma(SMALL | {"use_bidirectional_attention": None})
    run("convert", "hf", *PAIR)
    embeddings, logits = towers.differences(pixels, token_types)
    assert embeddings < 0.005
    assert logits > 0.04
    edit_part("text_config", use_bidirectional_attention="vision")
    towers.assert_sees_as_transformers(pixels, token_types)


@pytest.mark.parametrize(("mmproj_type", "stored"), [("", "BF16"), ("Q8_0", "Q8_0")])
def test_a_bf16_model_quantized(mmproj_type, stored):
    pixels = write_gemma(SMALL, CLIPPED, dtype=torch.bfloat16)
    run("convert", "hf", *PAIR, "--quantize", "Q4_K_M", *(["--mmproj-type", mmproj_type] if mmproj_type else []))
    types = {tensor.name: tensor.tensor_type.name for tensor in gguf.GGUFReader("mmproj.gguf").tensors}
    assert types["v.blk.0.attn_q.weight"] == stored
    assert types["v.blk.0.attn_q.input_min"] == types["v.position_embd.weight"] == "F32"
    embeddings, logits = towers.differences(pixels, token_types)
    print(f"llama.cpp's embeddings differ by {embeddings:.1e} of the largest, and its logits by {logits:.1e}")
    assert embeddings < 0.05
    assert np.isfinite(logits)
    run("convert", "model.gguf", "back/", "--mmproj", "mmproj.gguf")
    towers.load("back")


def test_infinite_bounds_are_no_damage():
    write_gemma()
    edit_weights({"model.vision_tower.encoder.layers.0.mlp.up_proj.output_max": np.array(np.inf, "f4")})
    run("convert", "hf", *PAIR, "--mmproj-type", "Q8_0")
    assert arrays_of("mmproj.gguf")["v.blk.0.ffn_up.output_max"] == np.inf


def test_layers_with_one_input_need_the_same_bounds():
    write_gemma()
    edit_weights({"model.vision_tower.encoder.layers.0.mlp.up_proj.input_max": np.array(0.5, "f4")})
    assert "up_proj.input_max" in inexact_cause("hf", *PAIR)


def test_the_settings_come_back():
    write_gemma(DENSE | {"use_bidirectional_attention": None}, processor={"max_soft_tokens": 560}, dtype=torch.bfloat16)
    video = {"video_processor_type": "Gemma4VideoProcessor", "num_frames": 8}
    edit_json("hf/processor_config.json", video_processor=video, audio_seq_length=100)
    assert "--image-max-tokens 560" in inexact_cause("hf", *PAIR)
    run("convert", "model.gguf", "back/", "--mmproj", "mmproj.gguf")
    run("diff", "hf", "back")
    assert {name: a.dtype for name, a in weights_of("back").items()} == {n: a.dtype for n, a in weights_of().items()}
    config = transformers.AutoConfig.from_pretrained("back")
    assert config.text_config.use_bidirectional_attention is None
    assert {key: getattr(config, key) for key in IDS} == IDS
    original, back = (transformers.AutoImageProcessor.from_pretrained(name, backend="pil") for name in ("hf", "back"))
    assert back.to_dict() == original.to_dict() | {"image_seq_length": 280}
    processor = read_json("back/processor_config.json")
    assert (processor["video_processor"], processor["audio_seq_length"]) == (video, 100)
    assert transformers.AutoFeatureExtractor.from_pretrained("back").feature_size == 128
    tokenizer = transformers.AutoTokenizer.from_pretrained("back")
    assert {name: getattr(tokenizer, name) for name in TOKENS} == TOKENS


def test_the_kept_settings_carry_no_paths_out_and_no_code_in():
    write_gemma()
    video = {"video_processor_type": "Gemma4VideoProcessor", "num_frames": 8}
    unsafe = video | {"cache": "/home/me", "token": "secret", "auto_map": {"AutoVideoProcessor": "org/repo--code.Run"}}
    towers.write_json("processor_config.json", {"image_processor": {}, "video_processor": unsafe})
    run("convert", "hf", *PAIR)
    kept = gguf.GGUFReader("mmproj.gguf").fields["clip.tensorferry.settings"].contents()
    assert json.loads(kept)["processor"]["video_processor"] == video
    edit = "clip.tensorferry.settings=" + json.dumps({"processor": {"video_processor": unsafe}})
    run("convert", "model.gguf", "back/", "--mmproj", "mmproj.gguf", "--metadata", edit)
    processor = read_json("back/processor_config.json")
    assert processor["video_processor"] == video
    assert processor["image_processor"]["patch_size"] == CLIPPED["patch_size"]


def write_as_upstream(vision, audio):
    """Copies mmproj.gguf's tensors to upstream.gguf, with the keys that llama.cpp's converter writes."""
    writer = gguf.GGUFWriter("upstream.gguf", "clip")
    writer.add_type("mmproj")
    writer.add_clip_has_vision_encoder(True)
    writer.add_clip_vision_projector_type("gemma4v")
    writer.add_vision_projection_dim(64)
    writer.add_vision_image_size(224)
    writer.add_vision_patch_size(vision["patch_size"])
    writer.add_vision_embedding_length(vision["hidden_size"])
    writer.add_vision_feed_forward_length(vision["intermediate_size"])
    writer.add_vision_block_count(vision["num_hidden_layers"])
    writer.add_vision_head_count(vision["num_attention_heads"])
    writer.add_vision_image_mean([0.0] * 3)
    writer.add_vision_image_std([1.0] * 3)
    writer.add_vision_attention_layernorm_eps(1e-6)
    if audio:
        writer.add_clip_has_audio_encoder(True)
        writer.add_clip_audio_projector_type("gemma4a")
        writer.add_audio_projection_dim(64)
        writer.add_audio_embedding_length(32)
        writer.add_audio_feed_forward_length(128)
        writer.add_audio_block_count(2)
        writer.add_audio_head_count(2)
        writer.add_audio_num_mel_bins(128)
        writer.add_audio_attention_layernorm_eps(1e-5)
    for name, array in arrays_of("mmproj.gguf").items():
        writer.add_tensor(name, array)
    finish(writer)


@pytest.mark.parametrize(("text", "vision"), [(SMALL, CLIPPED | {"pooling_kernel_size": 3}), (DENSE, STANDARDIZED)])
def test_the_mmproj_of_upstream_comes_back(text, vision):
    audio = AUDIO if text is SMALL else None
    write_gemma(text, vision, audio=audio)
    run("convert", "hf", *PAIR)
    write_as_upstream(vision, audio)
    assert run("convert", "model.gguf", "back/", "--mmproj", "upstream.gguf", "--quiet").stderr == ""
    run("diff", "hf", "back", "--atol", "1e-6")
    original, back = towers.load("hf").config, towers.load("back").config
    assert back.vision_config.to_diff_dict() == original.vision_config.to_diff_dict()
    assert back.text_config.use_bidirectional_attention == (None if text is SMALL else "vision")
    assert {key: getattr(back, key) for key in IDS} == IDS


def sound(samples):
    time = np.arange(samples) / 16000
    return (0.3 * np.sin(3000 * time**2) + np.random.default_rng(0).normal(0, 0.1, samples)).astype("f4")


def differences_in_hearing(samples, folder="hf"):
    """Is to a sound what `towers.differences` is to a picture."""
    heard = mtmd.see("model.gguf", "mmproj.gguf", samples, towers.PROMPT)
    model = towers.load(folder)
    features = transformers.AutoFeatureExtractor.from_pretrained(folder)([samples], return_tensors="pt")
    # transformers adds mel_floor to the spectrogram before the logarithm, and build 9222 takes the greater of the two.
    features["input_features"] = (features["input_features"].double().exp() - 1e-3).clamp(min=1e-3).log().float()
    ids = torch.tensor(np.where(heard["tokens"] < 0, model.config.audio_token_id, heard["tokens"]))[None]
    with torch.no_grad():
        output = model.model.get_audio_features(**features)
        embeddings = output.pooler_output[output.attention_mask].numpy()
        logits = model(input_ids=ids, **features).logits[0, -1].numpy()
    found = np.abs(heard["embeddings"] - embeddings).max() / np.abs(embeddings).max()
    print(
        f"llama.cpp's embeddings differ by {found:.1e}, and its logits by {np.abs(heard['logits'] - logits).max():.1e}"
    )
    return found, np.abs(heard["logits"] - logits).max()


def write_hearing_gemma(audio, **saving):
    pixels = write_gemma(SMALL, audio=audio, **saving)
    extractor = transformers.Gemma4AudioFeatureExtractor(audio["subsampling_conv_channels"][0])
    edit_json("hf/processor_config.json", feature_extractor=json.loads(extractor.to_json_string()))
    return pixels


@pytest.mark.parametrize(("audio", "samples"), [(AUDIO, 24000), (UNCLIPPED_AUDIO, 19001)])
def test_audio_there_and_back(audio, samples):
    pixels = write_hearing_gemma(audio, save_original_format=audio is AUDIO)
    assert run("convert", "hf", *PAIR, "--quiet").stderr == ""
    assert run("convert", "model.gguf", "back/", "--mmproj", "mmproj.gguf", "--quiet").stderr == ""
    run("diff", "hf", "back", "--atol", "1e-6")
    run("diff", "hf", "mmproj.gguf")
    for folder in ("hf", "back"):
        embeddings, logits = differences_in_hearing(sound(samples), folder)
        assert embeddings < 1e-4
        assert logits < TOLERANCE
    if audio is AUDIO:
        towers.assert_sees_as_transformers(pixels, token_types)
        change_gguf("mmproj.gguf", mapping("a.blk.0.per_dim_scale.weight", lambda scale: np.log(np.expm1(scale))))
        assert differences_in_hearing(sound(samples))[0] > 0.01


@pytest.mark.parametrize("options", [[], ["--mmproj-type", "Q8_0"]])
def test_audio_from_bf16(options):
    write_hearing_gemma(AUDIO, dtype=torch.bfloat16)
    run("convert", "hf", *PAIR, *options)
    assert differences_in_hearing(sound(24000))[0] < 0.05


def test_an_audio_tower_may_be_excluded():
    write_gemma(audio=AUDIO | {"conv_kernel_size": 3})
    assert "conv_kernel_size" in error_of("convert", "hf", *PAIR)
    run("convert", "hf", *PAIR, "--exclude", "*audio*")
    assert "clip.has_audio_encoder" not in read_keys("mmproj.gguf")


def test_refusals():
    write_hearing_gemma(AUDIO)
    for path, part, key, value in [
        ("config", "vision_config", "rope_parameters", {"rope_theta": 1e4}),
        ("config", "vision_config", "rope_parameters", {"rope_type": "linear", "factor": 2.0}),
        ("config", "vision_config", "hidden_activation", "relu"),
        ("config", "text_config", "pad_token_id", 3),
        ("config", "audio_config", "attention_context_right", 2),
        ("config", "audio_config", "residual_weight", 1.0),
        ("processor_config", "feature_extractor", "preemphasis", 0.97),
        ("processor_config", "feature_extractor", "per_bin_mean", [1.0] * 128),
        ("processor_config", "image_processor", "patch_size", 16),
        ("processor_config", "image_processor", "pooling_kernel_size", 3),
        ("processor_config", "image_processor", "do_resize", False),
        ("processor_config", "image_processor", "resample", 0),
    ]:
        file = Path(f"hf/{path}.json")
        original = file.read_text()
        edit_part(part, file, **{key: value})
        assert (next(iter(value)) if key == "rope_parameters" else key) in inexact_cause("hf", *PAIR)
        file.write_text(original)
        Path("model.gguf").unlink()
    for key, value in [("head_dim", 8), ("num_key_value_heads", 3)]:
        edit_part("vision_config", **CLIPPED | {key: value})
        assert key in error_of("convert", "hf", *PAIR)


def test_the_unified_model_is_refused():
    vision = {"mm_embed_dim": 16, "output_proj_dims": 16, "mm_posemb_size": 4, "patch_size": 2}
    save(random_wrapper("Gemma4Unified", DENSE, vision_config=vision), "gemma.json")
    towers.write_json("processor_config.json", {"image_processor": {}})
    assert "gemma4uv, which llama.cpp's build 9222 cannot run" in error_of("convert", "hf", *PAIR)
    assert "--mmproj" not in run("convert", "hf", "model.gguf").stderr
