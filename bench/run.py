"""The benchmarks. Each runs tensorferry and its peers in turn, on the same number of threads, and compares outputs."""

import argparse
import ctypes
import filecmp
import os
import subprocess
import tempfile
import zipfile
from collections.abc import Callable
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load_file, save_file

import tensorferry as ferry
from judges import ggml
from judges.gguf_files import BLOCKS, write_llama
from judges.programs import BUILD, convert, peak_memory, peak_memory_of_load, run, run_peer
from measure import OURS, Contenders, race, race_to_file, report

THREADS = 2
MIB = 1 << 20


def weights(*shape: int) -> NDArray[np.float32]:
    return np.random.default_rng(0).standard_normal(shape, np.float32) * np.float32(0.02)


def gibibyte() -> dict[str, Any]:
    base = weights(2048, 2048)
    return {f"layer.{i}.weight": base + np.float32(i) for i in range(64)}


def against_cp(row: str, source: Path, peer: str, in_python: Callable[[Path], None]) -> None:
    output = source.with_name("out.safetensors")
    os.sync()
    ours = partial(convert, source, output, "--threads", THREADS)
    report(row, race_to_file({OURS: ours, "cp": partial(subprocess.check_call, ["cp", source, output])}, output), 1)
    report(f"{row}, against Python", race_to_file({OURS: ours, peer: partial(in_python, output)}, output))
    assert filecmp.cmp(output, convert(source, source.with_name("ours.safetensors")), shallow=False)


def npz(folder: Path) -> None:
    """1 GiB in 64 tensors, to safetensors, with the CRCs checked."""
    source = folder / "in.npz"
    np.savez(source, **gibibyte())
    against_cp("npz", source, "NumPy + safetensors", lambda output: save_file(dict(np.load(source)), output))


def checkpoint(folder: Path) -> None:
    """The same from a PyTorch checkpoint of bf16."""
    torch, peer = import_module("torch"), import_module("safetensors.torch")
    source = folder / "in.pt"
    torch.save({name: torch.from_numpy(a).repeat(2, 1).bfloat16() for name, a in gibibyte().items()}, source)
    against_cp(
        "checkpoint", source, "torch + safetensors", lambda out: peer.save_file(torch.load(source, mmap=True), out)
    )


def load(folder: Path) -> None:
    """1 GiB of safetensors, to NumPy arrays that own their memory."""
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
    extra = peak_memory_of_load(source, threads=THREADS) / MIB - 1024
    print(f"load, memory beyond the result: {extra:.1f} MiB (bar 64: {'met' if extra < 64 else 'MISSED'})")


def llama(folder: Path) -> Path:
    return write_llama(folder / "bf16.gguf", width=1024, hidden=3584, layers=8, heads=16, kv_heads=4, vocab=16384)


def against_llama_quantize(row: str, source: Path, ours: list[str], theirs: list[str], bar: float | None) -> None:
    """`theirs` is llama-quantize's options, and last its type."""
    output = source.with_name("out.gguf")
    os.sync()
    contenders: Contenders = {
        OURS: partial(convert, source, output, *ours, "--threads", THREADS),
        "llama-quantize": partial(run_peer, "llama-quantize", *theirs[:-1], source, output, theirs[-1], THREADS),
    }
    report(row, race_to_file(contenders, output, runs=3 if "--quantize" in ours else 7), bar)
    assert filecmp.cmp(output, convert(source, source.with_name("ours.gguf"), *ours), shallow=False)


def write_only(path: Path, size: int) -> None:
    piece = bytes(MIB // 2)
    with path.open("wb", buffering=0) as file:
        os.posix_fallocate(file.fileno(), 0, size)
        for _ in range(size // len(piece)):
            file.write(piece)


def dequantize(folder: Path) -> None:
    """A Llama of 142 M weights, from Q4_K_M to bf16."""
    source = folder / "q4_k_m.gguf"
    run_peer("llama-quantize", llama(folder), source, "Q4_K_M")
    against_llama_quantize("dequantize", source, ["--dtype", "bf16"], ["--allow-requantize", "BF16"], 5)

    output = folder / "out.gguf"
    size = output.stat().st_size
    floor = race_to_file({"floor": partial(write_only, output, size)}, output)["floor"]
    print(f"dequantize, writing {size / 1e6:.0f} MB and nothing else: {floor:.3f} s")


def quantize(folder: Path) -> None:
    """The same Llama, from bf16 to Q4_K throughout."""
    against_llama_quantize("quantize", llama(folder), ["--quantize", "Q4_K", "--pure"], ["--pure", "Q4_K"], None)


def transcode(source: str, data: NDArray[Any], shape: tuple[int, ...], target: str, out: NDArray[Any]) -> None:
    function = ctypes.CDLL(str(BUILD / "bench/libbench_kernels.so")).transcode
    function.argtypes = [ctypes.c_char_p, ctypes.c_void_p, *[ctypes.c_uint64] * 2, ctypes.c_char_p, ctypes.c_void_p]
    function.restype = ctypes.c_bool
    assert function(source.encode(), data.ctypes.data, *shape, target.encode(), out.ctypes.data)


def encoders(_: Path) -> None:
    """4 M Gaussian weights in memory, on one thread."""
    values = weights(1024, 4096)
    for encoding, bar in [("q4_k", 12), ("q8_0", None)]:
        ours, theirs = np.zeros((2, values.size // BLOCKS[encoding].values * BLOCKS[encoding].size), np.uint8)
        contenders: Contenders = {
            OURS: partial(transcode, "f32", values, values.shape, encoding, ours),
            "ggml_quantize_chunk": partial(ggml.quantize, encoding, values, theirs),
        }
        report(f"encode {encoding}", race(contenders), bar)
        assert np.array_equal(ours, theirs)


def memory(folder: Path) -> None:
    """Peak resident memory on two threads, for one tensor of 1 GiB and of 10 GiB. Needs 25 GB of disk."""
    # Few enough distinct values to deflate in reasonable time.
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
        ]:
            peak = peak_memory("convert", source, output, "--threads", THREADS, *options) / MIB
            print(f"memory, {gib} GiB, {name}: {peak:.1f} MiB (bar 64: {'met' if peak < 64 else 'MISSED'})", flush=True)
            if output != plain:
                Path(str(output)).unlink()
        plain.unlink()


ROWS: dict[str, Callable[[Path], None]] = {
    row.__name__: row for row in (npz, checkpoint, load, dequantize, quantize, encoders, memory)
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
