"""The interface of `safetensors.torch`."""

from typing import Any

from tensorferry.compat.safetensors import _shared
from tensorferry.compat.safetensors._shared import Metadata, Path


def load_file(filename: Path, device: str | int = "cpu", *, backend: str = "mmap") -> dict[str, Any]:
    return _shared.load(filename, "torch", device)


def load(data: bytes) -> dict[str, Any]:
    return _shared.load(data, "torch")


def save_file(tensors: dict[str, Any], filename: Path, metadata: Metadata = None) -> None:
    _shared.save(filename, tensors, metadata)


def save(tensors: dict[str, Any], metadata: Metadata = None) -> bytes:
    return bytes(_shared.save(None, tensors, metadata))


def _ties(state: dict[str, Any]) -> list[list[str]]:
    """The sorted names of each tensor that has several."""
    names: dict[object, list[str]] = {}
    for name, tensor in sorted(state.items()):
        if tensor.numel() > 0:
            names.setdefault(
                (tensor.device, tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride()), []
            ).append(name)
    return [group for group in names.values() if len(group) > 1]


def save_model(model: Any, filename: Path, metadata: Metadata = None, force_contiguous: bool = True) -> None:
    """Saves a tied tensor once, and records its other names in the metadata."""
    state = model.state_dict()
    aliases = {alias: group[0] for group in _ties(state) for alias in group[1:]}
    save_file({name: state[name] for name in state if name not in aliases}, filename, aliases | (metadata or {}))


def load_model(
    model: Any, filename: Path, strict: bool = True, device: str | int = "cpu", *, backend: str = "mmap"
) -> tuple[list[str], list[str]]:
    """Returns the names that are missing and unexpected. One name of a tied tensor stands for them all."""
    state = load_file(filename, device)
    for group in _ties(model.state_dict()):
        if stored := [name for name in group if name in state]:
            state |= {name: state[stored[0]] for name in group if name not in stored}
    missing, unexpected = model.load_state_dict(state, strict=strict)
    return list(missing), list(unexpected)
