"""Takes calibration sequences from the user's files.

The tokens are shared out equally among the files, and what a short file cannot give goes to the others. A file's share
is shared out in the same way among equal stretches of its bytes, one for each sequence. Each stretch gives an excerpt
from a random place in it, so only the excerpts are read and tokenized.
"""

import os
import random
import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import torch

from tensorferry._calibration.prompts import encode, start_tokens
from tensorferry._calibration.text_files import TextFile, open_text
from tensorferry._errors import Error

_SHORTEST_EXCERPT = 128
_CHECKED_BYTES = 1 << 24  # This much is checked besides the excerpts, so a fault in a small file shows with any seed.
_PHRASE = 8  # A token counts as a repeat if it ends a run of this many that has come before.
_ADVICE = "give more text, or leave out --text to sample text from the model itself"

# A supply returns as many tokens as it is asked for, or all that it has.
_Supply = Callable[[int], list[int]]


def _shares(total: int, takers: int, length: int) -> list[int]:
    """Divides `total` about equally: in whole sequences of `length` if each taker can have one."""
    unit = length if total >= takers * length else min(length, _SHORTEST_EXCERPT)
    units, rest = divmod(total, unit)
    shares = [unit * (units // takers + (index < units % takers)) for index in range(takers)]
    shares[units % takers] += rest
    return shares


def _share_out(supplies: list[_Supply], total: int, length: int, rng: random.Random) -> list[list[int]]:
    """Returns each supply's part of `total` tokens. The parts fall short only if all supplies are used up."""
    parts: list[list[int]] = [[] for _ in supplies]
    unspent = rng.sample(range(len(supplies)), len(supplies))
    while unspent:
        spent = set()
        for index, share in zip(unspent, _shares(total, len(unspent), length), strict=True):
            if share != len(parts[index]):
                parts[index] = supplies[index](share) if share else []
            if len(parts[index]) < share:
                spent.add(index)
        if not spent:
            break
        total -= sum(len(parts[index]) for index in spent)
        unspent = [index for index in unspent if index not in spent]
    return parts


def _joined(parts: list[list[int]], length: int) -> list[int]:
    """Joins the parts' whole sequences of `length` and then their rests, so that only the last sequences have seams."""
    cuts = [(part, len(part) // length * length) for part in parts]
    return list(chain(*(part[:cut] for part, cut in cuts), *(part[cut:] for part, cut in cuts)))


def _excerpt(file: TextFile, tokenizer: Any, begin: int, end: int, place: float, count: int) -> list[int]:
    """Returns `count` tokens from between two bytes. `place`, from 0 to 1, says where to start."""
    span = 6 * count + 256
    while True:
        first = begin + int(place * max(end - begin - span, 0))
        tokens = encode(file.text(first, min(first + span, end)), tokenizer)
        if len(tokens) >= count or span >= end - begin:
            return tokens[:count]
        span *= 2


def _excerpts(file: TextFile, tokenizer: Any, length: int, seed: int, count: int) -> list[int]:
    """Returns `count` tokens from all over a file, or the whole file if it has no more."""
    if file.size <= 8 * count and len(whole := encode(file.text(0, file.size), tokenizer)) <= count:
        return whole
    rng, stretches = random.Random(seed), max(count // length, 1)
    edges = [file.size * index // stretches for index in range(stretches + 1)]
    supplies: list[_Supply] = [
        partial(_excerpt, file, tokenizer, edges[index], edges[index + 1], rng.random()) for index in range(stretches)
    ]
    return _joined(_share_out(supplies, count, length, rng), length)


def _check_amount(tokens: list[int], wanted: int, enough: int, length: int, files: list[TextFile]) -> None:
    subject = f"{files[0].name} holds" if len(files) == 1 else f"the {len(files)} files of text hold"
    least = max(min(enough, wanted), length)
    if len(tokens) < least:
        raise Error(f"too little text: {subject} {len(tokens):,} tokens, and calibration needs {least:,}; {_ADVICE}")
    fresh = len(set(zip(*(tokens[shift:] for shift in range(_PHRASE)), strict=False)))
    if fresh < min(enough * 3 // 4, wanted // 4):
        raise Error(
            f"too little text: {subject} the same passages over and over, so that only {fresh:,} of the "
            f"{len(tokens):,} tokens read are new, and calibration needs about {least:,}; {_ADVICE}"
        )


def read_sequences(
    paths: Sequence[str | os.PathLike[str]], tokenizer: Any, *, tokens: int, least: int, context: int, seed: int
) -> torch.Tensor:
    """Returns `tokens // context` sequences, as int64 [sequences, context], or fewer if the files hold less.

    Raises FormatError for a file that is not text, and Error if more is wanted and the files lack `least` tokens.
    """
    start, rng = start_tokens(tokenizer), random.Random(seed)
    length = context - len(start)
    wanted = max(tokens // context, 1) * length
    with tempfile.TemporaryDirectory() as scratch:
        unique = {os.path.realpath(path): path for path in paths}
        files = [open_text(path, tokenizer, Path(scratch)) for path in unique.values()]
        for file in files:
            file.check(_CHECKED_BYTES // len(files))
        supplies: list[_Supply] = [partial(_excerpts, file, tokenizer, length, rng.getrandbits(64)) for file in files]
        taken = _joined(_share_out(supplies, wanted, length, rng), length)
    _check_amount(taken, wanted, least, length, files)
    taken += taken[: -len(taken) % length]  # The text's beginning completes the last sequence.
    return torch.tensor([start + taken[first : first + length] for first in range(0, len(taken), length)])


def text_of(sequences: torch.Tensor, tokenizer: Any) -> str:
    """Returns the text that `llama-imatrix --parse-special` cuts into nearly the same sequences.

    That program adds the first BOS itself, so the text holds only the later ones.
    """
    start = start_tokens(tokenizer)
    runs = sequences[:, 1:].tolist() if start else [sequences.flatten().tolist()]
    texts = [tokenizer.decode(run, skip_special_tokens=False, clean_up_tokenization_spaces=False) for run in runs]
    return str(tokenizer.bos_token if start else "").join(texts)
