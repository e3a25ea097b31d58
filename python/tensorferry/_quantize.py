"""Quantizing arrays in memory."""

import os
from typing import Any

from tensorferry import _core, _frameworks
from tensorferry._arguments import DTypeLike, dtype_name, thread_count, type_name
from tensorferry._frameworks import NumPyArray
from tensorferry._tensor import as_core


def quantize(array: Any, encoding: str, importance: Any = None, *, threads: int | None = None) -> NumPyArray:
    """Returns the blocks that ggml makes of `array`, as a uint8 array whose last axis is the bytes of a row.

    `array` is anything that `save` takes, and `encoding` a block type such as "q4_k". `importance` says how much each
    column matters: its shape is (columns,) or, for a stack of matrices, (matrices, columns). "iq1_s", "iq2_xxs" and
    "iq2_xs" need it.

    `encoding` may also be SBS's "sfp", "nuq" or "i8", with no scale. If the blocks run across rows, the result has one
    axis.
    """
    if isinstance(array, str | os.PathLike):
        raise TypeError("quantize takes an array; for a file, call convert(src, dst, quantize=...)")
    columns = None if importance is None else as_core("importance", importance)
    return _frameworks.to_numpy(
        _core.quantize(as_core("array", array), type_name(encoding), columns, thread_count(threads))
    )


def dequantize(blocks: Any, encoding: str, dtype: DTypeLike = None, *, threads: int | None = None) -> NumPyArray:
    """Decodes `blocks` of any block type, in the shape that `quantize` gives. The values are f32 by default.

    An odd number of values in "nuq" comes back with one more value.
    """
    values = _core.dequantize(
        as_core("blocks", blocks), type_name(encoding), dtype_name(dtype) or "f32", thread_count(threads)
    )
    return _frameworks.to_numpy(values)
