"""The diagonals of matrices, and the triangles that they bound."""

from __future__ import annotations

import functools
import operator
from typing import Any

import numpy as np

from tensorkit.core import checks
from tensorkit.core.dispatch import run_kernel
from tensorkit.core.plan import Plan, Shape, Spec
from tensorkit.core.registry import gradient, plan
from tensorkit.core.tape import Saved
from tensorkit.core.tensor import Tensor, TensorLike, wrap
from tensorkit.geometry.axes import one_axis
from tensorkit.ops.arguments import as_indices, composed, operand, stays_on_host, viewed
from tensorkit.ops.arranging import permuted
from tensorkit.ops.elementwise.logic import where
from tensorkit.ops.layout.rearrange import broadcast_to
from tensorkit.ops.layout.slicing import sliced
from tensorkit.ops.reduce import reductions
from tensorkit.ops.shape import reshape


@composed
def diagonal(a: TensorLike, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    """The elements `a[i, i + offset]` of the matrices that two axes span.

    Args:
        a: A tensor of rank 2 or more.
        offset: Which diagonal: above the main one if positive, and below it if negative.
        axis1: The axis of the rows.
        axis2: The axis of the columns.

    Returns:
        A tensor in the dtype of `a`, without those two axes and with the diagonal as its last.

    >>> tk.diagonal([[1, 2, 3], [4, 5, 6]], 1).tolist()
    [2, 6]
    """
    a, offset = operand(a, "a", least_rank=2), checks.integer(offset, "offset")
    first, second = one_axis(axis1, a.ndim, "axis1"), one_axis(axis2, a.ndim, "axis2")
    if first == second:
        raise ValueError(f"axis1 and axis2 must differ, got {axis1} and {axis2}")
    if first > second:  # the same elements, and perhaps no transpose
        first, second, offset = second, first, -offset
    rows, columns = a.shape[first], a.shape[second]
    top, left = max(-offset, 0), max(offset, 0)
    count = max(min(rows - top, columns - left), 0)
    start = top * columns + left if count else 0
    # With the two axes side by side and merged, the diagonal is a strided slice.
    later = [axis for axis in range(first + 1, a.ndim) if axis != second]
    x = permuted(a, [*range(first), first, second, *later])
    x = viewed(x, (*x.shape[:first], rows * columns, *x.shape[first + 2 :]))
    y = sliced(x, [*[slice(None)] * first, slice(start, start + count * (columns + 1), columns + 1)])
    return permuted(y, [*range(first), *range(first + 1, y.ndim), first])


@composed
def trace(a: TensorLike, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    """The sum of a `diagonal`.

    Args:
        a: A tensor of rank 2 or more.
        offset: Which diagonal: above the main one if positive, and below it if negative.
        axis1: The axis of the rows.
        axis2: The axis of the columns.

    Returns:
        A tensor without those two axes, in the dtype that `sum` would give.

    >>> tk.trace([[1, 2], [3, 4]]).item()
    5
    """
    return reductions.sum(diagonal(a, offset, axis1, axis2), -1)


@composed
def tril(m: TensorLike, k: int = 0) -> Tensor:
    """The lower triangle of each matrix, with zeros above it.

    Args:
        m: Matrices in the last two axes. A vector stands for every row of a square matrix.
        k: The highest diagonal that is kept: 0 is the main one, and positive ones lie above it.

    Returns:
        A tensor of the matrices' shape and dtype.

    >>> tk.tril([[1, 2], [3, 4]]).tolist()
    [[1, 0], [3, 4]]
    """
    return _triangle(m, checks.integer(k, "k"), lower=True)


@composed
def triu(m: TensorLike, k: int = 0) -> Tensor:
    """The upper triangle of each matrix, with zeros below it.

    Args:
        m: Matrices in the last two axes. A vector stands for every row of a square matrix.
        k: The lowest diagonal that is kept: 0 is the main one, and positive ones lie above it.

    Returns:
        A tensor of the matrices' shape and dtype.

    >>> tk.triu([[1, 2], [3, 4]], 1).tolist()
    [[0, 2], [0, 0]]
    """
    return _triangle(m, checks.integer(k, "k"), lower=False)


def _triangle(m: TensorLike, k: int, lower: bool) -> Tensor:
    m = operand(m, "m", least_rank=1)
    shape = m.shape * 2 if m.ndim == 1 else m.shape
    if not m.size:
        return reshape(m, shape)
    rows, columns = shape[-2:]
    m = broadcast_to(m, shape) if m.ndim == 1 else m
    return band(m, -rows, k) if lower else band(m, k, columns)


def band(m: Tensor, first: int, last: int) -> Tensor:
    """The diagonals from `first` to `last` of matrices that are not empty, and zeros around them."""
    if stays_on_host(m):
        return run_kernel("BandPart", {"x": m}, {"first": first, "last": last})
    rows, columns = m.shape[-2:]
    first, last = _within(m.shape, first, last)
    row = as_indices(np.arange(rows)[:, None], rows + columns)
    column = as_indices(np.arange(columns), rows + columns).to(m.device)
    sides = [column >= row + first] if first > -rows else []
    sides += [column <= row + last] if last < columns or not sides else []
    return where(functools.reduce(operator.and_, sides), m, wrap(np.zeros((), m.dtype)))


def _within(shape: Shape, first: Any, last: Any) -> tuple[int, int]:
    rows, columns = shape[-2:]
    low, high = (min(max(checks.integer(end, "a diagonal"), -rows), columns) for end in (first, last))
    return low, high


@plan("BandPart", "band_part", "x")
def _plan_band(x: Spec, first: Any, last: Any) -> Plan[tuple[int, int]]:
    if x.ndim < 2:
        raise ValueError(f"x must have rank 2 or more, got shape {x.shape}")
    return Plan(x.shape, x.dtype, _within(x.shape, first, last))


@gradient("BandPart", "x")
def _band_gradient(dy: Tensor, call: Saved) -> Tensor:
    return band(dy, *call.plan.geometry)
