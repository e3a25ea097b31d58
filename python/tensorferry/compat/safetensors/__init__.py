"""The `safetensors` package's interface. It also reads every other format that tensorferry does."""

import importlib
from types import ModuleType

from tensorferry.compat.safetensors._shared import SafetensorError, safe_open

__all__ = ["SafetensorError", "safe_open"]


def __getattr__(name: str) -> ModuleType:
    """Imports the `numpy` or `torch` submodule on first use, so that importing this package alone is enough."""
    if name not in ("numpy", "torch"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return importlib.import_module(f"{__name__}.{name}")
