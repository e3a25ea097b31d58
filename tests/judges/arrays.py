"""Arrays to test with, and exact comparisons."""

import ml_dtypes
import numpy as np

NUMPY_DTYPES = ["?", "u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f2", "f4", "f8", "c8", "c16"]
FP8_DTYPES = {
    "f8_e4m3": ml_dtypes.float8_e4m3fn,
    "f8_e5m2": ml_dtypes.float8_e5m2,
    "f8_e4m3fnuz": ml_dtypes.float8_e4m3fnuz,
    "f8_e5m2fnuz": ml_dtypes.float8_e5m2fnuz,
    "f8_e8m0": ml_dtypes.float8_e8m0fnu,
}


def random_bits(dtype, shape=(3, 5), seed=0):
    """Returns an array of random bit patterns, including NaN payloads and subnormals."""
    dtype = np.dtype(dtype)
    size = int(np.prod(shape)) * dtype.itemsize
    return (
        np.random.default_rng(seed)
        .integers(0, 2 if dtype.kind == "b" else 256, size, np.uint8)
        .view(dtype)
        .reshape(shape)
    )


def gaussian(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def assert_identical(actual, expected):
    """Asserts that two mappings have the same names, and for each name the same shape, dtype and bits."""
    assert sorted(actual) == sorted(expected)
    for name, array in expected.items():
        own = actual[name]
        assert (own.shape, own.dtype) == (array.shape, array.dtype), name
        assert own.tobytes() == array.tobytes(), name


def assert_same_floats(actual, expected):
    """Asserts that two float arrays are equal bit for bit, except that any NaN matches any other."""
    actual, expected = actual.ravel(), expected.ravel()
    assert actual.dtype == expected.dtype
    bits = f"u{actual.itemsize}"
    with np.errstate(invalid="ignore"):
        same = (actual.view(bits) == expected.view(bits)) | (np.isnan(actual) & np.isnan(expected))
    assert same.all(), f"first at {np.argmin(same)}: {actual[~same][:4]} != {expected[~same][:4]}"
