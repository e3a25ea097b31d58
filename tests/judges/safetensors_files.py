"""Builds safetensors files without the library, and reads them even where NumPy lacks the dtype."""

import json
import struct

import ml_dtypes
import numpy as np
import safetensors

CODES = {
    **{np.dtype(f"{kind}{size}"): f"{kind.upper()}{8 * size}" for kind in "iu" for size in (1, 2, 4, 8)},
    **{np.dtype(f"f{size}"): f"F{8 * size}" for size in (2, 4, 8)},
    np.dtype(ml_dtypes.bfloat16): "BF16",
    np.dtype(ml_dtypes.float8_e4m3fn): "F8_E4M3",
    np.dtype(ml_dtypes.float8_e5m2): "F8_E5M2",
    np.dtype(ml_dtypes.float8_e8m0fnu): "F8_E8M0",
}


def handmade(header, data=b""):
    """Returns a safetensors file's bytes. `header` is a dict, or the exact bytes of the JSON."""
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + data


def entry(dtype, shape, begin, end):
    return {"dtype": dtype, "shape": shape, "data_offsets": [begin, end]}


def read_raw(path):
    """Returns each tensor's dtype, shape and bytes, as the official library reads them."""
    return {name: (t["dtype"], t["shape"], bytes(t["data"])) for name, t in safetensors.deserialize(path.read_bytes())}


def read_metadata(path):
    with safetensors.safe_open(path, "numpy") as file:
        return file.metadata()


def write_arrays(path, arrays, metadata=None):
    """Writes arrays to a safetensors file. They may have the dtypes of ml_dtypes."""
    header, size = {"__metadata__": metadata} if metadata else {}, 0
    for name, array in arrays.items():
        header[name] = entry(CODES[array.dtype], list(array.shape), size, size := size + array.nbytes)
    path.write_bytes(handmade(header, b"".join(array.tobytes() for array in arrays.values())))
    return path


def read_arrays(path):
    dtypes = {code: dtype for dtype, code in CODES.items()}
    return {n: np.frombuffer(data, dtypes[code]).reshape(shape) for n, (code, shape, data) in read_raw(path).items()}
