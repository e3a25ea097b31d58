"""What the modules for each framework share."""

from __future__ import annotations

import contextlib
import json
import os
from collections.abc import Iterator, Mapping
from typing import Any

import tensorferry as ferry
from tensorferry import _frameworks

Path = str | os.PathLike[str]
Metadata = dict[str, str] | None


class SafetensorError(ferry.Error):
    """A bad file, or a missing tensor. Its __cause__ is the more specific error."""


@contextlib.contextmanager
def _own_errors(*others: type[Exception]) -> Iterator[None]:
    caught: tuple[type[Exception], ...] = (ferry.Error, *others)
    try:
        yield
    except caught as error:
        raise SafetensorError(error.args[0]) from error


def _device(device: object) -> object:
    return f"cuda:{device}" if isinstance(device, int) else device


def _in_own_memory(value: Any) -> Any:
    """Clones a CUDA tensor, since PyTorch can resize it or share it with a process only if PyTorch allocated it."""
    return value.clone() if getattr(value, "is_cuda", False) else value


def load(source: Path | bytes | ferry.Archive, framework: str, device: object = "cpu") -> dict[str, Any]:
    with _own_errors():
        loaded = ferry.load(source, framework, device=_device(device), parts=True)
    return {name: _in_own_memory(loaded.pop(name)) for name in list(loaded)}


def save(filename: Path | None, tensors: Mapping[str, Any], metadata: Metadata) -> Any:
    if not all(isinstance(value, str) for value in (metadata or {}).values()):
        raise TypeError("the values of metadata must be strings")
    with _own_errors():
        return ferry.save(filename, tensors, metadata, to="safetensors")


class PySafeSlice:
    """A tensor that is read by indexing it."""

    def __init__(self, tensor: ferry.Tensor, file: safe_open) -> None:
        self._tensor = tensor
        self._framework, self._device = file._framework, file._device

    def get_shape(self) -> list[int]:
        return list(self._tensor.shape)

    def get_dtype(self) -> str:
        return self._tensor.dtype.removesuffix("_e2m1").upper()

    def __getitem__(self, index: Any) -> Any:
        place, hand_over = _frameworks.destination(self._framework, self._device)
        with _own_errors():
            try:
                part = self._tensor[index]
            except TypeError:  # Lists, masks and the like are the framework's to interpret.
                return hand_over(self._tensor.read(device=place.device), self._tensor.name)[index]
            return _in_own_memory(hand_over(part.read(device=place.device), part.name))


class safe_open:
    """Opens a file lazily. `backend` is accepted and ignored: tensors are read, never mapped."""

    def __init__(self, filename: Path, framework: str, device: object = "cpu", *, backend: str = "mmap") -> None:
        self._framework, self._device = framework, _device(device)
        with _own_errors(ValueError):
            place, _ = _frameworks.destination(self._framework, self._device)
            if place.device != "cpu" and framework in ("numpy", "np"):
                raise ValueError(f"NumPy has no arrays on {place.device}")
            self._archive = ferry.open(filename, parts=True)

    def __enter__(self) -> safe_open:
        return self

    def __exit__(self, *_: object) -> None:
        self._archive.close()

    def keys(self) -> list[str]:
        return sorted(self.offset_keys())

    def offset_keys(self) -> list[str]:
        with _own_errors(ValueError):
            return list(self._archive)

    def metadata(self) -> Metadata:
        with _own_errors(ValueError):
            return {k: v if isinstance(v, str) else json.dumps(v) for k, v in self._archive.metadata.items()} or None

    def get_slice(self, name: str) -> PySafeSlice:
        with _own_errors(KeyError, ValueError):
            return PySafeSlice(self._archive[name], self)

    def get_tensor(self, name: str) -> Any:
        return self.get_slice(name)[...]

    def get_tensors(self) -> dict[str, Any]:
        with _own_errors(ValueError):
            return load(self._archive, self._framework, self._device)
