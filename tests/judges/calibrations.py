"""Calibration files with random moments, made in NumPy as docs/calibration-file.md describes them."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gguf
import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from judges.gguf_files import finish

STRIP = 32
TILE = 16
TOKENS = 1000
VOCABULARY = ("token_embd.weight", "output.weight")

Parts = dict[str, NDArray[Any]]
"""Tensors of a calibration, by their names or suffixes."""


@dataclass
class Moments:
    """The true H of each matrix of a weight, and the G that they share."""

    inputs: NDArray[np.float64]
    gradients: NDArray[np.float64]

    def losses(self, errors: NDArray[Any]) -> NDArray[np.float64]:
        """Returns trace(G E H E^T) / 2 for each matrix."""
        errors = errors.reshape(len(self.inputs), len(self.gradients), -1).astype("f8")
        return np.asarray(((self.gradients @ errors) * (errors @ self.inputs)).sum((1, 2)) / 2)


def matrices_of(model: Path) -> dict[str, NDArray[np.float32]]:
    """Returns the decoded weights of a GGUF that have several rows, as [matrices, rows, columns]."""
    return {
        t.name: gguf.dequantize(t.data, t.tensor_type).reshape(-1, int(t.shape[1]), int(t.shape[0]))
        for t in gguf.GGUFReader(model).tensors
        if len(t.shape) > 1 and t.shape[1] > 1
    }


def _correlated(random: np.random.Generator, size: int) -> NDArray[np.float64]:
    """Returns moments that are like real ones: a few directions dominate, and the entries differ in their scales."""
    directions = random.standard_normal((size, max(size // 8, 1)))
    scales = random.lognormal(0, 0.5, size)
    moments = (directions @ directions.T / directions.shape[1] + 0.1 * np.eye(size)) * np.outer(scales, scales)
    return np.asarray(moments / np.trace(moments))


def random_moments(weights: Mapping[str, NDArray[np.float32]], seed: int = 0) -> dict[str, Moments]:
    """Returns other moments for each matrix. The rows of experts and of the vocabulary are uncorrelated."""
    random, result = np.random.default_rng(seed), {}
    for name, weight in weights.items():
        matrices, rows, columns = weight.shape
        gradients = _correlated(random, rows)
        if matrices > 1 or name in VOCABULARY:
            gradients = np.diag(gradients.diagonal())
        result[name] = Moments(np.stack([_correlated(random, columns) * columns for _ in weight]), gradients)
    return result


def _factor(moments: NDArray[np.float64], order: NDArray[Any], block: int) -> tuple[list[Any], list[Any]]:
    """Factors the entries in `order` as U D U^T. Returns D's blocks, and those above U's diagonal, column by column."""
    rest = moments[np.ix_(order, order)]
    diagonal: list[Any] = []
    feedback: list[Any] = []
    while len(rest):
        last = rest[-block:, -block:]
        column = np.linalg.solve(last, rest[-block:, :-block]).T
        diagonal.insert(0, last)
        feedback[:0] = list(column.reshape(-1, block, block))
        rest = rest[:-block, :-block] - column @ last @ column.T
    return diagonal, feedback


def _column_parts(inputs: NDArray[np.float64], span_strips: int) -> Parts:
    columns = np.arange(len(inputs)).reshape(-1, STRIP)
    order = np.argsort(-inputs.diagonal().reshape(-1, STRIP).max(1))
    spans = [
        _factor(inputs, columns[order[i : i + span_strips]].ravel(), STRIP) for i in range(0, len(order), span_strips)
    ]
    parts = {"in_order": order.astype("i4"), "in_moments": np.concatenate([d for d, _ in spans]).astype("f4")}
    blocks = [block for _, feedback in spans for block in feedback]
    return parts | ({"in_feedback": np.array(blocks).astype(ml_dtypes.bfloat16)} if blocks else {})


def _row_parts(gradients: NDArray[np.float64], span_rows: int) -> Parts:
    orders, blocks, diagonal = [], [], np.zeros(len(gradients), "f4")
    for first in range(0, len(gradients), span_rows):
        order = np.argsort(-gradients.diagonal()[first : first + span_rows])
        own, feedback = _factor(gradients, first + order, TILE)
        diagonal[first + order] = np.concatenate([block.diagonal() for block in own])
        orders.append(order)
        blocks += feedback
    return {
        "out_order": np.concatenate(orders).astype("i4"),
        "out_moments": diagonal,
        "out_feedback": np.array(blocks).astype(ml_dtypes.bfloat16),
    }


def _weight_parts(name: str, weight: NDArray[np.float32], moments: Moments, span_strips: int, span_rows: int) -> Parts:
    matrices, rows, columns = weight.shape
    parts: Parts = {"sample": weight[0, rows // 2, :256].copy()}
    if name not in VOCABULARY:
        parts["in_sum2"] = (TOKENS * moments.inputs.diagonal(0, 1, 2)).astype("f4")
        parts["counts"] = np.full((matrices, 1), TOKENS, "f4")
    if columns % STRIP:
        return parts
    if matrices > 1 or name in VOCABULARY or rows % TILE or rows < 2 * TILE:
        span_rows = 0
    each = [_column_parts(inputs, span_strips) for inputs in moments.inputs]
    parts |= {suffix: np.stack([own[suffix] for own in each]) for suffix in each[0]}
    parts["spans"] = np.array([span_strips, span_rows], "i4")
    parts["in_rounding"] = np.array([1e-9, 2e-9], "f4")
    parts["sensitivity"] = np.tile(moments.gradients.diagonal().astype("f4"), (matrices, 1))
    return parts | (_row_parts(moments.gradients, span_rows) if span_rows else {})


def calibration_parts(
    weights: Mapping[str, NDArray[np.float32]],
    moments: Mapping[str, Moments],
    span_strips: int = 128,
    span_rows: int = 1024,
) -> Parts:
    """Returns the tensors of a calibration. With a `span_rows` of 0, all rows are rounded independently."""
    return {
        f"{name}.{suffix}": part
        for name, weight in weights.items()
        for suffix, part in _weight_parts(name, weight, moments[name], span_strips, span_rows).items()
    }


def identity_parts(name: str, weight: NDArray[np.float32], span_strips: int, span_rows: int) -> Parts:
    """Returns the tensors of one matrix whose H and G are multiples of the identity, so that a large one is quick."""

    def zero_blocks(count: int, span: int, block: int) -> NDArray[Any]:
        sizes = [min(span, count - first) for first in range(0, count, span)]
        return np.zeros((sum(size * (size - 1) // 2 for size in sizes), block, block), ml_dtypes.bfloat16)

    _, rows, columns = weight.shape
    strips = columns // STRIP
    parts: Parts = {
        "sample": weight[0, rows // 2, :256].copy(),
        "spans": np.array([span_strips, span_rows], "i4"),
        "in_order": np.arange(strips, dtype="i4")[None],
        "in_moments": np.tile(np.eye(STRIP, dtype="f4"), (1, strips, 1, 1)),
        "in_feedback": zero_blocks(strips, span_strips, STRIP)[None],
        "in_rounding": np.zeros(2, "f4"),
        "sensitivity": np.full((1, rows), 1 / rows, "f4"),
    }
    if span_rows:
        parts["out_order"] = np.arange(rows, dtype="i4") % span_rows
        parts["out_moments"] = np.full(rows, 1 / rows, "f4")
        parts["out_feedback"] = zero_blocks(rows // TILE, span_rows // TILE, TILE)
    return {f"{name}.{suffix}": part for suffix, part in parts.items()}


def write_parts(path: Path, parts: Parts, architecture: str = "llama", version: int = 1) -> Path:
    writer = gguf.GGUFWriter(path, "")
    writer.kv_data[0].clear()
    writer.add_type("imatrix")
    writer.add_array("imatrix.datasets", ["wiki.txt"])
    writer.add_uint32("imatrix.chunk_count", 4)
    writer.add_uint32("imatrix.chunk_size", TOKENS // 4)
    writer.add_uint32("calibration.tensorferry.version", version)
    writer.add_string("calibration.tensorferry.architecture", architecture)
    for name, part in parts.items():
        if part.dtype == ml_dtypes.bfloat16:
            writer.add_tensor(name, np.ascontiguousarray(part).view("u1"), raw_dtype=gguf.GGMLQuantizationType.BF16)
        else:
            writer.add_tensor(name, np.ascontiguousarray(part))
    finish(writer)
    return path


def write_calibration(path: Path, model: Path, seed: int = 0, **spans: int) -> dict[str, Moments]:
    """Writes a calibration for the GGUF `model`, and returns the true moments. `spans` go to `calibration_parts`."""
    weights = matrices_of(model)
    moments = random_moments(weights, seed)
    architecture = gguf.GGUFReader(model).fields["general.architecture"].contents()
    write_parts(path, calibration_parts(weights, moments, **spans), architecture)
    return moments


def losses_of(quantized: Path, model: Path, moments: Mapping[str, Moments]) -> dict[str, NDArray[np.float64]]:
    """Returns the true loss of each matrix of each weight."""
    weights, rounded = matrices_of(model), matrices_of(quantized)
    return {name: own.losses(rounded[name] - weights[name]) for name, own in moments.items()}
