"""Collects each weight's tensors on disk, and writes the file that docs/calibration-file.md describes."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from tensorferry import _archive, _convert
from tensorferry._calibration import moments
from tensorferry._calibration.checkpoint import GgufView, WeightShape
from tensorferry._calibration.scratch import ScratchFile
from tensorferry._errors import Error
from tensorferry._tensor import Tensor, as_archive

VERSION = 1
_SAMPLE_LENGTH = 256


def most_file_size(shapes: Iterable[WeightShape]) -> int:
    """Returns an upper bound on the size of a calibration of such weights. Half of each span's U is stored, as bf16."""
    size = 0
    for shape in shapes:
        is_stack = shape.matrices > 1
        span = min(shape.columns, moments.WIDEST_EXPERT_SPAN if is_stack else moments.WIDEST_SPAN)
        span_rows = 0 if is_stack else min(shape.rows, moments.MOST_SPAN_ROWS)
        size += shape.matrices * (shape.columns * (span + 4 * moments.STRIP + 8) + shape.rows * (span_rows + 12)) + 4096
    return size


class CalibrationFile:
    def __init__(self, gguf: GgufView, scratch: ScratchFile, sequences: int, context: int) -> None:
        self._gguf, self._scratch, self._sequences, self._context = gguf, scratch, sequences, context
        self._tensors: dict[str, Tensor] = {}
        self.weights: list[str] = []

    def add(self, weight: str, sums: moments.WeightMoments) -> None:
        try:
            tensors: dict[str, Any] = sums.tensors(self._sequences * self._context)
        except torch.linalg.LinAlgError as error:  # type: ignore[attr-defined]
            raise Error(f"the moments of {weight!r} are too large or not finite, and cannot be factored") from error
        if not all(tensor.isfinite().all() for tensor in tensors.values()):
            raise Error(f"the moments of {weight!r} are not finite")
        tensors["sample"] = self._gguf.row(weight, 0, self._gguf.shapes[weight].rows // 2)[:_SAMPLE_LENGTH]
        contents = _convert.save(None, {f"{weight}.{suffix}": tensor for suffix, tensor in tensors.items()}, threads=1)
        self._tensors.update(_archive.open(self._scratch.append(contents)))
        self.weights.append(weight)

    def write(self, path: str, datasets: Sequence[str], inputs: Sequence[str]) -> int:
        """Returns the file's size. The file is no more readable than any of the `inputs`."""
        metadata: Mapping[str, Any] = {
            "general.type": "imatrix",
            "imatrix.datasets": list(datasets),
            "imatrix.chunk_count": np.uint32(self._sequences),
            "imatrix.chunk_size": np.uint32(self._context),
            "calibration.tensorferry.version": np.uint32(VERSION),
            "calibration.tensorferry.architecture": self._gguf.architecture,
        }
        archive = as_archive(dict(sorted(self._tensors.items())), False)
        archive.add_origins(list(inputs))
        report = _convert._write(archive, path, _convert.Options(archive, metadata=metadata, to="gguf", raw=True))
        assert isinstance(report, _convert.Report)
        return sum(report.files.values())
