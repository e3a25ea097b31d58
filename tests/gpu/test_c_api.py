"""The C API's routes to a GPU."""

import ctypes

import numpy as np
import pytest

import tensorferry as ferry
from judges.programs import BUILD

if not (BUILD / "c").exists():
    pytest.skip("the C API has not been built here", allow_module_level=True)
from judges.c_api import CONSTANTS, call, find, new, read

VALUES = np.arange(64 * 96, dtype="f4").reshape(64, 96)


@pytest.fixture
def archive():
    ferry.save("w.safetensors", {"w": VALUES})
    return call("open", "w.safetensors", None)


def download(stream, address):
    out, handle = np.empty_like(VALUES), ctypes.c_void_p(stream.cuda_stream)
    pointer = ctypes.c_void_p(out.ctypes.data)
    stream._call("cuMemcpyDtoHAsync_v2", pointer, ctypes.c_uint64(address), ctypes.c_size_t(out.nbytes), handle)
    stream._call("cuStreamSynchronize", handle)
    return out


def test_dlpack_goes_to_the_gpu_and_back(archive):
    assert call("cuda_device_count") == ferry.cuda_device_count()
    managed = call("tensor_to_dlpack", find(archive, "w"), None, new("read_options", device="cuda"))
    assert ctypes.c_int32.from_address(managed + 40).value == 2  # The device's type is kDLCUDA.
    tensor = call("tensor_from_dlpack", "w", -1, managed)
    assert np.array_equal(read(tensor), VALUES)
    call("tensor_free", tensor)


def test_weights_and_reads_arrive_on_the_callers_stream(archive, stream):
    loader = call("loader_new", archive)
    weight = call("loader_request", loader, "w", -1, None)
    options = new("read_options", device="cuda", stream=stream(0).cuda_stream, flags=CONSTANTS["READ_NO_GPU_DECODE"])
    weights = call("loader_load", loader, call("backend_cuda", 0), options)
    address = call("weights_data", weights, weight)
    assert call("weights_buffer_at", weights, 0).device == b"cuda:0"
    assert np.array_equal(download(stream(0), address), VALUES)
    upside_down = np.array([63, 64, -1], "i8")
    call("tensor_read_box", find(archive, "w"), upside_down, 1, None, address, VALUES.nbytes, options)
    assert np.array_equal(download(stream(0), address), VALUES[::-1])
    call("weights_free", weights)
