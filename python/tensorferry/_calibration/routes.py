"""Finds where each matrix of the model in transformers is in the GGUF.

Both transformers and tensorferry rearrange a checkpoint's tensors: they stack, split, transpose and permute them. So
each element of the checkpoint gets an address, and stand-ins that hold the addresses go through both. The addresses in
the first column and the first row of each result then tell which rows and columns are the same. No family needs code
here, and equal weights cannot be confused. Last, real values are compared along each route.
"""

import functools
import math
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import torch
from torch import Tensor, nn

from tensorferry._calibration.checkpoint import EMBEDDING, HEAD, Checkpoint, GgufView
from tensorferry._calibration.deferred import Deferred
from tensorferry._calibration.streaming import deferred_matrices, embedding_table, read_stored
from tensorferry._errors import UnsupportedError

Index: TypeAlias = slice | Tensor

# An address has three fields, each of which f32 holds exactly: the tensor's number, the row and the column.
_FIELD_SHIFTS = (45, 21, 0)


@dataclass(frozen=True)
class Route:
    """Says that a matrix of the GGUF's `weight` is these `rows` and `columns` of a matrix in transformers."""

    weight: str
    matrix: int
    rows: Index
    columns: Index


@dataclass
class Operand:
    """A parameter that inputs are multiplied by. It is one matrix, or a stack of experts."""

    shape: tuple[int, int]  # The shape of each of its matrices, as it is stored.
    is_transposed: bool  # Whether its last axis is that of the outputs.
    routes: dict[int, list[Route]] = field(default_factory=dict)  # The routes of each of its matrices.


@dataclass
class Routes:
    operands: dict[str, Operand]  # By the parameter's name.
    embeddings: dict[str, str]  # The GGUF's name for each parameter that tokens are looked up in.

    def weights(self) -> set[str]:
        lists = (routes for operand in self.operands.values() for routes in operand.routes.values())
        return {route.weight for routes in lists for route in routes} | set(self.embeddings.values())


@dataclass
class _Edges:
    """The addresses in the first column and in the first row of each matrix of a stack."""

    column: Tensor
    row: Tensor

    def transposed(self) -> "_Edges":
        return _Edges(self.row, self.column)


def _joined(edges_of: Callable[[int], tuple[Tensor, Tensor]]) -> _Edges:
    fields = [[edge.long() << shift for edge in edges_of(index)] for index, shift in enumerate(_FIELD_SHIFTS)]
    return _Edges(*(torch.stack(edges).sum(0) for edges in zip(*fields, strict=True)))


class _Addresses:
    def __init__(self, checkpoint: Checkpoint) -> None:
        self._shapes = {name: tensor.shape for name, tensor in checkpoint.tensors.items() if tensor.ndim > 1}
        self._numbers = {name: number for number, name in enumerate(self._shapes)}
        self._names = list(self._shapes)
        self._counting = torch.arange(max(max(math.prod(s[:-1]), s[-1]) for s in self._shapes.values())).float()
        self._views = [
            checkpoint.translated({**checkpoint.tensors, **{name: self._field(index, name) for name in self._shapes}})
            for index in range(len(_FIELD_SHIFTS))
        ]

    def _field(self, index: int, name: str) -> Tensor:
        """Returns one field of the addresses of a checkpoint's tensor, as a broadcast view."""
        *leading, columns = shape = self._shapes[name]
        if index == 0:
            return torch.tensor(float(self._numbers[name])).expand(shape)
        values = self._counting[: math.prod(leading)].view(*leading, 1) if index == 1 else self._counting[:columns]
        return values.expand(shape)

    def first_source(self, weight: str) -> str | None:
        """Returns the checkpoint's tensor that holds the first element of the GGUF's `weight`."""
        if weight not in self._views[0].shapes:
            return None
        number = float(self._views[0].read(weight, range(1), range(1), range(1)).item())
        return self._names[int(number)] if number.is_integer() and 0 <= number < len(self._names) else None

    def in_gguf(self, weight: str) -> _Edges:
        def edges_of(index: int) -> tuple[Tensor, Tensor]:
            view = self._views[index]
            shape = view.shapes[weight]
            column = view.read(weight, range(shape.matrices), range(shape.rows), range(1))
            row = view.read(weight, range(shape.matrices), range(1), range(shape.columns))
            return torch.from_numpy(column[:, :, 0]), torch.from_numpy(row[:, 0])

        return _joined(edges_of)

    def in_parameter(self, parameter: Deferred) -> _Edges:
        def edges_of(index: int) -> tuple[Tensor, Tensor]:
            stack = _as_stack(parameter.evaluate(functools.partial(self._field, index)))
            return stack[:, :, 0], stack[:, 0]

        return _joined(edges_of)


def _as_stack(parameter: Tensor) -> Tensor:
    return parameter if parameter.ndim == 3 else parameter[None]


def _positions(wanted: Tensor, among: Tensor) -> Tensor | None:
    """Returns the index in `among` of each address of `wanted`, or None if any is missing."""
    ordered, order = among.flatten().sort()
    places = torch.searchsorted(ordered, wanted.contiguous()).clamp(max=len(ordered) - 1)
    return order[places] if torch.equal(ordered[places], wanted) else None


def _as_index(positions: Tensor, device: torch.device) -> Index:
    """Returns a slice if one selects these positions, since slicing copies nothing."""
    first, last = int(positions[0]), int(positions[-1])
    step = int(positions[1]) - first if len(positions) > 1 else 1
    is_even = step > 0 and bool((positions.diff() == step).all())
    return slice(first, last + 1, step) if is_even else positions.to(device)


def _match(weight: str, theirs: _Edges, ours: _Edges, device: torch.device) -> list[tuple[int, Route]]:
    """Returns the source matrix and the route for each matrix of `weight`, or nothing unless all have one."""
    places, height = _positions(theirs.column, ours.column), ours.column.shape[1]
    if places is None or theirs.row.shape[1] != ours.row.shape[1]:
        return []
    sources, steps = places // height, theirs.row - theirs.row[:, :1]
    columns = _positions(steps[0], ours.row[0] - ours.row[0, 0])
    if columns is None or (steps != steps[0]).any() or (sources != sources[:, :1]).any():
        return []
    order = _as_index(columns, device)
    return [
        (int(sources[matrix, 0]), Route(weight, matrix, _as_index(rows, device), order))
        for matrix, rows in enumerate(places % height)
    ]


def _operand(ours: _Edges, candidates: Mapping[str, _Edges], device: torch.device) -> Operand | None:
    for is_transposed, edges in ((False, ours), (True, ours.transposed())):
        operand = Operand((ours.column.shape[1], ours.row.shape[1]), is_transposed)
        for weight, theirs in candidates.items():
            for source, route in _match(weight, theirs, edges, device):
                operand.routes.setdefault(source, []).append(route)
        if operand.routes:
            return operand
    return None


def _check_values(name: str, stack: Tensor, operand: Operand, gguf: GgufView) -> None:
    stack = stack.mT if operand.is_transposed else stack
    for source in {min(operand.routes), max(operand.routes)}:
        for route in operand.routes[source]:
            rows, columns = (
                index.cpu() if isinstance(index, Tensor) else index for index in (route.rows, route.columns)
            )
            positions = torch.arange(stack.shape[1])[rows]
            middle = len(positions) // 2
            ours = stack[source, positions[middle]][columns].float()
            theirs = torch.from_numpy(gguf.row(route.weight, route.matrix, middle))
            if ours.shape != theirs.shape or not torch.allclose(ours, theirs, 0, 0, equal_nan=True):
                raise UnsupportedError(f"{name!r} in transformers has other values than the GGUF's {route.weight!r}")


def _whole(weight: str, name: str, parameter: Deferred, checkpoint: Checkpoint) -> Operand:
    """Returns the operand for a vocabulary's matrix, which the GGUF holds as it is."""
    shape = checkpoint.gguf.shapes[weight]
    if (shape.rows, shape.columns) != parameter.shape:
        raise UnsupportedError(f"{name!r} in transformers has another shape than the GGUF's {weight!r}")
    operand = Operand((shape.rows, shape.columns), False, {0: [Route(weight, 0, slice(None), slice(None))]})
    _check_values(name, embedding_table(checkpoint, parameter)[None], operand, checkpoint.gguf)
    return operand


def find_routes(model: Any, checkpoint: Checkpoint, device: torch.device) -> Routes:
    """Takes a model whose parameters are still Deferred. A weight that is no plain operand gets no route."""
    addresses, gguf = _Addresses(checkpoint), checkpoint.gguf
    weights_from = defaultdict(list)
    for weight in gguf.shapes.keys() - {EMBEDDING, HEAD, "position_embd.weight"}:
        weights_from[addresses.first_source(weight)].append(weight)

    routes = Routes({}, {})
    for name, parameter in deferred_matrices(model).items():
        owner = model.get_submodule(name.rpartition(".")[0])
        weights = sorted(weight for source in parameter.sources for weight in weights_from[source])
        if owner is model.get_output_embeddings():
            routes.operands[name] = _whole(HEAD if HEAD in gguf.shapes else EMBEDDING, name, parameter, checkpoint)
        elif isinstance(owner, nn.Embedding):
            for weight in [EMBEDDING] if owner is model.get_input_embeddings() else weights:
                _whole(weight, name, parameter, checkpoint)
                routes.embeddings[name] = weight
        elif weights and parameter.ndim <= 3:
            candidates = {weight: addresses.in_gguf(weight) for weight in weights}
            if operand := _operand(addresses.in_parameter(parameter), candidates, device):
                values = parameter.evaluate(functools.partial(read_stored, checkpoint))
                _check_values(name, _as_stack(values), operand, gguf)
                routes.operands[name] = operand
    return routes


def find_layers(model: nn.Module, routes: Routes) -> tuple[str, nn.ModuleList]:
    """Returns the name and the list of the modules that are the GGUF's blocks."""
    in_blocks = [
        name
        for name, operand in routes.operands.items()
        if next(iter(operand.routes.values()))[0].weight.startswith("blk.")
    ]
    for prefix, module in model.named_modules():
        if isinstance(module, nn.ModuleList) and in_blocks and all(name.startswith(f"{prefix}.") for name in in_blocks):
            return prefix, module
    raise UnsupportedError("the model in transformers has no list of layers that holds the GGUF's blocks")
