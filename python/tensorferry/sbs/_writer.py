"""A replacement for gemma.cpp's SbsWriter that accepts the calls of each version of that class."""

import math
import operator
import os
import threading
from collections.abc import Iterable
from enum import IntEnum
from typing import Any, overload

import numpy as np

from tensorferry import _core, _frameworks, _metadata
from tensorferry._arguments import Path, thread_count
from tensorferry._devices import Place
from tensorferry._errors import warn
from tensorferry._tensor import as_core
from tensorferry.sbs._configs import ModelConfig, TensorInfo, Type


class CompressorMode(IntEnum):
    """NO_TOC and WITH_TOC give the same file. It has a table of contents (TOC) if it is written with a config."""

    TEST_ONLY = 0
    NO_TOC = 1
    WITH_TOC = 2


class _EmptyDataError(ValueError, IndexError):
    """Also an IndexError, since that is what gemma.cpp raises for an empty array."""


def _row(name: str, data: Any, allow_inexact: bool) -> _core.Tensor:
    """Returns `data` as a row of f32. As in gemma.cpp, f32 data must be contiguous, and other dtypes need not be."""
    dense = True
    if not isinstance(data, np.ndarray) and hasattr(data, "__dlpack__"):
        tensor = as_core(name, data)
        dense = tensor.dtype != "f32" or getattr(data, "is_contiguous", lambda: True)()
        data = _frameworks.to_numpy(_core.read(tensor, None, 0, Place()))
    array = np.asanyarray(data)
    if array.dtype.kind in "cOSU":
        raise TypeError(f"tensor {name!r} holds {array.dtype}, not real numbers")
    if array.ndim != 1 or not dense or (array.dtype == np.float32 and not array.flags.c_contiguous):
        raise ValueError(f"tensor {name!r}: the input array must be 1D and densely packed; flatten it first")
    if array.size == 0:
        raise _EmptyDataError(f"tensor {name!r} is empty, which SBS cannot hold")
    return as_core(name, array.astype(np.float32, copy=False), allow_inexact)


def _edits(config: ModelConfig) -> list[_core.MetadataEdit]:
    if not isinstance(config, ModelConfig):
        raise TypeError(f"config must be a ModelConfig, not {type(config).__name__}")
    return [_metadata.edit_for(key, value, None) for key, value in config.to_metadata().items()]


class SbsWriter:
    """Writes an SBS file. Each array is encoded as it is inserted, and is never changed. A call that raises adds
    nothing, and a file appears whole or not at all.

    `SbsWriter(path)` streams to that file; end with `write(config, tokenizer_path)`. `SbsWriter(mode)` collects in a
    temporary file; end with `write(path)` or `write_with_config(path, config)`.

    Writing a file in which a scale would be lost or ignored raises InexactError, unless `allow_inexact`.
    """

    def __init__(
        self,
        mode_or_path: CompressorMode | Path | None = None,
        /,
        *,
        threads: int | None = None,
        allow_inexact: bool = False,
    ) -> None:
        self._mode = CompressorMode(mode_or_path) if isinstance(mode_or_path, int) else None
        self._path = None if mode_or_path is None or isinstance(mode_or_path, int) else os.fsdecode(mode_or_path)
        self._writer = _core.SbsWriter(self._path, self._mode, thread_count(threads))
        self._writer.set_allow_inexact(allow_inexact)
        self._allow_inexact = allow_inexact
        self._lock = threading.RLock()
        self._misfit: str | None = None

    def insert(
        self, name: str, data: Any, type: Type, tensor_info: TensorInfo | None = None, scale: float | None = None
    ) -> None:
        """Adds a tensor. A given `scale` is only recorded, and the data is not divided by it. Without one, the writer
        picks a scale for values beyond the range of kSFP and kNUQ.
        """
        if not isinstance(type, int):
            raise TypeError(f"tensor {name!r}: the type must be a Type, such as Type.kSFP, not {type!r}")
        tensor = _row(name, data, self._allow_inexact)
        info = tensor_info or TensorInfo()
        shape = [operator.index(size) for size in info.shape] or tensor.shape
        misfit = None
        if math.prod(shape) == tensor.shape[0] and min(shape) > 0:
            tensor = tensor.reshape(shape)
        else:
            # gemma.cpp's older writer never checked the shape, and a wrong one is harmless in a file without shapes.
            misfit = f"tensor {name!r} has {tensor.shape[0]} values, which do not fill its shape, {shape}"
            if self._mode not in (CompressorMode.TEST_ONLY, CompressorMode.NO_TOC):
                raise ValueError(misfit)
        with self._lock:
            self._writer.insert(tensor, type, None if scale is None else float(scale), bool(info.cols_take_extra_dims))
            if self._mode == CompressorMode.NO_TOC:
                self._misfit = self._misfit or misfit

    def insert_sfp(self, name: str, data: Any) -> None:
        """Adds one row with a scale of 1, so magnitudes may be at most 1.875."""
        self._insert_row(name, data, Type.kSFP)

    def insert_nuq(self, name: str, data: Any) -> None:
        """Adds one row with a scale of 1, so magnitudes may be at most 1.875."""
        self._insert_row(name, data, Type.kNUQ)

    def insert_bf16(self, name: str, data: Any) -> None:
        self._insert_row(name, data, Type.kBF16)

    def insert_float(self, name: str, data: Any) -> None:
        self._insert_row(name, data, Type.kF32)

    def add_scales(self, scales: Iterable[float]) -> None:
        """Adds the scales of att_ein, qkv_ein, gating_ein and linear_w, layer by layer."""
        with self._lock:
            self._writer.add_scales([float(scale) for scale in scales])

    def add_tokenizer(self, tokenizer_path: Path) -> None:
        """Adds a SentencePiece model."""
        with self._lock:
            self._writer.add_tokenizer(os.fsdecode(tokenizer_path))

    def debug_num_blobs_added(self) -> int:
        with self._lock:
            return self._writer.blob_count()

    @overload
    def write(self, path: Path) -> int: ...
    @overload
    def write(self, config: ModelConfig, tokenizer_path: Path = ..., path: Path = ...) -> None: ...
    def write(self, *arguments: Any, **keywords: Any) -> int | None:
        """`write(path)` is `write_with_config(path, None)`.

        `write(config, tokenizer_path)` finishes the file of `SbsWriter(path)`, where "" means no tokenizer. A writer
        that was made without a path takes the path as a third argument. This form raises OSError if it cannot write.
        """
        if self._path is not None and arguments and not isinstance(arguments[0], ModelConfig):
            raise TypeError(
                "this writer was given its path when it was made; end it with write(config, tokenizer_path)"
            )
        if self._path is not None or "config" in keywords or (arguments and isinstance(arguments[0], ModelConfig)):
            self._finish(*arguments, **keywords)
            return None
        return self._write_bare(*arguments, **keywords)

    def write_with_config(self, path: Path, config: ModelConfig | None, *, legacy: bool = False) -> int:
        """Writes the layout that gemma.cpp loads today, or with `legacy` the layout of early 2025. With no config, it
        writes the layout of 2024, which has no shapes, and no scales but those of `add_scales`.

        Returns 0 on success. If the file cannot be written, it warns and returns the system's error number.
        """
        try:
            with self._lock:
                if config is None:
                    self._writer.write(os.fsdecode(path))
                else:
                    self._write_with_config(path, config, legacy)
        except OSError as error:
            warn(f"nothing was written: {error}")
            return error.errno or 1
        return 0

    def _write_bare(self, path: Path) -> int:
        return self.write_with_config(path, None)

    def _insert_row(self, name: str, data: Any, type: Type) -> None:
        tensor = _row(name, data, self._allow_inexact)
        with self._lock:
            self._writer.insert_row(tensor, type)

    def _write_with_config(self, path: Path, config: ModelConfig, legacy: bool) -> None:
        if self._misfit:
            raise ValueError(self._misfit)
        self._writer.write_with_config(os.fsdecode(path), _edits(config), bool(legacy))

    def _finish(self, config: ModelConfig, tokenizer_path: Path = "", path: Path | None = None) -> None:
        edits = _edits(config)
        with self._lock:
            if tokenizer_path:
                self.add_tokenizer(tokenizer_path)
            if path is None:
                self._writer.finish(edits)
            else:
                self._write_with_config(path, config, legacy=False)
