"""Merging adapters, against NumPy. tests/peers has PEFT judge the same."""

import contextlib
import re
import shutil
import warnings
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from ml_dtypes import bfloat16

import tensorferry as ferry
from judges import checkpoints
from judges.adapters import write_mlx, write_peft
from judges.arrays import assert_identical, gaussian
from judges.folders import edit_json, edit_weights, inexact_cause, read_json, weights_of, write_adapter, write_folder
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
    shutil.rmtree("merged", ignore_errors=True)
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
        ({}, {B.replace("weight", "bias"): np.ones(128, "f4")}, "lora_bias"),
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
    assert "--parts" in error_of("convert", "hf", "out/", "--lora", "adapter", "--parts", status=2)
    with pytest.raises(ValueError, match="lora is empty"):
        ferry.convert("hf", "out.gguf", lora="")
    for file in Path("adapter").iterdir():
        file.rename(Path("hf") / file.name)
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


def test_a_tied_head_of_another_name_is_untied():
    write_adapter(write_folder(tie_word_embeddings=True, architectures=["WhisperForConditionalGeneration"]))
    edit_adapter({"base_model.model.model.embed_tokens.weight": np.ones((608, 64), "f4")})
    assert np.array_equal(merged()["proj_out.weight"], weights_of()["model.embed_tokens.weight"])


@pytest.mark.parametrize("config", [{"architectures": ["BertForMaskedLM"]}, {"is_encoder_decoder": True}])
def test_weights_that_cannot_be_untied(config):
    write_adapter(write_folder(tie_word_embeddings=True, **config))
    edit_adapter({"base_model.model.model.embed_tokens.weight": np.ones((608, 64), "f4")})
    with pytest.raises(ferry.InexactError, match="cannot untie"):
        merged()
    with pytest.warns(ferry.ConversionWarning, match="cannot untie"):
        assert "lm_head.weight" not in merged(allow_inexact=True)


def rename_all(path, old, new):
    write_arrays(path, {re.sub(old, new, name): values for name, values in read_arrays(path).items()})


@pytest.mark.parametrize("in_base", ["model.", "", "transformer.", "language_model.model.", "module._orig_mod.model."])
@pytest.mark.parametrize(
    ("old", "new"),
    [
        (r"^base_model\.model\.", ""),
        (r"\.model\.layers", ".layers"),
        (r"\.model\.layers", ".model.language_model.layers"),
        ("^", "module.base_model.model."),
        (r"\.model\.layers", "._orig_mod.model.layers"),
        (r"\.(self_attn|mlp)", r"._checkpoint_wrapped_module.\1"),
        (r"\.weight$", ".default.weight"),
        (r"\.weight$", ".french.weight"),
    ],
)
def test_prefixes_and_wrappers(in_base, old, new):
    write_adapter(write_folder())
    expected = weights_of(convert("hf", "expected/", "--lora", "adapter"))
    rename_all(ADAPTER, old, new)
    rename_all(Path("hf/model.safetensors"), r"^model\.", in_base)
    assert_identical(merged(), {re.sub(r"^model\.", in_base, name): values for name, values in expected.items()})


def test_names_that_could_mean_two_things():
    write_adapter(write_folder())
    edit_adapter({A.replace(".weight", f".{name}.weight"): np.ones((3, 64), "f4") for name in ("french", "german")})
    assert "several adapters" in error_of("convert", "hf", "out/", "--lora", "adapter")
    edit_adapter({A.replace(".weight", f".{name}.weight"): None for name in ("french", "german")})
    rename_all(ADAPTER, r"\.model\.layers", ".layers")
    edit_weights({f"language_model.{MODULE}.weight": np.ones((128, 64), "f4")})
    assert "may be the model's" in error_of("convert", "hf", "out/", "--lora", "adapter")


def write_vocabulary(folder, added, **settings):
    tokens = [{"id": number, "content": text} for text, number in added.items()]
    edit_json(f"{folder}/tokenizer.json", added_tokens=tokens, model={"vocab": {"<s>": 1, "</s>": 2, "stop": 77}})
    edit_json(f"{folder}/tokenizer_config.json", **{"bos_token": "<s>", "eos_token": "</s>"} | settings)


def token_ids(name):
    config = read_json(f"merged/{name}.json")
    return [config.get("text_config", config).get(f"{role}_token_id") for role in ("bos", "eos", "pad")]


@pytest.mark.parametrize(
    ("tokens", "config", "generation"),
    [
        ({}, [1, 2, None], [1, [2, 3], None]),
        ({"eos_token": "<end>"}, [1, 600, None], [1, [600, 2, 3], None]),
        ({"eos_token": {"content": "stop"}, "pad_token": "</s>"}, [1, 77, 2], [1, [77, 2, 3], 2]),
        ({"bos_token": "<end>"}, [600, 2, None], [600, [2, 3], None]),
    ],
)
@pytest.mark.parametrize("nested", [False, True])
def test_the_configs_follow_the_adapters_tokenizer(tokens, config, generation, nested):
    ids = {"bos_token_id": 1, "eos_token_id": 2}
    write_adapter(write_folder(tokenizer="none", **({"text_config": ids} if nested else ids)))
    edit_json("hf/generation_config.json", bos_token_id=1, eos_token_id=[2, 3], temperature=0.6)
    write_vocabulary("hf", {})
    edit_json("hf/special_tokens_map.json", eos_token="</s>")
    write_vocabulary("adapter", {"<end>": 600}, **tokens)
    merged()
    assert (token_ids("config"), token_ids("generation_config")) == (config, generation)
    assert read_json("merged/generation_config.json")["temperature"] == 0.6
    assert not Path("merged/special_tokens_map.json").exists()


def test_an_eos_token_that_the_model_has_no_row_for():
    write_adapter(write_folder(tokenizer="none"))
    write_vocabulary("hf", {})
    write_vocabulary("adapter", {"<end>": 608}, eos_token="<end>")
    assert "<end>" in error_of("convert", "hf", "merged/", "--lora", "adapter")


def test_a_template_in_the_adapters_settings_is_not_hidden_by_the_bases_file():
    write_adapter(write_folder())
    Path("hf/chat_template.jinja").write_text("old")
    edit_json("adapter/tokenizer_config.json", **read_json("hf/tokenizer_config.json") | {"chat_template": "new"})
    merged()
    assert not Path("merged/chat_template.jinja").exists()
    assert read_json("merged/tokenizer_config.json")["chat_template"] == "new"


def test_an_adapter_in_the_models_own_folder_does_not_reach_the_merged_one():
    write_adapter(write_folder())
    expected = weights_of(convert("hf", "expected/", "--lora", "adapter"))
    names = sorted(path.name for path in Path("hf").iterdir())
    shutil.copytree("adapter", "hf", dirs_exist_ok=True)
    ferry.convert("hf", "merged/", lora="hf")
    assert sorted(path.name for path in Path("merged").iterdir()) == names
    assert_identical(weights_of("merged"), expected)


def test_a_classifier_takes_its_labels_from_a_config_beside_the_adapter():
    write_adapter(write_folder(), task_type="SEQ_CLS")
    edit_adapter({"base_model.model.score.modules_to_save.default.weight": np.ones((2, 64), "f4")})
    edit_json("adapter/config.json", id2label={"0": "ham", "1": "spam"})
    weights, config = merged(), read_json("merged/config.json")
    assert (weights["score.weight"].dtype, "lm_head.weight" in weights) == (bfloat16, False)
    assert (config["architectures"], config["label2id"]) == (["LlamaForSequenceClassification"], {"ham": 0, "spam": 1})


def test_an_adapter_on_awq_sees_the_divided_input():
    write_adapter(write_folder())
    module, layer, divisors = "model.layers.1.mlp.down_proj", checkpoints.awq(64, 96, 32), checkpoints.scales_of(96) + 1
    edit_weights({f"{module}.weight": None, "model.layers.1.mlp.act.scales": divisors} | layer.tensors(module))
    a, b = (read_arrays(ADAPTER)[f"base_model.model.{module}.lora_{part}.weight"] for part in "AB")
    np.testing.assert_allclose(merged()[f"{module}.weight"], (layer.decode() + 2 * b @ a) / divisors, 0, 1e-6)


@pytest.mark.parametrize("kind", ["lora", "dora"])
@pytest.mark.parametrize("module", ["model.layers.1.mlp.up_proj", "model.embed_tokens"])
def test_an_mlx_adapter(module, kind):
    weight = weights_of(write_folder(dtype="f4", tie_word_embeddings=True))[f"{module}.weight"]
    is_linear = module.endswith("proj")
    inputs, outputs = weight.shape[::-1] if is_linear else weight.shape
    parts = {"lora_a": gaussian(inputs, 4), "lora_b": gaussian(4, outputs)}
    product = 20 * parts["lora_a"].astype("f8") @ parts["lora_b"]
    expected = weight + (product.T if is_linear else product)
    if kind == "dora":
        parts["m"] = checkpoints.scales_of(len(weight))
        expected *= (parts["m"] / np.linalg.norm(expected, axis=1))[:, None]
    write_mlx({f"{module}.{name}": part for name, part in parts.items()}, kind)
    weights = merged()
    np.testing.assert_allclose(weights[f"{module}.weight"], expected, 0, 1e-6 * abs(expected).max())
    assert "lm_head.weight" not in weights


@pytest.mark.parametrize("saved_by_mlx", [False, True])
def test_a_full_mlx_fine_tune_has_its_own_convolutions_and_norms(saved_by_mlx):
    convolution, norm = "model.layers.0.linear_attn.conv1d.weight", "model.layers.0.input_layernorm.weight"
    trained = {convolution: gaussian(8, 4, 1), norm: np.arange(64, dtype="f4")}
    write_folder(dtype="f4", model_type="qwen3_next")
    edit_weights({convolution: np.ones((8, 4, 1) if saved_by_mlx else (8, 1, 4), "f4")})
    write_mlx(trained, "full")
    expected = (
        trained if saved_by_mlx else {convolution: trained[convolution].reshape(8, 1, 4), norm: trained[norm] - 1}
    )
    assert_identical({name: values for name, values in merged().items() if name in trained}, expected)


def test_an_mlx_adapter_on_an_mlx_quantized_base():
    layer, a, b = checkpoints.mlx_affine(128, 64), gaussian(64, 4), gaussian(4, 128)
    write_folder(quantization=layer.config)
    edit_weights(layer.tensors(MODULE))
    write_mlx({f"{MODULE}.lora_a": a, f"{MODULE}.lora_b": b})
    np.testing.assert_allclose(merged()[f"{MODULE}.weight"], layer.decode() + 20 * (a @ b).T, 1e-5, 1e-4)
    assert "quantization" not in read_json("merged/config.json")


def write_tokens(indices, modules=("model.embed_tokens",), **tensors):
    rows = gaussian(len(indices), 64)
    tensors |= {f"{module}.trainable_tokens_delta": rows for module in modules}
    write_peft(tensors, peft_type="TRAINABLE_TOKENS", token_indices=indices, lora_alpha=None)
    return rows


@pytest.mark.parametrize("tied", [False, True])
def test_trainable_tokens(tied):
    expected = weights_of(write_folder(dtype="f4", tie_word_embeddings=tied))
    embedding = expected["model.embed_tokens.weight"] = expected["model.embed_tokens.weight"].copy()
    embedding[[9, 4]] = write_tokens([9, 4], ["model.embed_tokens", *(["lm_head"] if tied else [])])
    assert_identical(merged(), expected)
    assert read_json("merged/config.json")["tie_word_embeddings"] is tied


def test_trained_tokens_beyond_an_embedding_that_was_not_saved():
    old = weights_of(write_folder(dtype="f4", tokenizer="none"))
    rows = write_tokens([609, 608], ["model.embed_tokens", "lm_head"])
    for name in "model.embed_tokens.weight", "lm_head.weight":
        assert np.array_equal(merged()[name], np.concatenate([old[name], rows[::-1]]))
    assert read_json("merged/config.json")["vocab_size"] == 610

    write_tokens([609, 608])
    assert '2 random rows to "lm_head.weight"' in inexact_cause("hf", "out/", "--lora", "adapter")
    np.testing.assert_allclose(weights_of("out")["lm_head.weight"][609], old["lm_head.weight"].mean(0), 0, 1e-7)


def test_an_untied_head_shrinks_with_the_embedding():
    old = weights_of(write_folder(dtype="f4", tokenizer="none"))
    write_tokens([5], **{"model.embed_tokens.base_layer.weight": old["model.embed_tokens.weight"][:600]})
    assert np.array_equal(merged()["lm_head.weight"], old["lm_head.weight"][:600])


@pytest.mark.parametrize(
    ("indices", "cause"),
    [([1 << 60, 1], "trains the token"), ([1], "do not fit"), ([-1, 1], "token_indices"), (None, "token_indices")],
)
def test_trainable_tokens_that_do_not_fit(indices, cause):
    write_folder()
    write_tokens([1, 2])
    edit_json("adapter/adapter_config.json", token_indices=indices)
    assert cause in error_of("convert", "hf", "out/", "--lora", "adapter")


@pytest.mark.parametrize(
    ("settings", "names"),
    [
        ({}, "layers.1.self_attn.q_proj.{lora_A.weight,lora_B.weight,lora_B.bias,lora_magnitude_vector}"),
        ({}, "embed_tokens.{lora_embedding_A,lora_embedding_B,lora_magnitude_vector,weight}"),
        ({"trainable_token_indices": [1, 2, 3]}, "embed_tokens.{token_adapter.trainable_tokens_delta,weight}"),
        ({}, "layers.0.mlp.experts.{lora_A.weight,lora_B.weight}"),
        ({"peft_type": "TRAINABLE_TOKENS", "token_indices": [608]}, "embed_tokens.{trainable_tokens_delta,weight}"),
        ({}, "layers.0.mlp.experts.{gate_up_proj,down_proj,base_layer.lora_A.weight,base_layer.lora_B.weight}"),
        ({"task_type": "SEQ_CLS"}, "score.{weight,bias,lora_A.weight,lora_B.weight}"),
        ({"lora_parameters": {"scale": 2}}, "layers.0.block_sparse_moe.switch_mlp.up_proj.{lora_a,lora_b,m}"),
    ],
)
def test_any_tensor_may_have_any_shape(settings, names):
    write_adapter(write_folder("mixtral"), **settings)
    start, endings = names.rstrip("}").split("{")
    shapes = st.lists(st.sampled_from([0, 1, 3, 64, 96]), max_size=3)

    @given(st.dictionaries(st.sampled_from(endings.split(",")), shapes, min_size=1))
    def check(tensors):
        write_arrays(ADAPTER, {f"model.{start}{name}": np.ones(shape, "f2") for name, shape in tensors.items()})
        with contextlib.suppress(ferry.FormatError, ferry.UnsupportedError), warnings.catch_warnings():
            warnings.simplefilter("ignore", ferry.ConversionWarning)
            assert ferry.convert("hf", to="safetensors", lora="adapter")

    check()


def test_new_rows_of_the_embedding_need_their_tokens():
    write_adapter(write_folder(tie_word_embeddings=True))
    larger = np.ones((609, 64), bfloat16)
    edit_adapter({f"base_model.model.{name}.weight": larger for name in ("model.embed_tokens", "lm_head")})
    for destination in "out/", "out.gguf":
        assert "no tokenizer for them" in inexact_cause("hf", destination, "--lora", "adapter")
    assert "no tokenizer" not in run("convert", "hf", "out.safetensors", "--lora", "adapter").stderr
    # Gemma 3 1B's own tokenizer has a token beyond the embedding, too.
    added = [*read_json("hf/tokenizer.json")["added_tokens"], {"id": 608, "content": "<image>"}]
    edit_json("hf/tokenizer.json", added_tokens=added)
    assert (
        ferry.open(ferry.convert("hf", to="gguf", lora="adapter")).metadata["tokenizer.ggml.tokens"][608] == "<image>"
    )


def test_copy_keeps_the_dtype_of_merged_weights():
    write_adapter(write_folder())
    copied = convert("hf", Path("copied.gguf"), "--lora", "adapter", "--quantize", "COPY")
    assert read_tensors(copied) == read_tensors(convert("hf", Path("plain.gguf"), "--lora", "adapter"))
