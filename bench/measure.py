"""Helpers that time tensorferry and its peers under the same conditions, and print the results."""

import os
import statistics
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

OURS = "tensorferry"
THREADS = 2
MIB = 1 << 20
Contenders = Mapping[str, Callable[[], object]]


def weights(*shape: int) -> NDArray[np.float32]:
    return np.random.default_rng(0).standard_normal(shape, np.float32) * np.float32(0.02)


def gibibyte() -> dict[str, Any]:
    base = weights(2048, 2048)
    return {f"layer.{i}.weight": base + np.float32(i) for i in range(64)}


def race(contenders: Contenders, runs: int = 7, before_each: Callable[[], object] = lambda: None) -> dict[str, float]:
    """Returns each contender's median seconds. The contenders take turns, after one round that warms the caches."""
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(runs + 1):
        for name, contender in contenders.items():
            before_each()
            start = time.perf_counter()
            contender()
            times[name].append(time.perf_counter() - start)
    return {name: statistics.median(own[1:]) for name, own in times.items()}


def race_to_file(contenders: Contenders, output: Path, runs: int = 7) -> dict[str, float]:
    """Races contenders that all write `output`, which is deleted between runs."""
    return race(contenders, runs, lambda: output.unlink(missing_ok=True))


def write_only(path: Path, size: int) -> None:
    piece = bytes(MIB // 2)
    with path.open("wb", buffering=0) as file:
        os.posix_fallocate(file.fileno(), 0, size)
        for _ in range(size // len(piece)):
            file.write(piece)


def report(row: str, seconds: Mapping[str, float], bar: float | None = None) -> None:
    ratio = min(time for name, time in seconds.items() if name != OURS) / seconds[OURS]
    verdict = "" if bar is None else f" (bar {bar:g}x: {'met' if ratio >= bar else 'MISSED'})"
    times = ", ".join(f"{name} {time:.3f} s" for name, time in seconds.items())
    print(f"{row}: {ratio:.2f}x{verdict}; {times}", flush=True)


def report_memory(row: str, size: int, bar: int = 64) -> None:
    print(f"{row}: {size / MIB:.1f} MiB (bar {bar}: {'met' if size < bar * MIB else 'MISSED'})", flush=True)
