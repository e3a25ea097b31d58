"""Whole models: each fault is named, and nothing is written."""

import contextlib
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tensorferry as ferry
from judges.folders import edit_json, edit_weights, read_json, weights_of, write_adapter, write_folder
from judges.models import write_model
from judges.programs import convert, error_of, run

OUT = Path("model.gguf")
UP = "model.layers.1.mlp.up_proj.weight"


def refusal(*options, source="hf", destination=OUT, status=1):
    before = set(Path().iterdir())
    message = error_of("convert", source, destination, *options, status=status)
    assert set(Path().iterdir()) == before
    return message


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"architectures": ["Gemma9\x1bForCausalLM"]}, ["Gemma9", "nearest", "Gemma2ForCausalLM", "Gemma3ForCausalLM"]),
        ({"architectures": None, "model_type": "mixtrel"}, ["mixtrel", 'are "mixtral"']),
        ({"architectures": ["LlamaForSequenceClassification"]}, ["SequenceClassification"]),
        ({"intermediate_size": 128}, ["model.layers.0.mlp.gate_proj.weight", "[96, 64]", "[128, 64]"]),
        ({"num_key_value_heads": 4}, ["k_proj", "[64, 64]", "[128, 64]"]),
        ({"vocab_size": 600}, ["embed_tokens", "[608, 64]"]),
        ({"num_hidden_layers": 1}, ["unexpected", "model.layers.1."]),
        ({"num_hidden_layers": 4096}, ["missing", "model.layers.2."]),
        ({"num_hidden_layers": 2**31 - 1}, ["num_hidden_layers", "at most 4096"]),
        ({"attention_bias": True}, ["missing", "q_proj.bias"]),
        ({"vocab_size": 2**31 - 1}, ["--max-tensors"]),
        ({"num_attention_heads": 0}, ["num_attention_heads", "above 0"]),
        ({"num_key_value_heads": 3}, ["no multiple"]),
        ({"head_dim": 31}, ["even"]),
        ({"hidden_size": 64.5}, ["hidden_size", "whole number"]),
        ({"rms_norm_eps": float("nan")}, ["rms_norm_eps", "finite"]),
        ({"rope_theta": -1}, ["rope_theta"]),
        ({"rope_scaling": "linear"}, ["rope_scaling", "an object"]),
        ({"rope_scaling": {"type": "linear"}}, ["factor", "missing"]),
        ({"eos_token_id": "end"}, ["eos_token_id"]),
    ],
)
def test_a_config_that_does_not_fit(changes, words):
    write_folder()
    edit_json(**changes)
    message = refusal()
    assert all(word in message for word in words), message
    assert "\x1b" not in message


@pytest.mark.parametrize(
    ("source", "destination", "options", "missing"),
    [
        ("hf", "out/", ["--exclude", "*.layers.1.*"], "model.layers.1."),
        ("hf", "out/", ["--rename", "mlp=ffn"], "mlp"),
        ("hf", "out/", ["--exclude", "model.norm.*"], "model.norm.weight"),
        ("hf", "out/", ["--rename", "model.=foo."], "model.embed_tokens.weight"),
        ("unknown", "out/", ["--exclude", UP], UP),
        ("unknown", "out/", ["--exclude", "*.mlp.*"], "mlp"),
        ("in.gguf", "out.gguf", ["--exclude", "blk.1.*"], "blk.1."),
        ("in.gguf", "out.gguf", ["--rename", "ffn_up=up"], "ffn_up"),
    ],
)
def test_a_copied_model_must_keep_the_tensors_that_it_needs(source, destination, options, missing):
    write_folder()
    convert("hf", Path("in.gguf"))
    if source == "unknown":
        edit_json(architectures=["PhiForCausalLM"], model_type="phi")
        source = "hf"
    message = refusal(*options, source=source, destination=destination)
    assert "would not load" in message
    assert missing in message
    assert "would not load" in run("convert", source, destination, *options, "--allow-inexact").stderr
    assert "would not load" not in run("convert", source, "raw-" + destination, *options, "--raw").stderr


@pytest.mark.parametrize("destination", ["out.gguf", "out/"])
def test_a_gguf_must_keep_a_head_that_differs_from_its_embedding(destination):
    write_folder()
    convert("hf", Path("in.gguf"))
    assert "embedding as its head" in refusal("--exclude", "output.weight", source="in.gguf", destination=destination)


@pytest.mark.parametrize("count", [1, 3])
def test_the_block_count_of_an_unknown_family_must_fit_its_layers(count):
    blocks = {f"blk.{i}.ffn_up.weight": np.ones((2, 2), np.float32) for i in range(2)}
    ferry.save("in.gguf", blocks, metadata={"general.architecture": "novel", "novel.block_count": np.uint32(2)})
    edit = "--metadata", f"novel.block_count={count}"
    assert "and hold 2" in refusal(*edit, source="in.gguf", destination="out.gguf")
    run("convert", "in.gguf", "out.gguf", "--metadata", "novel.block_count=1", "--exclude", "blk.1.*")


def test_a_copied_checkpoint_may_keep_the_scales_of_its_cache():
    write_folder()
    convert("hf", "fp8/", "--quantize", "fp8")
    scale = "model.layers.0.self_attn.k_scale"
    extra = {scale: np.ones(1, np.float32), "model.rotary_emb.inv_freq": np.ones(4, np.float32)}
    ferry.save(Path("fp8/model.safetensors"), ferry.load("fp8", parts=True) | extra)
    convert("fp8", "out/", "--exclude", "*.inv_freq")
    assert scale in ferry.open("out", parts=True)


def test_a_copied_model_may_lose_what_it_does_not_need():
    write_folder()
    convert("hf", Path("in.gguf"))
    run("convert", "in.gguf", "pruned.gguf", "--exclude", "blk.1.*", "--metadata", "llama.block_count=1")
    run("convert", "in.gguf", "extract.gguf", "--include", "blk.0.*")
    run("convert", "hf", "extract.safetensors", "--exclude", "*.layers.1.*")
    run("convert", "hf", "bare/", "--include", "model.*", "--rename", "model.=")
    assert "layers.1.mlp.up_proj.weight" in ferry.open("bare")


def test_a_config_that_changes_after_opening_is_read_again():
    write_folder()
    model = ferry.open("hf")
    ferry.convert(model, OUT, dry_run=True)
    edit_json(num_hidden_layers=3)
    with pytest.raises(ferry.FormatError, match="missing"):
        ferry.convert(model, OUT, dry_run=True)


def test_tensors_that_do_not_fit():
    write_folder()
    weight = weights_of()[UP]
    edit_weights({UP: None, "score.weight": weight})
    assert f'missing: "{UP}"; unexpected: "score.weight"' in refusal()
    run("convert", "hf", "renamed.gguf", "--rename", f"score.weight={UP}")
    edit_weights({UP: weight})
    assert "--exclude" in refusal()
    run("convert", "hf", "excluded.gguf", "--exclude", "score.*")
    edit_weights({UP: weight.astype("i4"), "score.weight": None})
    assert "needs floats" in refusal()
    edit_weights({UP: weight, "lm_head.weight": None})
    assert "tie_word_embeddings" in refusal()


def test_a_head_that_the_target_has_no_place_for():
    write_folder("gemma2")
    edit_weights({"lm_head.weight": np.ones((608, 64), "f4")})
    assert '--exclude "lm_head.weight"' in refusal()
    assert "differs from the embedding" in refusal(
        source=write_folder("gemma3", Path("3"), tie_word_embeddings=False), destination="a.sbs"
    )


def test_only_gemma_goes_to_sbs():
    message = refusal(source=write_folder(), destination="model.sbs")
    assert all(word in message for word in ("LlamaForCausalLM", "Gemma2ForCausalLM", "Gemma3ForCausalLM"))


def test_a_nan_is_not_quantized():
    write_folder()
    edit_weights({"model.norm.weight": np.full(64, np.nan, "f4")})
    assert "NaN" in refusal("--quantize", "Q8_0")


def test_wrong_options():
    write_folder()
    assert "--max-shard-size" in refusal("--keep-split", status=2)
    assert "part of the source" in refusal("--to", "gguf", destination="hf/tokenizer.json")


@pytest.mark.parametrize("name", ["tokenizer.model", "tokenizer.json", "tokenizer_config.json", "config.json"])
@pytest.mark.parametrize("share", [0, 0.3, 0.98])
def test_a_file_that_is_cut_short(name, share):
    path = write_folder(tokenizer="llama.model" if name == "tokenizer.model" else "") / name
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    assert name in refusal()


@pytest.mark.parametrize(
    ("model", "word"),
    [
        ({"type": "WordPiece"}, "WordPiece"),
        ({"vocab": {"a": 0, "b": 0}}, "both have the id 0"),
        ({"vocab": {"a": 0, "b": 4_000_000_000}}, "only 608 rows"),
        ({"vocab": {"a": "0"}}, "whole number"),
        ({"vocab": {}}, "empty"),
        ({"merges": ["abc"]}, "merge 0"),
        ({"merges": [["a", "b"], ["a", "b", "c"]]}, "merge 1"),
    ],
)
def test_a_damaged_vocabulary(model, word):
    write_folder()
    edit_json("hf/tokenizer.json", model=read_json("hf/tokenizer.json")["model"] | model)
    assert word in refusal()


@pytest.mark.parametrize(
    ("edit", "word"),
    [
        ("llama.block_count=3", "blk.2.attn_norm.weight"),
        ("llama.attention.head_count=0", "head_count"),
        ("llama.attention.head_count_kv=4", "blk.0.attn_k.weight"),
        ("llama.expert_count:u32=4000000000", "llama.expert_count"),
        ("llama.expert_count:u32=4", "expert_used_count"),
        ("llama.rope.freq_base=nan", "freq_base"),
        ("llama.rope.scaling.type=longrope", "longrope"),
        ("tokenizer.ggml.model=rwkv", "rwkv"),
        ('tokenizer.ggml.tokens=["a"]', "608 rows"),
        ("tokenizer.tensorferry.pipeline=[", "pipeline"),
        ('tokenizer.tensorferry.pipeline={"outline": "llama-bpe", "token_flags": [[600, 9, 1]]}', "token_flags"),
    ],
)
def test_a_gguf_that_does_not_fit(edit, word):
    source = convert(convert(write_folder(), OUT), Path("edited.gguf"), "--raw", "--metadata", edit, "--allow-inexact")
    assert word in refusal(source=source, destination="back/")


def test_an_unknown_architecture_gets_the_nearest_names_and_no_advice_to_use_raw():
    message = refusal(source=write_model(OUT, "gemma1"), destination="back/")
    assert all(word in message for word in ("gemma1", '"gemma2", "gemma3"'))
    edit_json(write_folder() / "config.json", architectures=["LlamaForDreaming"])
    assert "--raw" not in message + refusal(destination="other.gguf")


def test_a_tokenizer_that_git_has_not_fetched():
    (write_folder() / "tokenizer.json").write_text("version https://git-lfs.github.com/spec/v1\n")
    assert "git lfs pull" in refusal()


def test_a_config_of_very_many_keys():
    edit_json(write_folder() / "config.json", **{f"key {i}": i for i in range(300_000)})
    assert ferry.convert("hf", OUT).format == "gguf"


JUNK = st.sampled_from(
    [None, True, -1, 0, 1, 3, 2**31, 1e30, 0.5, "", "x", [], [None], [[]], {}, {"a": {}}, {"content": 1}]
)


def places_in(value, path=()):
    yield path
    if isinstance(value, dict | list):
        for key in list(value if isinstance(value, dict) else range(len(value)))[:24]:
            yield from places_in(value[key], (*path, key))


@pytest.mark.filterwarnings("ignore::tensorferry.ConversionWarning")
@pytest.mark.parametrize(("family", "tokenizer"), [("mixtral", "llama-bpe"), ("gemma3", "gemma.json")])
def test_any_value_in_any_place_is_taken_or_refused(family, tokenizer):
    write_folder(family, tokenizer=tokenizer, rope_scaling={"rope_type": "yarn", "factor": 2}, eos_token_id=[1, 2])
    write_adapter(alpha_pattern={"q_proj": 2})
    texts = {path: path.read_text() for path in Path().glob("*/*.json")}
    places = [(path, place) for path in sorted(texts) for place in places_in(read_json(path)) if place]
    outcomes = Counter()

    @settings(max_examples=300)
    @given(st.sampled_from(places), JUNK)
    def check(target, junk):
        path, place = target
        contents = inner = read_json(path)
        for key in place[:-1]:
            inner = inner[key]
        inner[place[-1]] = junk
        edit_json(path, **contents)
        try:
            with contextlib.suppress(ferry.Error):
                ferry.convert("hf", to="sbs", dry_run=True)
            data = ferry.convert("hf", to="gguf", lora="adapter")
        except ferry.Error:
            outcomes["refused"] += 1
            return
        finally:
            path.write_text(texts[path])
        assert len(ferry.open(data).metadata["tokenizer.ggml.tokens"]) == 608
        outcomes["gguf"] += 1

    check()
    assert min(outcomes["gguf"], outcomes["refused"]) >= 30, outcomes
