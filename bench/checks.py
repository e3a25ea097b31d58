"""Benchmarks of diff, verify and show against NumPy, and of how costs grow with the number of tensors or tiles."""

import hashlib
import json
import os
from functools import partial
from pathlib import Path

import numpy as np
from safetensors import safe_open
from safetensors.numpy import save_file

from judges.crowds import CROWDS
from judges.programs import ROOT, peak_memory, run
from measure import MIB, OURS, THREADS, gibibyte, race, report, report_memory


def checks(folder: Path) -> None:
    """Checks 1 GiB of f32 in 64 tensors. The peers do less: they find no RMSE or cosine, and count no NaNs."""
    a, b, arrays = folder / "a.safetensors", folder / "b.safetensors", gibibyte()
    save_file(arrays, a)
    save_file({name: array + np.float32(1e-3) for name, array in arrays.items()}, b)
    save_file({"w": np.concatenate(list(arrays.values()))}, one := folder / "one.safetensors")
    os.sync()

    def largest_errors() -> list[float]:
        with safe_open(a, "numpy") as first, safe_open(b, "numpy") as second:
            return [float(abs(first.get_tensor(name) - second.get_tensor(name)).max()) for name in arrays]

    def hashes() -> dict[str, str]:
        with safe_open(a, "numpy") as file:
            return {name: hashlib.sha256(file.get_tensor(name)).hexdigest() for name in arrays}

    def statistics() -> object:
        with safe_open(one, "numpy") as file:
            values = file.get_tensor("w")
        return values.mean(), values.std(), np.histogram(values, 24)

    for command, status, peer in [
        (["diff", a, b], 3, largest_errors),
        (["verify", a], 0, hashes),
        (["show", one], 0, statistics),
    ]:
        ours = partial(run, *command, "--json", "--threads", THREADS, status=status)
        report(str(command[0]), race({OURS: ours, "NumPy": peer}, runs=3))
    assert {t["name"]: t["sha256"] for t in json.loads(run("verify", a, "--json").stdout)["tensors"]} == hashes()
    report_memory("diff, memory", peak_memory("diff", a, b, "--atol", 1, "--threads", THREADS))


def scale(folder: Path) -> None:
    """Converts files of 100,000 and 1,000,000 tensors of 32 bytes, or tiles of 256 bytes, to GGUF."""
    os.chdir(folder)
    for kind, make in CROWDS.items():
        seconds, sizes = [], []
        for count in (100_000, 1_000_000):
            command = ["convert", make(count), output := Path("out.gguf"), "--threads", THREADS]
            seconds.append(race({OURS: partial(run, *command)}, 3, partial(output.unlink, missing_ok=True))[OURS])
            sizes.append(peak_memory(*command) / MIB)
        print(
            f"scale, {kind}: {seconds[0]:.2f} s and {seconds[1]:.2f} s ({seconds[1] / seconds[0]:.1f} times); "
            f"{sizes[0]:.0f} MiB and {sizes[1]:.0f} MiB ({sizes[1] / sizes[0]:.1f} times)",
            flush=True,
        )
    os.chdir(ROOT)


ROWS = (checks, scale)
