"""NumPy's ways to pick elements by index, made of `gather`. No index is fetched from a device."""

from __future__ import annotations

import contextlib

import numpy as np

from tensorkit.core.checks import named_errors
from tensorkit.core.dtypes import BOOL, INT64, SUPPORTED, promote
from tensorkit.core.shortcuts import with_shortcuts
from tensorkit.core.tensor import Tensor, TensorLike
from tensorkit.ops.arguments import index_dtype, operand, stays_on_host, viewed
from tensorkit.ops.arranging import flat_unless, permuted, with_rank
from tensorkit.ops.elementwise.cast import converted
from tensorkit.ops.elementwise.logic import where
from tensorkit.ops.gather import gather


def _indices(indices: TensorLike) -> Tensor:
    if isinstance(indices, np.ndarray | np.generic) and indices.dtype.kind in "iu":
        if indices.dtype == np.uint64:  # the cast would wrap the largest to negative ones
            indices = np.minimum(indices, np.uint64(2**63 - 1))
        indices = indices if indices.dtype in SUPPORTED else indices.astype(INT64)
    return operand(indices, "indices")


def _gathered(x: Tensor, picks: Tensor, axis: int, batch_dims: int = 0) -> Tensor:
    """`gather`, with negative indices counted from the end."""
    if picks.dtype.kind != "i":
        return gather(x, picks, axis, batch_dims)
    size = x.shape[axis]
    picks = converted(picks, promote(picks.dtype, index_dtype(size)))
    if stays_on_host(x, picks):
        with contextlib.suppress(IndexError):  # most calls have none, and `gather` looks anyway
            return gather(x, picks, axis, batch_dims)
    return gather(x, where((picks < 0) & (picks >= -size), picks + size, picks), axis, batch_dims)


@with_shortcuts
def take(a: TensorLike, indices: TensorLike, axis: int | None = None) -> Tensor:
    """Take the slices at `indices` along an axis, as `gather` does, but with NumPy's defaults.

    Args:
        a: A tensor of any shape and dtype.
        indices: Integers of any shape. Negative ones count from the end.
        axis: The axis that the indices point into, or None for the flattened tensor.

    Returns:
        A tensor of shape `a.shape[:axis] + indices.shape + a.shape[axis + 1:]`, in the dtype of `a`.

    Raises:
        IndexError: If an index is out of range.

    >>> tk.take([[1, 2], [3, 4]], [-1, 0]).tolist()
    [4, 1]
    """
    with named_errors("take"):
        a, at = flat_unless(with_rank(operand(a, "a"), 1), axis)
        picks = _indices(indices)
        return _gathered(a, converted(picks, INT64) if picks.dtype is BOOL else picks, at)


@with_shortcuts
def take_along_axis(arr: TensorLike, indices: TensorLike, axis: int | None = -1) -> Tensor:
    """Pick from each line along an axis with that line's own indices, such as those of `argsort`.

    Args:
        arr: A tensor of any shape and dtype.
        indices: Integers of the rank of `arr`, whose other axes broadcast against those of `arr`. Negative
            ones count from the end.
        axis: The axis that the indices point into, or None for the flattened tensor.

    Returns:
        A tensor in the dtype of `arr`, with the size of `indices` along `axis` and the broadcast sizes along
        the others.

    Raises:
        IndexError: If an index is out of range.

    >>> tk.take_along_axis([[1, 2, 3], [4, 5, 6]], [[2], [0]], 1).tolist()
    [[3], [4]]
    """
    with named_errors("take_along_axis"):
        x, at = flat_unless(operand(arr, "arr"), axis)
        return _pick_along(x, _indices(indices), at)


def _pick_along(x: Tensor, picks: Tensor, at: int) -> Tensor:
    if picks.ndim != x.ndim:
        raise ValueError(f"indices must have rank {x.ndim}, got shape {picks.shape}")
    # Broadcasting either input would cost more than the result does, so the other axes are grouped instead.
    others = [i for i in range(x.ndim) if i != at]
    shared = [i for i in others if x.shape[i] == picks.shape[i]]
    of_picks = [i for i in others if x.shape[i] == 1 != picks.shape[i]]
    of_x = [i for i in others if picks.shape[i] == 1 != x.shape[i]]
    order = [*shared, at, *of_picks, *of_x]
    if len(order) < x.ndim:
        raise ValueError(f"shapes {x.shape} and {picks.shape} must broadcast, but for axis {at}")
    table = viewed(permuted(x, order), tuple(x.shape[i] for i in order if i not in of_picks))
    picks = viewed(permuted(picks, order), tuple(picks.shape[i] for i in order if i not in of_x))
    return permuted(
        _gathered(table, picks, len(shared), len(shared)), [order.index(i) for i in range(x.ndim)]
    )
