"""A model under test, with its unquantized GGUF, its calibration, and llama-imatrix's matrix from the same text."""

import sys
import time
from collections.abc import Sequence
from functools import cached_property
from importlib import import_module
from itertools import pairwise
from pathlib import Path

from divergence import CONTEXT
from judges.programs import PEERS, PROGRAM, inspect
from measure import MIB, THREADS
from steps import STORE, Result, Step, describe, digest, execute

GPT2 = "openai-community/gpt2"
MODELS = [GPT2, "HuggingFaceTB/SmolLM2-135M", "HuggingFaceTB/SmolLM2-360M"]
IMATRIX = PEERS / "bin/llama-imatrix"
QUANTIZE = PEERS / "bin/llama-quantize"


def progress(message: str) -> None:
    print(f"{time.strftime('%H:%M:%S')} {message}", file=sys.stderr, flush=True)


def folder_of(model: str) -> Path:
    """Returns the folder of a model on the hub, or of a local one."""
    if (Path(model) / "config.json").exists():
        return Path(model).resolve()
    patterns = ["model*.safetensors", "*.json", "merges.txt", "tokenizer.model"]
    download = import_module("huggingface_hub").snapshot_download
    return Path(download(model, allow_patterns=patterns, ignore_patterns="*/*"))


def full_name(model: str) -> str:
    """Returns the name in MODELS that ends with `model`, or else `model` itself."""
    return next((name for name in MODELS if name.endswith(model)), model)


def facts_of(imatrix: Path) -> Result:
    metadata = inspect(imatrix)["metadata"]
    tokens = metadata["imatrix.chunk_count"] * metadata["imatrix.chunk_size"]
    return {"tokens": tokens, "bytes": imatrix.stat().st_size, "sha256": digest(imatrix)}


class Subject:
    """Makes each of a model's files when it is first asked for, unless an earlier run has left it.

    The calibration depends on its options and not on the code that makes it. Delete its folder to have it made again.
    """

    def __init__(self, model: str, calibration_options: Sequence[str] = ()) -> None:
        self.folder, self.name = folder_of(model), Path(model).name
        self.store = STORE / self.name
        self.calibration_options = list(calibration_options)

    @cached_property
    def identity(self) -> list[str]:
        return [digest(file) for file in sorted(self.folder.iterdir()) if file.is_file()]

    @cached_property
    def source(self) -> Path:
        """The GGUF with the checkpoint's own values."""
        step = Step(self.store, "source", self.identity)
        step.result(lambda to: dict(execute(PROGRAM, "convert", self.folder, to / "model.gguf")[1]), "model.gguf")
        return step.folder / "model.gguf"

    @cached_property
    def source_digest(self) -> str:
        return digest(self.source)

    def calibrate(self, folder: Path) -> Result:
        """Returns the cost, and the part of the time that sampling took, which the lines of progress show."""
        lines: list[tuple[float, str]] = []

        def note(line: str) -> None:
            lines.append((time.perf_counter(), line))
            progress(f"{self.name}: {line}")

        command = [sys.executable, "-m", "tensorferry._calibration", self.folder, folder / "calibration.gguf"]
        _, cost = execute(*command, "--save-text", folder / "text.txt", *self.calibration_options, on_line=note)
        sampling = sum(end - start for (start, line), (end, _) in pairwise(lines) if line.startswith("sampling"))
        return {**cost, "sampling_seconds": sampling}

    @cached_property
    def calibration(self) -> tuple[Path, Result]:
        """The file, and its cost and facts. The text that it was made from is beside it, as text.txt."""

        step = Step(self.store, "calibration", self.identity, self.calibration_options)
        result = step.result(self.calibrate, "calibration.gguf", "text.txt")
        file = step.folder / "calibration.gguf"
        return file, result | facts_of(file)

    @cached_property
    def imatrix(self) -> tuple[Path, Result]:
        """The file, and its cost and facts. It is made from as many tokens as the calibration."""
        text = self.calibration[0].with_name("text.txt")
        settings = ["-c", CONTEXT, "-t", THREADS, "--parse-special", "--no-escape", "--no-ppl"]
        settings += ["--chunks", self.calibration[1]["tokens"] // CONTEXT]

        def collect(folder: Path) -> Result:
            progress(f"{self.name}: running llama-imatrix")
            # Tokenized again, the text may be a little shorter. Its beginning then completes the last chunk.
            (folder / "text.txt").write_bytes(text.read_bytes() * 2)
            return dict(execute(IMATRIX, "-m", self.source, "-f", "text.txt", *settings, cwd=folder)[1])

        step = Step(self.store, "imatrix", self.source_digest, digest(text), digest(IMATRIX), settings)
        result = step.result(collect, "imatrix.gguf")
        file = step.folder / "imatrix.gguf"
        return file, result | facts_of(file)

    def llama_quantize(self, output: Path, mix: str, with_imatrix: bool = True) -> Result:
        """Runs llama-quantize and returns its cost. It records its matrix's path, so it gets the shortest one."""
        options, folder = (["--imatrix", "imatrix.gguf"], self.imatrix[0].parent) if with_imatrix else ([], None)
        return dict(execute(QUANTIZE, *options, self.source, output, mix, THREADS, cwd=folder)[1])

    def convert(self, output: Path, *options: object) -> Result:
        """Runs tensorferry on the GGUF that llama-quantize gets, and returns its cost."""
        return dict(execute(PROGRAM, "convert", self.source, output, *options, "--threads", THREADS)[1])

    def report_calibration(self, row: str) -> None:
        ours, theirs = self.calibration[1], self.imatrix[1]
        print(
            f"{row}: calibrating on {ours['tokens']:,} tokens takes {describe(ours)} "
            f"({ours['sampling_seconds']:.1f} s to sample them) and writes {ours['bytes'] / MIB:.1f} MiB; "
            f"llama-imatrix on {theirs['tokens']:,} takes {describe(theirs)} "
            f"and writes {theirs['bytes'] / MIB:.1f} MiB",
            flush=True,
        )
