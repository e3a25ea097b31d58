"""The drop-in against the library that it stands for."""

import inspect
from pathlib import Path

import numpy as np
import pytest
import safetensors
import safetensors.numpy

from judges.arrays import NUMPY_DTYPES, assert_identical, random_bits
from tensorferry.compat import safetensors as ours

TENSORS = {dtype: random_bits(dtype, (4, 6)) for dtype in NUMPY_DTYPES[:-1]}


@pytest.mark.parametrize("metadata", [None, {"format": "np"}])
def test_the_same_calls_give_the_same_results(metadata):
    ours.numpy.save_file(TENSORS, "any.name", metadata=metadata)
    data = safetensors.numpy.save(TENSORS, metadata)
    assert Path("any.name").read_bytes() == ours.numpy.save(TENSORS, metadata) == data
    assert_identical(ours.numpy.load_file("any.name"), TENSORS)
    assert_identical(ours.numpy.load(data), TENSORS)

    with ours.safe_open("any.name", framework="np") as a, safetensors.safe_open("any.name", framework="np") as b:
        assert (a.keys(), a.offset_keys(), a.metadata()) == (b.keys(), b.offset_keys(), b.metadata())
        assert_identical(a.get_tensors(), b.get_tensors())
        for name in TENSORS:
            x, y = a.get_slice(name), b.get_slice(name)
            assert (x.get_shape(), x.get_dtype()) == (y.get_shape(), y.get_dtype())
            assert_identical({name: a.get_tensor(name)}, {name: b.get_tensor(name)})
            for index in [np.s_[:], np.s_[1:3, 2:], np.s_[-1], np.s_[1, 1], np.s_[::2]]:
                assert_identical({name: x[index]}, {name: y[index]})


@pytest.mark.parametrize("name", ["save", "save_file", "load", "load_file"])
def test_the_arguments_have_the_same_names(name):
    signatures = [inspect.signature(getattr(library.numpy, name)) for library in (ours, safetensors)]
    assert list(signatures[0].parameters) == list(signatures[1].parameters)


@pytest.mark.parametrize("library", [ours, safetensors])
def test_errors_are_of_the_same_kind(library):
    library.numpy.save_file(TENSORS, "f")
    with pytest.raises(library.SafetensorError):
        library.safe_open("f", "np").get_tensor("absent")
    with pytest.raises(library.SafetensorError):
        library.safe_open("f", "theano")
    with pytest.raises(library.SafetensorError):
        library.numpy.load(Path("f").read_bytes()[:-1])
    with pytest.raises(FileNotFoundError):
        library.safe_open("absent", "np")
    with pytest.raises(TypeError):
        library.numpy.save(TENSORS, {"epoch": 1})
