"""GPT-2, as the hub serves it."""

from pathlib import Path

import gguf
import numpy as np
import pytest
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file, save

from judges import ggml
from judges.arrays import assert_identical
from judges.programs import convert


@pytest.fixture(scope="module")
def gpt2():
    return hf_hub_download("openai-community/gpt2", "model.safetensors")


def test_through_npz_and_back(gpt2):
    original = load_file(gpt2)
    assert_identical(np.load(convert(gpt2, Path("gpt2.npz"))), original)
    back = convert("gpt2.npz", Path("back.safetensors"))
    assert_identical(load_file(back), original)
    same_bytes = back.read_bytes() == save(original)
    assert same_bytes


def test_to_q4_k(gpt2):
    original = load_file(gpt2)
    tensors = gguf.GGUFReader(convert(gpt2, Path("gpt2.gguf"), "--quantize", "Q4_K", "--pure", "--raw")).tensors
    assert sorted(tensor.name for tensor in tensors) == sorted(original)
    for tensor in tensors:
        values = original[tensor.name]
        assert tuple(tensor.shape[::-1]) == values.shape
        expected = ggml.quantize("q4_k", values) if values.ndim >= 2 else values
        assert np.array_equal(tensor.data.ravel(), expected.ravel()), tensor.name
