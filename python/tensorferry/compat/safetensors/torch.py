"""The interface of `safetensors.torch`."""

from collections.abc import Container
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


def _aliases(state: dict[str, Any], preferred: Container[str] = ()) -> dict[str, str]:
    """Maps the name of each tied tensor to the name of another tensor that covers all of their shared storage."""
    storages: dict[object, list[str]] = {}
    for name, tensor in sorted(state.items(), key=lambda item: (item[0] not in preferred, item[0])):
        if tensor.numel() > 0:
            storages.setdefault((tensor.device, tensor.untyped_storage().data_ptr()), []).append(name)
    aliases: dict[str, str] = {}
    for names in storages.values():
        whole = [
            name
            for name in names
            if state[name].is_contiguous() and state[name].nbytes == state[name].untyped_storage().nbytes()
        ]
        aliases |= {name: whole[0] for name in names if whole and name != whole[0]}
    return aliases


def save_model(model: Any, filename: Path, metadata: Metadata = None, force_contiguous: bool = True) -> None:
    """Saves a tied tensor once, and records its other names in the metadata."""
    state = model.state_dict()
    aliases = _aliases(state)
    save_file({name: state[name] for name in state if name not in aliases}, filename, aliases | (metadata or {}))


def load_model(
    model: Any, filename: Path, strict: bool = True, device: str | int = "cpu", *, backend: str = "mmap"
) -> tuple[list[str], list[str]]:
    """Returns the missing names and the unexpected names. A tied tensor needs only one of its names in the file."""
    state = load_file(filename, device)
    aliases = _aliases(model.state_dict(), preferred=state)
    absent, unexpected = model.load_state_dict(state, strict=False)
    missing = [name for name in absent if aliases.get(name) not in state]
    if strict and (missing or unexpected):
        raise RuntimeError(f"cannot load {type(model).__name__}: missing {missing}, unexpected {unexpected}")
    return missing, list(unexpected)
