"""Whole models: the weights and the config, to GGUF and back. gguf-py knows the names."""

import json
from pathlib import Path

import gguf
import numpy as np
import pytest
from ml_dtypes import bfloat16

import tensorferry as ferry
from judges import checkpoints, torch_files
from judges.folders import (
    FAMILIES,
    edit_json,
    edit_weights,
    inexact_cause,
    read_json,
    weights_of,
    write_adapter,
    write_folder,
)
from judges.gguf_files import read_keys, read_tensors
from judges.programs import convert, run
from judges.safetensors_files import read_raw

OUT = Path("model.gguf")
LLAMA3 = {"rope_type": "llama3", "factor": 32.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
LLAMA3 |= {"original_max_position_embeddings": 8192}
pytestmark = pytest.mark.filterwarnings("error::tensorferry.ConversionWarning")


def paired(weight, head=32):
    return weight.reshape(-1, 2, head // 2, *weight.shape[1:]).swapaxes(1, 2).reshape(weight.shape)


def expected_in_gguf(family, weights):
    architecture = "llama" if family in ("mistral", "mixtral") else family
    names = gguf.get_tensor_name_map({name: id for id, name in gguf.MODEL_ARCH_NAMES.items()}[architecture], 8)
    expected = {}
    for name, stored in weights.items():
        weight = stored.astype("f4") if stored.ndim == 1 or name.endswith("moe.gate.weight") else stored
        if architecture == "llama" and (".q_proj" in name or ".k_proj" in name):
            weight = paired(weight)
        if "gemma" in family and name.endswith("norm.weight"):
            weight = weight + 1
        if ".experts." in name:
            layer, kind = name.split(".")[2], name.split(".")[-2]
            stack = names.get_name(f"layers.{layer}.feed_forward.experts.{kind}.weight", [".weight"])
            expected[stack] = np.stack(
                [weights[f"{name.split('.experts.')[0]}.experts.{i}.{kind}.weight"] for i in range(3)]
            )
        else:
            expected[names.get_name(name, [".weight", ".bias"])] = weight
    types = {np.dtype("f4"): "f32", np.dtype("f2"): "f16", np.dtype(bfloat16): "bf16"}
    return {name: (types[array.dtype], array.tobytes()) for name, array in expected.items()}


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(("dtype", "label"), [(bfloat16, 32), ("f2", 1), ("f4", 0)])
def test_there_and_back(family, dtype, label):
    ferry.convert(write_folder(family, dtype=dtype), OUT)
    assert read_tensors(OUT) == expected_in_gguf(family, weights_of())
    keys = read_keys(OUT)
    prefix = keys["general.architecture"]
    assert (keys["general.file_type"], keys["general.name"]) == (label, "hf")
    assert keys[f"{prefix}.attention.key_length"] == read_json("hf/config.json")["head_dim"]
    assert keys[f"{prefix}.rope.freq_base"] == (1e6 if family in ("mixtral", "gemma3") else 1e4)

    ferry.convert(OUT, "back/")
    for name, weight in weights_of().items():
        back = weights_of("back")[name]
        assert back.dtype == weight.dtype
        np.testing.assert_allclose(back.astype("f4"), weight.astype("f4"), 0, 6e-8 if "gemma" in family else 0)
    config = read_json("back/config.json")
    assert config.items() >= read_json("hf/config.json").items()
    assert config["dtype"] == np.dtype(dtype).name


@pytest.mark.parametrize("family", ["llama", "mixtral", "gemma3"])
@pytest.mark.parametrize("options", [["--quantize", "Q4_K_M"], ["--quantize", "IQ4_XS", "--pure"], ["--dtype", "f16"]])
def test_one_step_gives_the_file_of_two(family, options):
    write_folder(family, hidden_size=256, intermediate_size=768)
    two_steps = convert(convert("hf", Path("bf16.gguf")), Path("two.gguf"), *options).read_bytes()
    assert all(convert("hf", OUT, *options, "--threads", n).read_bytes() == two_steps for n in (1, 3))


def test_a_quantized_gguf_comes_back_decoded():
    convert(write_folder("mixtral"), OUT, "--quantize", "Q8_0", "--max-shard-size", "100kB")
    first = min(Path().glob("model-*.gguf"))
    ferry.convert(first, "back/")
    decoded = {name: ("f32", array.tobytes()) for name, array in ferry.load(first, dtype="f32").items()}
    assert expected_in_gguf("mixtral", weights_of("back")) == decoded
    ferry.convert(first, "small/", dtype="bf16")
    assert (read_json("back/config.json")["dtype"], read_json("small/config.json")["dtype"]) == ("float32", "bfloat16")


@pytest.mark.parametrize(
    "scheme", ["fp8 blocks", "gptq 4 v1 asymmetric act-order", "awq", "bnb nf4 nested", "bnb int8"]
)
def test_quantized_checkpoints(scheme):
    write_folder("mixtral", hidden_size=128, intermediate_size=256, num_key_value_heads=4, num_hidden_layers=1)
    decoded, changes = weights_of(), {}
    for name, weight in weights_of().items():
        if "_proj" in name or ".experts." in name:
            layer = checkpoints.SCHEMES[scheme](*weight.shape)
            decoded[name] = layer.decode().astype("f4")
            changes |= {name: None} | layer.tensors(name.removesuffix(".weight"))
    edit_weights(changes)
    edit_json(quantization_config=layer.config)
    assert read_tensors(convert("hf", OUT)) == expected_in_gguf("mixtral", decoded)
    two_steps = convert(OUT, Path("two.gguf"), "--quantize", "Q5_0").read_bytes()
    assert "already quantized" in run("convert", "hf", OUT, "--quantize", "Q5_0").stderr
    assert OUT.read_bytes() == two_steps


@pytest.mark.parametrize("form", ["zip", "deflated", "legacy"])
def test_pytorch_checkpoints_with_their_tied_head_and_buffers(form):
    expected = convert(write_folder(dtype="f2", tie_word_embeddings=True), OUT).read_bytes()
    weights = weights_of() | {"model.layers.0.self_attn.rotary_emb.inv_freq": np.ones(16, "f4")}
    tensors = {name: torch_files.tensor(weight) for name, weight in weights.items()}
    tensors["lm_head.weight"] = tensors["model.embed_tokens.weight"]
    Path("hf/model.safetensors").unlink()
    Path("hf/pytorch_model.bin").write_bytes(torch_files.checkpoint(tensors, form))
    assert ferry.convert("hf", to="gguf") == expected


@pytest.mark.parametrize("prefix", ["", "_orig_mod.model.", "language_model.model.", "model.language_model."])
def test_other_prefixes(prefix):
    expected = convert(write_folder(tie_word_embeddings=True), OUT).read_bytes()
    weights = weights_of()
    edit_weights(dict.fromkeys(weights) | {name.replace("model.", prefix, 1): w for name, w in weights.items()})
    assert ferry.convert("hf", to="gguf") == expected


def test_tied_heads():
    expected = convert(write_folder(tie_word_embeddings=True), OUT).read_bytes()
    embedding = weights_of()["model.embed_tokens.weight"]
    edit_weights({"lm_head.weight": embedding.astype("f4")})
    assert ferry.convert("hf", to="gguf") == expected
    edit_weights({"lm_head.weight": embedding, "model.embed_tokens.weight": None})
    assert ferry.convert("hf", to="gguf") == expected
    edit_weights({"lm_head.weight": embedding[::-1], "model.embed_tokens.weight": embedding})
    assert "has other values" in run("convert", "hf", OUT).stderr
    assert read_tensors(OUT)["output.weight"][1] == embedding[::-1].tobytes()


@pytest.mark.parametrize(
    ("family", "older", "newer"),
    [
        ("llama", {"rope_theta": 5e5, "rope_scaling": LLAMA3}, LLAMA3 | {"rope_theta": 5e5}),
        (
            "qwen2",
            {"rope_scaling": {"type": "yarn", "factor": 4}},
            {"rope_type": "yarn", "factor": 4, "rope_theta": 1e4},
        ),
        (
            "gemma3",
            {"rope_theta": 2e6, "rope_local_base_freq": 2e4, "rope_scaling": {"rope_type": "linear", "factor": 8}},
            {
                "full_attention": {"rope_type": "linear", "factor": 8.0, "rope_theta": 2e6},
                "sliding_attention": {"rope_type": "default", "rope_theta": 2e4},
            },
        ),
    ],
)
def test_both_dialects(family, older, newer):
    plain = ferry.convert(write_folder(family), to="gguf")
    config = read_json("hf/config.json")
    edit_json(**older)
    ferry.convert("hf", OUT)
    Path("hf/config.json").write_text(json.dumps(config | {"rope_parameters": newer}))
    assert ferry.convert("hf", to="gguf") == OUT.read_bytes() != plain

    ferry.convert(OUT, "back/")
    back = read_json("back/config.json")
    assert back["rope_scaling"].items() >= {k: v for k, v in older["rope_scaling"].items() if k != "type"}.items()
    ferry.convert("back", "again.gguf")
    own = {key: value for key, value in read_keys(OUT).items() if key.startswith((family, "general"))}
    assert read_keys(Path("again.gguf")).items() >= own.items()


def test_llama_3s_divisors():
    convert(write_folder(rope_theta=5e5, rope_scaling=LLAMA3), OUT)
    turns = 8192 / (2 * np.pi * 5e5 ** (np.arange(16) / 16))
    kept = np.clip((turns - 1) / 3, 0, 1)
    np.testing.assert_allclose(ferry.load(OUT)["rope_freqs.weight"], 1 / ((1 - kept) / 32 + kept), 1e-6)


def test_the_sparse_config_of_a_gemma_3_that_sees():
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 6, "vocab_size": 608}
    write_folder("gemma3", **sizes, head_dim=256, num_attention_heads=8, num_key_value_heads=4)
    config = {"architectures": ["Gemma3ForConditionalGeneration"], "model_type": "gemma3", "text_config": sizes}
    Path("hf/config.json").write_text(json.dumps(config))
    edit_weights({"vision_tower.vision_model.encoder.layers.0.self_attn.q_proj.weight": np.ones((2, 2), "f4")})
    assert "only the text model" in run("convert", "hf", OUT).stderr
    keys = read_keys(OUT)
    assert [keys[f"gemma3.{key}"] for key in ("context_length", "attention.sliding_window")] == [131072, 4096]


@pytest.mark.parametrize(
    ("family", "changes", "word"),
    [
        ("qwen2", {"head_dim": 32}, "head_dim"),
        ("qwen3", {"rope_parameters": {"rope_theta": 1e6}, "rope_scaling": {"type": "yarn", "factor": 2}}, "beside"),
        ("qwen3", {"rope_scaling": LLAMA3}, "llama3"),
        ("llama", {"rope_scaling": {"type": "dynamic", "factor": 2}}, "dynamic"),
        ("qwen3", {"rope_scaling": {"type": "yarn", "factor": 2, "beta_fast": 8}}, "beta_fast"),
        ("llama", {"auto_map": {"AutoModelForCausalLM": "mine.Model"}}, "mine.Model"),
        ("llama", {"residual_multiplier": 0.22}, "residual_multiplier"),
        ("qwen3", {"per_layer_config": {"1": {"rms_norm_eps": 1}}}, "per_layer_config"),
        ("llama", {"hidden_act": "relu"}, "relu"),
        ("llama", {"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        ("llama", {"model_type": "mine"}, "mine"),
        ("llama", {"dtype": "f8"}, "f64"),
        ("gemma2", {"query_pre_attn_scalar": 256}, "query_pre_attn_scalar"),
        ("gemma2", {"final_logit_softcapping": None}, "final_logit_softcapping"),
        ("gemma3", {"layer_types": ["full_attention", *["sliding_attention"] * 5]}, "layer_types"),
        ("gemma3", {"is_causal": False}, "is_causal"),
        ("gemma3", {"rope_scaling": {"type": "yarn", "factor": 2, "attention_factor": 2}}, "attention_factor"),
        ("gemma3", {"attn_logit_softcapping": 50.0}, "attn_logit_softcapping"),
        ("gemma3", {"use_bidirectional_attention": True}, "use_bidirectional_attention"),
    ],
)
def test_what_gguf_cannot_hold_is_refused(family, changes, word):
    with pytest.raises(ferry.InexactError, match=word):
        ferry.convert(write_folder(family, **changes), OUT)
    assert not OUT.exists()
    with pytest.warns(ferry.ConversionWarning, match=word):
        ferry.convert("hf", OUT, allow_inexact=True)


def test_keys_that_change_nothing_pass():
    expected = convert(write_folder("qwen3", rope_scaling={"type": "yarn", "factor": 2}), OUT).read_bytes()
    edit_json(unsloth_version="1", pretraining_tp=2, is_causal=True, logits_scaling=1, auto_map={"AutoConfig": "a.B"})
    edit_json(rope_scaling={"type": "yarn", "factor": 2, "beta_fast": 31, "beta_slow": 0})
    assert ferry.convert("hf", to="gguf") == expected
    ferry.convert(
        OUT, "back/", metadata={"qwen3.my_note": 3, "qwen3.embedding_scale": 1, "qwen3.expert_group_count": 0}
    )


@pytest.mark.parametrize(
    ("family", "changes"),
    [
        ("mistral", {}),
        ("qwen2", {"use_sliding_window": True, "max_window_layers": 1}),
        ("gemma2", {"layer_types": ["full_attention", "sliding_attention"]}),
        ("gemma3", {"num_hidden_layers": 2}),
    ],
)
def test_a_window_that_llama_cpp_cannot_slide_bounds_the_context(family, changes):
    with pytest.warns(ferry.ConversionWarning, match="the context is 64 tokens"):
        ferry.convert(write_folder(family, sliding_window=64, **changes), OUT)
    keys = read_keys(OUT)
    assert keys[f"{keys['general.architecture']}.context_length"] == 64


def test_unusual_yarn_and_attention_both_ways_come_back():
    yarn = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 128}
    yarn |= {"beta_fast": 6.0, "beta_slow": 0.5, "truncate": False}
    ferry.convert(convert(write_folder(rope_scaling=yarn, is_causal=False), OUT), "back/")
    assert read_keys(OUT)["llama.attention.causal"] is False
    assert read_json("back/config.json").items() >= {"rope_scaling": yarn, "is_causal": False}.items()
    ferry.convert(OUT, "other/", metadata={"llama.rope.freq_base": 500})
    assert read_json("other/config.json")["rope_scaling"]["rope_type"] == "longrope"


@pytest.mark.parametrize("edit", ["attention.scale=2", "rope.dimension_count=16", "pooling_type=4"])
def test_keys_that_a_config_cannot_hold_are_refused(edit):
    cause = inexact_cause(convert(write_folder(), OUT), "back/", "--metadata", f"llama.{edit}")
    assert edit.partition("=")[0] in cause


def test_metadata_is_set_in_both_directions():
    write_folder()
    edit_json("hf/generation_config.json", temperature=0.6, top_k=20, do_sample=True)
    ferry.convert("hf", OUT, metadata={"llama.rope.freq_base": 500000, "general.license": "mit"})
    file = ferry.open(OUT)
    assert (file.metadata["llama.rope.freq_base"], file.metadata["general.sampling.top_k"]) == (5e5, 20)
    assert gguf.GGUFReader(OUT).fields["llama.rope.freq_base"].types == [gguf.GGUFValueType.FLOAT32]
    ferry.convert(OUT, "back/", metadata={"llama.context_length": 99})
    assert read_json("back/config.json")["max_position_embeddings"] == 99
    assert read_json("back/generation_config.json").items() >= read_json("hf/generation_config.json").items()
    assert ferry.open("back").metadata["general.license"] == "mit"


def test_raw_leaves_the_names():
    write_folder()
    for source in "hf", "hf/model.safetensors":
        assert read_tensors(convert(source, OUT, "--raw")).keys() == read_raw(Path("hf/model.safetensors")).keys()


def test_greedy_models_get_no_sampling_keys():
    edit_json(write_folder() / "generation_config.json", temperature=0.6, repetition_penalty=1.5, do_sample=False)
    assert [key for key in read_keys(convert("hf", OUT)) if "sampling" in key] == ["general.sampling.penalty_repeat"]


def test_experts_that_were_saved_in_stacks():
    expected, weights = convert(write_folder("mixtral"), OUT).read_bytes(), weights_of()
    changes = {name: None for name in weights if "_moe" in name}
    for layer in ("model.layers.0", "model.layers.1"):
        w1, w2, w3 = (
            np.stack([weights[f"{layer}.block_sparse_moe.experts.{e}.w{i}.weight"] for e in range(3)]) for i in "123"
        )
        changes[f"{layer}.mlp.gate.weight"] = weights[f"{layer}.block_sparse_moe.gate.weight"]
        changes |= {f"{layer}.mlp.experts.gate_up_proj": np.hstack([w1, w3]), f"{layer}.mlp.experts.down_proj": w2}
    edit_weights(changes)
    assert ferry.convert("hf", to="gguf") == expected


def test_a_language_model_that_has_lost_its_head():
    write_folder("gemma2", tie_word_embeddings=False)
    edit_weights({"lm_head.weight": None})
    assert "no lm_head.weight" in inexact_cause("hf", OUT)


def test_experts_in_the_stacks_of_mlx():
    write_folder("mixtral")
    usual = convert("hf", Path("usual.gguf"))
    weights = weights_of()
    for block in (f"model.layers.{i}.block_sparse_moe" for i in range(2)):
        for own, name in {"w1": "gate", "w2": "down", "w3": "up"}.items():
            names = [f"{block}.experts.{e}.{own}.weight" for e in range(3)]
            stack = np.stack([weights[n] for n in names])
            edit_weights({f"{block}.switch_mlp.{name}_proj.weight": stack} | dict.fromkeys(names))
    assert convert("hf", Path("mlx.gguf")).read_bytes() == usual.read_bytes()


@pytest.mark.parametrize("family", ["llama", "qwen2"])
def test_a_llava_tower_is_left_out_of_any_family(family):
    write_folder(family)
    edit_weights({"model.vision_tower.x.weight": np.ones((2, 2), "f4"), "multi_modal_projector.bias": np.ones(2, "f4")})
    assert "only the text model" in run("convert", "hf", "model.gguf").stderr


def test_python_takes_an_adapter_as_a_path():
    write_folder()
    assert ferry.convert("hf", to="gguf", lora=write_adapter()) == ferry.convert("hf", to="gguf", lora="adapter")
