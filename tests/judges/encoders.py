"""Runs llama-embedding on a GGUF, with f32 attention, to get embeddings, the tokens' states and a classifier's scores."""

import subprocess
from pathlib import Path

import numpy as np

from judges.programs import PEERS

_BETWEEN_TEXTS, _WITHIN_PAIR = "<#text#>", "<#pair#>"


def _rows(model, texts, *options):
    Path("texts.txt").write_bytes(_BETWEEN_TEXTS.join(texts).encode() + b"\n")  # The program drops one last newline.
    command = [PEERS / "bin/llama-embedding", "-m", model, "-f", "texts.txt", "--no-escape", "--no-warmup", "-t", "1"]
    command += ["-ctk", "f32", "-ctv", "f32", "-fa", "off", "-c", "512", "-b", "512", "-ub", "512"]
    command += ["--embd-separator", _BETWEEN_TEXTS, "--cls-separator", _WITHIN_PAIR]
    command += ["--embd-normalize", "-1", "--embd-output-format", "raw", *options]
    ran = subprocess.run(list(map(str, command)), capture_output=True, check=False)
    assert ran.returncode == 0, ran.stderr.decode(errors="replace")[-2000:]
    return np.array([line.split() for line in ran.stdout.decode().splitlines() if line.strip()], "f4")


def embeddings(model, texts, *options):
    """Returns a row for each text, pooled as the GGUF says and not normalized. `options` go to llama-embedding."""
    rows = _rows(model, texts, *options)
    assert len(rows) == len(texts), "the model does not pool"
    return rows


def token_states(model, text, *options):
    """Returns the last hidden state of each of the text's tokens, the special ones included."""
    return _rows(model, [text], "--pooling", "none", *options)


def scores(model, inputs, *options):
    """Returns a row of a classifier's scores for each input, which is a text or a (query, document) pair."""
    return embeddings(model, [one if isinstance(one, str) else _WITHIN_PAIR.join(one) for one in inputs], *options)


def cosines(a, b):
    """Returns the cosine between each row of `a` and the same row of `b`."""
    a, b = np.asarray(a, "f8"), np.asarray(b, "f8")
    return (a * b).sum(-1) / np.linalg.norm(a, axis=-1) / np.linalg.norm(b, axis=-1)
