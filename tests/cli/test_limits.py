"""The limits on input, each under a cap on time and memory."""

import os
import resource
import struct
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

from judges import gguf_files, rasters, safetensors_files, torch_files
from judges.arrays import gaussian
from judges.crowds import CROWDS
from judges.folders import write_folder
from judges.programs import error_of, inspect, run, run_python

IN = Path("model.safetensors")


def caps(seconds, mebibytes):
    """On the processor's time and on writable memory, for a child process."""

    def apply():
        resource.setrlimit(resource.RLIMIT_CPU, (seconds, seconds))
        resource.setrlimit(resource.RLIMIT_DATA, (mebibytes << 20, mebibytes << 20))

    return apply


def nested_gguf(depth):
    return gguf_files.handmade(keys=[gguf_files.key("k", 9, struct.pack("<IQ", 9, 1) * (depth - 1) + bytes(12))])


def doubled(depth):
    """A list that holds another twice, and so on."""
    return [doubled(depth - 1)] * 2 if depth else torch_files.tensor(gaussian(1))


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
        (
            lambda: b"GGUF" + struct.pack("<IQQ", 3, 0, 1) + gguf_files.key("k", 9, struct.pack("<IQ", 8, 1 << 60)),
            "--max-metadata-size",
        ),
        (lambda: b'{"weight_map":' + b"[" * 100_000, "--max-nesting"),
        (
            lambda: torch_files.zipped({"data.pkl": b"\x80\x02" + b"]" * 100_000 + b"a" * 99_999 + b"."}),
            "--max-nesting",
        ),
        (lambda: torch_files.checkpoint(doubled(60)), "--max-expansion"),
        (
            lambda: torch_files.checkpoint(torch_files.view(torch_files.Storage(gaussian(1)), 0, (1 << 40,), (0,))),
            "--max-expansion",
        ),
        (lambda: rasters.one_strip(1 << 20, 1 << 20, b"\0\0", {259: 8}), "--max-expansion"),
    ],
)
def test_input_past_a_limit_is_refused_at_once(make, flag):
    IN.write_bytes(make())
    for command in (["inspect", IN], ["verify", IN], ["show", IN], ["diff", IN, IN], ["convert", IN, "out.gguf"]):
        message = error_of(*command, preexec_fn=caps(seconds=2, mebibytes=128))
        assert "limit" in message
        assert flag in message


@pytest.mark.parametrize("name", ["config.json", "tokenizer.json", "model.safetensors.index.json"])
def test_a_huge_text_in_a_folder_is_not_read(name):
    path = write_folder() / name
    if "index" in name:
        (path.parent / "model.safetensors").unlink()
        path.write_text('{"weight_map": {')
    os.truncate(path, 1 << 36)
    assert "--max-header-size" in error_of(
        "convert", path.parent, "out.gguf", preexec_fn=caps(seconds=2, mebibytes=128)
    )


@pytest.mark.parametrize("kind", CROWDS)
def test_the_count_of_each_kind_is_limited(kind):
    source = CROWDS[kind](2000)
    assert "--max-tensors" in error_of(
        "inspect", source, "--max-tensors", 1999, preexec_fn=caps(seconds=2, mebibytes=128)
    )
    run("verify", source, "--max-tensors", 20_000)


@pytest.mark.parametrize("kind", ["safetensors", "tiles"])
def test_a_million_are_within_the_limits(kind):
    """A cost that grew with their square would pass these caps many times over. `./dev bench scale` has the ratios."""
    source, capped = CROWDS[kind](1_000_000), {"preexec_fn": caps(seconds=60, mebibytes=3072)}
    run("convert", source, "out.gguf", "--threads", 2, **capped)
    assert run("diff", source, "out.gguf", "--threads", 2, **capped).stdout.startswith("equal")


def test_the_views_of_a_damaged_storage_read_it_once():
    storage = torch_files.Storage(np.ones(1 << 24, "f4"))
    data = bytearray(torch_files.checkpoint([torch_files.view(storage, i, (1,), (1,)) for i in range(5000)]))
    data[len(data) // 2] ^= 1
    IN.write_bytes(data)
    assert run("verify", IN, status=1, preexec_fn=caps(seconds=3, mebibytes=256)).stdout.startswith("failed: 5,000 of")


def test_many_names_and_keys_among_the_options():
    source = CROWDS["gguf"](100_000)
    code = f"""
import tensorferry as ferry
names = [f"layer.{{i}}.w" for i in range(100_000)]
report = ferry.convert("{source}", "out.gguf", quantize="Q8_0", include=names[1:], metadata=dict.fromkeys(names, 1))
print(len(report.tensors))
"""
    assert run_python(code, preexec_fn=caps(seconds=20, mebibytes=4096)) == "99999"


def test_limits_move_both_ways():
    IN.write_bytes(nested_gguf(300))
    assert list(inspect(IN, "--max-nesting", 300)["metadata"]) == ["k"]
    save_file({"a": gaussian(1), "b": gaussian(1)}, IN)
    assert "--max-tensors" in error_of("convert", IN, "out.npz", "--max-tensors", 1)


def test_padding_cannot_be_a_bomb():
    save_file({name: gaussian(1) for name in "abc"}, IN, {"general.alignment": str(1 << 31)})
    assert "--max-expansion" in error_of("convert", IN, "out.gguf")
