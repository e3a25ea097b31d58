"""Gives a model's modules their matrices only while they run, so that memory does not depend on the model's size."""

import contextlib
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch import Tensor, nn

from tensorferry._calibration.checkpoint import Checkpoint
from tensorferry._calibration.deferred import Deferred
from tensorferry._errors import Error

OnLookup = Callable[[str, Tensor, Tensor], None]


def deferred_matrices(model: nn.Module) -> dict[str, Deferred]:
    """Returns the parameters that have several axes. A tied one is listed under each of its names."""
    named = model.named_parameters(remove_duplicate=False)
    return {name: tensor for name, tensor in named if isinstance(tensor, Deferred) and tensor.ndim > 1}


def read_stored(checkpoint: Checkpoint, name: str) -> Tensor:
    values: Tensor = checkpoint.tensors[name].read("f32", threads=torch.get_num_threads()).torch()
    return values


def embedding_table(checkpoint: Checkpoint, embedding: Deferred) -> Tensor:
    """Returns an embedding in its stored dtype. It is a mapping of the file if it can be, which takes no memory."""
    if embedding.stored_name is None:
        return embedding.evaluate(lambda name: read_stored(checkpoint, name))
    table: Tensor = checkpoint.tensors[embedding.stored_name].torch(copy=None)
    return table


class StreamedWeights:
    """Takes over the Deferred parameters of `model`, which can then be called like any other model on `device`.

    Vectors are read at once. A layer's matrices are read when it is called, and so are those of a module outside the
    layers. An embedding reads only the rows that it looks up.
    """

    def __init__(self, model: nn.Module, layers: Iterable[nn.Module], checkpoint: Checkpoint, device: torch.device):
        self.on_lookup: OnLookup | None = None  # It gets an embedding's name, the tokens, and their rows' gradients.
        self._model, self._checkpoint, self._device = model, checkpoint, device
        self._matrices = deferred_matrices(model)
        self._names: dict[int, str] = {}  # The name of each loaded matrix, by the address of its memory.
        self._kept: set[str] = set()
        self._room = 0.0

        for name in self._matrices:
            self._unload(name)
        for name, tensor in [
            *model.named_parameters(remove_duplicate=False),
            *model.named_buffers(remove_duplicate=False),
        ]:
            if name not in self._matrices:
                self._set(name, (self._read(tensor) if isinstance(tensor, Deferred) else tensor).to(device))

        whole, taken = set(layers), set[str]()
        for prefix, module in model.named_modules():
            own = module.named_parameters(prefix, recurse=module in whole, remove_duplicate=False)
            names = [name for name, _ in own if name in self._matrices and name not in taken]
            taken.update(names)
            if names and isinstance(module, nn.Embedding):
                self._stream_rows(module, names[0])
            elif names:
                self._stream(module, names)

    @contextlib.contextmanager
    def keeping(self, most_bytes: float = math.inf) -> Iterator[None]:
        """Keeps the matrices that are read within this context until it ends, as long as they fit."""
        self._room = most_bytes
        try:
            yield
        finally:
            self._room = 0
            while self._kept:
                self._unload(self._kept.pop())

    def name_of(self, tensor: Tensor) -> str | None:
        """Returns the name of the loaded matrix that `tensor` is, or is a view of."""
        return self._names.get(tensor.untyped_storage().data_ptr())

    def _read(self, tensor: Deferred) -> Tensor:
        return tensor.evaluate(lambda name: read_stored(self._checkpoint, name))

    def _set(self, name: str, values: Tensor) -> None:
        path, _, attribute = name.rpartition(".")
        owner: Any = self._model.get_submodule(path)
        (owner._parameters if attribute in owner._parameters else owner._buffers)[attribute] = values

    def _load(self, name: str) -> None:
        values = self._read(self._matrices[name]).to(self._device).contiguous()
        values = values.clone() if values.storage_offset() else values
        self._names[values.untyped_storage().data_ptr()] = name
        self._set(name, values)

    def _unload(self, name: str) -> None:
        """Leaves NaNs that take no memory, so that a use of the matrix outside of its module cannot go unnoticed."""
        self._names = {address: other for address, other in self._names.items() if other != name}
        self._set(name, torch.full((), math.nan, device=self._device).expand(self._matrices[name].shape))

    def _stream(self, module: nn.Module, names: list[str]) -> None:
        forward, size = module.forward, 4 * sum(self._matrices[name].numel() for name in names)

        def streamed(*args: Any, **kwargs: Any) -> Any:
            if names[0] in self._kept:
                return forward(*args, **kwargs)
            try:
                for name in names:
                    self._load(name)
                if size <= self._room:
                    self._room -= size
                    self._kept.update(names)
                return forward(*args, **kwargs)
            finally:
                for name in set(names) - self._kept:
                    self._unload(name)

        module.forward = streamed

    def _stream_rows(self, module: nn.Embedding, name: str) -> None:
        """Runs the module's own code, which may scale the rows, on a table of only the rows that are wanted."""
        forward, tables = module.forward, list[Tensor]()
        module.padding_idx = None

        def streamed(tokens: Tensor) -> Tensor:
            if not tables:
                tables.append(embedding_table(self._checkpoint, self._matrices[name]))
            flat = tokens.flatten()
            if (largest := int(flat.max())) >= len(tables[0]):
                raise Error(f"the tokenizer gives token {largest}, but the model has only {len(tables[0])} tokens")
            rows = tables[0][flat.cpu()].to(self._device, torch.float32).requires_grad_(torch.is_grad_enabled())
            if rows.requires_grad and (on_lookup := self.on_lookup):
                rows.register_hook(lambda gradients: on_lookup(name, flat, gradients))
            self._set(name, rows)
            try:
                return forward(torch.arange(len(flat), device=self._device).view(tokens.shape))
            finally:
                self._unload(name)

        module.forward = streamed  # type: ignore[method-assign, assignment]
