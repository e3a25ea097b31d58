"""Python's values as typed metadata."""

import json
from typing import Any

import numpy as np

from tensorferry import _core
from tensorferry._arguments import dtype_name

# An integer takes the first of these types that holds it. GGUF's readers expect u32 for counts, and i32 in arrays.
_INTEGERS = {"u32": range(1 << 32), "i32": range(-(1 << 31), 1 << 31), "i64": range(-(1 << 63), 1 << 63)}


def _type_of_items(items: list[Any], in_array: bool) -> str | None:
    if all(isinstance(item, str) for item in items):
        return "str"
    if all(isinstance(item, bool) for item in items):
        return "bool"
    if all(isinstance(item, int) for item in items):
        low, high = int(min(items)), int(max(items))
        names = list(_INTEGERS)[in_array:]
        return next((name for name in names if low in _INTEGERS[name] and high in _INTEGERS[name]), "u64")
    if all(isinstance(item, int | float) for item in items):
        wide = np.array(items, np.float64)
        with np.errstate(over="ignore"):
            return "f32" if np.array_equal(wide.astype(np.float32), wide, equal_nan=True) else "f64"
    return None


def _typed(value: Any) -> tuple[str, Any]:
    """Returns a type that holds the value exactly, and the value in plain Python. If no type does, it gives JSON."""
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf" and value.ndim <= 1:
        name = "f32" if value.dtype == np.float16 else dtype_name(value.dtype)
        return f"{name}{'[]' * value.ndim}", value.tolist()
    if not isinstance(value, list | tuple | np.ndarray):
        scalar = _type_of_items([value], in_array=False)
        return (scalar, value) if scalar else ("str", json.dumps(value))
    if len(value) > 0 and all(isinstance(item, list | tuple | np.ndarray) for item in value):
        inner = [_typed(item) for item in value]
        return ("array[]", inner) if all(name.endswith("[]") for name, _ in inner) else ("str", json.dumps(value))
    items = [item.item() if isinstance(item, np.generic) else item for item in value]
    common = _type_of_items(items, in_array=True)
    return (f"{common}[]", items) if common else ("str", json.dumps(items))


def edit_for(key: str, value: Any, existing_type: str | None) -> _core.MetadataEdit:
    """Returns the edit that sets `key` to `value`. An existing key keeps its type."""
    if isinstance(value, str):
        return _core.text_edit(key, value)
    name, plain = _typed(value)
    if existing_type not in (None, "str", "array[]") and name.endswith("[]") == str(existing_type).endswith("[]"):
        name = str(existing_type)
    try:
        return _core.typed_edit(key, name, plain)
    except (ValueError, TypeError):
        raise ValueError(f"the value for metadata key {key!r} does not fit its type, {name}") from None
