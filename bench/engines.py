"""The weight loader beside what an engine in Python does: safetensors' get_tensor and get_slice, and torch.cat."""

import ctypes
import statistics
import subprocess
import time
from pathlib import Path
from typing import Any

from safetensors import safe_open

from judges.programs import BUILD
from measure import OURS, THREADS, weights

PEER = "safetensors"
ROWS_OF_PART = {"q": 4096, "k": 1024, "v": 1024}
"""The attention matrices of Llama 3 8B, which take 48 MiB a layer in bf16."""
WORDS_IN_PAGE = 2048
JOBS = [
    ("mapped load", "mapped", 1),
    ("mapped load, touching each page", "touched", 1),
    ("column slices, 1 rank of 2", "columns", 2),
    ("column slices, 1 rank of 8", "columns", 8),
    ("fused QKV", "fused", 1),
    ("fused QKV, 1 rank of 4", "fused", 4),
]


def with_peer(path: Path, job: str, ranks: int) -> tuple[float, int]:
    import torch

    def share(file: Any, name: str) -> Any:
        if ranks == 1:
            return file.get_tensor(name)
        lazy = file.get_slice(name)
        rows, columns = lazy.get_shape()
        return lazy[:, columns - columns // ranks :].contiguous() if job == "columns" else lazy[rows - rows // ranks :]

    def checksum(tensors: list[Any], step: int) -> int:
        return sum(int(tensor.view(torch.int16).reshape(-1)[::step].sum()) for tensor in tensors)

    # A real load gets new pages from the system, as our side does. So the peer must not reuse its last run's heap.
    ctypes.CDLL(None).malloc_trim(0)
    start = time.perf_counter()
    loaded = []
    with safe_open(path, "pt") as file:
        for layer in range(len(file.keys()) // len(ROWS_OF_PART)):
            parts = [share(file, f"{layer}.{part}") for part in ROWS_OF_PART]
            loaded += [torch.cat(parts)] if job == "fused" else parts
    touched = checksum(loaded, WORDS_IN_PAGE) if job == "touched" else 0
    return time.perf_counter() - start, touched if job == "touched" else checksum(loaded, 1)


def with_ours(path: Path, job: str, ranks: int) -> tuple[float, int]:
    command = [BUILD / "bench/load_weights", path, job, ranks, THREADS]
    seconds, checksum = subprocess.check_output(list(map(str, command))).split()
    return float(seconds), int(checksum)


def engines(folder: Path, layers: int = 21, runs: int = 7) -> None:
    """Loads about 1 GiB of attention matrices from the page cache. Each side times itself, from opening the file."""
    import torch
    from safetensors.torch import save_file

    torch.set_num_threads(THREADS)
    base = torch.from_numpy(weights(4096, 4096))
    path = folder / "attention.safetensors"
    save_file(
        {
            f"{i}.{part}": (base[:rows] * (i + 1)).bfloat16()
            for i in range(layers)
            for part, rows in ROWS_OF_PART.items()
        },
        path,
    )
    for title, job, ranks in JOBS:
        rounds = [(with_ours(path, job, ranks), with_peer(path, job, ranks)) for _ in range(runs + 1)][1:]
        assert all(ours[1] == peer[1] for ours, peer in rounds)
        own, other = (statistics.median(both[side][0] for both in rounds) for side in (0, 1))
        print(f"{title}: {other / own:.2f}x; {OURS} {own * 1e3:.1f} ms, {PEER} {other * 1e3:.1f} ms", flush=True)
