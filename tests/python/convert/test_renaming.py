"""--strip-prefix, --rename and --rename-regex."""

import re
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from safetensors.numpy import load_file, save_file

import tensorferry as ferry
from judges.programs import convert, error_of, run

CASES = [
    (["--rename", "model.="], {"model.model.x": "model.x", "model.vision_model.x": "vision_model.x"}),
    (["--rename", "model.="], {"model.x": "x", "vision_model.y": "vision_model.y", "ema.model.z": "ema.z"}),
    (["--rename", "h.0.="], {"h.0.branch.0.w": "branch.0.w"}),
    (["--rename", "params/="], {"params/hyperparams/w": "hyperparams/w"}),
    (["--rename", "_orig_mod.="], {"a._orig_mod.b._orig_mod.c": "a.b.c"}),
    (["--rename", "/=."], {"/a/b/c": ".a.b.c", "d/e": "d.e"}),
    (["--rename", "layers.=blocks."], {"layers.0.layers.1": "blocks.0.blocks.1"}),
    (["--rename", ".weight="], {"a.weight.weight": "a"}),
    (["--strip-prefix", "model."], {"model.model.x": "model.x", "ema.model.x": "ema.model.x"}),
    (["--strip-prefix", "module.", "--strip-prefix", "model."], {"module.model.x": "x", "model.y": "y"}),
    (["--rename-regex", r"^h\.(\d+)\.=blk.\1."], {"h.12.h.3.w": "blk.12.h.3.w"}),
    (["--rename-regex", r"(\d)=$1\g<1>0$"], {"a1b2": "a110$b220$"}),
    (["--rename-regex", r"a(?=b)=\\&"], {"abac": r"\&bac"}),
    (["--rename-regex", "b=c", "--rename", "a=b", "--strip-prefix", "aa"], {"aaa": "c"}),
]


def numbered(names):
    return {name: np.full(2, i, "f4") for i, name in enumerate(names)}


def numbers_in(tensors):
    return {name: int(values[0]) for name, values in tensors.items()}


@pytest.mark.parametrize(("options", "names"), CASES)
def test_the_new_names(options, names):
    save_file(numbered(names), "a.safetensors")
    expected = numbers_in(numbered(names.values()))
    assert numbers_in(load_file(convert("a.safetensors", Path("b.safetensors"), *options))) == expected
    run("diff", "a.safetensors", "b.safetensors", *options)

    keywords = {}
    for flag, value in zip(options[::2], options[1::2], strict=True):
        keywords.setdefault(flag[2:].replace("-", "_"), []).append(value)
    for copy in (True, False):
        assert numbers_in(ferry.load("a.safetensors", copy=copy, **keywords)) == expected
    assert numbers_in(ferry.load(ferry.save(None, numbered(names), **keywords))) == expected
    assert ferry.diff("a.safetensors", "b.safetensors", **keywords).equal


@given(st.sets(st.lists(st.sampled_from(["model", "vision_model", "0", "w"]), min_size=1).map(".".join), min_size=1))
def test_taking_a_branch_gives_the_names_that_it_had(names):
    checkpoint = ferry.save(None, numbered([*(f"model.{name}" for name in names), "optimizer.model.step"]))
    for how in ({"rename": {"model.": ""}}, {"strip_prefix": "model."}, {"rename_regex": {r"^model\.": ""}}):
        assert set(ferry.load(checkpoint, include="model.*", **how)) == names


@pytest.mark.parametrize("pair", [(r"\.(\w+)$", r"/\1"), (r"[aeiou]+", ""), (r"(a)|(l)", r"\2\g<0>")])
def test_a_pattern_replaces_as_pythons_does(pair):
    names = ["layers.0.attn.weight", "head.bias"]
    renamed = ferry.load(ferry.save(None, numbered(names)), rename_regex=[pair])
    assert set(renamed) == {re.sub(*pair, name) for name in names}


@pytest.mark.parametrize(
    ("options", "status", "message"),
    [
        (["--rename-regex", "(=x"], 2, "is not a regular expression"),
        (["--rename-regex", r"a=\1"], 2, "no group 1"),
        (["--rename-regex", "=x"], 2, "needs some text"),
        (["--strip-prefix", ""], 2, "needs some text"),
        (["--strip-prefix", "m."], 1, "collide"),
        (["--rename-regex", ".+=x"], 1, "collide"),
    ],
)
def test_wrong_rules(options, status, message):
    save_file(numbered(["m.a", "a"]), "a.safetensors")
    assert message in error_of("convert", "a.safetensors", "b.safetensors", *options, status=status)


def test_a_very_long_name_is_refused_by_a_pattern():
    with pytest.raises(ferry.UnsupportedError, match="up to 512 bytes"):
        ferry.save(None, numbered(["a" * 100_000]), rename_regex={"a*": "b"})
