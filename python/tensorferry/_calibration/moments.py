"""Sums the moments of one weight's inputs and gradients, and factors them for error feedback.

docs/calibration-file.md defines H, G, strips and spans, and the tensors that `WeightMoments.tensors` returns. The
constants of the damping were chosen by the loss on other kinds of text than the calibration's.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

STRIP = 32
TILE = 16
# The time of error feedback and the size of the file grow with the width of a span. Experts are many and each sees few
# tokens, so their spans are narrow.
WIDEST_SPAN = 4096
WIDEST_EXPERT_SPAN = 256
MOST_SPAN_ROWS = 1024
MOST_SPAN_WEIGHTS = 1 << 21


def _span_length(total: int, most: int, block: int) -> int:
    """Returns the multiple of `block` that cuts `total` into the fewest spans of at most `most`, of like length."""
    blocks = total // block
    spans = -(-blocks // (most // block))
    return -(-blocks // spans) * block


class _SpanSums:
    """The sum of v^T v over many row vectors v, kept only within each span of neighbouring entries."""

    _PANEL = 192  # The sums are symmetric, so only panels of this many rows from the diagonal on are computed.

    def __init__(self, size: int, span: int, device: torch.device) -> None:
        self.span = span
        self._sums = [torch.zeros((min(span, size - first),) * 2, device=device) for first in range(0, size, span)]

    def add(self, vectors: Tensor) -> None:
        panel = self._PANEL if vectors.device.type == "cpu" else self.span
        for sums, part in zip(self._sums, vectors.split(self.span, 1), strict=True):
            for first in range(0, len(sums), panel):
                sums[first : first + panel, first:].addmm_(part[:, first : first + panel].T, part[:, first:])

    def matrices(self) -> Iterator[Tensor]:
        return (sums.triu() + sums.triu(1).T for sums in self._sums)


@dataclass
class _Factors:
    diagonal: Tensor  # The blocks of D.
    feedback: Tensor  # The blocks of U above its diagonal, column by column.


def _factor(moments: Tensor, damping: Tensor, order: Tensor, block: int) -> _Factors:
    """Factors the damped moments, with their rows and columns in `order`, as U D U^T."""
    # Scaling the diagonal to 1 keeps the factorization accurate whatever the magnitudes of the entries.
    root = (moments.diagonal() + damping).sqrt()[order]
    scaled = moments[order][:, order] / root[:, None] / root
    scaled.fill_diagonal_(1)
    upper = torch.linalg.cholesky(scaled.flip(0, 1)).flip(0, 1) * root[:, None]
    count = len(upper) // block
    by_column = upper.reshape(count, block, count, block).permute(2, 0, 1, 3)
    own = by_column[range(count), range(count)]
    columns, rows = torch.tril_indices(count, count, -1, device=upper.device)
    identity = torch.eye(block, device=upper.device).expand_as(own)
    inverse = torch.linalg.solve_triangular(own, identity, upper=True)
    return _Factors(own @ own.mT, by_column[columns, rows] @ inverse[columns])


def _typical(diagonal: Tensor) -> Tensor:
    """Returns the median of a diagonal, but a positive number even if most of its entries are zeros."""
    return torch.maximum(diagonal.median(), 1e-6 * diagonal.mean()).clamp(min=1e-30)


class _MatrixSums:
    """The sums for one matrix, which may be one expert."""

    def __init__(self, rows: int, columns: int, span: int, device: torch.device) -> None:
        self.tokens = 0
        self.squares = torch.zeros(columns, device=device)
        self.gradient_squares = torch.zeros(rows, device=device)
        self.inputs = _SpanSums(columns, span, device) if span else None

    def column_factors(self, all_tokens: int, prior: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Returns the order of the strips, D and U. `prior` is the diagonal entry to assume if no token was seen."""
        assert self.inputs is not None
        orders, diagonals, feedback = [], [], []
        for index, sums in enumerate(self.inputs.matrices()):
            moments = sums / all_tokens
            diagonal = moments.diagonal()
            typical = _typical(diagonal) if self.tokens else prior
            # Moments from few tokens show correlations that are not there, so they are shrunk toward their diagonal.
            # Outlying columns are damped less, because their correlations are the most reliable and the most useful.
            noise = len(moments) / (4 * max(self.tokens, 1))
            doubt = 8 / max(self.tokens, 1)
            floor = (0.25 + doubt * (1 + noise)) * typical
            damping = 0.001 * diagonal + noise * diagonal.clamp(max=10 * typical) + floor
            strips = diagonal.reshape(-1, STRIP).amax(1).argsort(descending=True, stable=True)
            order = (strips[:, None] * STRIP + torch.arange(STRIP, device=strips.device)).flatten()
            factors = _factor(moments, damping, order, STRIP)
            orders.append(strips + index * self.inputs.span // STRIP)
            diagonals.append(factors.diagonal / ((1 + noise) * (1 + doubt)))
            feedback.append(factors.feedback.bfloat16())
        return torch.cat(orders), torch.cat(diagonals), torch.cat(feedback)

    def sensitivity(self, even_share: float) -> Tensor:
        """Returns each row's share of the gradients, of which `even_share` is spread evenly over the rows."""
        squares = self.gradient_squares
        total = squares.sum()
        if total == 0:
            return torch.full_like(squares, 1 / len(squares))
        return (1 - even_share) * squares / total + even_share / len(squares)


class WeightMoments:
    """The moments of one weight of the GGUF. All arguments are f32, on `device`, and in the GGUF's own order.

    `is_vocabulary` marks the token embedding and the head, whose rows stand for tokens.
    """

    def __init__(
        self, matrices: int, rows: int, columns: int, device: torch.device, *, is_vocabulary: bool = False
    ) -> None:
        self._is_vocabulary = is_vocabulary
        widest = WIDEST_SPAN if matrices == 1 else WIDEST_EXPERT_SPAN
        self._span = _span_length(columns, widest, STRIP) if columns % STRIP == 0 else 0
        self._matrices = [_MatrixSums(rows, columns, self._span, device) for _ in range(matrices)]
        self._rounding = torch.zeros(2, device=device)
        most_rows = min(MOST_SPAN_ROWS, MOST_SPAN_WEIGHTS // columns, rows)
        feeds_rows = self._span and matrices == 1 and not is_vocabulary and rows % TILE == 0 and most_rows >= 2 * TILE
        span_rows = _span_length(rows, most_rows, TILE) if feeds_rows else 0
        self._outputs = _SpanSums(rows, span_rows, device) if span_rows else None

    def add(self, inputs: Tensor, gradients: Tensor, input_gradients: Tensor, matrix: int = 0) -> None:
        """Adds some tokens, one in each row of the arguments.

        `gradients` are those of the loss, summed over the tokens, at the matrix's outputs. `input_gradients` are
        `gradients` times this matrix alone.
        """
        sums = self._matrices[matrix]
        squares = gradients.square()
        sums.tokens += len(inputs)
        sums.squares += inputs.square().sum(0)
        sums.gradient_squares += squares.sum(0)
        if sums.inputs is None:
            return
        sums.inputs.add(inputs * squares.sum(1, keepdim=True).sqrt())
        if self._outputs is not None:
            self._outputs.add(gradients)
        # ggml rounds each block of inputs to steps of 1/127 of its largest magnitude, and such an error has the
        # variance step^2 / 12.
        peaks = inputs.reshape(len(inputs), -1, STRIP).abs().amax(2)
        effects = input_gradients.reshape(len(inputs), -1, STRIP).square().sum(2)
        for index, strips in enumerate((1, 8)):
            if peaks.shape[1] % strips == 0:
                steps = peaks.unflatten(1, (-1, strips)).amax(2) / 127
                self._rounding[index] += (steps.square() * effects.unflatten(1, (-1, strips)).sum(2)).sum() / 24

    def add_lookups(self, tokens: Tensor, gradients: Tensor) -> None:
        """Adds the use of this weight as an embedding. `gradients` are those at the rows that `tokens` picked."""
        sums = self._matrices[0]
        sums.tokens += len(tokens)
        sums.gradient_squares.index_add_(0, tokens, torch.ones_like(tokens, dtype=torch.float32))
        if sums.inputs is not None:
            sums.inputs.add(gradients)

    def tensors(self, all_tokens: int) -> dict[str, Tensor]:
        """Returns all of the file's tensors but `sample`, by their suffixes. `all_tokens` is the length of the text."""
        result = {}
        if not self._is_vocabulary:
            result["in_sum2"] = torch.stack([sums.squares for sums in self._matrices])
            result["counts"] = torch.tensor([[float(sums.tokens)] for sums in self._matrices])
        if self._span:
            result |= self._column_tensors(all_tokens) | self._row_tensors()
            result["in_rounding"] = self._rounding / all_tokens
            result["spans"] = torch.tensor([self._span // STRIP, self._outputs.span if self._outputs else 0]).int()
        return {suffix: tensor.cpu().contiguous() for suffix, tensor in result.items()}

    def _column_tensors(self, all_tokens: int) -> dict[str, Tensor]:
        # An expert that saw no token is taken to matter as much as one that saw a single ordinary token.
        seen = [(sums.inputs, sums.tokens) for sums in self._matrices if sums.tokens and sums.inputs is not None]
        per_token = [_typical(next(inputs.matrices()).diagonal()) / tokens for inputs, tokens in seen]
        prior = _typical(torch.stack(per_token) / all_tokens if per_token else self._rounding * 0)
        orders, diagonals, feedback = zip(*(s.column_factors(all_tokens, prior) for s in self._matrices), strict=True)
        result = {"in_order": torch.stack(orders).int(), "in_moments": torch.stack(diagonals)}
        if len(feedback[0]):
            result["in_feedback"] = torch.stack(feedback)
        return result

    def _row_tensors(self) -> dict[str, Tensor]:
        # A token that the text lacks may be common in another, so half of a vocabulary's weight is spread evenly.
        even_share = 0.5 if self._is_vocabulary else 0.02
        result = {"sensitivity": torch.stack([sums.sensitivity(even_share) for sums in self._matrices])}
        if self._outputs is None:
            return result
        total = self._matrices[0].gradient_squares.sum().clamp(min=1e-30)
        noise = self._outputs.span / (4 * max(self._matrices[0].tokens, 1))
        orders, diagonals, feedback = [], [], []
        for sums in self._outputs.matrices():
            moments = sums / total
            diagonal = moments.diagonal()
            order = diagonal.argsort(descending=True, stable=True)
            factors = _factor(moments, (0.4 + noise) * diagonal + 0.02 * _typical(diagonal), order, TILE)
            orders.append(order)
            diagonals.append(factors.diagonal.diagonal(0, 1, 2).flatten()[order.argsort()] / (1.4 + noise))
            feedback.append(factors.feedback.bfloat16())
        return result | {
            "out_order": torch.cat(orders).int(),
            "out_moments": torch.cat(diagonals),
            "out_feedback": torch.cat(feedback),
        }
