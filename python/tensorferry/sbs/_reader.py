"""The SbsReader of gemma.cpp's Python module."""

from typing import NamedTuple

import numpy as np

from tensorferry import _archive, _core
from tensorferry._errors import FormatError
from tensorferry._frameworks import NumPyArray
from tensorferry._origin import Source
from tensorferry.sbs._configs import ModelConfig, Type

_TYPES = {"f32": Type.kF32, "bf16": Type.kBF16, "sfp": Type.kSFP, "nuq": Type.kNUQ, "sbs_i8": Type.kI8}


class MatPtr(NamedTuple):
    rows: int
    cols: int
    type: Type
    scale: float


class SbsReader:
    """Reads a file's config and table of contents. For the values, use `tensorferry.open`."""

    def __init__(self, path: Source) -> None:
        self._archive = _archive.open(path)
        if self._archive.format != "sbs":
            raise FormatError(f"this is a {self._archive.format} file, not an SBS file")
        self.config = ModelConfig.from_metadata(self._archive.metadata)

    def find_mat(self, name: str) -> MatPtr | None:
        if (tensor := self._archive.get(name)) is None:
            return None
        rows, cols = (1, *tensor.shape)[-2:]
        return MatPtr(rows, cols, _TYPES.get(tensor.encoding, Type.kUnknown), tensor.scale)


def interleave_nuq(split: bytes | memoryview | NumPyArray, count: int) -> NumPyArray:
    """Rearranges `count` values of old NUQ into the bytes that `tensorferry.dequantize(blocks, "nuq")` takes.

    In the old layout, from before February 2025, the lookup tables of all groups come first, and then all indices.
    """
    return np.frombuffer(bytearray(_core.interleave_nuq(bytes(split), count)), np.uint8)
