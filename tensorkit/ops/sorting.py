"""Ordering, searching and sets. NumPy finds the indices, and a gather carries the gradient."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from tensorkit.core import checks
from tensorkit.core.dispatch import run_kernel
from tensorkit.core.dtypes import Array
from tensorkit.core.plan import Plan, Spec
from tensorkit.core.registry import plan
from tensorkit.core.tensor import Tensor, TensorLike
from tensorkit.geometry.axes import one_axis
from tensorkit.ops.arguments import as_indices, composed, index_dtype, operand
from tensorkit.ops.elementwise.logic import equal
from tensorkit.ops.gather import gather
from tensorkit.ops.reduce import reductions
from tensorkit.ops.shape import expand_dims, reshape


class Selection(NamedTuple):
    """Some values, and indices that relate them to the input."""

    values: Tensor
    indices: Tensor


@composed
def topk(x: TensorLike, k: int = 1, sorted: bool = True) -> Selection:
    """The `k` largest `values` along the last axis, largest first, and their `indices`.

    NaN counts as the largest, and the lower index comes first among equals. The result is in order
    whatever `sorted` says.

    >>> [part.tolist() for part in tk.topk([20, 10, 40, 30], 2)]
    [[40, 30], [2, 3]]
    """
    x = operand(x, "x")
    checks.flag(sorted, "sorted")
    indices = run_kernel("TopKIndices", {"x": x}, {"k": k})
    return Selection(gather(x, indices, x.ndim - 1, x.ndim - 1), indices)


@plan("TopKIndices", "topk", "x")
def _plan_topk(x: Spec, k: Any) -> Plan[None]:
    checks.real(x, "x")
    if not x.ndim:
        raise ValueError("x must have rank 1 or more, got shape ()")
    return Plan((*x.shape[:-1], checks.integer(k, "k", 0, x.shape[-1])), index_dtype(x.shape[-1]), None)


@composed
def in_top_k(predictions: TensorLike, targets: TensorLike, k: int = 1) -> Tensor:
    """Whether each target is among the indices that `topk(predictions, k)` gives.

    >>> tk.in_top_k([[0.1, 0.7, 0.2], [0.5, 0.3, 0.2]], [2, 2], k=2).tolist()
    [True, False]
    """
    predictions, targets = operand(predictions, "predictions", least_rank=2), operand(targets, "targets")
    checks.shape_is(targets._spec, "targets", predictions.shape[:-1])
    best = run_kernel("TopKIndices", {"x": predictions}, {"k": k})
    return reductions.any(equal(best, expand_dims(targets, -1)), -1)


@composed
def searchsorted(sorted_sequence: TensorLike, values: TensorLike, side: str = "left") -> Tensor:
    """Where each value would go in a sequence that rises along its last axis.

    "left" puts it before its equals and "right" after them. A batch of sequences takes the same
    batch of values; a single one takes values of any shape.

    >>> tk.searchsorted([1, 3, 3, 7], [3, 8]).tolist()
    [1, 4]
    """
    return run_kernel("SearchSorted", {"sorted_sequence": sorted_sequence, "values": values}, {"side": side})


@plan("SearchSorted", "searchsorted", ("sorted_sequence", "values"))
def _plan_search(sequence: Spec, values: Spec, side: Any = "left") -> Plan[str]:
    checks.real(sequence, "sorted_sequence")
    checks.real(values, "values")
    if not sequence.ndim:
        raise ValueError("sorted_sequence must have rank 1 or more, got shape ()")
    if sequence.ndim > 1 and sequence.shape[:-1] != values.shape[:-1]:
        raise ValueError(
            "sorted_sequence and values may differ only in their last axis, "
            f"got shapes {sequence.shape} and {values.shape}"
        )
    return Plan(values.shape, index_dtype(sequence.shape[-1]), checks.choice(side, "side", ("left", "right")))


@composed
def lower_bound(sorted_sequence: TensorLike, values: TensorLike) -> Tensor:
    """`searchsorted` on the left side: the first place whose element is not below the value.

    >>> tk.lower_bound([1, 3, 3, 7], [3]).tolist()
    [1]
    """
    return searchsorted(sorted_sequence, values, "left")


@composed
def upper_bound(sorted_sequence: TensorLike, values: TensorLike) -> Tensor:
    """`searchsorted` on the right side: the first place whose element is above the value.

    >>> tk.upper_bound([1, 3, 3, 7], [3]).tolist()
    [3]
    """
    return searchsorted(sorted_sequence, values, "right")


@composed
def unique(x: TensorLike, axis: int = 0) -> Selection:
    """The distinct slices along `axis` as `values`, in order of appearance.

    `indices` says which of them each slice of `x` is. NaN equals NaN here.

    >>> [part.tolist() for part in tk.unique([7, 1, 7, 4])]
    [[7, 1, 4], [0, 1, 0, 2]]
    """
    x = operand(x, "x", least_rank=1)
    axis = one_axis(axis, x.ndim)
    count = x.shape[axis]
    _, first, inverse = np.unique(_keys(x.numpy(), axis), return_index=True, return_inverse=True)
    order = np.argsort(first)
    values = gather(x, as_indices(first[order], count), axis)
    return Selection(values, as_indices(np.argsort(order)[inverse], count))


def _keys(x: Array, axis: int) -> Array:
    """One sortable element per slice, equal where the slices are."""
    count = x.shape[axis]
    if x.size in (0, count):
        return x.reshape(count) if x.size else np.zeros(count)
    rows = np.moveaxis(x, axis, 0).reshape(count, -1)
    if x.dtype.kind in "fc":  # slices are compared as bytes, so all NaNs and both zeros get one form
        rows = np.where(np.isnan(rows), np.nan, rows + 0)
    return np.ascontiguousarray(rows).view(f"V{rows[0].nbytes}").reshape(count)


@composed
def setdiff1d(x: TensorLike, y: TensorLike) -> Selection:
    """The `values` of `x` that are not in `y`, in order and with repeats, and their `indices` in `x`.

    NaN equals NaN here.

    >>> [part.tolist() for part in tk.setdiff1d([5, 6, 7, 5], [6])]
    [[5, 7, 5], [0, 2, 3]]
    """
    x, y = operand(x, "x", 1), operand(y, "y", 1)
    if x.size and y.size and (x.dtype.kind in "fc") != (y.dtype.kind in "fc"):
        raise TypeError(f"x and y must both be integers or both be floats, got {x.dtype} and {y.dtype}")
    values, others = x.numpy(), y.numpy()
    found = np.isin(values, others) | (np.isnan(values) & np.isnan(others).any())
    indices = as_indices(np.flatnonzero(~found), x.size)
    return Selection(gather(x, indices), indices)


@composed
def boolean_mask(tensor: TensorLike, mask: TensorLike, axis: int = 0) -> Tensor:
    """The slices where `mask` is true. It covers the axes from `axis` on, which become one.

    >>> tk.boolean_mask([[1, 2], [3, 4], [5, 6]], [True, False, True]).tolist()
    [[1, 2], [5, 6]]
    """
    x, mask = operand(tensor, "tensor"), operand(mask, "mask", least_rank=1)
    axis = one_axis(axis, x.ndim)
    end = axis + mask.ndim
    if x.shape[axis:end] != mask.shape:
        raise ValueError(f"a mask of shape {mask.shape} does not match shape {x.shape} from axis {axis}")
    merged = reshape(x, (*x.shape[:axis], mask.size, *x.shape[end:]))
    return gather(merged, as_indices(np.flatnonzero(mask.numpy()), mask.size), axis)
