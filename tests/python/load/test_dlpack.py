import ctypes
import pickle

import ml_dtypes
import numpy as np
import pytest

import tensorferry as ferry
from judges.arrays import NUMPY_DTYPES, assert_identical, gaussian, random_bits
from judges.programs import resident_bytes, run_python


def array_of(values):
    return ferry.open(ferry.save(None, {"w": values}, to="npy"))["tensor"].read()


def flags_of(capsule):
    get = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
        ("PyCapsule_GetPointer", ctypes.pythonapi)
    )
    return ctypes.c_uint64.from_address(get(capsule, b"dltensor_versioned") + 24).value


@pytest.mark.parametrize("dtype", NUMPY_DTYPES)
@pytest.mark.parametrize("shape", [(3, 5), (), (2, 0)])
def test_numpy_shares_the_memory_by_every_route(dtype, shape):
    values = random_bits(dtype, shape)
    array = array_of(values)
    views = [np.from_dlpack(array), np.asarray(array), np.asarray(memoryview(array)), array.numpy()]
    for view in views:
        assert_identical({"w": view}, {"w": values})
        assert view.flags.writeable
        assert view.size == 0 or (view.ctypes.data == views[0].ctypes.data and view.ctypes.data % 64 == 0)


def test_the_protocols_arguments():
    array = array_of(gaussian(4))
    assert array.__dlpack_device__() == (1, 0)
    for max_version, name in [
        (None, '"dltensor"'),
        ((0, 8), '"dltensor"'),
        ((1, 0), "versioned"),
        ((2, 0), "versioned"),
    ]:
        assert name in repr(array.__dlpack__(max_version=max_version, dl_device=(1, 0)))
    assert [flags_of(array.__dlpack__(max_version=(1, 0), copy=copy)) for copy in (None, False, True)] == [0, 0, 2]
    assert not np.shares_memory(np.from_dlpack(array, copy=True), array.numpy())
    assert np.shares_memory(np.from_dlpack(array, copy=False), array.numpy())
    for refused in [{"dl_device": (2, 0)}, {"stream": 1}]:
        with pytest.raises(BufferError):
            array.__dlpack__(**refused)


def test_bf16_is_never_mistaken_for_integers():
    values = gaussian(2, 3).astype(ml_dtypes.bfloat16)
    array = array_of(values)
    with pytest.raises(BufferError):
        memoryview(array)
    assert_identical({"w": np.asarray(array)}, {"w": values})
    assert bytes(array.as_bytes()) == values.tobytes()
    assert_identical({"w": pickle.loads(pickle.dumps(array)).numpy()}, {"w": values})


def test_a_lazy_tensor_is_a_producer_too():
    tensor = ferry.open(ferry.save(None, {"w": np.arange(6)}))["w"]
    assert np.from_dlpack(tensor[::2]).tolist() == np.asarray(tensor[::2]).tolist() == [0, 2, 4]
    with pytest.raises(BufferError):
        tensor.__dlpack__(copy=False)


@pytest.mark.parametrize(
    "export",
    [
        np.from_dlpack,
        memoryview,
        lambda array: array.__dlpack__(),
        lambda array: array.__dlpack__(max_version=(1, 0), copy=True),
    ],
)
def test_nothing_leaks_over_100_000_exports(export):
    tensor = ferry.open(ferry.save(None, {"w": gaussian(16, 16)}))["w"]
    export(tensor.read())
    before = resident_bytes()
    for _ in range(100_000):
        export(tensor.read())
    assert resident_bytes() - before < 1 << 20


def test_exports_may_outlive_the_interpreter():
    code = """
import io, builtins, numpy, tensorferry
class File(io.BytesIO): pass
builtins.tensor = tensorferry.open(File(tensorferry.save(None, {"w": numpy.ones(3)})))["w"]
builtins.kept = [numpy.from_dlpack(tensor), tensor.read().__dlpack__()]
print(kept[0].sum())
"""
    assert run_python(code) == "3.0"
