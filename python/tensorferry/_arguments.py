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
    """Returns the name of a block type or a mix, given as text, a gguf-py enum or llama-quantize's number."""
    return "" if name is None else str(getattr(name, "name", name)).removeprefix("MOSTLY_").removeprefix("ALL_")


def thread_count(threads: int | None) -> int:
    if threads is not None and operator.index(threads) < 1:
        raise ValueError(f"threads must be at least 1, not {threads}")
    return min(operator.index(threads or 0), 1 << 16)


def _index_list(indexes: Iterable[int] | int) -> str:
    return ",".join(map(str, map(operator.index, indexes if isinstance(indexes, Iterable) else [indexes])))


# Maps an option's placeholder in --help to the function that turns a Python value into command-line text.
_AS_TEXT: dict[str, Callable[[Any], str | None]] = {
    "DTYPE": dtype_name,
    "TYPE": type_name,
    "FILE": os.fsdecode,
    "PATH": os.fsdecode,
    "N": lambda count: str(count if count is True else operator.index(count)),
    "X": lambda number: repr(float(number)),
    "SIZE": lambda size: str(size or ""),
    "R,G,B": _index_list,
    "N,N": lambda layers: layers if isinstance(layers, str) else _index_list(layers),
}


def option_texts(keyword: str, placeholder: str, is_repeatable: bool, value: Any) -> list[Any]:
    """Turns a keyword's value into the texts, or pairs of texts, that the library's option table parses.

    The extension calls this for each keyword that is neither a switch nor None. An empty result keeps the default.
    """
    if is_repeatable:
        if isinstance(value, Mapping) and "=" in placeholder:
            return list(value.items())
        return [value] if isinstance(value, str) else list(value or ())
    value = thread_count(value) if keyword == "threads" else value
    text = _AS_TEXT[placeholder](value) if placeholder in _AS_TEXT else value
    return [text] if text else []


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
