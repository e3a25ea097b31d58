import gzip
import os
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

from judges.arrays import gaussian
from judges.programs import convert, error_of

IN = Path("model.safetensors")
LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 548105171\n"


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (b"", "empty"),
        (LFS_POINTER, "Git LFS pointer"),
        (LFS_POINTER.replace(b"\n", b"\r\n"), "548105171"),
        (b"\n<!DOCTYPE html>\n<html></html>", "HTML page"),
        (b"\xef\xbb\xbf<HTML><body>Sign in</body>", "HTML page"),
        (b'<?xml version="1.0"?><Error>AccessDenied</Error>', "XML"),
        (b"Entry not found", 'text, not a file of tensors; it starts "Entry not found"'),
        (b'{"error": "Invalid username or password."}', "JSON, but not a shard index"),
        (b"tjgg" + bytes(40), "before GGUF"),
        (gzip.compress(b"x", mtime=0), "gzip"),
        (bytes(4096), "zeros"),
        (bytes(range(255, 0, -1)), "not a safetensors, GGUF"),
    ],
)
def test_other_files_are_called_what_they_are(data, words):
    IN.write_bytes(data)
    message = error_of("convert", IN, "out.npz")
    assert message.startswith(f"error: {IN}: ")
    assert words in message
    assert list(Path().iterdir()) == [IN]


def test_sources_that_are_not_files():
    assert "No such file" in error_of("inspect", "absent")
    os.mkfifo("pipe")
    assert "not a regular file" in error_of("inspect", "pipe")
    Path("folder").mkdir()
    assert "no safetensors" in error_of("inspect", "folder")


@pytest.mark.parametrize("name", ["cut.safetensors", "cut.gguf", "cut.npz", "cut.npy"])
def test_truncation_names_the_first_tensor_cut_and_both_sizes(name):
    tensors = {"a": gaussian(1000), "tensor": gaussian(1000, seed=1), "z": gaussian(1000, seed=2)}
    save_file(tensors, IN)
    if name == "cut.npz":
        np.savez(name, **tensors)
    else:
        convert(IN, Path(name), *(["--include", "tensor"] if name == "cut.npy" else []))
    data = Path(name).read_bytes()
    end = data.index(tensors["tensor"].tobytes()) + 4000
    Path(name).write_bytes(data[: end - 100])
    message = error_of("inspect", name)
    for words in ["truncated", '"tensor', f"{end} bytes", f"only {end - 100}"]:
        assert words in message
