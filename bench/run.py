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

import checkpoints
import checks
import core_ml
import rasters
import remote
import sbs
import tensorferry as ferry
import whole_models
from judges import ggml
from judges.gguf_files import ENCODERS, WEIGHTED
from judges.models import random_importance, write_imatrix, write_model
from judges.programs import BUILD, convert, peak_memory, peak_memory_of_load, run, run_peer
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
    write_only,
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


def llama(folder: Path) -> Path:
    return write_model(folder / "bf16.gguf", width=1024, hidden=3584, layers=8, heads=16, kv_heads=4, vocab=16384)


def against_llama_quantize(row: str, source: Path, ours: list[str], theirs: list[str], bar: float | None) -> None:
    """Races a conversion. `ours` is tensorferry's options. `theirs` is llama-quantize's options and then its type."""
    output = source.with_name("out.gguf")
    os.sync()
    contenders: Contenders = {
        OURS: partial(convert, source, output, *ours, "--threads", THREADS),
        "llama-quantize": partial(run_peer, "llama-quantize", *theirs[:-1], source, output, theirs[-1], THREADS),
    }
    report(row, race_to_file(contenders, output, runs=3 if "--quantize" in ours else 7), bar)
    assert filecmp.cmp(output, convert(source, source.with_name("ours.gguf"), *ours), shallow=False)


def dequantize(folder: Path) -> None:
    """Converts a Llama of 142 M weights from Q4_K_M to bf16."""
    source = folder / "q4_k_m.gguf"
    run_peer("llama-quantize", llama(folder), source, "Q4_K_M")
    against_llama_quantize("dequantize", source, ["--dtype", "bf16"], ["--allow-requantize", "BF16"], 5)

    output = folder / "out.gguf"
    size = output.stat().st_size
    floor = race_to_file({"floor": partial(write_only, output, size)}, output)["floor"]
    print(f"dequantize, writing {size / 1e6:.0f} MB and nothing else: {floor:.3f} s")


def quantize_llama(row: str, source: Path, mix: str, bar: float | None, *flags: str) -> None:
    # llama-quantize records the matrix's whole path, and the two files are compared.
    path = ["--metadata", f"quantize.imatrix.file={flags[-1][:127]}"] if "--imatrix" in flags else []
    against_llama_quantize(row, source, ["--quantize", mix, *flags, *path], [*flags, mix], bar)
    peak = peak_memory("convert", source, source.with_name("out.gguf"), "--quantize", mix, *flags, "--threads", THREADS)
    report_memory(f"{row}, memory", peak)


def quantize(folder: Path) -> None:
    """Quantizes a Llama of 142 M weights from bf16 to Q4_K_M."""
    quantize_llama("quantize", llama(folder), "Q4_K_M", 12 if "avx512" in run("--version").stdout else 6)


def quantize_imatrix(folder: Path) -> None:
    """Quantizes a Llama of 142 M weights to Q4_K_M, with an importance matrix."""
    source = llama(folder)
    imatrix = write_imatrix(folder / "imatrix.gguf", random_importance(source))
    quantize_llama("quantize-imatrix", source, "Q4_K_M", None, "--imatrix", str(imatrix))


def quantize_iq4(folder: Path) -> None:
    """Quantizes a Llama of 142 M weights to IQ4_XS."""
    quantize_llama("quantize-iq4", llama(folder), "IQ4_XS", 10)


def encoders(_: Path) -> None:
    """Encodes Gaussian weights in memory on one thread: 4 M of them, or 64 M for an encoder that does no search."""
    many = weights(16384, 4096)
    copy = many.size / race({"copy": many.copy})["copy"]
    print(f"encoders, copying the weights and nothing else: {copy / 1e6:.0f} M weights/s")
    columns = np.random.default_rng(1).lognormal(0, 2, 4096).astype(np.float32)
    for encoding in ENCODERS:
        for importance in [None, columns] if encoding in WEIGHTED else [None]:
            searches = importance is not None or encoding.endswith("_k") or encoding.startswith("iq")
            values = many[:1024] if searches else many
            ours = partial(ferry.quantize, values, encoding, importance, threads=1)
            theirs = partial(ggml.quantize, encoding, values, importance)
            rate, peer = (values.size / seconds for seconds in race({OURS: ours, "ggml": theirs}).values())
            print(
                f"encode {encoding}{'' if importance is None else ' with importance'}: {rate / peer:.1f}x "
                f"(bar 4x, or as fast as copying: {'met' if rate >= min(4 * peer, copy) else 'MISSED'}); "
                f"{OURS} {rate / 1e6:.0f}, ggml_quantize_chunk {peer / 1e6:.1f} M weights/s",
                flush=True,
            )
            assert np.array_equal(ours().ravel(), theirs())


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
        dequantize,
        quantize,
        quantize_imatrix,
        quantize_iq4,
        *whole_models.ROWS,
        encoders,
        *checkpoints.ROWS,
        *rasters.ROWS,
        *remote.ROWS,
        *sbs.ROWS,
        core_ml.coreml,
        *checks.ROWS,
        memory,
    )
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(ROWS)}; by default, all")
    names = parser.parse_args().names or list(ROWS)
    if unknown := set(names) - set(ROWS):
        parser.error(f"there is no benchmark {min(unknown)}; there are {', '.join(ROWS)}")
    print(run("--version").stdout, end="")
    for name in names:
        with tempfile.TemporaryDirectory(dir=BUILD) as folder:
            ROWS[name](Path(folder))


if __name__ == "__main__":
    main()
