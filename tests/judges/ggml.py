"""ggml's own encoders and decoders, through ctypes."""

import ctypes
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from judges.gguf_files import BLOCKS
from judges.programs import PEERS


@cache
def library() -> ctypes.CDLL:
    ggml = ctypes.CDLL(str(PEERS / "lib/libggml-base.so"))
    ggml.ggml_quantize_chunk.restype = ctypes.c_size_t
    ggml.ggml_quantize_chunk.argtypes = [ctypes.c_int, *[ctypes.c_void_p] * 2, *[ctypes.c_int64] * 3, ctypes.c_void_p]
    return ggml


def decoder(encoding: str) -> Any:
    """Returns ggml's function that decodes a row, or None if this ggml cannot decode the type."""
    return getattr(library(), "dequantize_row_" + encoding.replace("_k", "_K"), None)


def quantize(
    encoding: str, values: NDArray[np.float32], importance: NDArray[np.float32] | None = None
) -> NDArray[np.uint8]:
    block = BLOCKS[encoding]
    values = np.ascontiguousarray(values, np.float32).reshape(-1, values.shape[-1])
    out = np.empty(values.size // block.values * block.size, np.uint8)
    columns = None if importance is None else importance.ctypes.data
    written = library().ggml_quantize_chunk(block.code, values.ctypes.data, out.ctypes.data, 0, *values.shape, columns)
    assert written == out.size
    return out


def dequantize(encoding: str, data: NDArray[np.uint8], out: NDArray[np.float32] | None = None) -> NDArray[np.float32]:
    block = BLOCKS[encoding]
    if out is None:
        out = np.zeros(data.size // block.size * block.values, np.float32)
    decoder(encoding)(ctypes.c_void_p(data.ctypes.data), ctypes.c_void_p(out.ctypes.data), ctypes.c_int64(out.size))
    return out
