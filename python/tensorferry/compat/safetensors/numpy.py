"""The interface of `safetensors.numpy`."""

from typing import Any

from tensorferry.compat.safetensors import _shared
from tensorferry.compat.safetensors._shared import Metadata, Path


def load_file(filename: Path, *, backend: str = "mmap") -> dict[str, Any]:
    return _shared.load(filename, "numpy")


def load(data: bytes) -> dict[str, Any]:
    return _shared.load(data, "numpy")


def save_file(tensor_dict: dict[str, Any], filename: Path, metadata: Metadata = None) -> None:
    _shared.save(filename, tensor_dict, metadata)


def save(tensor_dict: dict[str, Any], metadata: Metadata = None) -> bytes:
    return bytes(_shared.save(None, tensor_dict, metadata))
