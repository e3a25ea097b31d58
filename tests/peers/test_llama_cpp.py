"""Whole files against llama.cpp's tools."""

import filecmp
from pathlib import Path

import pytest

from judges.gguf_files import read_tensors, write_llama
from judges.programs import convert, run, run_peer

OURS, THEIRS = Path("ours.gguf"), Path("theirs.gguf")


@pytest.fixture
def model():
    return write_llama(Path("model.gguf"), layers=11)


@pytest.mark.parametrize("mix", ["Q8_0", "Q4_K --pure", "Q4_K_S --pure"])
def test_quantizing_gives_llama_quantizes_file(model, mix):
    name, *flags = mix.split()
    run_peer("llama-quantize", *flags, model, THEIRS, name)
    assert filecmp.cmp(convert(model, OURS, "--quantize", name, *flags), THEIRS, shallow=False)


@pytest.mark.parametrize("dtype", ["F32", "F16", "BF16"])
def test_dequantizing_gives_llama_quantizes_file(model, dtype):
    run_peer("llama-quantize", model, "q.gguf", "Q4_K_M")
    run_peer("llama-quantize", "--allow-requantize", "q.gguf", THEIRS, dtype)
    assert filecmp.cmp(convert("q.gguf", OURS, "--dtype", dtype), THEIRS, shallow=False)


def test_each_merges_the_others_splits(model):
    run_peer("llama-gguf-split", "--split-max-tensors", 40, model, "theirs")
    assert filecmp.cmp(convert("theirs-00001-of-00003.gguf", OURS), model, shallow=False)

    run("convert", model, OURS, "--max-shard-size", "5MB")
    run_peer("llama-gguf-split", "--merge", "ours-00001-of-00003.gguf", THEIRS)
    assert read_tensors(THEIRS) == read_tensors(model)
    assert filecmp.cmp(convert(THEIRS, OURS), THEIRS, shallow=False)


def test_llama_cpp_runs_our_split_model(model):
    run("convert", model, OURS, "--quantize", "Q4_K", "--pure", "--max-shard-size", "3MB")
    assert "tg4" in run_peer("llama-bench", "-m", "ours-00001-of-00002.gguf", "-p", 0, "-n", 4, "-r", 1, "-t", 1)
