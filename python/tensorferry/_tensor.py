"""Lazy tensors."""

from __future__ import annotations

import math
import operator
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from tensorferry import _core, _frameworks
from tensorferry._arguments import DTypeLike, dtype_name, thread_count
from tensorferry._devices import Place, Stream, place_of, with_room
from tensorferry._errors import inexact
from tensorferry._frameworks import NumPyArray
from tensorferry._origin import ArchiveOrigin


class Scheme(NamedTuple):
    """How a layer of a quantized checkpoint is stored. `group_size` values of an output channel share a scale."""

    bits: int
    group_size: int
    description: str


def _indexed(tensor: _core.Tensor, index: Any) -> _core.Tensor:
    """Applies NumPy's basic indexing to a lazy tensor."""
    parts = list(index) if isinstance(index, tuple) else [index]
    ellipses = [i for i, part in enumerate(parts) if part is Ellipsis]
    missing = len(tensor.shape) - sum(part is not None and part is not Ellipsis for part in parts)
    if missing < 0 or len(ellipses) > 1:
        raise IndexError(f"too many indices for tensor {tensor.name!r}, of shape {tensor.shape}")
    at = ellipses[0] if ellipses else len(parts)
    parts[at : at + 1] = [slice(None)] * missing

    ranges: list[tuple[int, int, int]] = []
    shape = []
    for part in parts:
        if part is None:
            shape.append(1)
            continue
        size = tensor.shape[len(ranges)]
        if isinstance(part, slice):
            chosen = range(size)[part]
            ranges.append((max(chosen.start, 0), len(chosen), chosen.step if len(chosen) > 1 else 1))
            shape.append(len(chosen))
        elif isinstance(part, bool) or not hasattr(part, "__index__") or getattr(part, "ndim", 0) != 0:
            raise TypeError("a lazy tensor takes integers, slices, ... and None; read it first for other indexes")
        elif -size <= operator.index(part) < size:
            ranges.append((operator.index(part) % size, 1, 1))
        else:
            raise IndexError(f"index {part} is out of bounds for axis {len(ranges)}, of size {size}")

    return tensor.slice(ranges).reshape(shape)


class Tensor:
    """A tensor in a file. Nothing is read until you ask for its values, and indexing it gives another lazy tensor.

    A Tensor keeps its file open, may be used from any thread, and can be pickled.
    """

    def __init__(self, origin: ArchiveOrigin, name: str, indexes: tuple[Any, ...] = ()) -> None:
        self._origin = origin
        self._indexes = indexes
        self._core = origin.opened.at(name)
        for index in indexes:
            self._core = _indexed(self._core, index)

    @property
    def name(self) -> str:
        return self._core.name

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape in row-major order, as NumPy shows it, in every format."""
        return self._core.shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)

    @property
    def dtype(self) -> str:
        """The type of the values, such as "bf16". It is "f32" for a quantized tensor."""
        return self._core.dtype

    @property
    def encoding(self) -> str:
        """How the tensor is stored: its dtype, a block type such as "q4_k", or a scheme such as "gptq"."""
        return self._core.encoding

    @property
    def nbytes(self) -> int:
        """The tensor's size in its encoding."""
        return self._core.nbytes

    @property
    def scale(self) -> float:
        """The factor by which reading multiplies the stored values. It is 1 except in SBS files."""
        return self._core.scale

    @property
    def ggml_type(self) -> int | None:
        """The value of ggml's `enum ggml_type` for the encoding, or None if ggml has no such type."""
        return self._core.ggml_type

    @property
    def file_offset(self) -> int | None:
        """Where the tensor's `nbytes` bytes start in `file`.

        It is None unless they lie there in one run, row-major, little-endian and uncompressed.
        """
        return self._core.file_offset

    @property
    def file(self) -> str | None:
        """The path or URL of the file, or of the shard, that `file_offset` counts in. None if there is no offset."""
        return self._core.file or None

    @property
    def scheme(self) -> Scheme | None:
        """None unless the tensor is a layer of a quantized checkpoint that can be decoded."""
        scheme = self._core.scheme
        return None if scheme is None else Scheme(*scheme)

    def read(
        self,
        dtype: DTypeLike = None,
        device: object = "cpu",
        copy: bool | None = True,
        threads: int | None = None,
        *,
        stream: Stream = None,
        gpu_decode: bool = True,
        verify: bool = True,
    ) -> _core.Array:
        """Reads the values, cast to `dtype` if it is given. An integer out of range raises Error.

        With `copy=False` the result is a view of the mapped file, or ValueError is raised if there can be none; with
        `copy=None` it is a view where possible. Writing to a view never changes the file.

        `device` is "cpu", "cuda" or "cuda:1". With a `stream`, the GPU's work is queued on it, and the call may return
        before that is done. With `gpu_decode=False`, the CPU decodes even the blocks that the GPU could.

        The first read of a zip member, even of a slice or as a view, reads all of it to check its checksum, unless
        `verify` is false.
        """
        return self._read(dtype, place_of(device, stream, gpu_decode), copy, threads, verify)

    def _read(
        self, dtype: DTypeLike, place: Place, copy: bool | None, threads: int | None = None, verify: bool = True
    ) -> _core.Array:
        wanted = dtype_name(dtype)
        if place.device != "cpu":
            if copy is not None and not copy:
                raise ValueError(f"tensor {self.name!r} cannot reach {place.device} without a copy")
            copy = True
        if not copy and wanted in (None, self.encoding) and (view := self._core.map(bool(verify))) is not None:
            return view
        if copy is not None and not copy:
            raise ValueError(
                f"tensor {self.name!r} ({self._stored_as()}) cannot be viewed without a copy: that needs plain, "
                "aligned, contiguous elements of the wanted dtype in an uncompressed local file"
            )
        return with_room(lambda: _core.read(self._core, wanted, thread_count(threads), place, bool(verify)))

    def numpy(self, dtype: DTypeLike = None, copy: bool | None = True, *, verify: bool = True) -> NumPyArray:
        """Works as `read`, but returns a writable NumPy array. bf16 and fp8 have ml_dtypes' types."""
        return _frameworks.to_numpy(self.read(dtype, copy=copy, verify=verify))

    def torch(
        self,
        dtype: DTypeLike = None,
        device: object = "cpu",
        copy: bool | None = True,
        *,
        stream: Stream = None,
        gpu_decode: bool = True,
        verify: bool = True,
    ) -> Any:
        """Works as `read`, but returns a PyTorch tensor, on any of PyTorch's devices."""
        place, hand_over = _frameworks.destination("torch", device, stream, gpu_decode)
        return hand_over(self._read(dtype, place, copy, verify=verify), self.name)

    def raw(self, *, verify: bool = True) -> _core.Array:
        """Maps the stored bytes, with blocks undecoded and `scale` not applied. Raises ValueError if it cannot."""
        view = self._core.map_bytes(bool(verify))
        if view is None:
            raise ValueError(f"tensor {self.name!r} is not stored as one run of bytes in an uncompressed file")
        return view

    def __getitem__(self, index: Any) -> Tensor:
        """Takes integers, slices with any step, `...` and None. Reading the result decodes only what it needs."""
        return Tensor(self._origin, self.name, (*self._indexes, index))

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a tensor of no dimensions has no length")
        return self.shape[0]

    def __bool__(self) -> bool:
        return True

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NumPyArray:
        return _frameworks.as_numpy(self.read(copy=copy is not False), dtype, None)

    def __dlpack__(self, *, copy: bool | None = None, **options: Any) -> Any:
        kind, index = options.get("dl_device") or (1, 0)
        try:
            array = self.read(device=f"cuda:{index}" if kind == 2 else "cpu", copy=copy is not False)
        except ValueError as error:
            raise BufferError(str(error)) from None
        return array.__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return (1, 0)

    def __reduce__(self) -> tuple[Any, ...]:
        return Tensor, (self._origin, self.name, self._indexes)

    def __repr__(self) -> str:
        return f"<tensorferry.Tensor {self.name!r} {self._stored_as()} {self.shape}>"

    def _stored_as(self) -> str:
        return self.encoding if self.scale == 1 else f"{self.encoding} * {self.scale:g}"


def as_core(name: str, value: Any, allow_inexact: bool = False) -> _core.Tensor:
    """Wraps a lazy Tensor or any array as the extension's tensor called `name`. Nothing is copied."""
    if isinstance(value, np.ndarray) and hasattr(value, "mask") and np.ma.is_masked(value):
        inexact(f"tensor {name!r} has masked values, which would count as valid; give its .filled()", allow_inexact)
    return value._core.renamed(name) if isinstance(value, Tensor) else _frameworks.borrow(name, value)


def as_archive(tensors: Mapping[str, Any], allow_inexact: bool) -> _core.Archive:
    archive = _core.Archive()
    for name, value in tensors.items():
        archive.add(as_core(name, value, allow_inexact))
    origins = {value._origin for value in tensors.values() if isinstance(value, Tensor)}
    archive.add_origins([path for origin in origins for path in origin.files])
    return archive
