"""The benchmark of `tensorferry edit`."""

import os
import subprocess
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

    def tidy_and_warm() -> None:
        copy.unlink(missing_ok=True)
        os.sync()
        subprocess.check_call(["cat", model], stdout=subprocess.DEVNULL)  # An edited file is not in the page cache.

    contenders: Contenders = {OURS: lambda: run(*arguments()), "cp and sync": copy_and_sync}
    report("edit", race(contenders, runs=3, before_each=tidy_and_warm), 1)
    copy.unlink()
    report_memory("edit, memory", peak_memory(*arguments()))
    tensors = gguf.GGUFReader(model).tensors
    assert len(tensors) == mib // TENSOR_MIB
    assert all(np.array_equal(tensor.data, values) for tensor in tensors)
