"""llama-quantize's work through llama.cpp's library.

ggml takes many seconds to build the tables of the IQ1 and IQ2 types. llama-quantize does so for each file, whereas one
call of `quantize_all` does so once.
"""

import ctypes
import os
import re
import subprocess
from ctypes import POINTER, c_bool, c_char, c_char_p, c_float, c_int, c_int64, c_size_t, c_void_p
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from judges.gguf_files import BLOCKS
from judges.libllama import isolated, struct
from judges.models import LEGACY_CALLS, random_importance, write_imatrix
from judges.programs import PEERS


@cache
def listed_types():
    """Returns each name that `llama-quantize --help` lists, with its number. COPY has none."""
    usage = subprocess.run([PEERS / "bin/llama-quantize", "--help"], capture_output=True, text=True).stdout
    rows = re.findall(r"^ +(?:(\d+) +or +)?(\w+) *:", usage.partition("allowed quantization types")[2], re.MULTILINE)
    return {name: int(number) if number else None for number, name in rows}


class Job(NamedTuple):
    """A command line of llama-quantize. `imatrix` must come from `write_importance`."""

    source: Path
    mix: str
    imatrix: Path | None = None
    pure: bool = False
    tensor_types: tuple[tuple[str, str], ...] = ()
    output_tensor_type: str | None = None
    token_embedding_type: str | None = None

    def flags(self):
        flags = ["--pure"] * self.pure
        for name in ("imatrix", "output_tensor_type", "token_embedding_type"):
            flags += ["--" + name.replace("_", "-"), getattr(self, name)] if getattr(self, name) else []
        return flags + [f"--tensor-type={pattern}={name}" for pattern, name in self.tensor_types]


def write_importance(model):
    return write_imatrix(model.with_suffix(".dat"), random_importance(model))


class _Entry(ctypes.Structure):
    _fields_ = (("name", c_char_p), ("data", POINTER(c_float)), ("size", c_size_t))


class _Pattern(ctypes.Structure):
    _fields_ = (("pattern", c_char_p), ("type", c_int))


class _Value(ctypes.Union):
    _fields_ = (("number", c_int64), ("text", c_char * 128))


class _Key(ctypes.Structure):
    _fields_ = (("tag", c_int), ("name", c_char * 128), ("value", _Value))


_Params = struct(
    *[(name, c_int) for name in ["threads", "file_type", "output_tensor_type", "token_embedding_type"]],
    *[(name, c_bool) for name in ["requantize", "quantize_output", "only_copy", "pure", "keep_split", "dry_run"]],
    *[("imatrix", POINTER(_Entry)), ("keys", POINTER(_Key)), ("patterns", POINTER(_Pattern)), ("prune", c_void_p)],
)


def _terminated(kind, items):
    return (kind * (len(items) + 1))(*items)


@cache
def _means(model):
    return {name: sums / np.float32(LEGACY_CALLS) for name, sums in random_importance(model).items()}


def _imatrix_keys(path, entries):
    """Returns the keys with which llama-quantize records a matrix from `write_importance`."""
    keys = {"file": os.fsencode(path), "dataset": b"wiki.txt", "entries_count": entries, "chunks_count": 5}
    tagged = {name: (0, _Value(number=v)) if isinstance(v, int) else (3, _Value(text=v)) for name, v in keys.items()}
    return [_Key(tag, f"quantize.imatrix.{name}".encode(), value) for name, (tag, value) in tagged.items()]


@isolated
def quantize_all(jobs):
    """Returns the file of each job, or None where llama.cpp refuses it."""
    library = ctypes.CDLL(str(PEERS / "lib/libmtmd.so"))  # It loads libllama.
    library.llama_model_quantize_default_params.restype = _Params
    files = []
    for index, job in enumerate(jobs):
        params = library.llama_model_quantize_default_params()
        params.threads, params.pure, params.only_copy = 1, job.pure, job.mix == "COPY"
        params.file_type = listed_types()[job.mix] or 0
        for name in ("output_tensor_type", "token_embedding_type"):
            if getattr(job, name):
                setattr(params, name, BLOCKS[getattr(job, name)].code)
        params.patterns = _terminated(_Pattern, [(text.encode(), BLOCKS[name].code) for text, name in job.tensor_types])
        if job.imatrix:
            rows = _means(job.source).items()
            entries = [(name.encode(), row.ctypes.data_as(POINTER(c_float)), row.size) for name, row in rows]
            params.imatrix = _terminated(_Entry, entries)
            params.keys = _terminated(_Key, _imatrix_keys(job.imatrix, len(entries)))
        path = Path(f"theirs-{index}.gguf")
        status = library.llama_model_quantize(os.fsencode(job.source), os.fsencode(path), ctypes.byref(params))
        files.append(path if status == 0 else None)
    return files
