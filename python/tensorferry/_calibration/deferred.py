"""Tensors that record what is done to them, and compute nothing until they are evaluated.

transformers renames, stacks and transposes a checkpoint's tensors as it loads them. If it is given deferred tensors,
each parameter ends up as a recipe. So a model of any size loads at once, and a parameter is read only while it is used.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from tensorferry._errors import UnsupportedError

Reader = Callable[[str], Tensor]
"""Gives the values of a checkpoint's tensor, or a stand-in of its shape."""

_aten = torch.ops.aten


class Deferred(Tensor):
    evaluate: Callable[[Reader], Tensor]
    sources: frozenset[str]  # The checkpoint's tensors that this one is made of.
    stored_name: str | None  # The name of the checkpoint's tensor that this one equals, if there is one.

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    @staticmethod
    def stored(name: str, shape: Sequence[int], dtype: torch.dtype) -> Deferred:
        outline = torch.empty(shape, dtype=dtype, device="meta")
        return _deferred(outline, lambda read: read(name), frozenset([name]), name)

    def outline(self) -> Tensor:
        return torch.empty_strided(self.shape, self.stride(), dtype=self.dtype, device="meta")

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        if func in (_aten.detach.default, _aten.alias.default):
            return _deferred(args[0].outline(), args[0].evaluate, args[0].sources, args[0].stored_name)
        if func is _aten.equal.default:  # transformers asks whether a head equals the embedding before it ties them.
            return args[0].sources == args[1].sources
        if func._schema.is_mutable:
            raise UnsupportedError(f"transformers changes a weight in place as it loads this model, with {func}")
        # A stand-in may have other strides than the tensor, and then allows no view.
        compute = _aten.reshape.default if func in (_aten.view.default, _aten._unsafe_view.default) else func
        kwargs = {key: value for key, value in (kwargs or {}).items() if key != "device"}
        sources = frozenset[str]().union(*(leaf.sources for leaf in tree_leaves(args) if isinstance(leaf, Deferred)))

        def evaluate(read: Reader) -> Any:
            return compute(*tree_map_only(Deferred, lambda tensor: tensor.evaluate(read), args), **kwargs)

        def part(index: int) -> Callable[[Reader], Tensor]:
            return lambda read: evaluate(read)[index]

        outlines = func(*tree_map_only(Deferred, Deferred.outline, args), **kwargs)
        if isinstance(outlines, Tensor):
            return _deferred(outlines, evaluate, sources)
        return [_deferred(outline, part(index), sources) for index, outline in enumerate(outlines)]


def _deferred(
    outline: Tensor, evaluate: Callable[[Reader], Tensor], sources: frozenset[str], stored_name: str | None = None
) -> Deferred:
    tensor: Deferred = Tensor._make_wrapper_subclass(
        Deferred, outline.shape, strides=outline.stride(), dtype=outline.dtype, device=torch.device("cpu")
    )
    tensor.evaluate, tensor.sources, tensor.stored_name = evaluate, sources, stored_name
    return tensor
