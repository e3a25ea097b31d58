"""What a new user meets: the help, mistyped words, and files of other kinds."""

import os
import re
import shlex
import subprocess
from pathlib import Path

import numpy as np
import pytest

from judges.programs import PROGRAM, error_of, run

COMMANDS = ["", "inspect", "convert", "quantize", "edit", "diff", "verify", "show"]
COMMANDS += ["bench", "bench handoff", "completions"]


def help_of(command):
    return run(*command.split(), "--help").stdout


@pytest.mark.parametrize("command", COMMANDS)
def test_help_has_usage_examples_and_every_flag_within_80_columns(command):
    text = help_of(command)
    assert f"Usage: tensorferry {command}" in text
    assert f"tensorferry {command}" in text.partition("\nExamples:\n")[2]
    assert run("help", *command.split()).stdout == text
    assert max(map(len, text.splitlines())) <= 80
    flags = run("__complete", *command.split(), "--").stdout.split()
    assert sorted(re.findall(r"^  (?:-\w, )?(--[\w-]+)", text, re.MULTILINE)) == sorted(flags)


@pytest.mark.parametrize("command", COMMANDS[:-3])
def test_the_examples_fail_only_for_want_of_their_files(command):
    examples = re.findall("^  tensorferry (.*)", help_of(command).replace("\\\n", ""), re.MULTILINE)
    assert len(examples) >= 2
    offline = {**os.environ, "HF_HUB_OFFLINE": "1", "HF_HOME": "empty", "HF_HUB_CACHE": "empty"}
    for example in examples:
        result = subprocess.run([PROGRAM, *shlex.split(example)], capture_output=True, text=True, env=offline)
        assert result.returncode == (0 if "--help" in example else 1), result.stderr


def test_converts_help_groups_its_options_and_lists_the_types_of_each_format():
    text = help_of("convert")
    assert len(re.findall(r"^\S.*:\n  -", text, re.MULTILINE)) >= 8
    listed = re.findall(r"For \.(\w+): ((?:\w+,\s+)*\w+)", text)
    types = {ending: re.findall(r"\w+", names) for ending, names in listed}
    assert ("Q4_K_M" in types["gguf"], "nf4" in types["safetensors"], "sfp" in types["sbs"]) == (True, True, True)
    for ending, names in types.items():
        for name in names:
            assert "No such file" in error_of("convert", "absent", f"out.{ending}", "--quantize", name)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("covert a b", 'unknown command "covert"; did you mean convert?'),
        ("shwo", "did you mean show?"),
        ("Inspect a", "did you mean inspect?"),
        ("bench handof", "did you mean handoff?"),
        ("version", "did you mean --version?"),
        ("convert a -o b", 'unknown option "-o"; see tensorferry convert --help'),
        ("--verison", "did you mean --version?"),
        ("convert a b --quantise Q4_0", 'unknown option "--quantise"; did you mean --quantize?'),
        ("convert --quantise=Q4_0 a b", 'unknown option "--quantise"; did you mean --quantize?'),
        ("convert a --dryrun", "did you mean --dry-run?"),
        ("convert a b --max_shard_size 1GB", "did you mean --max-shard-size?"),
        ("convert a b --quant Q4_0", "did you mean --quantize?"),
        ("inspect a -json", "did you mean --json?"),
        ("frobnicate", 'unknown command "frobnicate"; see tensorferry --help'),
        ("inspect a --frobnicate", 'unknown option "--frobnicate"; see tensorferry inspect --help'),
        ("convert a", "DST is required; see tensorferry convert --help"),
        ("quantise a Q4_0", "did you mean quantize?"),
        ("quantize a", "TYPE is required; see tensorferry quantize --help"),
        ("quantize a b.gguf", '"b.gguf" is not a type, such as Q4_K_M; see tensorferry quantize --help'),
        ("quantize a q4km", '"q4km" is not a type; did you mean Q4_K_M?'),
        ("quantize a b.gguf Q8_0,Q5_KM", '"Q5_KM" is not a type; did you mean Q5_K_M?'),
        ("quantize a Q4_KM 8", '"Q4_KM" is not a type; did you mean Q4_K_M?'),
        ("quantize a Q4_K_XL 8", '"Q4_K_XL" is not a type'),
        ("quantize a IQ4_M", "did you mean IQ4_"),
        ("quantize a Q2_0", '"Q2_0" is not a type, such as'),
        ("diff a b --override-kv x", "see tensorferry diff --help"),
        ("quantize a b.gguf Q4_K_XL", "did you mean Q4_K_M?"),
        ("convert a {quant}.gguf --quantize Q8_0,IQ4XS", "did you mean IQ4_XS?"),
        ("convert a b.gguf --override-kv a=int:1", "did you mean --metadata?"),
        ("convert a b.gguf --quantize Q8_0 --quantize Q4_0", "--quantize may be given only once"),
        ("convert a b.gguf --chat-template {{messages}}", "give a template's text to --metadata"),
        ("convert a b.gguf --metadata tokenizer.chat_template=t.jinja", "give it to --chat-template"),
        ("quantize a Q4_0 Q8_0", "for several types, write Q4_K_M,Q8_0"),
        ("quantize a b Q4_0 2 3", "not expected: 3"),
        ("quantize --imatix i a Q4_0", 'unknown option "--imatix"; did you mean --imatrix?'),
        ("inspect a b", "not expected: b; see tensorferry inspect --help"),
    ],
)
def test_a_mistyped_word_gets_a_suggestion_only_if_one_is_close(arguments, message):
    assert message in error_of(*arguments.split(), status=2)


def test_a_mistyped_word_shows_no_secret():
    url = "https://me:SECRET@localhost/a?signature=SECRET"
    for arguments in [url], ["inspect", "a", f"--sorce={url}"], ["inspect", "a", url], ["quantize", "a", url]:
        assert "SECRET" not in error_of(*arguments, status=2)


@pytest.mark.parametrize("source", ["Qwen/Qwen2.5-0.5B", "org/repo@main", "org/repo/model.gguf", "here/repo/"])
def test_a_missing_path_that_may_be_a_repository_gets_a_hint(source):
    Path("here").mkdir()
    np.save("w.npy", np.ones(1))
    for arguments in (
        ["inspect", source],
        ["convert", source, "o.gguf"],
        ["convert", "w.npy", "o.npy", "--lora", source],
    ):
        assert f"No such file or directory; if it is on the Hugging Face Hub, write hf://{source}\n" in error_of(
            *arguments
        )


@pytest.mark.parametrize("source", ["absent", "./a/b", "/absent/b", "a/model.gguf", "a b/c", "here/repo/model.gguf"])
def test_other_missing_paths_get_none(source):
    Path("here/repo").mkdir(parents=True)
    assert error_of("inspect", source).endswith("No such file or directory\n")


@pytest.mark.parametrize(
    ("start", "words"),
    [
        (b"\x08\x08\x12\x07pytorch\x1a\x052.1.0:\xc5\x01\n", "an ONNX model"),
        (b"\x08\x0a\x12\x0cbackend-test:\x59\n", "an ONNX model"),
        (b"\x08\x0b:\x59\n\x0c", "an ONNX model"),
        (b"\x08\x01\x12\xd5\xc4\x02\n\xb8\x0b\x12\x8a\x0b\n", "a TensorFlow SavedModel"),
        (b"\x00\x00\x06\x08\x01\x1a\x02\x08\x01", "a TensorFlow checkpoint"),
        (b"\x1c\0\0\0TFL3", "TensorFlow Lite"),
        (b"\x14\0\0\0ORTM", "ONNX Runtime"),
        (b"\x1c\0\0\0ET12", "ExecuTorch"),
        (b"\x89HDF\r\n\x1a\n", "an HDF5 file, as Keras"),
        (b"\x81\xa6params\x82", "Flax"),
        (b"\xde\x00\x14\xa3wte\x81", "Flax"),
        (b"MZqFpD='\n", "llamafile"),
        (b"algg\x01", "before GGUF"),
        (b"\n\x0e\n\x05<unk>\x15", "SentencePiece"),
        (b"MATLAB 5.0 MAT-file", "MATLAB"),
        (b"PAR1\x15\x04", "Parquet"),
        (b"ARROW1", "Arrow"),
        (b"SQLite format 3", "GeoPackage"),
        (b"CDF\x01", "NetCDF"),
        (b"CDF\x02", "NetCDF"),
        (b"\0\0\0\x0cjP  \r\n\x87\n", "JPEG 2000"),
        (b"\xff\x4f\xff\x51", "JPEG 2000"),
        (b"\xff\xd8\xff\xe0", "a JPEG image"),
        (b"\x89PNG\r\n\x1a\n", "a PNG image"),
        (b'<VRTDataset rasterXSize="20" rasterYSize="20">', "a GDAL virtual raster (VRT)"),
        (b'<?xml version="1.0"?>\n<VRTDataset>', "a GDAL virtual raster (VRT)"),
    ],
)
def test_a_foreign_file_is_named_by_its_bytes(start, words):
    Path("model.safetensors").write_bytes(start + bytes(100))
    assert words in error_of("inspect", "model.safetensors")
