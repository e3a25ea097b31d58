"""Runs a model forward and backward one layer at a time, each on all batches, with its activations on disk.

The model's own code does all the arithmetic. To run only what comes before the layers, or after them, the whole model
is called with stubs in the layers' places. The stubs see each layer's arguments, which are of three kinds:

- Activations depend on the embeddings. They are the hidden states, and in some models an input for each layer.
- A mutable mapping carries tensors from one layer to later ones, as in models whose layers share keys and values.
- All others are constants, such as masks and the angles of RoPE.
"""

import contextlib
from collections.abc import Callable, Hashable, Iterator, MutableMapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

from tensorferry._calibration.scratch import TensorStore
from tensorferry._errors import Error, UnsupportedError

Arguments = dict[int | str, Any]
"""The arguments of a call, by their positions or keywords."""

Stub = Callable[[int, Arguments], Tensor]
_HIDDEN = "hidden"


class _Stop(Exception):
    """Ends a call of the model early."""


@dataclass(frozen=True)
class _Activation:
    key: Hashable


@dataclass(frozen=True)
class _Mapping:
    kind: type


@dataclass
class _Shared:
    """An entry that the layer `producer` puts in the mutable mapping."""

    producer: int
    structure: Any
    keys: list[Hashable]


@dataclass
class _Batch:
    tokens: Tensor
    calls: list[Arguments] = field(default_factory=list)
    shared: dict[Hashable, _Shared] = field(default_factory=dict)


def _is_same(first: Any, second: Any) -> bool:
    (ours, structure), (theirs, other_structure) = tree_flatten(first), tree_flatten(second)
    return structure == other_structure and all(
        a is b or (isinstance(a, Tensor) and isinstance(b, Tensor) and torch.equal(a, b))
        for a, b in zip(ours, theirs, strict=True)
    )


def _hidden_slot(arguments: Arguments) -> int | str:
    return 0 if 0 in arguments else "hidden_states"


def require_finite(tensor: Tensor, what: str) -> Tensor:
    if not torch.stack(tensor.detach().aminmax()).isfinite().all():
        raise Error(f"{what} are not finite; `tensorferry verify` finds NaNs and infinities among the model's weights")
    return tensor


class SplitModel:
    """A model whose layers can be replaced by stubs."""

    def __init__(self, model: nn.Module, layers: Sequence[nn.Module]) -> None:
        self._model, self.layers = model, layers
        self._tuple_lengths: dict[nn.Module, int] = {}

    def ordinary_logits(self, tokens: Tensor) -> Tensor:
        """Calls the whole model. This comes first, since it shows which layers return tuples."""

        def note(layer: nn.Module, _: Any, result: Any) -> None:
            if isinstance(result, tuple):
                self._tuple_lengths[layer] = len(result)

        with contextlib.ExitStack() as hooks, torch.no_grad():
            for layer in self.layers:
                hooks.enter_context(layer.register_forward_hook(note))
            logits: Tensor = self._model(input_ids=tokens, use_cache=False).logits
        return logits

    def logits(self, tokens: Tensor, stub: Stub) -> Tensor:
        def replacement(index: int) -> Callable[..., Any]:
            def forward(*args: Any, **kwargs: Any) -> Any:
                hidden = stub(index, dict(enumerate(args)) | kwargs)
                length = self._tuple_lengths.get(self.layers[index])
                return (hidden, *[None] * (length - 1)) if length else hidden

            return forward

        originals = [layer.forward for layer in self.layers]
        try:
            for index, layer in enumerate(self.layers):
                layer.forward = replacement(index)
            logits: Tensor = self._model(input_ids=tokens, use_cache=False).logits
            return logits
        finally:
            for layer, original in zip(self.layers, originals, strict=True):
                layer.forward = original

    def arguments(self, tokens: Tensor) -> list[Arguments]:
        """Runs what comes before the layers, with gradients, and returns each layer's arguments."""
        calls: list[Arguments] = []

        def stub(index: int, arguments: Arguments) -> Tensor:
            hidden: Tensor = arguments[_hidden_slot(arguments)]
            if index != len(calls):
                raise UnsupportedError("the model does not call each of its layers once and in order")
            calls.append(arguments)
            if len(calls) == len(self.layers):
                raise _Stop
            return hidden

        with contextlib.suppress(_Stop), torch.enable_grad():
            self.logits(tokens, stub)
            raise UnsupportedError("the model does not call all of its layers")
        return calls

    def call(self, index: int, arguments: Arguments) -> Tensor:
        args = [value for slot, value in arguments.items() if isinstance(slot, int)]
        result = self.layers[index](
            *args, **{slot: value for slot, value in arguments.items() if isinstance(slot, str)}
        )
        hidden: Tensor = result[0] if isinstance(result, tuple) else result
        return hidden


class Sweep:
    """The state of one pass over some batches. Each method does one step for one batch.

    The order is `embed`, `forward` for each layer, `head`, `backward` for each layer from the last, and `unembed`.
    """

    def __init__(self, model: SplitModel, batches: Sequence[Tensor], values: TensorStore, gradients: TensorStore):
        self._model, self._values, self._gradients = model, values, gradients
        self._batches = [_Batch(tokens) for tokens in batches]

    def embed(self, batch: int) -> None:
        own = self._batches[batch]
        for layer, arguments in enumerate(self._model.arguments(own.tokens)):
            previous = self._batches[batch - 1].calls[layer] if batch else {}
            call: Arguments = {}
            for slot, value in arguments.items():
                if slot == _hidden_slot(arguments):
                    call[slot] = _Activation((batch, layer, _HIDDEN))
                    if layer == 0:
                        self._values[call[slot].key] = value
                elif isinstance(value, Tensor) and value.requires_grad:
                    call[slot] = _Activation((batch, layer, slot))
                    self._values[call[slot].key] = value
                elif isinstance(value, MutableMapping):
                    call[slot] = _Mapping(type(value))
                elif any(isinstance(leaf, Tensor) and leaf.requires_grad for leaf in tree_leaves(value)):
                    raise UnsupportedError(f"the layers' argument {slot!r} holds activations in an unknown form")
                else:
                    call[slot] = previous[slot] if _is_same(value, previous.get(slot, self)) else value
            own.calls.append(call)

    def forward(self, layer: int, batch: int) -> None:
        with torch.no_grad():
            _, outputs = self._run(layer, batch)
        for key, tensor in outputs.items():
            self._values[key] = require_finite(tensor, f"the outputs of layer {layer}")

    def head(self, batch: int, chunk: int) -> Iterator[tuple[int, slice, Tensor]]:
        """Yields a sequence's index, at most `chunk` positions and their logits, for the caller to differentiate."""
        tokens = self._batches[batch].tokens
        hidden = self._values[batch, len(self._model.layers), _HIDDEN]
        gradients = torch.zeros_like(hidden)
        for sequence in range(len(tokens)):
            for first in range(0, tokens.shape[1], chunk):
                positions = slice(first, first + chunk)
                part = hidden[None, sequence, positions].requires_grad_()
                yield sequence, positions, self._last_logits(tokens[None, sequence, positions], part)
                if part.grad is not None:
                    gradients[sequence, positions] = part.grad[0]
        self._gradients[batch, _HIDDEN] = gradients

    def _last_logits(self, tokens: Tensor, hidden: Tensor) -> Tensor:
        return self._model.logits(tokens, lambda *_: hidden).squeeze(0)

    def backward(self, layer: int, batch: int) -> None:
        inputs, outputs = self._run(layer, batch)
        # The gradients of the hidden states replace each other, so they have one key for all layers.
        outputs[batch, _HIDDEN] = outputs.pop((batch, layer + 1, _HIDDEN))
        hidden = inputs.pop((batch, layer, _HIDDEN))
        self._differentiate(outputs)
        assert hidden.grad is not None
        self._gradients[batch, _HIDDEN] = require_finite(hidden.grad, f"the gradients in layer {layer}")
        for key, tensor in inputs.items():
            if tensor.grad is not None:
                self._gradients[key] = tensor.grad + self._gradients[key] if key in self._gradients else tensor.grad

    def unembed(self, batch: int) -> None:
        own = self._batches[batch]
        calls = self._model.arguments(own.tokens)
        outputs: dict[Hashable, Tensor] = {(batch, _HIDDEN): calls[0][_hidden_slot(calls[0])]}
        for layer, arguments in enumerate(calls):
            outputs |= {(batch, layer, slot): value for slot, value in arguments.items()}
        self._differentiate(outputs)

    def _differentiate(self, outputs: dict[Hashable, Tensor]) -> None:
        """Propagates the stored gradients from those of `outputs` that have any."""
        keys = [key for key in outputs if key in self._gradients]
        torch.autograd.backward([outputs[key] for key in keys], [self._gradients[key] for key in keys])

    def _run(self, layer: int, batch: int) -> tuple[dict[Hashable, Tensor], dict[Hashable, Tensor]]:
        """Calls a layer, and returns the activations that it took and those that it gave, by their keys."""
        own, inputs = self._batches[batch], dict[Hashable, Tensor]()

        def load(key: Hashable) -> Tensor:
            return inputs.setdefault(key, self._values[key].requires_grad_(torch.is_grad_enabled()))

        arguments, mapping = dict(own.calls[layer]), dict[Hashable, Any]()
        earlier = {name: entry for name, entry in own.shared.items() if entry.producer < layer}
        for slot, value in arguments.items():
            if isinstance(value, _Activation):
                arguments[slot] = load(value.key)
            elif isinstance(value, _Mapping):
                entries = {name: tree_unflatten(map(load, e.keys), e.structure) for name, e in earlier.items()}
                arguments[slot] = mapping = value.kind(entries)

        outputs: dict[Hashable, Tensor] = {(batch, layer + 1, _HIDDEN): self._model.call(layer, arguments)}
        for name in [name for name in mapping if name not in earlier]:
            tensors, structure = tree_flatten(mapping[name])
            own.shared[name] = _Shared(layer, structure, [(batch, "shared", name, i) for i in range(len(tensors))])
            outputs |= zip(own.shared[name].keys, tensors, strict=True)
        return inputs, outputs
