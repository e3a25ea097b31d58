"""Catches the products with a model's matrices, and hands their inputs and gradients to the sums of moments."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from tensorferry._calibration.checkpoint import HEAD, GgufView
from tensorferry._calibration.moments import WeightMoments
from tensorferry._calibration.routes import Route, Routes
from tensorferry._calibration.streaming import StreamedWeights

_MATMULS = (torch.matmul, torch.mm, Tensor.matmul, Tensor.mm, Tensor.__matmul__)


class _Product(torch.autograd.Function):
    """Multiplies rows of inputs by a matrix's transpose. `record` also computes the gradients of the inputs."""

    @staticmethod
    def forward(ctx: Any, inputs: Tensor, matrix: Tensor, record: Callable[[Tensor, Tensor, Tensor], Tensor]) -> Tensor:
        ctx.save_for_backward(inputs, matrix)
        ctx.record = record
        return inputs @ matrix.T

    @staticmethod
    def backward(ctx: Any, gradients: Tensor) -> tuple[Tensor, None, None]:
        return ctx.record(*ctx.saved_tensors, gradients), None, None


class Recorder(TorchFunctionMode):
    """The products that are computed within this context add to the moments when their gradients are computed."""

    def __init__(self, routes: Routes, weights: StreamedWeights, gguf: GgufView, device: torch.device) -> None:
        super().__init__()
        self._routes, self._weights, self._gguf, self._device = routes, weights, gguf, device
        self._moments: dict[str, WeightMoments] = {}
        weights.on_lookup = self._add_lookups

    def take_moments(self, *, with_embeddings: bool) -> Iterator[tuple[str, WeightMoments]]:
        """Hands over the moments so far. An embedding's are complete only after the first layer's."""
        for weight in list(self._moments):
            if with_embeddings or weight not in self._routes.embeddings.values():
                yield weight, self._moments.pop(weight)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = None if kwargs else self._intercept(func, args)
        return func(*args, **(kwargs or {})) if result is None else result

    def _intercept(self, func: Any, args: Any) -> Tensor | None:
        if func is torch.nn.functional.linear:
            return self._product(*args)
        if func is torch.addmm:
            return self._product(args[1], args[2].T, args[0])
        if func in _MATMULS and args[1].ndim == 2:
            return self._product(args[0], args[1].T)
        if func is torch.bmm and self._weights.name_of(args[1]) in self._routes.operands:
            return torch.stack([self._routed_product(inputs, matrix) for inputs, matrix in zip(*args, strict=True)])
        return None

    def _routed_product(self, inputs: Tensor, matrix: Tensor) -> Tensor:
        """Llama 4 gives every token to every expert, with zeros for the tokens that are routed elsewhere."""
        routed = inputs.any(1).nonzero()[:, 0]
        outputs = self._product(inputs[routed], matrix.T)
        if outputs is None:
            return inputs @ matrix
        return outputs.new_zeros(len(inputs), outputs.shape[1]).index_copy(0, routed, outputs)

    def _product(self, inputs: Tensor, matrix: Tensor, bias: Tensor | None = None) -> Tensor | None:
        if not (routes := self._routes_of(matrix)) or not inputs.numel():
            return None
        rows = inputs.reshape(-1, inputs.shape[-1])
        outputs: Tensor = _Product.apply(rows, matrix, lambda *args: self._add(routes, *args))
        return (outputs if bias is None else outputs.add_(bias)).view(*inputs.shape[:-1], len(matrix))

    def _routes_of(self, matrix: Tensor) -> list[Route]:
        """Returns the routes if `matrix` is one whole matrix of an operand, with a row for each output."""
        name = self._weights.name_of(matrix)
        operand = self._routes.operands.get(name or "")
        if operand is None or matrix.ndim != 2:
            return []
        index, offset = divmod(int(matrix.storage_offset()), matrix.numel())
        stored = matrix.T if operand.is_transposed else matrix
        is_whole = offset == 0 and stored.shape == operand.shape and stored.is_contiguous()
        return operand.routes.get(index, []) if is_whole else []

    def _moments_of(self, weight: str) -> WeightMoments:
        if weight not in self._moments:
            shape, is_vocabulary = self._gguf.shapes[weight], weight in (HEAD, *self._routes.embeddings.values())
            self._moments[weight] = WeightMoments(
                shape.matrices, shape.rows, shape.columns, self._device, is_vocabulary=is_vocabulary
            )
        return self._moments[weight]

    def _add(self, routes: list[Route], inputs: Tensor, matrix: Tensor, gradients: Tensor) -> Tensor:
        """Records a product, and returns the gradients of its inputs, which are the sum of each route's share."""
        height = sum(self._gguf.shapes[route.weight].rows for route in routes)
        total: Tensor | None = None
        for route in routes:
            own = gradients[:, route.rows]
            share = gradients @ matrix if own.shape == gradients.shape else own @ matrix[route.rows]
            self._moments_of(route.weight).add(inputs[:, route.columns], own, share[:, route.columns], route.matrix)
            total = share if total is None else total.add_(share)
        return total if total is not None and height == len(matrix) else gradients @ matrix

    def _add_lookups(self, parameter: str, tokens: Tensor, gradients: Tensor) -> None:
        if weight := self._routes.embeddings.get(parameter):
            self._moments_of(weight).add_lookups(tokens, gradients)
