"""Python's keywords agree with the library's option table, and first mistakes get advice."""

import os
import re

import numpy as np
import pytest

import tensorferry as ferry
from judges.programs import run
from tensorferry import _core
from tensorferry._convert import ConvertKeywords

TENSORS = {"a=b": np.ones(4, "f4"), "c": np.ones(4, "f4")}


def test_every_option_is_a_typed_keyword_and_a_flag():
    options = set(_core.convert_placeholders())
    assert {"dtype", "quantize", *ConvertKeywords.__annotations__} == options | {
        "client",
        "limits",
        "progress",
        "quiet",
    }
    flags = {
        re.sub("^--(no-)?", "", flag).replace("-", "_") for flag in run("__complete", "convert", "--").stdout.split()
    }
    assert flags == options | {"help", "quiet", *ferry.Limits.__dataclass_fields__}


@pytest.mark.parametrize("rename", [{"a=b": "x=y"}, [("a=b", "x=y")], [["a", "x"], "b=y"], iter(["a=x", "b=y"])])
def test_pairs_come_in_any_form_and_may_hold_an_equals_sign(rename):
    assert sorted(ferry.open(ferry.save(None, TENSORS, rename=rename))) == ["c", "x=y"]


def test_none_and_empty_values_keep_the_defaults():
    unset = {"to": None, "threads": None, "include": (), "rename": {}, "max_shard_size": 0, "compression": ""}
    assert ferry.save(None, TENSORS, quantize="", **unset) == ferry.save(None, TENSORS)


@pytest.mark.parametrize(
    ("keywords", "error", "words"),
    [
        ({"max_shardsize": 1}, TypeError, "'max_shardsize'; did you mean 'max_shard_size'"),
        ({"client": None}, TypeError, "unexpected keyword argument 'client'"),
        ({"include": [1]}, TypeError, "expected a str"),
        ({"rename": "a"}, ValueError, 'rename: "a" has no ='),
        ({"rename": [("a", "b", "c")]}, ValueError, "neither a pair"),
        ({"tile_size": -16}, ValueError, "tile_size"),
        ({"overviews": True}, ValueError, "overviews"),
        ({"threads": 0}, ValueError, "at least 1"),
    ],
)
def test_a_wrong_keyword_is_named(keywords, error, words):
    with pytest.raises(error, match=words):
        ferry.save(None, TENSORS, **keywords)


@pytest.mark.parametrize("call", [ferry.open, ferry.load, lambda source: ferry.convert(source, "out.gguf")])
def test_a_repository_without_its_scheme_gets_a_hint(call):
    with pytest.raises(FileNotFoundError, match=r"write hf://org/repo$"):
        call("org/repo")


def test_a_foreign_file_is_unsupported():
    with pytest.raises(ferry.UnsupportedError, match="ONNX"):
        ferry.load(b"\x08\x08\x12\x07pytorch\x1a\x052.1.0:\x00")
    with pytest.raises(ferry.UnsupportedError, match="VRT"):
        ferry.open_raster(b'<VRTDataset rasterXSize="1" rasterYSize="1"/>')


def test_a_mask_is_never_dropped_silently():
    values = np.arange(32, dtype="f4")
    masked = np.ma.masked_less(values, 3)
    for call in (
        lambda: ferry.save("out.safetensors", {"w": masked}),
        lambda: ferry.diff(masked, values),
        lambda: ferry.show(masked),
        lambda: ferry.quantize(masked, "q8_0"),
        lambda: ferry.sbs.SbsWriter().insert_float("w", masked),
    ):
        with pytest.raises(ferry.InexactError, match="has masked values"):
            call()
    assert not os.path.exists("out.safetensors")

    plain = ferry.save(None, {"w": values})
    assert ferry.save(None, {"w": np.ma.masked_less(values, 0)}) == plain
    with pytest.warns(ferry.ConversionWarning, match="has masked values"):
        assert ferry.save(None, {"w": masked}, allow_inexact=True) == plain
