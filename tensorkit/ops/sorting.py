"""Ordering, searching and sets. The host finds the indices, and a gather carries the gradient."""

from __future__ import annotations

from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np

from tensorkit.core import checks
from tensorkit.core.dispatch import run_kernel
from tensorkit.core.dtypes import Array
from tensorkit.core.masks import true_places
from tensorkit.core.plan import Plan, Spec
from tensorkit.core.registry import gradient, plan
from tensorkit.core.shortcuts import with_shortcuts
from tensorkit.core.tape import Saved
from tensorkit.core.tensor import Tensor, TensorLike, as_tensor, wrap
from tensorkit.geometry.axes import one_axis
from tensorkit.ops.arguments import as_indices, composed, composed_impure, index_dtype, operand, viewed
from tensorkit.ops.arranging import flat_unless, moved, with_rank
from tensorkit.ops.elementwise.logic import equal
from tensorkit.ops.gather import gather
from tensorkit.ops.reduce import reductions
from tensorkit.ops.shape import expand_dims, reshape

_MOST_COMPARED = 4096  # pairs, which take as long as `isin` takes to start


class Selection(NamedTuple):
    """Some values, and indices that relate them to the input."""

    values: Tensor
    indices: Tensor


@composed
def sort(a: TensorLike, axis: int | None = -1) -> Tensor:
    """Put the elements in rising order along an axis, with NaN last.

    Each element gets the gradient of the place that `argsort` gives it.

    Args:
        a: A real tensor.
        axis: The axis to sort along, or None for the flattened tensor.

    Returns:
        A tensor of the shape and dtype of `a`, or a vector for an `axis` of None.

    >>> tk.sort([[3, 1, 2], [0, 9, 5]]).tolist()
    [[1, 2, 3], [0, 5, 9]]
    """
    return _along_last("Sort", operand(a, "a"), axis)


@composed
def argsort(a: TensorLike, axis: int | None = -1) -> Tensor:
    """The indices that `sort` a tensor along an axis.

    It is stable: equal elements keep their order, and so do NaNs.

    Args:
        a: A real tensor.
        axis: The axis to sort along, or None for the flattened tensor.

    Returns:
        int32 indices of the shape of `a`, for `take_along_axis`, or a vector for an `axis` of None.

    >>> tk.argsort([30, 10, 30, 20]).tolist()
    [1, 3, 0, 2]
    """
    return _along_last("ArgSort", with_rank(operand(a, "a"), 1), axis)


def _along_last(kernel: str, a: Tensor, axis: int | None) -> Tensor:
    checks.real(a._spec, "a")
    a, at = flat_unless(a, axis)
    return moved(run_kernel(kernel, {"x": moved(a, at, a.ndim - 1)}), a.ndim - 1, at)


def _check_rows(x: Spec) -> None:
    checks.real(x, "x")
    if not x.ndim:
        raise ValueError("x must have rank 1 or more, got shape ()")


@plan("Sort", "sort", "x")
def _plan_sort(x: Spec) -> Plan[None]:
    """A kernel of its own, since sorting values is many times quicker than finding their stable order."""
    _check_rows(x)
    return Plan(x.shape, x.dtype, None)


@plan("ArgSort", "argsort", "x")
def _plan_argsort(x: Spec) -> Plan[None]:
    _check_rows(x)
    return Plan(x.shape, index_dtype(x.shape[-1]), None)


@gradient("Sort", "x", "x")
def _sort_gradient(dy: Tensor, call: Saved) -> Tensor:
    inputs = {"dy": dy, "indices": run_kernel("ArgSort", {"x": call.x}), "x": call.x}
    return run_kernel("GatherV2Grad", inputs, {"axis": dy.ndim - 1, "batch_dims": dy.ndim - 1})


@composed
def topk(x: TensorLike, k: int = 1, sorted: bool = True) -> Selection:
    """The `k` largest elements along the last axis, largest first, and where they are.

    NaN counts as the largest, and the lower index comes first among equals.

    Args:
        x: A real tensor `[..., size]`.
        k: How many to take, from 0 to `size`.
        sorted: Has no effect: the result is always in order.

    Returns:
        The named tuple `(values, indices)`, each `[..., k]`: in the dtype of `x`, and int32.

    >>> [part.tolist() for part in tk.topk([20, 10, 40, 30], 2)]
    [[40, 30], [2, 3]]
    """
    x = operand(x, "x")
    checks.flag(sorted, "sorted")
    indices = run_kernel("TopKIndices", {"x": x}, {"k": k})
    return Selection(gather(x, indices, x.ndim - 1, x.ndim - 1), indices)


@plan("TopKIndices", "topk", "x")
def _plan_topk(x: Spec, k: Any) -> Plan[None]:
    _check_rows(x)
    return Plan((*x.shape[:-1], checks.integer(k, "k", 0, x.shape[-1])), index_dtype(x.shape[-1]), None)


@composed
def in_top_k(predictions: TensorLike, targets: TensorLike, k: int = 1) -> Tensor:
    """Whether each target is among the indices that `topk(predictions, k)` gives.

    Args:
        predictions: Scores `[..., classes]`, of rank 2 or more.
        targets: The true class of each row, `[...]`.
        k: How many of the best classes count.

    Returns:
        A bool tensor of the shape of `targets`.

    >>> tk.in_top_k([[0.1, 0.7, 0.2], [0.5, 0.3, 0.2]], [2, 2], k=2).tolist()
    [True, False]
    """
    predictions, targets = operand(predictions, "predictions", least_rank=2), operand(targets, "targets")
    checks.shape_is(targets._spec, "targets", predictions.shape[:-1])
    best = run_kernel("TopKIndices", {"x": predictions}, {"k": k})
    return reductions.any(equal(best, expand_dims(targets, -1)), -1)


@composed
def searchsorted(
    sorted_sequence: TensorLike, values: TensorLike, side: Literal["left", "right"] = "left"
) -> Tensor:
    """Find by binary search where each value would go in a sorted sequence.

    Args:
        sorted_sequence: Real values that rise along the last axis, `[size]` or `[*batch, size]`.
        values: The values to place: of any shape for one sequence, and `[*batch, count]` for a batch.
        side: "left" puts a value before its equals, and "right" after them.

    Returns:
        int32 indices from 0 to `size`, of the shape of `values`.

    >>> tk.searchsorted([1, 3, 3, 7], [3, 8]).tolist()
    [1, 4]
    """
    sorted_sequence = operand(sorted_sequence, "sorted_sequence")
    if sorted_sequence.dtype.kind in "iu":  # float32 cannot tell large neighbours apart
        values = as_tensor(values, "values", keep_float64=True)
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

    Args:
        sorted_sequence: Real values that rise along the last axis, `[size]` or `[*batch, size]`.
        values: The values to place: of any shape for one sequence, and `[*batch, count]` for a batch.

    Returns:
        int32 indices from 0 to `size`, of the shape of `values`.

    >>> tk.lower_bound([1, 3, 3, 7], [3]).tolist()
    [1]
    """
    return searchsorted(sorted_sequence, values, "left")


@composed
def upper_bound(sorted_sequence: TensorLike, values: TensorLike) -> Tensor:
    """`searchsorted` on the right side: the first place whose element is above the value.

    Args:
        sorted_sequence: Real values that rise along the last axis, `[size]` or `[*batch, size]`.
        values: The values to place: of any shape for one sequence, and `[*batch, count]` for a batch.

    Returns:
        int32 indices from 0 to `size`, of the shape of `values`.

    >>> tk.upper_bound([1, 3, 3, 7], [3]).tolist()
    [3]
    """
    return searchsorted(sorted_sequence, values, "right")


@composed
def unique(x: TensorLike, axis: int = 0) -> Selection:
    """The distinct slices along an axis, in order of appearance.

    NaN equals NaN here.

    Args:
        x: A tensor of rank 1 or more.
        axis: The axis whose slices are compared.

    Returns:
        The named tuple `(values, indices)`: `x` without the repeated slices, and an int32 vector that says
        which of `values` each slice of `x` is.

    >>> [part.tolist() for part in tk.unique([7, 1, 7, 4])]
    [[7, 1, 4], [0, 1, 0, 2]]
    """
    x = operand(x, "x", least_rank=1)
    axis = one_axis(axis, x.ndim)
    count = x.shape[axis]
    if x.size == count and x.dtype.kind != "c":
        keys = viewed(x, (count,))
    else:
        keys = wrap(np.unique(_keys(x.numpy(), axis), return_inverse=True)[1])
    numbers = run_kernel("NumberDistinct", {"x": keys})
    seen = np.maximum.accumulate(numbers.numpy())
    first = seen.searchsorted(np.arange(seen[-1] + 1 if count else 0, dtype=seen.dtype))
    return Selection(gather(x, wrap(first), axis), numbers)


@plan("NumberDistinct", "unique", "x")
def _plan_distinct(x: Spec) -> Plan[None]:
    """Numbers the distinct values in order of appearance, and gives each element its value's number."""
    checks.real(x, "x")
    checks.rank(x, "x", 1)
    return Plan(x.shape, index_dtype(x.size), None)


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
    """The elements of `x` that are not in `y`, in order and with repeats.

    NaN equals NaN here.

    Args:
        x: A vector.
        y: A vector of the values to leave out. Both hold integers, or both floats.

    Returns:
        The named tuple `(values, indices)`: a vector in the dtype of `x`, and the int32 place of each in
        `x`.

    >>> [part.tolist() for part in tk.setdiff1d([5, 6, 7, 5], [6])]
    [[5, 7, 5], [0, 2, 3]]
    """
    x, y = operand(x, "x", 1), operand(y, "y", 1)
    if x.size and y.size and (x.dtype.kind in "fc") != (y.dtype.kind in "fc"):
        raise TypeError(f"x and y must both be integers or both be floats, got {x.dtype} and {y.dtype}")
    values, others = x.numpy(), y.numpy()
    is_small = x.size * y.size <= _MOST_COMPARED
    found = np.asarray((values[:, None] == others).any(1)) if is_small else np.isin(values, others)
    if y.dtype.kind in "fc" and np.isnan(others).any():
        found |= np.isnan(values)
    indices = as_indices(np.flatnonzero(~found), x.size)
    return Selection(gather(x, indices), indices)


@partial(with_shortcuts, counts_masks=True)
@composed_impure
def boolean_mask(tensor: TensorLike, mask: TensorLike, axis: int = 0) -> Tensor:
    """Keep the slices where `mask` is true.

    Args:
        tensor: A tensor of rank 1 or more.
        mask: Bools of rank 1 or more, with the shape of the axes of `tensor` from `axis` on.
        axis: The first axis that the mask covers.

    Returns:
        A tensor in the dtype of `tensor`, in which the covered axes become one, with a slice for each true
        element.

    >>> tk.boolean_mask([[1, 2], [3, 4], [5, 6]], [True, False, True]).tolist()
    [[1, 2], [5, 6]]
    """
    x, mask = operand(tensor, "tensor"), operand(as_tensor(mask, "mask", True), "mask", least_rank=1)
    axis = one_axis(axis, x.ndim)
    end = axis + mask.ndim
    if x.shape[axis:end] != mask.shape:
        raise ValueError(f"a mask of shape {mask.shape} does not match shape {x.shape} from axis {axis}")
    merged = reshape(x, (*x.shape[:axis], mask.size, *x.shape[end:]))
    return gather(merged, true_places(mask), axis)
