import gzip
import os
import struct
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

from judges import gguf_files, safetensors_files
from judges.arrays import gaussian
from judges.programs import convert, error_of, inspect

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
        (gzip.compress(b"x"), "gzip"),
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


def nested_gguf(depth):
    return gguf_files.handmade(keys=[gguf_files.key("k", 9, struct.pack("<IQ", 9, 1) * (depth - 1) + bytes(12))])


def shared_data_gguf(count):
    """Every tensor is the same MiB."""
    infos = b"".join(gguf_files.string(f"{i:08}") + struct.pack("<IQIQ", 1, 1 << 20, 24, 0) for i in range(count))
    return b"GGUF" + struct.pack("<IQQ", 3, count, 0) + infos + bytes(32 + (1 << 20))


@pytest.mark.parametrize(
    ("make", "flag"),
    [
        (lambda: struct.pack("<Q", 100_000_001) + b"{}", "--max-header-size"),
        (lambda: b"\x93NUMPY\2\0\xff\xff\xff\xff{", "--max-header-size"),
        (lambda: b"GGUF" + struct.pack("<IQQQ", 3, 0, 1, 1 << 31) + bytes(32), "--max-metadata-size"),
        (lambda: b"GGUF" + struct.pack("<IQQ", 3, 10_000_001, 0), "--max-tensors"),
        (lambda: nested_gguf(100_000), "--max-nesting"),
        (lambda: safetensors_files.handmade(b'{"a":' + b"[" * 100_000), "--max-nesting"),
        (lambda: shared_data_gguf(30_000), "--max-expansion"),
    ],
)
def test_a_limit_names_its_flag(make, flag):
    IN.write_bytes(make())
    message = error_of("inspect", IN)
    assert "limit" in message
    assert flag in message


def test_limits_move_both_ways():
    IN.write_bytes(nested_gguf(300))
    assert list(inspect(IN, "--max-nesting", 300)["metadata"]) == ["k"]
    save_file({"a": gaussian(1), "b": gaussian(1)}, IN)
    assert "--max-tensors" in error_of("convert", IN, "out.npz", "--max-tensors", 1)


def test_padding_cannot_be_a_bomb():
    save_file({name: gaussian(1) for name in "abc"}, IN, {"general.alignment": str(1 << 31)})
    assert "--max-expansion" in error_of("convert", IN, "out.gguf")
