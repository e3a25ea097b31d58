"""No part of a source is lost or changed in a job that succeeds."""

import io
import json
import zipfile
from pathlib import Path

import gguf
import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import load_file, save, save_file

import tensorferry as ferry
from judges import torch_files
from judges.gguf_files import finish
from judges.programs import convert, error_of, inspect, run
from judges.torch_files import Call, tensor

A, B = np.arange(6, dtype="f4").reshape(2, 3), np.arange(4, dtype="i8")


def refused_unless_allowed(source, destination, *options, cause):
    """Returns what the job says when it is allowed."""
    assert cause in error_of("convert", source, destination, *options)
    assert not Path(destination).exists()
    said = run("convert", source, destination, *options, "--allow-inexact", "-q").stderr
    assert cause in said
    return said


def npz_bytes(**arrays):
    file = io.BytesIO()
    np.savez(file, **arrays)
    return file.getvalue()


def test_arrays_saved_one_after_another_are_all_read():
    with Path("a.npy").open("wb") as file:
        for array in (A, B, A.T):
            np.save(file, array)
    found = load_file(convert("a.npy", Path("out.safetensors")))
    assert ferry.diff(found, {"tensor": A, "tensor.1": B, "tensor.2": A.T}).equal


def test_values_appended_to_an_npy_are_not_dropped():
    with Path("a.npy").open("wb") as file:
        np.save(file, A)
        file.write(A.tobytes())
    refused_unless_allowed("a.npy", "out.safetensors", cause="24 bytes after the array")


@pytest.mark.parametrize(
    "contents",
    [
        npz_bytes(a=A) + npz_bytes(b=B),
        npz_bytes(a=A) + npz_bytes(b=B)[:90],
        torch_files.checkpoint(tensor(A)) + torch_files.checkpoint(tensor(B)),
        torch_files.checkpoint(tensor(A), "legacy") + torch_files.checkpoint(tensor(B), "legacy"),
    ],
    ids=["npz", "npz and part of one", "zip", "legacy"],
)
def test_files_end_to_end_are_not_taken_for_one(contents):
    Path("joined").write_bytes(contents)
    refused_unless_allowed("joined", "out.safetensors", cause="end to end")
    with pytest.raises(ferry.InexactError):
        ferry.load("joined")


def test_archives_saved_to_one_open_file_are_not_taken_for_one():
    with Path("a.npz").open("wb") as file:
        np.savez(file, a=A)
        np.savez(file, b=B)
    refused_unless_allowed("a.npz", "out.safetensors", cause="end to end")


def test_shards_joined_with_cat_are_not_taken_for_one():
    Path("a.safetensors").write_bytes(save({"a": A}) + save({"b": B}))
    refused_unless_allowed("a.safetensors", "out.npz", cause="another safetensors file")


@pytest.mark.parametrize("labels", [np.array(["cat", "dog"]), np.array({"w": A}, object)], ids=["strings", "objects"])
def test_an_array_that_is_no_tensor_is_left_out_only_on_request(labels):
    np.savez("a.npz", x=A, labels=labels)
    refused_unless_allowed("a.npz", "out.safetensors", cause="labels")
    assert not run("convert", "a.npz", "out.safetensors", "--exclude", "labels", "-q").stderr
    assert json.loads(run("diff", "a.npz", "out.safetensors", "--json", status=3).stdout)["only_in_a"] == ["labels"]


@pytest.mark.parametrize("kind", ["subclass", "vast"])
def test_a_tensor_that_cannot_be_read_is_left_out_only_on_request(kind):
    vast = sparse_call("coo", [[0], [0]], [1.0], shape=(200_000, 200_000))
    w = vast if kind == "vast" else Call("torch._utils", "_rebuild_wrapper_subclass")
    Path("a.pt").write_bytes(torch_files.checkpoint({"w": w, "b": tensor(A)}))
    with pytest.raises(ferry.InexactError, match='"w" would be left out'):
        ferry.load("a.pt")
    assert list(ferry.load("a.pt", exclude="w")) == ["b"]
    refused_unless_allowed("a.pt", "out.safetensors", cause='"w"')
    assert list(load_file(convert("a.pt", Path("out.safetensors"), "--exclude", "w"))) == ["b"]


def sparse_call(layout, *parts, shape):
    layout = Call("torch.serialization", "_get_layout", f"torch.sparse_{layout}")
    stored = [tensor(np.array(part, "f4" if np.asarray(part).dtype.kind == "f" else "i8")) for part in parts]
    return Call("torch._utils", "_rebuild_sparse_tensor", layout, (*stored, shape))


def sparse(*parts, shape):
    return torch_files.checkpoint(sparse_call(*parts, shape=shape))


def test_sparse_tensors_are_made_dense():
    coordinates = sparse("coo", [[1, 0, 1], [2, 0, 2]], [1.0, 2.0, 4.0], shape=(2, 3))
    for contents in (coordinates, sparse("csr", [0, 1, 2], [0, 2], [2.0, 5.0], shape=(2, 3))):
        assert ferry.load(contents)["tensor"].tolist() == [[2, 0, 0], [0, 0, 5]]


@pytest.mark.parametrize(
    "contents",
    [
        sparse("coo", [[2], [0]], [1.0], shape=(2, 3)),
        sparse("coo", [[0], [-1]], [1.0], shape=(2, 3)),
        sparse("coo", [[0], [0]], [1.0, 2.0], shape=(2, 3)),
        sparse("coo", [[0.0], [0.0]], [1.0], shape=(2, 3)),
        sparse("csr", [0, 3, 2], [0, 2], [2.0, 5.0], shape=(2, 3)),
        sparse("csr", [0, 1], [0], [2.0], shape=(2, 3)),
        sparse("csc", [0, 1, 1, 1], [2], [2.0], shape=(2, 3)),
        sparse("bsr", [0, 1], [0], [[[2.0, 1.0]]], shape=(1, 3)),
    ],
)
def test_a_damaged_sparse_tensor_is_an_error(contents):
    with pytest.raises(ferry.FormatError):
        ferry.load(contents)


@pytest.mark.parametrize("dtype", [ml_dtypes.float8_e4m3fn, ml_dtypes.int4])
def test_small_types_that_numpy_saved_are_not_taken_for_their_codes(dtype):
    values = np.array([1, 2, 3], dtype)
    np.savez("a.npz", small=values, plain=A)
    refused_unless_allowed("a.npz", "out.safetensors", cause="V1")
    assert load_file("out.safetensors")["small"].tobytes() == values.tobytes()
    assert list(ferry.load("a.npz", exclude="small")) == ["plain"]
    with pytest.raises(ferry.UnsupportedError, match="V1"):
        ferry.load("a.npz")


@pytest.mark.parametrize(
    ("dtype", "destination"),
    [("f16", "b.npz"), ("f16", "b.gguf"), ("f16", "b/"), ("f32", "b.npy"), ("f8_e4m3", "b.safetensors")],
)
def test_a_cast_does_not_overflow_in_a_file(dtype, destination):
    save_file({"w": np.array([1e300, 1])}, "a.safetensors")
    refused_unless_allowed("a.safetensors", destination, "--dtype", dtype, cause="1 value overflowed")


def test_infinities_in_the_source_are_no_overflow():
    ferry.save("a.npy", {"w": np.array([np.inf, -np.inf, 1], "f4")}, dtype="f16")
    assert np.load("a.npy").tolist() == [np.inf, -np.inf, 1]


@pytest.mark.parametrize("tensors", [{"n" * 64: A}, {"w": np.ones([1] * 5, "f4")}, {"w": np.ones((0, 32), "f4")}])
def test_a_gguf_that_ggml_cannot_load_is_written_only_on_request(tensors):
    save_file(tensors, "a.safetensors")
    refused_unless_allowed("a.safetensors", "a.gguf", cause="ggml does not load")
    assert convert("a.gguf", Path("b.gguf")).read_bytes() == Path("a.gguf").read_bytes()


def write_gguf(path, fill):
    writer = gguf.GGUFWriter(path, "sdxl")
    fill(writer)
    finish(writer)


def test_comfyuis_recorded_shapes():
    kind = gguf.GGMLQuantizationType.Q8_0
    blocks = gguf.quantize(np.random.default_rng(0).normal(size=(9, 256)).astype("f4"), kind)
    expected = gguf.dequantize(blocks, kind).reshape(16, 16, 3, 3)

    def fill(writer):
        writer.add_array("comfy.gguf.orig_shape.conv.weight", expected.shape)
        writer.add_tensor("conv.weight", blocks, raw_dtype=kind)

    write_gguf("a.gguf", fill)
    assert np.array_equal(ferry.load("a.gguf")["conv.weight"], expected)
    assert np.array_equal(load_file(convert("a.gguf", Path("b.safetensors")))["conv.weight"], expected)
    assert not any(key.startswith("comfy.") for key in inspect("b.safetensors")["metadata"])
    assert inspect("a.gguf", "--parts")["tensors"][0]["shape"] == [9, 256]
    assert convert("a.gguf", Path("b.gguf")).read_bytes() == Path("a.gguf").read_bytes()
    convert(convert("a.gguf", Path("parts.safetensors"), "--parts"), Path("again.gguf"))
    assert gguf.GGUFReader("again.gguf").fields["comfy.gguf.orig_shape.conv.weight"].contents() == [16, 16, 3, 3]
    convert("a.gguf", Path("c.gguf"), "--strip-prefix", "conv.")
    assert np.array_equal(ferry.load("c.gguf")["weight"], expected)
    assert np.array_equal(gguf.GGUFReader("c.gguf").tensors[0].data, blocks)


@pytest.mark.parametrize("shape", [[4, 2], [-2, -3], ["2", "3"]])
def test_a_recorded_shape_that_does_not_fit(shape):
    write_gguf("a.gguf", lambda writer: (writer.add_array("comfy.gguf.orig_shape.w", shape), writer.add_tensor("w", A)))
    assert "is not a shape for the 6 values" in error_of("inspect", "a.gguf")


def with_type_43(path, rows):
    """Gives the first tensor, of 32 values a row, that type and that many rows."""
    data = path.read_bytes()
    at = data.index(b"first") + 5 + 4 + 8
    path.write_bytes(data[:at] + rows.to_bytes(8, "little") + (43).to_bytes(4, "little") + data[at + 12 :])


def test_ggmls_f8():
    values = np.linspace(-448, 448, 64).astype(ml_dtypes.float8_e4m3fn).reshape(2, 32)
    ferry.save("a.gguf", {"first": values.view("i1"), "second": A})
    with_type_43(Path("a.gguf"), 2)
    assert np.array_equal(ferry.load("a.gguf", dtype="f32")["first"], values.astype("f4"))
    assert convert("a.gguf", Path("b.gguf")).read_bytes() == Path("a.gguf").read_bytes()
    convert("a.gguf", Path("b.safetensors"))
    assert inspect(convert("b.safetensors", Path("c.gguf")), "--all")["tensors"][1]["encoding"] == "f16"

    refused_unless_allowed("b.safetensors", "d.gguf", "--dtype", "f8_e4m3", cause="only recent builds")

    with_type_43(Path("a.gguf"), 8)  # A fork's type of two bits.
    assert [entry["encoding"] for entry in inspect("a.gguf")["tensors"]] == ["unknown", "f32"]


def test_upper_case_endings():
    Path("model").mkdir()
    save_file({"a": A}, "model/WEIGHTS.SAFETENSORS")
    assert list(ferry.load("model")) == ["a"]

    with zipfile.ZipFile(io.BytesIO(npz_bytes(a=A))) as lower, zipfile.ZipFile("A.NPZ", "w") as upper:
        upper.writestr("A.NPY", lower.read("a.npy"))
    assert list(ferry.load("A.NPZ")) == ["A"]

    Path("split").mkdir()
    ferry.save("split/M.GGUF", {"a": A, "b": A}, max_shard_size=1)
    for path in list(Path("split").iterdir()):
        path.rename(path.with_suffix(".GGUF"))
    assert list(ferry.load("split/M-00001-of-00002.GGUF")) == list(ferry.load("split")) == ["a", "b"]
