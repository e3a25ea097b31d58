"""Whole models: Gemma to gemma.cpp's files."""

from pathlib import Path

import numpy as np
import pytest
import sentencepiece

import tensorferry as ferry
from judges import sbs_files
from judges.folders import edit_json, inexact_cause, weights_of, write_folder
from judges.programs import CORPUS
from judges.vocabularies import TEXTS, token_ids

OUT = Path("model.sbs")
pytestmark = pytest.mark.filterwarnings("error::tensorferry.ConversionWarning")


@pytest.mark.skipif(not (CORPUS / "sbs").exists(), reason="there is no corpus")
@pytest.mark.parametrize(("model", "codec"), [("tiny_gemma2", "bf16"), ("tiny_gemma3", "sfp"), ("tiny_gemma3", "i8")])
def test_the_files_are_those_of_gemma_cpps_writer(model, codec):
    folder = CORPUS / "sbs" / model
    ours = ferry.convert(folder, to="sbs", quantize=None if codec == "bf16" else codec)
    theirs = (folder / f"{codec}.sbs").read_bytes()
    assert sbs_files.read(ours)[0] == sbs_files.read(theirs)[0]
    others = {"toc": b"", "config": b""}
    assert sbs_files.blobs_of(ours) | others == sbs_files.blobs_of(theirs) | others
    config = dict(ferry.open(ours).metadata)
    differing = {key for key, value in ferry.open(theirs).metadata.items() if not np.array_equal(config[key], value)}
    assert differing <= {"sbs.display_name", "sbs.secondary_eos_id", "sbs.use_global_timescale"}


def test_keys_and_values_alternate():
    ferry.convert(write_folder("gemma3"), OUT)
    values, weights = sbs_files.read(OUT.read_bytes())[1], weights_of()
    heads = [weights[f"model.layers.5.self_attn.{x}_proj.weight"].reshape(2, 32, 64) for x in "kv"]
    assert np.array_equal(values["qkv2_w_5"].ravel(), np.stack(heads, axis=1).ravel())
    assert np.array_equal(values["key_norm_5"].ravel(), weights["model.layers.5.self_attn.k_norm.weight"])
    config = ferry.open(OUT).metadata
    assert list(config["sbs.attention_window_sizes"]) == [16] * 5 + [512]
    assert [config[f"sbs.{key}"] for key in ("model", "wrapping", "eos_id", "secondary_eos_id")] == [15, 0, 1, 5]


def test_a_window_as_long_as_the_context_stays_local():
    ferry.convert(write_folder("gemma3", sliding_window=512, query_pre_attn_scalar=16), OUT)
    config = ferry.open(OUT).metadata
    assert (list(config["sbs.attention_window_sizes"][4:]), config["sbs.query_scale"]) == ([511, 512], 1)


@pytest.mark.parametrize(("codec", "encoding"), [("sfp", "sfp"), ("nuq", "nuq"), ("i8", "sbs_i8")])
def test_the_embedding_and_the_norms_are_not_quantized(codec, encoding):
    report = ferry.convert(write_folder("gemma2"), OUT, quantize=codec)
    assert all(t.encoding == (encoding if t.name[:-2].endswith("_w") else "bf16") for t in report.tensors)
    assert ferry.convert("hf", OUT, quantize=codec, pure=True).tensors[0].encoding == encoding


def test_a_tokenizer_is_made_of_json():
    ferry.convert(write_folder("gemma3", tokenizer="gemma.json"), OUT)
    pieces = sentencepiece.SentencePieceProcessor(model_proto=sbs_files.blobs_of(OUT.read_bytes())["tokenizer"])
    texts = [*TEXTS, "<start_of_turn>user\nhello<end_of_turn>\n"]
    assert (pieces.encode(texts, add_bos=True), len(pieces)) == (token_ids(Path("hf"), texts), 608)


@pytest.mark.parametrize(
    ("changes", "word"),
    [
        ({"rope_scaling": {"rope_type": "linear", "factor": 8}}, "RoPE scaling"),
        ({"rope_theta": 5e5}, "rope_theta"),
        ({"rope_local_base_freq": 5e3}, "rope_local_base_freq"),
        ({"rms_norm_eps": 1e-5}, "rms_norm_eps"),
        ({"query_pre_attn_scalar": 100}, "query_pre_attn_scalar"),
        ({"vocab_size": 610}, "multiple of 4"),
        ({"tokenizer": "qwen2"}, "bos_token"),
        ({"is_causal": False}, "is_causal"),
        ({"eos_token_id": [1, 5, 4]}, "<start_of_turn>"),
    ],
)
def test_what_sbs_cannot_hold_is_refused(changes, word):
    assert word in inexact_cause(write_folder("gemma3", **changes), OUT)


def test_added_and_renamed_tokens_are_in_the_tokenizer():
    edit_json(write_folder("gemma2") / "added_tokens.json", **{"<think>": 4, "New York": 600})
    pieces = sentencepiece.SentencePieceProcessor(
        model_proto=sbs_files.blobs_of(ferry.convert("hf", to="sbs"))["tokenizer"]
    )
    assert pieces.encode("<think>New York") == [4, 600]
    assert pieces.encode(TEXTS, add_bos=True) == token_ids(Path("hf"), TEXTS)
