import concurrent.futures
import gc
import gzip
import io
import multiprocessing
import os
import pickle
import signal
import threading
import zipfile
from pathlib import Path

import gguf
import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import basic_indices
from safetensors.numpy import save, save_file

import tensorferry as ferry
from judges.arrays import FP8_DTYPES, NUMPY_DTYPES, assert_identical, gaussian, random_bits
from judges.gguf_files import handmade, key, string
from judges.models import write_model
from judges.programs import peak_memory_of_load, run_python
from judges.safetensors_files import entry
from judges.safetensors_files import handmade as handmade_safetensors

PATH = Path("in.safetensors")
TENSORS = {"b": gaussian(600, 500), "a": np.arange(6, dtype="i2").reshape(2, 3)}
Q8_0 = gguf.GGMLQuantizationType.Q8_0


@pytest.fixture
def file():
    save_file(TENSORS, PATH, {"note": "x"})
    with ferry.open(PATH) as opened:
        yield opened


def test_an_archive_is_a_mapping_in_file_order(file):
    assert (file.format, file.metadata, list(file), len(file)) == ("safetensors", {"note": "x"}, ["b", "a"], 2)
    t = file["a"]
    assert (t.name, t.shape, t.dtype, t.encoding, t.nbytes) == ("a", (2, 3), "i16", "i16", 12)
    assert ("a" in file, 1 in file, file.get("c")) == (True, False, None)
    with pytest.raises(KeyError, match='nearest is "a"'):
        file["model.a"]
    file.close()
    with pytest.raises(ValueError, match="closed"):
        file["a"]
    assert t.numpy().tolist() == TENSORS["a"].tolist()


@pytest.mark.parametrize("shape", [(3, 5), (), (0, 4)])
@pytest.mark.parametrize("copy", [True, False])
def test_every_dtype_loads_bit_for_bit(shape, copy):
    dtypes = [*NUMPY_DTYPES[:-1], ml_dtypes.bfloat16, *FP8_DTYPES.values()]
    tensors = {np.dtype(dtype).name: random_bits(dtype, shape) for dtype in dtypes}
    save_file(tensors, PATH)
    loaded = ferry.load(PATH, copy=copy)
    assert_identical(loaded, tensors)
    assert all(array.flags.writeable and array.flags.aligned for array in loaded.values())


def test_dtype_on_a_file_and_on_a_tensor(file):
    for dtype in ("BF16", ml_dtypes.bfloat16, np.dtype(ml_dtypes.bfloat16)):
        assert_identical(ferry.load(file, dtype=dtype), {**TENSORS, "b": TENSORS["b"].astype(ml_dtypes.bfloat16)})
    assert file["a"].numpy(np.float32).dtype == np.float32
    with pytest.raises(ferry.Error, match="outside the range of u8"):
        file["b"].numpy("u8")
    with pytest.raises(ValueError, match="not a dtype"):
        file["b"].numpy("f17")
    with pytest.raises(ferry.DeviceError):
        ferry.load(PATH, device="cuda")
    with pytest.raises(ValueError, match="framework"):
        ferry.load(PATH, "theano")


def test_metadata_and_names_of_any_bytes():
    archive = ferry.open(handmade([(b"\xff", (1,), 0, bytes(4))], [key("text", 8, string(b"\xfe"))]))
    assert archive.metadata == {"text": "\udcfe"}
    assert archive["\udcff"].numpy().tolist() == [0]
    assert ferry.open(write_model(Path("m.gguf"))).metadata["llama.block_count"] == 2


@given(st.data(), st.sampled_from(["plain", "fortran", "deflated", "quantized"]))
def test_slices_are_numpys(data, storage):
    array, file = gaussian(4, 5, 64), io.BytesIO()
    if storage == "quantized":
        blocks = gguf.quantize(array, Q8_0)
        array = gguf.dequantize(blocks, Q8_0)
        file.write(handmade([("w", array.shape, 8, blocks.tobytes())]))
    else:
        savez = np.savez_compressed if storage == "deflated" else np.savez
        savez(file, w=np.asfortranarray(array) if storage == "fortran" else array)
    tensor = ferry.open(file)["w"]
    for _ in range(3):
        index = data.draw(basic_indices(array.shape, allow_newaxis=True))
        tensor, array = tensor[index], np.asarray(array[index])
        assert tensor.shape == array.shape
        assert_identical({"w": tensor.numpy()}, {"w": array})


def test_bad_indexes(file):
    for index in [2, -3, (0, 0, 0), (..., ...)]:
        with pytest.raises(IndexError):
            file["a"][index]
    for index in [[0], True, 1.0, np.array([0])]:
        with pytest.raises(TypeError):
            file["a"][index]


class Counting(io.BytesIO):
    """Gives short reads, and counts them."""

    count = 0

    def read(self, size=-1):
        data = super().read(min(size, 1000))
        self.count += len(data)
        return data


def test_only_what_is_asked_for_is_read():
    source = Counting(save(TENSORS))
    tensor = ferry.open(source)["b"]
    assert source.count < 2000
    assert np.array_equal(tensor[::100, 7:9].numpy(), TENSORS["b"][::100, 7:9])
    assert source.count < 3000


class Stream(io.BytesIO):
    def seekable(self):
        return False


def test_sources_of_every_kind(file):
    data = PATH.read_bytes()
    Path("in.gz").write_bytes(gzip.compress(data))
    with zipfile.ZipFile("in.zip", "w") as archive:
        archive.writestr("member", data)
    with PATH.open("rb") as plain, gzip.open("in.gz") as zipped, zipfile.ZipFile("in.zip").open("member") as member:
        buffers = [data, bytearray(data), memoryview(data), io.BytesIO(data), Counting(data), Stream(data)]
        for source in [str(PATH), PATH, plain, zipped, member, *buffers]:
            opened = ferry.open(source)
            assert_identical(ferry.load(opened), TENSORS)
            assert_identical(ferry.load(pickle.loads(pickle.dumps(opened))), TENSORS)
    with PATH.open() as text, pytest.raises(TypeError, match="binary"):
        ferry.open(text)


def test_a_file_objects_own_error_comes_through():
    source = Counting(save(TENSORS))
    archive = ferry.open(source)
    source.close()
    with pytest.raises(ValueError, match="closed file"):
        ferry.load(archive, threads=4)


def test_errors_have_their_classes():
    data = save(TENSORS)
    for source, error in [
        (data[:-1], ferry.TruncatedError),
        (b"<html></html>", ferry.FormatError),
        (b"GGUF\7" + bytes(30), ferry.UnsupportedError),
        ("absent", FileNotFoundError),
    ]:
        with pytest.raises(error) as caught:
            ferry.open(source)
        assert type(pickle.loads(pickle.dumps(caught.value))) is error
    with pytest.raises(ferry.LimitError):
        ferry.open(data, limits=ferry.Limits(max_tensors=1))


def test_warnings_point_at_the_caller():
    with pytest.warns(ferry.ConversionWarning, match="overflowed") as caught:
        ferry.load(save({"w": np.array([1e9], "f4")}), dtype="f16")
    assert caught[0].filename == __file__


def test_a_view_never_changes_the_file_or_another_view(file):
    before = PATH.read_bytes()
    first, second = file["b"].numpy(copy=False), file["b"][10:20].numpy(copy=False)
    first[:] = 0
    assert np.array_equal(second, TENSORS["b"][10:20])
    assert PATH.read_bytes() == before
    assert bytes(file["a"].raw()) == TENSORS["a"].tobytes()
    assert str(PATH.resolve()) in Path("/proc/self/maps").read_text()
    del first, second
    assert str(PATH.resolve()) not in Path("/proc/self/maps").read_text()


def test_no_view_is_a_value_error(file):
    np.savez_compressed("z.npz", w=[1])
    Path("odd").write_bytes(handmade_safetensors(b'{"w":{"dtype":"F32","shape":[],"data_offsets":[0,4]}}', bytes(4)))
    for tensor in [file["b"][:, 1], ferry.open("z.npz")["w"], ferry.open("odd")["w"], ferry.open(save(TENSORS))["a"]]:
        with pytest.raises(ValueError, match="without a copy"):
            tensor.numpy(copy=False)
        assert np.array_equal(tensor.numpy(copy=None), tensor.numpy())
    with pytest.raises(ValueError, match="without a copy"):
        file["b"].numpy("f16", copy=False)


def test_arrays_outlive_the_file_and_each_other():
    save_file({str(i): gaussian(300_001, seed=i) for i in range(8)}, PATH)
    kept = ferry.load(PATH)["5"]
    PATH.unlink()
    gc.collect()
    assert np.array_equal(kept, gaussian(300_001, seed=5))


def total(tensor):
    return tensor.numpy().sum()


def test_handles_survive_threads_and_other_processes(file):
    rows = [file["b"][i::8] for i in range(8)]
    expected = [np.ascontiguousarray(TENSORS["b"][i::8]).sum() for i in range(8)]
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        assert list(pool.map(total, rows)) == expected

    child = multiprocessing.get_context("fork").Process(
        target=lambda: assert_identical(ferry.load(file, threads=4), TENSORS)
    )
    child.start()
    child.join()
    assert child.exitcode == 0

    pickled = pickle.dumps(rows)
    assert len(pickled) < 2000
    code = "import os, pickle, sys; os.chdir('/'); print([t.shape for t in pickle.load(sys.stdin.buffer)])"
    assert run_python(code, input=pickled) == str([(75, 500)] * 8)
    save_file({"b": gaussian(2)}, PATH)
    with pytest.raises(ferry.Error, match="has changed"):
        pickle.loads(pickled)


def write_sparse(size):
    PATH.write_bytes(handmade_safetensors({"w": entry("F32", [size // 1024, 256], 0, size)}))
    os.truncate(PATH, PATH.stat().st_size + size)


def test_a_long_call_releases_the_gil_and_stops_on_ctrl_c():
    write_sparse(8 << 30)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGINT]).start()  # It needs the GIL to run.
    with pytest.raises(KeyboardInterrupt):
        ferry.convert(PATH, "out.gguf", quantize="Q4_K")
    signal.signal(signal.SIGINT, previous)
    assert os.listdir() == [PATH.name]


def test_load_needs_only_the_size_of_its_result():
    write_sparse(512 << 20)
    assert 250 < peak_memory_of_load(PATH, dtype="f16", threads=2) >> 20 < 256 + 64


def test_importing_brings_in_no_framework():
    code = "import sys, tensorferry.compat.safetensors.torch; print({'torch', 'jax', 'mlx'} & set(sys.modules))"
    assert run_python(code) == "set()"


def test_forked_readers_of_a_file_object_do_not_share_its_position(file):
    with zipfile.ZipFile("in.zip", "w") as archive:
        archive.write(PATH)
    with zipfile.ZipFile("in.zip") as archive, archive.open(PATH.name) as member:
        tensor = ferry.open(member)["b"]

        def read_rows():
            assert all(np.array_equal(tensor[i % 600].numpy(), TENSORS["b"][i % 600]) for i in range(0, 7000, 7))

        children = [multiprocessing.get_context("fork").Process(target=read_rows) for _ in range(3)]
        for child in children:
            child.start()
        for child in children:
            child.join()
    assert [child.exitcode for child in children] == [0, 0, 0]


@pytest.mark.parametrize("source", ["'in.safetensors'", "File(open('in.safetensors', 'rb').read())"])
def test_python_can_exit_while_a_daemon_thread_reads(file, source):
    code = f"""
import io, threading, time, tensorferry
class File(io.BytesIO):
    def read(self, size): return time.sleep(0.001) or super().read(size)
def read_forever():
    while True: tensorferry.load({source}, progress=lambda *_: time.sleep(0.001))
for _ in range(3): threading.Thread(target=read_forever, daemon=True).start()
print(time.sleep(0.1))
"""
    assert run_python(code) == "None"


def test_load_takes_globs(file):
    assert (list(ferry.load(file, exclude="b")), list(ferry.load(file, include=["[ab]"], copy=None))) == (
        ["a"],
        ["b", "a"],
    )
