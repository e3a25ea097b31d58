"""These tests need a CUDA driver: the real one under `./dev test-gpu`, and its double under `./dev test`."""

import ctypes
import functools
import os
import shutil
from pathlib import Path

import numpy as np
import pytest

import tensorferry as ferry
from judges import rasters


@pytest.fixture(autouse=True)
def gpu():
    if ferry.cuda_device_count() == 0:
        pytest.skip("there is no GPU")


@pytest.fixture
def kernels():
    blocks = ferry.open(ferry.save(None, {"w": np.ones((2, 32), "f4")}, to="gguf", quantize="Q8_0"))["w"]
    if "without nvcc" in (reason := blocks.read(device="cuda").fallback_reason or ""):
        assert shutil.which("nvcc") is None, "nvcc is here, but did not compile the kernels; see CMake's warning"
        pytest.skip(reason)


@pytest.fixture
def by_gdal(request):
    """Has `write(path)` make the test's TIFF with GDAL, and returns its path and the pixels that GDAL reads from it.

    Both are kept in TENSORFERRY_GDAL_FILES if that is set, so that the GPU bundle can run where there is no GDAL.
    """

    def make(write):
        path = Path(os.environ.get("TENSORFERRY_GDAL_FILES", ""), f"{request.node.name}.tif")
        if not path.exists():
            write(path)
            np.save(path.with_suffix(".npy"), rasters.read(path))
        return path, np.load(path.with_suffix(".npy"))

    return make


class Stream:
    """Another library's stream, made through the driver."""

    def __init__(self):
        self._driver, self._context, handle = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p(), ctypes.c_void_p()
        assert self._driver.cuDevicePrimaryCtxRetain(ctypes.byref(self._context), 0) == 0
        self._call("cuStreamCreate", ctypes.byref(handle), 1)
        self.cuda_stream = handle.value

    def _call(self, name, *arguments):
        assert self._driver.cuCtxPushCurrent_v2(self._context) == 0
        assert getattr(self._driver, name)(*arguments) == 0
        assert self._driver.cuCtxPopCurrent_v2(ctypes.byref(ctypes.c_void_p())) == 0

    def consume(self, producer, like):
        """Imports through DLPack, and copies to the host at once on this stream."""
        capsule = producer.__dlpack__(stream=self.cuda_stream, max_version=(1, 0))
        get = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
            ("PyCapsule_GetPointer", ctypes.pythonapi)
        )
        address = ctypes.c_uint64.from_address(get(capsule, b"dltensor_versioned") + 32)
        out, stream = np.empty_like(like), ctypes.c_void_p(self.cuda_stream)
        self._call(
            "cuMemcpyDtoHAsync_v2", ctypes.c_void_p(out.ctypes.data), address, ctypes.c_size_t(out.nbytes), stream
        )
        self._call("cuStreamSynchronize", stream)
        return out


@pytest.fixture(scope="session")
def stream():
    """Gives the n-th of some streams."""
    return functools.cache(lambda _: Stream())
