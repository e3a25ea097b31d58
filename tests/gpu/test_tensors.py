import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from json import loads
from types import SimpleNamespace

import ml_dtypes
import numpy as np
import pytest

import tensorferry as ferry
from judges.arrays import NUMPY_DTYPES, assert_identical, gaussian, random_bits
from judges.programs import PROGRAM
from judges.rasters import handmade

VALUES = gaussian(700, 2048)


def on_host(arrays):
    return {name: array.to("cpu").numpy() for name, array in arrays.items()}


class Foreign:
    """An array of some other library's."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def test_every_dtype_goes_there_and_back():
    tensors = {
        str(np.dtype(dtype)): random_bits(dtype, (3, 5))
        for dtype in [*NUMPY_DTYPES, ml_dtypes.bfloat16]
        if np.dtype(dtype) != "c16"
    }
    tensors |= {"scalar": np.array(2, "f4"), "empty": VALUES[:0], "large": np.tile(VALUES, (8, 1))}
    contents = ferry.save(None, tensors)
    arrays = ferry.load(contents, device="cuda")
    assert {(array.device, array.__dlpack_device__()) for array in arrays.values()} == {("cuda:0", (2, 0))}
    assert_identical(on_host(arrays), tensors)
    assert ferry.save(None, arrays) == contents
    assert ferry.save(None, {name: Foreign(array) for name, array in arrays.items()}) == contents


@pytest.mark.usefixtures("kernels")
@pytest.mark.parametrize("dtype", ["f32", "f16", "bf16"])
@pytest.mark.parametrize("encoding", ["Q4_0", "Q8_0", "Q4_K", "Q5_K", "Q6_K", "IQ4_XS"])
def test_blocks_decode_to_the_cpus_bits(encoding, dtype):
    tensor = ferry.open(ferry.save(None, {"w": VALUES}, to="gguf", quantize=encoding))["w"]
    for part in tensor, tensor[5:600:7, 256:1024]:
        array = part.read(dtype, "cuda")
        assert array.decoder == ("cpu" if encoding == "IQ4_XS" else "cuda"), array.fallback_reason
        assert_identical(on_host({"w": array}), {"w": part.numpy(dtype)})
    assert tensor.read(dtype, "cuda", gpu_decode=False).fallback_reason == "gpu_decode is off"


def test_a_consumer_on_another_stream_sees_the_values(stream):
    tensor = ferry.open(ferry.save(None, {"w": VALUES}))["w"]
    for producer in None, stream(0), stream(0).cuda_stream, stream(1), 0, 1, 2:
        assert np.array_equal(stream(1).consume(tensor.read(device="cuda", stream=producer), VALUES), VALUES)
        array = tensor.read(device="cuda", stream=producer)
        assert_identical(ferry.load(ferry.save(None, {"w": Foreign(array)})), {"w": VALUES})


def test_the_protocols_arguments():
    array = ferry.open(ferry.save(None, {"w": VALUES[:2]}))["w"].read(device="cuda:0")
    assert np.array_equal(np.from_dlpack(array, device="cpu"), VALUES[:2])
    assert "dltensor" in repr(array.__dlpack__(stream=-1, copy=True))
    for refused in {"stream": 0}, {"stream": "1"}, {"dl_device": (1, 0), "copy": False}, {"dl_device": (2, 99)}:
        with pytest.raises(BufferError):
            array.__dlpack__(**refused)


def test_an_array_on_a_gpu_is_never_mistaken_for_the_hosts():
    tensor = ferry.open(ferry.save(None, {"w": VALUES[:2]}))["w"]
    array = tensor.read(device=0)
    assert repr(array) == "<tensorferry.Array f32 (2, 2048) on cuda:0>"
    for use, error in [
        (memoryview, BufferError),
        (np.asarray, ferry.DeviceError),
        (ferry.Array.numpy, ferry.DeviceError),
    ]:
        with pytest.raises(error):
            use(array)
    with pytest.raises(ValueError, match="without a copy"):
        tensor.read(device="cuda", copy=False)
    with pytest.raises(ValueError, match="without a copy"):
        ferry.load(ferry.save(None, {"w": VALUES}), device="cuda", copy=False)
    with pytest.raises(ferry.DeviceError, match="no CUDA device 99"):
        tensor.read(device="cuda:99")
    again = pickle.loads(pickle.dumps(array))
    assert again.device == "cuda:0"
    assert np.array_equal(again.to("cpu").numpy(), VALUES[:2])


def test_a_bare_cuda_is_the_frameworks_current_device(monkeypatch):
    last = ferry.cuda_device_count() - 1
    tensor = ferry.open(ferry.save(None, {"w": VALUES[:2]}))["w"]
    cupy_device = type("Device", (), {"__module__": "cupy.cuda.device", "id": last})()
    cuda = SimpleNamespace(is_initialized=lambda: True, current_device=lambda: last)
    monkeypatch.setitem(sys.modules, "torch", SimpleNamespace(cuda=cuda))
    assert {tensor.read(device=device).device for device in ("cuda", np.int64(last), cupy_device)} == {f"cuda:{last}"}


def test_a_full_gpu_is_tried_once_more_and_then_named(monkeypatch):
    emptied = []
    monkeypatch.setitem(
        sys.modules, "torch", SimpleNamespace(cuda=SimpleNamespace(empty_cache=lambda: emptied.append(1)))
    )
    rows = 1 << 19
    sparse = handmade({256: rows, 257: rows, 258: 8, 262: 1, 273: [0] * 64, 278: rows // 64, 279: [0] * 64})
    with pytest.raises(ferry.DeviceError, match=r"out of memory on cuda:0: 2\.20 TB more"):
        ferry.open(sparse, limits=ferry.Limits(max_expansion=1 << 40))["image"].read("f64", "cuda:0")
    assert emptied == [1]


def test_threads_share_the_buffers_and_arrays_outlive_them(stream):
    tensor = ferry.open(ferry.save(None, {"w": VALUES}))["w"]
    streams = [None, stream(0), stream(1)]

    def read(row):
        if row % 10 == 0:
            ferry.release_device_caches()
        return tensor[row:].read(device="cuda", stream=streams[row % 3])

    with ThreadPoolExecutor(4) as pool:
        arrays = list(pool.map(read, range(30)))
    assert all(np.array_equal(array.to("cpu").numpy(), VALUES[row:]) for row, array in enumerate(arrays))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_is_told_why_it_cannot_go_on():
    tensor = ferry.open(ferry.save(None, {"w": VALUES[:2]}))["w"]
    array = tensor.read(device="cuda")
    if (child := os.fork()) == 0:
        try:
            del array
            tensor.read(device="cuda")
        except ferry.DeviceError as error:
            os._exit("spawn" not in str(error))
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0
    assert np.array_equal(array.to("cpu").numpy(), VALUES[:2])


def test_the_handoff_benchmark_has_the_gpu():
    results = loads(subprocess.check_output([PROGRAM, "bench", "handoff", "--json"]))["results"]
    assert sum(row["route"] == "cuda" for row in results) == 7
