"""The benchmark of a whole set of quants in one command."""

import filecmp
import os
from functools import partial
from pathlib import Path
from typing import Any

from judges.programs import convert, peak_memory
from measure import OURS, THREADS, race, report, report_memory
from quantizing import llama

SIX = ("Q3_K_M", "Q4_K_S", "Q4_K_M", "Q5_K_M", "Q6_K", "Q8_0")


def set_of_six(folder: Path) -> None:
    """Quantizes the `quantize` row's Llama to six mixes, in one command and in six."""
    source = llama(folder)
    together: list[Any] = [source, folder / "set-{quant}.gguf", "--quantize", ",".join(SIX), "--threads", THREADS]

    def six_runs() -> None:
        for name in SIX:
            convert(source, folder / f"own-{name}.gguf", "--quantize", name, "--threads", THREADS)

    def remove_outputs() -> None:
        for path in folder.glob("*-Q*.gguf"):
            path.unlink()

    os.sync()
    report("set-of-six", race({OURS: partial(convert, *together), "six runs": six_runs}, 5, remove_outputs), 1)
    report_memory("set-of-six, memory", peak_memory("convert", *together))
    for name in SIX:
        assert filecmp.cmp(folder / f"set-{name}.gguf", folder / f"own-{name}.gguf", shallow=False)


ROWS = (set_of_six,)
