"""Merging adapters into a GGUF, and merging GGUF adapters. tests/peers has llama.cpp judge the same."""

import contextlib
import shutil
import warnings
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tensorferry as ferry
from judges.adapters import as_gguf_tensors, write_gguf, write_mlx, write_peft
from judges.arrays import assert_identical, gaussian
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
from judges.programs import convert, error_of, run

BASE, OUT, EXPECTED = Path("base.gguf"), Path("out.gguf"), Path("expected.gguf")
QUERY = "blk.1.attn_q.weight"
PAIR = {f"{QUERY}.lora_a": np.ones((2, 64), "f4"), f"{QUERY}.lora_b": np.ones((128, 2), "f4")}
EMBEDDING = {"token_embd.weight.lora_a": gaussian(608, 2), "token_embd.weight.lora_b": gaussian(64, 2)}
TOKENS = {"model.embed_tokens.token_adapter.trainable_tokens_delta": gaussian(2, 64)}


def merge(adapter="adapter", *options):
    assert run("convert", BASE, OUT, "--lora", adapter, "--quiet", *options).stderr == ""
    return OUT


@pytest.mark.parametrize("family", FAMILIES)
def test_a_gguf_takes_an_adapter_as_its_folder_does(family):
    write_adapter(write_folder(family))
    convert("hf", BASE)
    assert merge().read_bytes() == convert("hf", EXPECTED, "--lora", "adapter").read_bytes() != BASE.read_bytes()


def test_mlx_experts_and_trained_norms():
    convert(write_folder("mixtral"), BASE)
    module = "model.layers.0.block_sparse_moe.switch_mlp.up_proj"
    write_mlx({f"{module}.lora_a": gaussian(3, 4, 64), f"{module}.lora_b": gaussian(3, 96, 4)})
    assert merge().read_bytes() == convert("hf", EXPECTED, "--lora", "adapter").read_bytes()
    convert(write_folder("gemma3", Path("gemma"), dtype="f4"), BASE)
    write_mlx({"model.norm.weight": np.arange(64, dtype="f2")}, "full")
    assert np.array_equal(ferry.load(merge())["output_norm.weight"], np.arange(64) + 1)


@pytest.mark.parametrize("form", ["adapter", "adapter.gguf"])
def test_the_types_of_a_quantized_base(form):
    convert(write_folder(), BASE, "--quantize", "Q4_0", "--metadata", "my.key=kept")
    write_peft(
        {"model.layers.1.self_attn.q_proj.lora_A.weight": gaussian(2, 64)}
        | {"model.layers.1.self_attn.q_proj.lora_B.weight": gaussian(128, 2)}
    )
    pair = as_gguf_tensors(32)
    write_gguf(pair)
    assert "1 quantized tensor, which the output holds unquantized" in run("convert", BASE, OUT, "--lora", form).stderr
    before, after = read_tensors(BASE), read_tensors(OUT)
    assert (list(after), list(read_keys(OUT).items())) == (list(before), list(read_keys(BASE).items()))
    assert {name: kind for name, (kind, data) in after.items() if (kind, data) != before[name]} == {QUERY: "f32"}
    expected = ferry.load(BASE)[QUERY] + 4 * pair[f"{QUERY}.lora_b"].astype("f8") @ pair[f"{QUERY}.lora_a"]
    np.testing.assert_allclose(ferry.load(OUT)[QUERY], expected, 0, 1e-6 * abs(expected).max())

    convert(OUT, EXPECTED, "--quantize", "Q4_0")
    after = read_tensors(merge(form, "--quantize", "Q4_0"))
    assert after == read_tensors(EXPECTED)
    assert {name: kind for name, (kind, data) in after.items() if (kind, data) != before[name]} == {QUERY: "q4_0"}


def test_a_gguf_adapter_on_each_route():
    write_adapter(write_folder())
    adapter = write_gguf(as_gguf_tensors(32), adapter_lora_alpha=6.0)
    convert("hf", BASE)
    expected = convert("hf", EXPECTED, "--lora", "adapter").read_bytes()
    assert merge(adapter).read_bytes() == convert("hf", Path("direct.gguf"), "--lora", adapter).read_bytes() == expected
    assert_identical(*(weights_of(convert(BASE, f"{i}/", "--lora", one)) for i, one in enumerate([adapter, "adapter"])))
    assert "must be such a model" in error_of("convert", "hf", "out/", "--lora", adapter)
    assert "will not be overwritten" in error_of("convert", BASE, adapter, "--lora", adapter)


@pytest.mark.parametrize(("alpha", "scale"), [(None, 1), (0.0, 1), (-3.0, -1.5)])
@pytest.mark.parametrize("shared", [False, True])
def test_stacks_in_an_unknown_architecture(alpha, scale, shared):
    stack, a, b = gaussian(3, 8, 32), gaussian(1 if shared else 3, 2, 32), gaussian(3, 8, 2)
    keys = {"general_type": "model", "adapter_type": None, "adapter_lora_alpha": None, "novel.block_count": 1}
    write_gguf({"token_embd.weight": gaussian(4, 32), "blk.0.ffn_up_exps.weight": stack}, "novel", **keys).rename(BASE)
    tensors = {"blk.0.ffn_up_exps.weight.lora_a": a, "blk.0.ffn_up_exps.weight.lora_b": b}
    found = ferry.load(merge(write_gguf(tensors, "novel", adapter_lora_alpha=alpha)))["blk.0.ffn_up_exps.weight"]
    np.testing.assert_allclose(found, stack + scale * b @ a, 1e-5, 1e-6)
    write_peft(TOKENS, trainable_token_indices=[0, 1])
    assert "convert_lora_to_gguf.py" in error_of("convert", BASE, OUT, "--lora", "adapter")


def test_a_tied_head_keeps_the_old_embedding():
    convert(write_folder(tie_word_embeddings=True, dtype="f4"), BASE)
    old, merged = ferry.load(BASE), ferry.load(merge(write_gguf(EMBEDDING)))
    assert list(merged) == [*old, "output.weight"]
    assert np.array_equal(merged["output.weight"], old["token_embd.weight"])
    a, b = EMBEDDING.values()
    np.testing.assert_allclose(merged["token_embd.weight"], old["token_embd.weight"] + 4 * a @ b.T, 1e-5, 1e-6)
    write_peft({"model.embed_tokens.lora_embedding_A": a.T, "model.embed_tokens.lora_embedding_B": b})
    assert_identical(ferry.load(merge()), merged)


@pytest.mark.parametrize("form", ["adapter", "adapter.gguf"])
def test_an_architecture_that_cannot_untie_its_head(form):
    convert(write_folder("gemma2"), BASE)
    write_gguf(EMBEDDING, "gemma2")
    write_peft({"model.embed_tokens.weight": gaussian(608, 64)})
    assert "always uses the embedding as the head" in inexact_cause(BASE, OUT, "--lora", form)
    assert "output.weight" not in read_tensors(OUT)


@pytest.mark.parametrize("destination", ["out.gguf", "out/"])
def test_trained_tokens_reach_a_head_that_is_a_copy(destination):
    edit_weights({"lm_head.weight": weights_of(write_folder())["model.embed_tokens.weight"]})
    write_peft(TOKENS, trainable_token_indices=[5, 7])
    convert(convert("hf", BASE), destination, "--lora", "adapter")
    merged = ferry.load(convert(destination, EXPECTED))
    assert np.array_equal(merged["output.weight"], merged["token_embd.weight"])
    assert not np.array_equal(merged["output.weight"], ferry.load(BASE)["output.weight"])
    convert("hf", BASE, "--quantize", "Q4_0")
    assert "may have been tied" in inexact_cause(BASE, "other.gguf", "--lora", "adapter")


@pytest.mark.parametrize("family", ["llama", "gemma3"])
def test_the_tokenizers_keys_change_only_where_training_changed_them(family):
    write_adapter(write_folder(family, tie_word_embeddings=True))
    convert("hf", BASE, "--metadata", "tokenizer.ggml.add_sep_token=false")
    for file in Path("hf").glob("*token*"):
        shutil.copy(file, "adapter")
    assert list(read_keys(merge()).items()) == list(read_keys(BASE).items())
    Path("adapter/chat_template.jinja").write_text("new")
    assert read_keys(merge()) == read_keys(BASE) | {"tokenizer.chat_template": "new"}


def test_added_tokens():
    convert(write_folder(tie_word_embeddings=True), BASE)
    write_peft(TOKENS, trainable_token_indices=[608, 609])
    assert "no tokenizer for them" in inexact_cause(BASE, OUT, "--lora", "adapter")
    assert len(read_keys(OUT)["tokenizer.ggml.tokens"]) == 610
    tokenizer = read_json("hf/tokenizer.json")
    tokenizer["added_tokens"] += [{"id": 608, "content": "<a>"}, {"id": 609, "content": "<end>", "special": True}]
    edit_json("adapter/tokenizer.json", **tokenizer)
    edit_json("adapter/tokenizer_config.json", **read_json("hf/tokenizer_config.json") | {"eos_token": "<end>"})
    keys = read_keys(merge())
    assert (keys["tokenizer.ggml.eos_token_id"], keys["llama.vocab_size"]) == (609, 610)
    assert (
        keys["tokenizer.ggml.tokens"]
        == read_keys(convert("hf", EXPECTED, "--lora", "adapter"))["tokenizer.ggml.tokens"]
    )
    assert read_tensors(OUT) == read_tensors(EXPECTED)


def test_parts_of_an_adapter_that_a_gguf_has_no_place_for():
    convert(write_folder("gemma3"), BASE)
    tower = {f"model.vision_tower.layers.0.q_proj.lora_{x}.weight": gaussian(4, 4) for x in "AB"}
    write_peft(tower | {"model.language_model.norm.weight": gaussian(64)})
    assert "only the text model" in run("convert", BASE, OUT, "--lora", "adapter").stderr
    write_peft(tower)
    assert "vision_tower" in error_of("convert", BASE, OUT, "--lora", "adapter")
    write_peft({"score.weight": gaussian(2, 64)}, task_type="SEQ_CLS")
    assert "classifier" in error_of("convert", BASE, OUT, "--lora", "adapter")


def test_the_norms_in_a_gguf_adapter():
    convert(write_folder(), BASE)
    norm = np.arange(64, dtype="f4")
    assert np.array_equal(
        ferry.load(merge(write_gguf(PAIR | {"output_norm.weight": norm})))["output_norm.weight"], norm
    )
    assert "cannot replace" in error_of("convert", BASE, OUT, "--lora", write_gguf({"output_norm.weight": norm[1:]}))


@pytest.mark.parametrize("source", [BASE, "hf"])
@pytest.mark.parametrize("destination", [OUT, "out/"])
def test_a_head_with_more_rows_than_the_embedding(source, destination):
    convert(write_folder(), BASE)
    write_peft({"lm_head.weight": gaussian(610, 64)})
    assert "the head with [610, 64]" in error_of("convert", source, destination, "--lora", "adapter")


@pytest.mark.parametrize("module", ["ffn_gate_inp", "ffn_down_exps"])
def test_gemma_4_trains_the_scales_of_its_router_and_experts(module):
    name, weight, a, b = f"blk.0.{module}.weight", gaussian(6, 64), gaussian(2, 64), gaussian(6, 2)
    write_gguf({name: weight, f"blk.0.{module}.scale": gaussian(6)}, "gemma4", general_type="model").rename(BASE)
    merged = ferry.load(merge(write_gguf({f"{name}.lora_a": a, f"{name}.lora_b": b}, "gemma4")))
    np.testing.assert_allclose(merged[name], weight + 4 * b @ a, 1e-5, 1e-6)


def test_a_weight_with_a_separate_scale():
    tensors = {QUERY: gaussian(128, 64), "blk.1.attn_q.scale": gaussian(1)}
    write_gguf(tensors, general_type="model").rename(BASE)
    assert "would scale the adapter's update" in inexact_cause(BASE, OUT, "--lora", write_gguf(PAIR))


def test_a_split_base():
    write_adapter(write_folder())
    expected = read_tensors(convert("hf", EXPECTED, "--lora", "adapter"))
    convert("hf", BASE, "--max-shard-size", "200KB")
    assert read_tensors(convert(min(Path().glob("base-*.gguf")), OUT, "--lora", "adapter")) == expected


@pytest.mark.parametrize(
    ("tensors", "keys", "cause"),
    [
        (PAIR, {"architecture": "qwen2"}, '"qwen2", and the model has "llama"'),
        (PAIR, {"general_type": "model"}, "is no adapter"),
        (PAIR, {"adapter_type": "control"}, "adapter.type"),
        (PAIR, {"adapter_lora_alpha": float("nan")}, "adapter.lora.alpha"),
        (PAIR, {"adapter_lora_alpha": "8"}, "adapter.lora.alpha"),
        (PAIR, {"adapter.alora.invocation_tokens": [1, 2]}, "aLoRA"),
        ({}, {}, "no lora_a"),
        ({f"{QUERY}.lora_a": PAIR[f"{QUERY}.lora_a"]}, {}, "lacks lora_a or lora_b"),
        (PAIR | {f"{QUERY}.lora_a": np.ones((64, 2), "f4")}, {}, "[64, 2] and [128, 2] do not fit"),
        (PAIR | {f"{QUERY}.lora_b": np.ones((128, 2), "i4")}, {}, "do not fit"),
        (PAIR | {QUERY: np.ones((128, 64), "f4")}, {}, "neither a lora_a nor a lora_b"),
        ({name.replace("1", "7"): values for name, values in PAIR.items()}, {}, 'lacks: "blk.7.attn_q.weight'),
    ],
)
def test_a_gguf_adapter_that_cannot_be_merged(tensors, keys, cause):
    convert(write_folder(), BASE)
    assert cause in error_of("convert", BASE, OUT, "--lora", write_gguf(tensors, **keys))
    assert not OUT.exists()


def test_the_factors_may_have_any_shape():
    convert(write_folder("mixtral"), BASE)
    names = st.sampled_from(["token_embd", "blk.0.ffn_up_exps", "blk.0.attn_k", "output_norm"])
    shapes = st.lists(st.sampled_from([1, 3, 64, 96]), min_size=1, max_size=3)

    @given(names, shapes, shapes)
    def check(name, a, b):
        adapter = write_gguf({f"{name}.weight.lora_a": np.ones(a, "f2"), f"{name}.weight.lora_b": np.ones(b, "f2")})
        with contextlib.suppress(ferry.FormatError), warnings.catch_warnings():
            warnings.simplefilter("ignore", ferry.ConversionWarning)
            assert len(ferry.convert(BASE, to="gguf", lora=adapter)) == BASE.stat().st_size

    check()
