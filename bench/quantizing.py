"""Benchmarks of ggml's types, against llama-quantize and ggml's own encoders."""

import filecmp
import os
from functools import partial
from pathlib import Path

import numpy as np

import tensorferry as ferry
from judges import ggml
from judges.gguf_files import ENCODERS, WEIGHTED
from judges.models import random_importance, write_imatrix, write_model
from judges.programs import convert, peak_memory, run, run_peer
from measure import OURS, THREADS, Contenders, race, race_to_file, report, report_memory, weights, write_only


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


def with_importance(row: str, folder: Path, mix: str, bar: float | None) -> None:
    source = llama(folder)
    imatrix = write_imatrix(folder / "imatrix.gguf", random_importance(source))
    quantize_llama(row, source, mix, bar, "--imatrix", str(imatrix))


def quantize_imatrix(folder: Path) -> None:
    """Quantizes a Llama of 142 M weights to Q4_K_M, with an importance matrix."""
    with_importance("quantize-imatrix", folder, "Q4_K_M", None)


def quantize_iq4(folder: Path) -> None:
    """Quantizes a Llama of 142 M weights to IQ4_XS."""
    quantize_llama("quantize-iq4", llama(folder), "IQ4_XS", 10)


def quantize_iq3(folder: Path) -> None:
    """Quantizes a Llama of 142 M weights to IQ3_XXS, with an importance matrix."""
    with_importance("quantize-iq3", folder, "IQ3_XXS", 8)


def quantize_iq2(folder: Path) -> None:
    """Quantizes a Llama of 142 M weights to IQ2_M, with an importance matrix."""
    with_importance("quantize-iq2", folder, "IQ2_M", 8)


def quantize_iq1(folder: Path) -> None:
    """Quantizes a Llama of 142 M weights to IQ1_M, with an importance matrix."""
    with_importance("quantize-iq1", folder, "IQ1_M", 8)


def encoders(_: Path) -> None:
    """Encodes Gaussian weights in memory on one thread: 4 M of them, 1 M for a grid, or 64 M with no search."""
    many = weights(16384, 4096)
    copy = many.size / race({"copy": many.copy})["copy"]
    print(f"encoders, copying the weights and nothing else: {copy / 1e6:.0f} M weights/s")
    columns = np.random.default_rng(1).lognormal(0, 2, 4096).astype(np.float32)
    for encoding in dict.fromkeys(WEIGHTED + ENCODERS):
        for importance in [None] * (encoding in ENCODERS) + [columns] * (encoding in WEIGHTED):
            searches = importance is not None or encoding.endswith("_k") or encoding.startswith("iq")
            values = many[:256] if encoding[:3] in ("iq1", "iq2", "iq3") else many[:1024] if searches else many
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


ROWS = [dequantize, quantize, quantize_imatrix, quantize_iq4, quantize_iq3, quantize_iq2, quantize_iq1, encoders]
