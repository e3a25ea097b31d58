"""The benchmarks. Each runs tensorferry and its peers in turn, on the same number of threads, and compares outputs."""

import argparse
import filecmp
import os
import subprocess
import tempfile
import zipfile
from collections.abc import Callable
from functools import partial
from importlib import import_module
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file, save_file

import calibrated
import checkpoints
import checks
import core_ml
import edit
import engines
import quality
import quantizing
import rasters
import remote
import sbs
import sets
import tensorferry as ferry
import whole_models
from judges.programs import BUILD, convert, peak_memory, peak_memory_of_load, run
from measure import (
    MIB,
    OURS,
    THREADS,
    Contenders,
    gibibyte,
    race,
    race_to_file,
    report,
    report_memory,
    weights,
)


def against_cp(row: str, source: Path, peer: str, in_python: Callable[[Path], None]) -> None:
    output = source.with_name("out.safetensors")
    os.sync()
    ours = partial(convert, source, output, "--threads", THREADS)
    report(row, race_to_file({OURS: ours, "cp": partial(subprocess.check_call, ["cp", source, output])}, output), 1)
    report(f"{row}, against Python", race_to_file({OURS: ours, peer: partial(in_python, output)}, output))
    assert filecmp.cmp(output, convert(source, source.with_name("ours.safetensors")), shallow=False)


def npz(folder: Path) -> None:
    """Converts an NPZ of 1 GiB in 64 tensors to safetensors, with the CRCs checked."""
    source = folder / "in.npz"
    np.savez(source, **gibibyte())
    against_cp("npz", source, "NumPy + safetensors", lambda output: save_file(dict(np.load(source)), output))


def checkpoint(folder: Path) -> None:
    """Converts a PyTorch checkpoint of 1 GiB of bf16 to safetensors."""
    torch, peer = import_module("torch"), import_module("safetensors.torch")
    source = folder / "in.pt"
    torch.save({name: torch.from_numpy(a).repeat(2, 1).bfloat16() for name, a in gibibyte().items()}, source)
    against_cp(
        "checkpoint", source, "torch + safetensors", lambda out: peer.save_file(torch.load(source, mmap=True), out)
    )


def load(folder: Path) -> None:
    """Loads 1 GiB of safetensors into NumPy arrays that own their memory."""
    source = folder / "in.safetensors"
    save_file(gibibyte(), source)
    os.sync()
    kept: list[object] = []  # Freeing the arrays is not timed.
    contenders: Contenders = {
        OURS: lambda: kept.append(ferry.load(source, threads=THREADS)),
        "safetensors": lambda: kept.append(load_file(source)),
        "safetensors with pread": lambda: kept.append(load_file(source, backend="pread")),
    }
    report("load", race(contenders, before_each=kept.clear), 1.4)
    ours, theirs = ferry.load(source), load_file(source)
    assert all(np.array_equal(ours[name], array) for name, array in theirs.items())
    report_memory("load, memory beyond the result", peak_memory_of_load(source, threads=THREADS) - 1024 * MIB)


def memory(folder: Path) -> None:
    """Measures peak resident memory on two threads, for one tensor of 1 GiB and of 10 GiB. Needs 25 GB of disk."""
    # Rounding leaves few distinct values, so that deflating them takes a reasonable time.
    piece = np.round(weights(4 * MIB) * 50).tobytes()
    for gib in (1, 10):
        deflated, plain = folder / "deflated.npz", folder / "plain.safetensors"
        with (
            zipfile.ZipFile(deflated, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
            archive.open("w.npy", "w", force_zip64=True) as member,
        ):
            header = {"descr": "<f4", "fortran_order": False, "shape": (gib * 16384, 16384)}
            np.lib.format.write_array_header_1_0(member, header)
            for _ in range(gib * 1024 * MIB // len(piece)):
                member.write(piece)
        for name, source, output, *options in [
            ("deflated NPZ to safetensors", deflated, plain),
            ("safetensors to NPZ", plain, folder / "out.npz"),
            ("deflated NPZ to Q4_K", deflated, folder / "out.gguf", "--quantize", "Q4_K"),
            ("deflated NPZ to SFP", deflated, folder / "out.sbs", "--quantize", "sfp"),
            ("safetensors to NUQ", plain, folder / "out.sbs", "--quantize", "nuq"),
        ]:
            report_memory(
                f"memory, {gib} GiB, {name}", peak_memory("convert", source, output, "--threads", THREADS, *options)
            )
            if output != plain:
                Path(str(output)).unlink()
        plain.unlink()


ROWS: dict[str, Callable[[Path], None]] = {
    row.__name__.replace("_", "-"): row
    for row in (
        npz,
        checkpoint,
        load,
        engines.engines,
        *quantizing.ROWS,
        *sets.ROWS,
        edit.edit,
        *whole_models.ROWS,
        *checkpoints.ROWS,
        *rasters.ROWS,
        *remote.ROWS,
        *sbs.ROWS,
        core_ml.coreml,
        *checks.ROWS,
        memory,
    )
}
LONG_ROWS: dict[str, Callable[[argparse.Namespace], None]] = {
    row.__name__.replace("_", "-"): row for row in (quality.quality, *calibrated.ROWS)
}
"""These run only when they are named, and keep their steps in build/bench."""


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    known = ", ".join([*ROWS, *LONG_ROWS])
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {known}; by default, all but the last three")
    quality.add_options(parser)
    options = parser.parse_args()
    if unknown := set(options.names) - {*ROWS, *LONG_ROWS}:
        parser.error(f"there is no benchmark {min(unknown)}; there are {known}")
    print(run("--version").stdout, end="")
    for name in options.names or ROWS:
        if name in LONG_ROWS:
            LONG_ROWS[name](options)
            continue
        with tempfile.TemporaryDirectory(dir=BUILD) as folder:
            ROWS[name](Path(folder))


if __name__ == "__main__":
    main()
