"""Arguments that several functions share."""

import contextlib
import operator
import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from tensorferry import _core

DTypeLike = Any
"""A name such as "bf16" or "float16", or a NumPy, ml_dtypes, PyTorch, JAX or MLX dtype."""

Path = str | os.PathLike[str]
Pairs = Mapping[str, str] | Iterable[tuple[str, str] | str] | None
Globs = str | Iterable[str] | None
OnProgress = Callable[[int, int], object]
Progress = bool | OnProgress | None
"""True for a line on standard error, or a function that takes the bytes done and the total."""


def dtype_name(dtype: DTypeLike) -> str | None:
    if dtype is None:
        return None
    if type(dtype).__module__.partition(".")[0] in ("torch", "mlx"):
        dtype = str(dtype).rpartition(".")[2]
    elif not isinstance(dtype, str):
        dtype = np.dtype(dtype).name
    return _core.canonical_dtype(dtype)


def type_name(name: object) -> str:
    """The name of a block type or a mix, or "" for None. It takes gguf-py's enums, and llama-quantize's numbers."""
    return "" if name is None else str(getattr(name, "name", name)).removeprefix("MOSTLY_").removeprefix("ALL_")


def as_list(items: Any) -> list[Any]:
    return [items] if isinstance(items, str) else list(items or ())


def as_pairs(items: Pairs, split: Callable[[str, str, int], list[str]]) -> list[tuple[str, str]]:
    """Takes the command line's "A=B" too."""
    pairs = []
    for item in items.items() if isinstance(items, Mapping) else as_list(items):
        parts = split(item, "=", 1) if isinstance(item, str) else item
        if len(parts) != 2:
            raise ValueError(f"{item!r} is neither a pair nor two texts with = between them")
        pairs.append((parts[0], parts[1]))
    return pairs


class Renaming:
    """The three keywords that change names, in the form that the extension reads."""

    def __init__(self, strip_prefix: str | Iterable[str] | None, rename: Pairs, rename_regex: Pairs) -> None:
        self.strip_prefix = as_list(strip_prefix)
        self.rename, self.rename_regex = as_pairs(rename, str.split), as_pairs(rename_regex, str.rsplit)


def thread_count(threads: int | None) -> int:
    if threads is not None and operator.index(threads) < 1:
        raise ValueError(f"threads must be at least 1, not {threads}")
    return min(operator.index(threads or 0), 1 << 16)


@contextlib.contextmanager
def progress_callback(progress: Progress) -> Iterator[OnProgress | None]:
    if progress is not True:
        yield progress or None
        return
    start = time.monotonic()

    def show(done: int, total: int) -> None:
        rate = _core.format_size(int(done / max(time.monotonic() - start, 1e-3)))
        line = f"{100 * done // max(total, 1):3}%  {_core.format_size(done)} of {_core.format_size(total)}  {rate}/s"
        print(f"\r{line:40}", end="", file=sys.stderr, flush=True)

    try:
        yield show
    finally:
        print(file=sys.stderr)
