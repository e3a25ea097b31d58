"""Measures a GGUF's KL divergence from the unquantized model with llama-perplexity, on one thread."""

import re
import struct
import sys
from pathlib import Path

from judges.programs import PEERS
from steps import Result, Step, digest, execute

CONTEXT = 512
"""The tokens in a chunk. llama-perplexity scores the second half of each."""
PERPLEXITY = PEERS / "bin/llama-perplexity"
SETTINGS = ["-c", CONTEXT, "-b", CONTEXT, "--flash-attn", "on", "--fit", "off", "--no-warmup", "--no-escape"]
"""They shorten a run, and give the same divergence as the defaults."""
OWN_KERNELS = ["-ub", 16]
"""conda-forge's llama.cpp multiplies batches of 32 or more in f32, with MKL. Smaller ones go through ggml's own
kernels, which round a matrix's input to 8 bits, as CPU builds without BLAS always do. This build has them only for
SSE3, and they take 20 times as long."""


def perplexity(model: Path, logits: Path, *options: object) -> str:
    command = [PERPLEXITY, "-m", model, "--kl-divergence-base", logits, "-t", 1, *SETTINGS, *options]
    return execute(*command, threads=1)[0]


def parse_divergence(output: str, chunks: int) -> Result | None:
    """Reads the summary, or else the last chunk's row, which has the same figures with one decimal less."""
    figure = r"\s+(-?[\d.]+) ±\s+([\d.]+)"
    found = re.search(rf"^Mean +KLD:{figure}\n", output, re.MULTILINE) or re.search(
        rf"^ *{chunks}(?:\s+\S+ ±\s+\S+){{2}}{figure}\s", output, re.MULTILINE
    )
    return {"mean": float(found[1]), "standard_error": float(found[2])} if found else None


class Judge:
    """Judges the quantizations of one model on the first `tokens` tokens of one text."""

    def __init__(
        self, store: Path, source: Path, source_digest: str, text: Path, tokens: int, own_kernels: bool
    ) -> None:
        self.store, self.source, self.text, self.most_chunks = store, source, text, tokens // CONTEXT
        self.inputs = [source_digest, digest(text), self.most_chunks, digest(PERPLEXITY), SETTINGS]
        self.reference = Step(store, "reference", self.inputs)
        self.kernels = OWN_KERNELS if own_kernels else []
        self.logits = self.reference.folder / "logits.bin"

    def prepare(self) -> int:
        """Records the unquantized model's logits, and returns the number of chunks that they cover."""

        def record(_: Path) -> Result:
            output = perplexity(self.source, self.logits, "-f", self.text, "--chunks", self.most_chunks)
            with self.logits.open("rb") as file:
                header = file.read(20)  # A magic, then the sizes of the context and the vocabulary, and the chunks.
            if len(header) < 20:
                sys.exit(f"llama-perplexity could not use {self.text}; it needs {2 * CONTEXT} tokens\n{output[-500:]}")
            return {"chunks": struct.unpack("<8s3i", header)[3]}

        return int(self.reference.result(record, self.logits.name)["chunks"])

    def step(self, model_digest: str) -> Step:
        return Step(self.store / "divergences", "divergence", model_digest, self.inputs, self.kernels)

    def divergence(self, model: Path, model_digest: str) -> Result:
        """Returns the mean and its standard error. `model` need not exist if a file with its digest has been judged."""

        def measure(_: Path) -> Result:
            # llama.cpp's logger loses the lines that its thread has not printed by the exit, mostly for tiny models.
            for _attempt in range(20):
                output = perplexity(model, self.logits, "--kl-divergence", *self.kernels)
                if result := parse_divergence(output, self.prepare()):
                    return result
            sys.exit(f"llama-perplexity gave no divergence for {model}:\n{output[-1000:]}")

        return self.step(model_digest).result(measure)
