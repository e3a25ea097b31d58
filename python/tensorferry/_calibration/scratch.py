"""Scratch space on the destination's disk. The system deletes the files, so not even a kill leaves one behind."""

import io
import os
import tempfile
import threading
from collections.abc import Hashable
from typing import Any

import torch
from torch import Tensor


class ScratchFile:
    def __init__(self, folder: str) -> None:
        self._file = tempfile.TemporaryFile(dir=folder, buffering=0)  # noqa: SIM115
        self._lock = threading.Lock()  # The threads that write the output share the file's position.
        self.size = 0

    def write(self, offset: int, data: Any) -> None:
        rest = memoryview(data)
        self.size = max(self.size, offset + len(rest))
        with self._lock:
            self._file.seek(offset)
            while rest:
                rest = rest[self._file.write(rest[: 1 << 30]) :]

    def read_into(self, offset: int, buffer: Any) -> None:
        rest = memoryview(buffer)
        with self._lock:
            self._file.seek(offset)
            while rest:
                if not (count := self._file.readinto(rest[: 1 << 30])):
                    raise OSError("a scratch file has lost its end")
                rest = rest[count:]

    def append(self, data: bytes) -> io.RawIOBase:
        """Adds `data` at the end, and returns a file object that reads it back."""
        self.write(self.size, data)
        return _Window(self, self.size - len(data), len(data))

    def close(self) -> None:
        self._file.close()


class _Window(io.RawIOBase):
    def __init__(self, file: ScratchFile, start: int, size: int) -> None:
        self._file, self._start, self._size, self._position = file, start, size, 0

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self._size}[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        part = memoryview(buffer)[: max(self._size - self._position, 0)]
        self._file.read_into(self._start + self._position, part)
        self._position += len(part)
        return len(part)


class TensorStore:
    """Keeps f32 tensors in a scratch file, rounded to `dtype`. A key always holds tensors of one shape."""

    def __init__(self, file: ScratchFile, dtype: torch.dtype, device: torch.device) -> None:
        self._file, self._dtype, self._device = file, dtype, device
        self._places: dict[Hashable, tuple[int, torch.Size]] = {}

    def __contains__(self, key: Hashable) -> bool:
        return key in self._places

    def __setitem__(self, key: Hashable, tensor: Tensor) -> None:
        offset, shape = self._places.setdefault(key, (self._file.size, tensor.shape))
        assert shape == tensor.shape
        self._file.write(offset, tensor.detach().to("cpu", self._dtype).flatten().view(torch.uint8).numpy())

    def __getitem__(self, key: Hashable) -> Tensor:
        offset, shape = self._places[key]
        tensor = torch.empty(shape, dtype=self._dtype)
        self._file.read_into(offset, tensor.flatten().view(torch.uint8).numpy())
        return tensor.to(self._device, torch.float32)
