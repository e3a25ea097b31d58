"""The benchmark of `tensorferry edit`."""

import contextlib
import ctypes
import os
import subprocess
import time
from itertools import count
from pathlib import Path

import gguf
import numpy as np

from judges.gguf_files import finish
from judges.programs import peak_memory, run
from measure import MIB, OURS, Contenders, race, report, report_memory, weights

TENSOR_MIB = 16


def write_large_model(path: Path, mib: int) -> np.ndarray:
    """Writes a GGUF with a vocabulary as large as Llama 3's, and returns the values that each of its tensors has."""
    values = weights(TENSOR_MIB * MIB // 4 // 4096, 4096)
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_token_list([f"token {i}" for i in range(128_256)])
    writer.add_token_merges([f"to ken{i}" for i in range(280_147)])
    for i in range(mib // TENSOR_MIB):
        writer.add_tensor(f"blk.{i}.ffn_up.weight", values)
    finish(writer)
    return values


def adopt_orphans(adopt: bool) -> None:
    """Makes this process the parent of the child in which `edit` frees the old file, so that it can be waited for."""
    set_child_subreaper = 36
    ctypes.CDLL(None).prctl(set_child_subreaper, int(adopt), 0, 0, 0)


def edit(folder: Path, mib: int = 10 * 1024) -> None:
    """Gives a GGUF of 10 GiB a longer chat template, which moves its tensors. Needs 22 GB of disk."""
    model, copy = folder / "model.gguf", folder / "copy.gguf"
    values = write_large_model(model, mib)
    lengths = count(1000, 1000)

    def arguments() -> list[object]:
        return ["edit", model, "--metadata", f"tokenizer.chat_template={'x' * next(lengths)}"]

    def copy_and_sync() -> None:
        subprocess.check_call(["cp", model, copy])
        subprocess.check_call(["sync"])

    freeing: list[float] = []

    def tidy() -> None:
        start = time.perf_counter()
        with contextlib.suppress(ChildProcessError):
            os.wait()
            freeing.append(time.perf_counter() - start)
        copy.unlink(missing_ok=True)
        os.sync()

    adopt_orphans(True)
    contenders: Contenders = {OURS: lambda: run(*arguments()), "cp and sync": copy_and_sync}
    report("edit", race(contenders, runs=3 if mib > 1024 else 9, before_each=tidy), 1)
    tidy()
    report_memory("edit, memory", peak_memory(*arguments()))
    tidy()
    adopt_orphans(False)
    print(f"edit, freeing the old file after the command has ended: {np.median(freeing):.3f} s")
    tensors = gguf.GGUFReader(model).tensors
    assert len(tensors) == mib // TENSOR_MIB
    assert all(np.array_equal(tensor.data, values) for tensor in tensors)
