"""Damage to a source, and changes to it, never give wrong values."""

import os
import resource
import subprocess
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import tensorferry as ferry
from judges import torch_files
from judges.programs import PROGRAM, convert, error_of, run_python

VALUES = np.random.default_rng(0).normal(size=(600, 512)).astype("f4")


def damaged_npz():
    np.savez("a.npz", x=VALUES)
    return flip(Path("a.npz"))


def damaged_checkpoint():
    """The tensor is a small view of its storage."""
    view = torch_files.view(torch_files.Storage(VALUES), 0, (8, 512), (512, 1))
    Path("a.pt").write_bytes(torch_files.checkpoint({"x": view}))
    return flip(Path("a.pt"))


def flip(path):
    data = bytearray(path.read_bytes())
    data[data.index(VALUES.tobytes()[:32]) + 3] ^= 0x40
    path.write_bytes(data)
    return path


READS = {
    "rows": lambda x, **options: x[:4].numpy(**options),
    "a value": lambda x, **options: x[0, 0].numpy(**options),
    "steps": lambda x, **options: x[::3, ::-2].numpy("f64", **options),
    "whole": lambda x, **options: x.numpy(**options),
}


@pytest.mark.parametrize("make", [damaged_npz, damaged_checkpoint])
@pytest.mark.parametrize("read", READS.values(), ids=READS)
def test_any_part_of_a_zip_member_checks_its_checksum(make, read):
    path = make()
    with pytest.raises(ferry.FormatError, match="CRC"):
        read(ferry.open(path)["x"])
    unchecked = read(ferry.open(path, verify=False)["x"])
    assert np.array_equal(read(ferry.open(path)["x"], verify=False), unchecked)


def test_a_slice_of_a_deflated_member_checks_its_checksum():
    np.savez_compressed("a.npz", x=VALUES)
    data = bytearray(Path("a.npz").read_bytes())
    data[data.rindex(b"PK\1\2") + 16] ^= 1
    with pytest.raises(ferry.FormatError, match="CRC"):
        ferry.open(data)["x"][:2].numpy()
    assert np.array_equal(ferry.open(data, verify=False)["x"][:2].numpy(), VALUES[:2])


def test_a_view_of_a_zip_member_checks_its_checksum():
    ferry.save("a.npz", {"x": VALUES})
    path = flip(Path("a.npz"))
    for read in (lambda **options: ferry.load(path, copy=False, **options), ferry.open(path)["x"].raw):
        with pytest.raises(ferry.FormatError, match="CRC"):
            read()
        assert read(verify=False) is not None


def test_a_member_is_checked_once():
    class Counting:
        def __init__(self, file):
            self.file, self.seek, self.tell, self.count = file, file.seek, file.tell, 0

        def read(self, size):
            self.count += size
            return self.file.read(size)

    np.savez("a.npz", x=VALUES)
    with Path("a.npz").open("rb") as file:
        source = Counting(file)
        x = ferry.open(source)["x"]
        for row in range(20):
            assert np.array_equal(x[row].numpy(), VALUES[row])
    assert VALUES.nbytes < source.count < 1.3 * VALUES.nbytes


def test_a_conversion_may_skip_the_checksums():
    path = damaged_npz()
    assert "CRC" in error_of("convert", path, "out.safetensors")
    assert np.array_equal(load_file(convert(path, Path("out.safetensors"), "--no-verify"))["x"][1:], VALUES[1:])
    assert ferry.convert(ferry.open(path), None, to="npy", verify=False).endswith(VALUES[1:].tobytes())


@pytest.mark.parametrize("copy", [True, False])
def test_a_file_that_is_rewritten_after_open_is_not_read(copy):
    """The file is rewritten at once, which is within one tick of the clock that gives files their times."""
    for _ in range(20):
        np.save("a.npy", np.zeros(8))
        tensor = ferry.open("a.npy")["tensor"]
        np.save("a.npy", np.ones(8))
        with pytest.raises(ferry.Error, match="changed since it was opened"):
            tensor.numpy(copy=copy)


def test_a_file_that_is_replaced_or_removed_after_open_keeps_its_old_values():
    np.save("a.npy", np.zeros(8))
    tensor = ferry.open("a.npy")["tensor"]
    np.save("b.npy", np.ones(8))
    Path("b.npy").replace("a.npy")
    assert not tensor.numpy().any()


def test_a_shard_that_is_rewritten_during_a_job_leaves_no_output():
    ferry.save("shards/", {"a": VALUES, "b": VALUES}, max_shard_size=VALUES.nbytes)

    def rewrite(done, total):
        with Path("shards/model-00002-of-00002.safetensors").open("r+b") as file:
            file.seek(-4, os.SEEK_END)
            file.write(b"1234")

    with pytest.raises(ferry.Error, match=r"00002-of-00002\.safetensors: the file has changed"):
        ferry.convert("shards", "out.safetensors", progress=rewrite)
    assert not Path("out.safetensors").exists()


def test_more_shards_than_descriptors():
    tensors = {f"t{i}": np.full(4, i, "f4") for i in range(200)}
    ferry.save("shards/", tensors, max_shard_size=16)
    ferry.save("split.gguf", tensors, max_shard_size=16)
    for source in ("shards", "split-00001-of-00200.gguf"):
        subprocess.run(
            [PROGRAM, "convert", source, f"{source[:5]}-out/", "--keep-split", "-q"],
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (32, 32)),
            check=True,
        )
        assert ferry.diff(f"{source[:5]}-out", tensors).equal


def test_a_file_without_a_descriptor_notices_that_it_was_replaced():
    for i in range(100):
        save_file({"x": np.full(4, i, "f4")}, f"{i}.safetensors")
    code = """
import os, resource, tensorferry as ferry
resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
tensors = [ferry.open(f"{i}.safetensors")["x"] for i in range(100)]
os.rename("0.safetensors", "99.safetensors")
os.chdir("/")
print(sum(tensor.numpy()[0] for tensor in tensors[:99]))
try:
    tensors[99].numpy()
except ferry.Error as error:
    print(error)
"""
    total, error = run_python(code).splitlines()
    assert float(total) == sum(range(99))
    assert "99.safetensors: the file has changed" in error
