"""Benchmarks of the time and memory that calibrating, and quantizing with a calibration, take."""

import argparse
import os
from pathlib import Path
from typing import Any

from judges.folders import write_folder
from judges.programs import inspect
from measure import MIB, OURS, Contenders, race_to_file, report, report_memory
from steps import STORE, Result, Step
from subjects import GPT2, Subject
from texts import text_file

LAYER: dict[str, Any] = {"hidden_size": 4096, "intermediate_size": 14336, "num_hidden_layers": 1}
LAYER |= {"num_attention_heads": 32, "num_key_value_heads": 8, "head_dim": 128, "max_position_embeddings": 8192}


def against_llama_quantize(row: str, subject: Subject) -> None:
    """Races Q4_K_M with the calibration against llama-quantize with its matrix, and compares the tensors' types."""
    subject.report_calibration(row)
    output = subject.store / "out.gguf"
    ours: list[Result] = []
    theirs: list[Result] = []
    options = ["--quantize", "Q4_K_M", "--calibration", subject.calibration[0]]
    contenders: Contenders = {
        OURS: lambda: ours.append(subject.convert(output, *options)),
        "llama-quantize": lambda: theirs.append(subject.llama_quantize(output, "Q4_K_M")),
    }
    os.sync()
    report(row, race_to_file(contenders, output, runs=3), 1)
    report_memory(f"{row}, memory", max(cost["peak_memory"] for cost in ours))
    peak = max(cost["peak_memory"] for cost in theirs)
    print(f"{row}, llama-quantize's memory, with the model that it maps: {peak / MIB:.0f} MiB", flush=True)

    planned = inspect(output)["tensors"]
    output.unlink()
    subject.convert(output, *options)
    written = inspect(output)["tensors"]
    output.unlink()
    assert {t["name"]: t["encoding"] for t in written} == {t["name"]: t["encoding"] for t in planned}


def quantize_calibrated(options: argparse.Namespace) -> None:
    """Quantizes GPT-2, whose rows fit K-quants, to Q4_K_M. It shares its calibration and matrix with `quality`."""
    for model in options.model or [GPT2]:
        subject = Subject(model, options.calibrate_with)
        against_llama_quantize(f"quantize-calibrated, {subject.name}", subject)


def write_layer(folder: Path) -> Result:
    write_folder("llama", folder / "layer", **LAYER)
    return {}


def calibrated_layer(_: argparse.Namespace) -> None:
    """Calibrates one layer of an 8B Llama, with random weights and a tiny vocabulary, and quantizes it to Q4_K_M."""
    step = Step(STORE / "layer", "model", LAYER)
    step.result(write_layer, "layer/model.safetensors")
    subject = Subject(str(step.folder / "layer"), ["--text", str(text_file("prose")), "--tokens", "2048"])
    against_llama_quantize("calibrated-layer", subject)


ROWS = (quantize_calibrated, calibrated_layer)
