"""Merging adapters, against NumPy. tests/peers has PEFT judge the same."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from ml_dtypes import bfloat16

import tensorferry as ferry
from judges import checkpoints
from judges.folders import edit_json, edit_weights, read_json, weights_of, write_adapter, write_folder
from judges.gguf_files import read_tensors
from judges.programs import convert, error_of, run, simd_targets
from judges.safetensors_files import read_arrays, write_arrays

ADAPTER = Path("adapter/adapter_model.safetensors")
MODULE = "model.layers.1.self_attn.q_proj"
A, B = (f"base_model.model.{MODULE}.lora_{part}.weight" for part in "AB")
pytestmark = pytest.mark.filterwarnings("error::tensorferry.ConversionWarning")


def delta():
    parts = read_arrays(ADAPTER)
    return parts[B].astype("f8") @ parts[A]


def edit_adapter(changes):
    write_arrays(ADAPTER, {name: a for name, a in (read_arrays(ADAPTER) | changes).items() if a is not None})


def merged(**options):
    ferry.convert("hf", "merged/", lora="adapter", **options)
    return weights_of("merged")


@pytest.mark.parametrize(
    ("settings", "scale"),
    [
        ({}, 2),
        ({"use_rslora": True}, 6 / 3**0.5),
        ({"alpha_pattern": {"proj": 1, "layers.0.self_attn.q_proj": 2, r"layers\.\d.*q_proj": 9, "q_proj": 4}}, 3),
        ({"alpha_pattern": {"^layers.1.self_attn.q_proj": 1, f"^{MODULE}": 12}}, 4),
    ],
)
def test_the_scale(settings, scale):
    write_adapter(write_folder(), **settings)
    expected = weights_of()[f"{MODULE}.weight"].astype("f8") + scale * delta()
    np.testing.assert_allclose(merged(dtype="f32")[f"{MODULE}.weight"], expected, 0, 1e-7)


def test_the_sum_is_rounded_once_and_the_same_everywhere():
    write_adapter(write_folder())
    exact = ferry.load(convert("hf", Path("exact.safetensors"), "--lora", "adapter", "--dtype", "f32"))
    assert all(w.dtype == bfloat16 and np.array_equal(w, exact[n].astype(bfloat16)) for n, w in merged().items())
    outputs = {
        convert("hf", Path("out.gguf"), "--lora", ADAPTER, simd=target).read_bytes() for target in simd_targets()
    }
    assert len(outputs) == 1
    assert read_tensors(Path("out.gguf")) == read_tensors(convert("merged", Path("two.gguf")))

    run("convert", convert("hf", Path("base.gguf")), "back/", "--lora", "adapter")
    assert all(np.array_equal(weight, weights_of("merged")[name]) for name, weight in weights_of("back").items())


def test_dora():
    write_adapter(write_folder())
    lengths = np.linspace(0.5, 2, 128, dtype="f4")
    edit_adapter({f"base_model.model.{MODULE}.lora_magnitude_vector": lengths})
    summed = weights_of()[f"{MODULE}.weight"].astype("f8") + 2 * delta()
    expected = summed * (lengths / np.linalg.norm(summed, axis=1))[:, None]
    np.testing.assert_allclose(merged(dtype="f32")[f"{MODULE}.weight"], expected, 0, 1e-6)


def test_a_quantized_base_is_decoded():
    write_adapter(write_folder())
    layer = checkpoints.bnb_4bit(128, 64)
    edit_weights(layer.tensors(MODULE))
    edit_json(quantization_config=layer.config)
    np.testing.assert_allclose(merged()[f"{MODULE}.weight"], layer.decode() + 2 * delta(), 0, 1e-6)
    assert "quantization_config" not in read_json("merged/config.json")


def test_an_adapter_on_a_tied_embedding_unties_it():
    write_adapter(write_folder(tie_word_embeddings=True))
    a, b = np.ones((1, 608), "f4"), np.arange(64, dtype="f4")[:, None]
    edit_adapter(
        {f"base_model.model.model.embed_tokens.lora_embedding_{x}": part for x, part in {"A": a, "B": b}.items()}
    )
    embedding, weights = weights_of()["model.embed_tokens.weight"].astype("f4"), merged(dtype="f32")
    assert np.array_equal(weights["lm_head.weight"], embedding)
    assert np.array_equal(weights["model.embed_tokens.weight"], embedding + 6 * b.T)
    assert read_json("merged/config.json")["tie_word_embeddings"] is False


def test_a_larger_vocabulary_and_its_tokenizer():
    write_adapter(write_folder(tie_word_embeddings=True))
    larger = np.ones((616, 64), bfloat16)
    edit_adapter({f"base_model.model.{name}.weight": larger for name in ("model.embed_tokens", "lm_head")})
    tokenizer = read_json("hf/tokenizer.json")
    tokenizer["added_tokens"].append({"id": 615, "content": "<new>"})
    edit_json("adapter/tokenizer.json", **tokenizer)
    edit_json("adapter/tokenizer_config.json", eos_token="<new>")
    file = ferry.open(ferry.convert("hf", to="gguf", lora="adapter"))
    assert (file["token_embd.weight"].shape, file.metadata["tokenizer.ggml.eos_token_id"]) == ((616, 64), 615)
    assert "output.weight" not in file


@pytest.mark.parametrize(
    ("settings", "tensors", "word"),
    [
        ({"peft_type": "IA3"}, {}, "IA3"),
        ({"init_lora_weights": "pissa_niter_4"}, {}, "pissa"),
        ({"layer_replication": [[0, 2]]}, {}, "layer_replication"),
        ({"lora_alpha": None}, {}, "lora_alpha"),
        ({"alpha_pattern": {"(a+)+b": 1}}, {}, "alpha_pattern"),
        ({"lora_alpha": 1e9}, {}, "too large for f16"),
        ({}, {B: None}, "lacks lora_A or lora_B"),
        ({}, {A: np.ones((3, 65), "f4")}, "[3, 65]"),
        ({}, {A.replace(".1.", ".7."): np.ones((3, 64), "f4")}, "model.layers.7"),
        ({}, {B.replace("weight", "bias"): np.ones(128, "f4")}, "lora_B.bias"),
        ({}, {"base_model.model.model.norm.weight": np.ones(5, "f4")}, "[5]"),
        ({}, {"base_model.model.model.embed_tokens.weight": np.ones((700, 64), "f4")}, "[700, 64]"),
    ],
)
def test_an_adapter_that_cannot_be_merged(settings, tensors, word):
    write_adapter(write_folder(dtype="f2"), **settings)
    edit_adapter(tensors)
    assert word in error_of("convert", "hf", "out.gguf", "--lora", "adapter")
    assert not Path("out.gguf").exists()


def test_mistakes():
    write_adapter(write_folder())
    assert "adapter_config.json" in error_of("convert", "hf", "out.gguf", "--lora", "hf")
    assert "will not be overwritten" in error_of("convert", "hf", ADAPTER, "--lora", "adapter")
    assert "to a folder" in error_of("convert", convert("hf", Path("base.gguf")), "out.gguf", "--lora", "adapter")
    assert "--parts" in error_of("convert", "hf", "out/", "--lora", "adapter", "--parts", status=2)
    with pytest.raises(ValueError, match="lora is empty"):
        ferry.convert("hf", "out.gguf", lora="")
    for file in Path("adapter").iterdir():
        file.rename(Path("hf") / file.name)
    assert "--lora merges it" in run("convert", "hf", "out.gguf").stderr
    assert run("convert", "hf", "out.gguf", "--lora", "hf", "--quiet").stderr == ""


def test_the_adapters_chat_templates_replace_the_bases():
    write_adapter(write_folder())

    def templates():
        keys = ferry.open(ferry.convert("hf", to="gguf", lora="adapter")).metadata
        return {
            key.removeprefix("tokenizer.chat_template"): keys[key]
            for key in keys
            if key.endswith(("template", ".a", ".b"))
        }

    for path in map(Path, ["hf/additional_chat_templates/a.jinja", "adapter/chat_template.jinja"]):
        path.parent.mkdir(exist_ok=True)
        path.write_text(path.stem)
    assert templates() == {"": "chat_template", ".a": "a"}
    shutil.copy("hf/tokenizer.json", "adapter")
    shutil.copy("hf/tokenizer_config.json", "adapter")
    Path("adapter/additional_chat_templates").mkdir()
    Path("adapter/additional_chat_templates/b.jinja").write_text("b")
    assert templates() == {"": "chat_template", ".b": "b"}
    Path("adapter/chat_template.jinja").unlink()
    assert templates() == {"": read_json("hf/tokenizer_config.json")["chat_template"], ".b": "b"}


def test_a_base_with_another_prefix_and_an_adapter_of_wider_floats():
    write_adapter(write_folder())
    edit_adapter({"base_model.model.lm_head.weight": np.ones((608, 64), "f4")})
    expected, weights = ferry.convert("hf", to="gguf", lora="adapter"), weights_of()
    assert ferry.open(expected)["output.weight"].encoding == "bf16"
    edit_weights(dict.fromkeys(weights) | {f"_orig_mod.{name}": weight for name, weight in weights.items()})
    assert ferry.convert("hf", to="gguf", lora="adapter") == expected


def test_a_tied_head_of_an_unknown_name_is_warned_of():
    write_adapter(write_folder(tie_word_embeddings=True, architectures=["WhisperForConditionalGeneration"]))
    edit_adapter({"base_model.model.model.embed_tokens.weight": np.ones((608, 64), "f4")})
    with pytest.warns(ferry.ConversionWarning, match="whatever is tied"):
        assert "lm_head.weight" not in merged()
