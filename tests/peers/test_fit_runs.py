"""The output of --fit in llama.cpp's programs."""

from pathlib import Path

import numpy as np

from judges.folders import write_folder
from judges.gguf_files import read_tensors
from judges.llama_cpp import last_logits
from judges.programs import convert, run, run_peer

FITTED = Path("fitted.gguf")


def plain_model():
    return convert(write_folder(hidden_size=256, intermediate_size=512), Path("plain.gguf"))


def test_llama_cpp_runs_the_result_and_a_larger_one_is_closer():
    plain = plain_model()
    exact = last_logits(plain, "Hello, world")[1]
    errors = []
    for size in "4bpw", "6bpw", "9bpw":
        logits = last_logits(convert(plain, FITTED, "--fit", size), "Hello, world")[1]
        errors.append(np.linalg.norm(logits - exact) / np.linalg.norm(exact))
    assert 0.5 > errors[0] > errors[1] > errors[2]


def test_llama_quantize_writes_the_same_tensors_from_the_rules():
    plain = plain_model()
    Path("types.txt").write_text(run("convert", plain, FITTED, "--fit", "5bpw", "--dry-run").stdout)
    run_peer("llama-quantize", "--tensor-type-file", "types.txt", plain, "theirs.gguf", "Q8_0", 1)
    assert read_tensors(Path("theirs.gguf")) == read_tensors(convert(plain, FITTED, "--fit", "5bpw"))
