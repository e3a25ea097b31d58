"""The benchmarks of gemma.cpp's codecs. $TENSORFERRY_GEMMA_CPP names the peer. Without it, only our rates print."""

import filecmp
import statistics
import subprocess
from pathlib import Path

import numpy as np

from judges.programs import BUILD, GEMMA_CPP
from measure import MIB, OURS

PEER = "gemma.cpp"
PROGRAMS = {OURS: str(BUILD / "bench/sbs_codec")} | ({PEER: GEMMA_CPP} if GEMMA_CPP else {})


def race_codec(folder: Path, codec: str, count: int, bars: dict[str, float | None]) -> None:
    """Races one codec. Each program times itself on one thread. They take turns, and the median of seven counts."""
    values = (np.random.default_rng(0).standard_normal(count) * 0.25).astype(np.float32)
    values.tofile(folder / "in")
    runs: dict[str, list[list[float]]] = {name: [] for name in PROGRAMS}
    for _ in range(7):
        for name, program in PROGRAMS.items():
            files = [folder / "in", folder / f"{name}.encoded", folder / f"{name}.decoded"]
            output = subprocess.check_output([program, "codec", codec, *map(str, files)])
            runs[name].append([float(seconds) for seconds in output.split()])

    for column, (step, bar) in enumerate(bars.items()):
        rates = {name: count / statistics.median(run[column] for run in own) for name, own in runs.items()}
        ratio = f"{rates[OURS] / rates[PEER]:.2f}x" if GEMMA_CPP else "no peer"
        if GEMMA_CPP and bar:
            ratio += f" (bar {bar:g}x: {'met' if rates[OURS] >= bar * rates[PEER] else 'MISSED'})"
        listed = ", ".join(f"{name} {rate / 1e6:.1f}" for name, rate in rates.items())
        print(f"{codec}, {step}: {ratio}; {listed} M weights/s", flush=True)

    errors = {
        name: np.mean((np.fromfile(folder / f"{name}.decoded", "f4") - values.astype("f8")) ** 2) for name in runs
    }
    print(f"{codec}, mean squared error: " + ", ".join(f"{name} {error:.3e}" for name, error in errors.items()))
    if GEMMA_CPP:
        assert errors[OURS] <= errors[PEER]
        assert codec == "nuq" or filecmp.cmp(folder / f"{OURS}.encoded", folder / f"{PEER}.encoded", shallow=False)


def nuq(folder: Path) -> None:
    """Encodes and decodes 4 M Gaussian weights with a standard deviation of 0.25."""
    race_codec(folder, "nuq", 4 * MIB, {"encode": 10, "decode": None})


def sfp(folder: Path) -> None:
    """Encodes and decodes 16 M Gaussian weights with a standard deviation of 0.25."""
    race_codec(folder, "sfp", 16 * MIB, {"encode": 1, "decode": 1})


def sbs_i8(folder: Path) -> None:
    race_codec(folder, "i8", 16 * MIB, {"encode": None, "decode": None})


ROWS = (nuq, sfp, sbs_i8)
