"""Importing this module lets einops work on tensors, gradients included.

einops looks for a backend among the subclasses of its base class whenever it meets a type that it does not
know, and remembers only successes. So the two imports may come in either order, and at any time.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from tensorkit.core.dtypes import Array
from tensorkit.core.tensor import Tensor, from_numpy
from tensorkit.ops import contraction, creation
from tensorkit.ops.arranging import permuted
from tensorkit.ops.layout.rearrange import broadcast_to, concat, stack
from tensorkit.ops.shape import reshape
from tensorkit.system.extras import require

__all__: list[str] = []

_Base: Any = require("einops._backends", "tensorkit.einops", "einops").AbstractBackend


class _Backend(_Base):  # type: ignore[misc]
    framework_name = "tensorkit"

    def is_appropriate_type(self, tensor: Any) -> bool:
        return isinstance(tensor, Tensor)

    def is_float_type(self, x: Tensor) -> bool:
        return x.dtype.kind in "fc"

    def from_numpy(self, x: Array) -> Tensor:
        return from_numpy(x)

    def to_numpy(self, x: Tensor) -> Array:
        return x.numpy()

    def arange(self, start: int, stop: int) -> Tensor:
        return creation.range(start, stop)

    def transpose(self, x: Tensor, axes: Sequence[int]) -> Tensor:
        return permuted(x, axes)._keep()

    def reduce(self, x: Tensor, operation: str, axes: tuple[int, ...]) -> Any:
        if operation in ("all", "any") and x.dtype.kind != "b":  # as with einops' other backends
            x = x != 0
        return getattr(x, operation)(axes)

    def stack_on_zeroth_dimension(self, tensors: list[Tensor]) -> Tensor:
        return stack(tensors)

    def add_axes(self, x: Tensor, n_axes: int, pos2len: Mapping[int, int]) -> Tensor:
        sizes = iter(x.shape)
        thin = [1 if at in pos2len else next(sizes) for at in range(n_axes)]
        return broadcast_to(reshape(x, thin), [pos2len.get(at, n) for at, n in enumerate(thin)])

    def concat(self, tensors: Sequence[Tensor], axis: int) -> Tensor:
        return concat(tensors, axis)

    def einsum(self, pattern: str, *x: Tensor) -> Tensor:
        return contraction.einsum(pattern, *x)
