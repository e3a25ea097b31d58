"""What `tensorferry quantize` takes beyond llama-quantize's command line, and what it refuses."""

import os
from pathlib import Path

import pytest

from judges.models import write_model
from judges.programs import convert, error_of, run


@pytest.fixture(autouse=True)
def model(here):
    Path("models").mkdir()
    return write_model(Path("models/in.gguf"), rows=2)


def test_flags_may_follow_the_arguments_and_be_those_of_convert(model):
    flags = ["--pure", "--metadata", "general.name=x", "--max-tensors", "1000", "--threads=1"]
    assert run("quantize", model, "out", "-q", "q4_k", *flags).stderr == ""
    assert Path("out").read_bytes() == convert(model, Path("a.gguf"), "--quantize", "Q4_K_M", *flags).read_bytes()


def test_an_output_whose_name_starts_with_a_types_number_is_an_output(model):
    run("quantize", model, "7b.gguf", "2")
    assert Path("7b.gguf").read_bytes() == convert(model, Path("a.gguf"), "--quantize", "Q4_0").read_bytes()


def test_the_default_output_of_a_url_is_in_the_working_directory(model, web):
    run("quantize", f"{web.url}/{model}?signature=SECRET", "Q8_0")
    expected = convert(model, Path("a.gguf"), "--quantize", "Q8_0")
    assert Path("ggml-model-Q8_0.gguf").read_bytes() == expected.read_bytes()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--override-kv a Q4_0", '"a" is not KEY=TYPE:VALUE'),
        ("--override-kv a=5 Q4_0", "not KEY=TYPE:VALUE"),
        ("--override-kv =int:5 Q4_0", "not KEY=TYPE:VALUE"),
        ("--override-kv a=u32:5 Q4_0", '"u32" is not int, float, bool or str'),
        ("--override-kv a=int:1e6 Q4_0", '"1e6" is not a whole number'),
        ("--override-kv a=int:99999999999999999999 Q4_0", "not a whole number"),
        ("--override-kv a=float:1e39 Q4_0", "not an f32 number"),
        ("--override-kv a=float: Q4_0", "not an f32 number"),
        ("--override-kv a=bool:1 Q4_0", "not true or false"),
        ("--prune-layers 0-1 Q4_0", "not a whole number"),
        ("--prune-layers 2 Q4_0", "layers are 0 to 1"),
        ("out.gguf 4", '"4" is not a type'),
        ("out.gguf nf4", '"nf4" is not a type'),
        ("out.gguf Q4_0 many", '"many" is not a number'),
        ("out/ Q4_0", "not the path of a file"),
        ("out.gguf Q4_0 --to npz", 'unknown option "--to"'),
    ],
)
def test_wrong_usage_writes_nothing(model, arguments, message):
    assert message in error_of("quantize", model, *arguments.split(), status=2)
    assert (os.listdir(), os.listdir("models")) == (["models"], ["in.gguf"])


def test_the_input_is_not_replaced(model):
    before = model.read_bytes()
    assert "the source" in error_of("quantize", model, model, "Q4_0")
    assert model.read_bytes() == before


def test_shards_replace_no_file_that_has_their_stem(model):
    run("convert", model, "split.gguf", "--max-shard-size", "10kB")
    first = min(Path().glob("split-*"))
    kept = [Path("out"), Path("out.gguf")]
    for path in kept:
        path.write_text("mine")
    assert "would replace out.gguf" in error_of("quantize", "--keep-split", first, "out", "Q4_0")
    assert [path.read_text() for path in kept] == ["mine", "mine"]


def test_each_file_of_type_rules_must_exist(model):
    Path("rules").write_text("attn_q=q8_0")
    for first, second in ("absent", "rules"), ("rules", "absent"):
        said = error_of("quantize", "--tensor-type-file", first, "--tensor-type-file", second, model, "Q4_0")
        assert "absent: No such file" in said


@pytest.mark.parametrize(
    ("arguments", "names"),
    [
        ("q4_0,7", ["models/ggml-model-Q4_0.gguf", "models/ggml-model-Q8_0.gguf"]),
        ("{quant}.bin Q4_0,Q8_0 1", ["Q4_0.bin", "Q8_0.bin"]),
        ("m-{quant} Q4_0,Q8_0 --keep-split", ["m-Q4_0-00001-of-00001.gguf", "m-Q8_0-00001-of-00001.gguf"]),
    ],
)
def test_several_types_make_a_set(model, arguments, names):
    run("quantize", model, *arguments.split(), "--prune-layers", "0")
    flags = ["--prune-layers", "0", *(word for word in arguments.split() if word.startswith("--"))]
    for name, mix in zip(names, ["Q4_0", "Q8_0"], strict=True):
        alone = convert(model, Path("alone.gguf"), "--quantize", mix, *flags)
        assert Path(name).read_bytes() == alone.read_bytes()


def test_out_may_be_named_like_a_type(model):
    run("quantize", model, "q4km", "Q4_K_M")
    run("quantize", model, "./Q4_KM", "15")
    assert Path("q4km").read_bytes() == Path("Q4_KM").read_bytes()


def test_every_file_of_type_rules_may_be_saved_as_on_windows(model):
    Path("first").write_text("attn_q=q8_0\r\n", encoding="utf-16")
    Path("second").write_text("attn_=q5_0\r\n", encoding="utf-8-sig")
    run("quantize", "--tensor-type-file", "first", "--tensor-type-file", "second", model, "out.gguf", "Q4_0")
    rules = ["--tensor-type", "attn_q=q8_0", "--tensor-type", "attn_=q5_0"]
    assert Path("out.gguf").read_bytes() == convert(model, Path("own.gguf"), "--quantize", "Q4_0", *rules).read_bytes()
