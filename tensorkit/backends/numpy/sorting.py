"""Sorting, the indices of the largest elements, and binary search."""

from __future__ import annotations

import numpy as np

from tensorkit.backends.numpy.backend import kernel
from tensorkit.core.dtypes import Array
from tensorkit.core.plan import Plan


@kernel("Sort")
def _sort(plan: Plan[None], x: Array) -> Array:
    return np.sort(x)


@kernel("ArgSort")
def _argsort(plan: Plan[None], x: Array) -> Array:
    return np.argsort(x, kind="stable")


@kernel("TopKIndices")
def _top_k(plan: Plan[None], x: Array) -> Array:
    size, k = x.shape[-1], plan.shape[-1]
    rows = x.reshape(-1, size)
    if k == 1:
        return np.asarray(rows.argmax(-1))
    if 4 * k > size or (x.dtype.kind == "f" and np.isnan(rows).any()):
        return _argsort_descending(rows)[:, :k]
    # Only k candidates a row are sorted: all above its k-th value, and the first that equal it.
    least = np.partition(rows, size - k)[:, size - k, None]
    above, tied = rows > least, rows == least
    room = k - np.count_nonzero(above, axis=-1, keepdims=True)
    if np.count_nonzero(tied) > room.sum():
        tied &= tied.cumsum(-1) <= room
    columns = np.flatnonzero(above | tied).reshape(-1, k) % size
    return np.take_along_axis(columns, _argsort_descending(np.take_along_axis(rows, columns, -1)), -1)


def _argsort_descending(rows: Array) -> Array:
    """Sorts the mirrored rows, since negating would wrap integers and leave NaN last."""
    return np.asarray(rows.shape[-1] - 1 - np.argsort(rows[:, ::-1], kind="stable")[:, ::-1])


@kernel("SearchSorted")
def _search(plan: Plan[str], sequence: Array, values: Array) -> Array:
    out = np.empty(plan.shape, plan.dtype)
    for row in np.ndindex(sequence.shape[:-1]):
        out[row] = np.searchsorted(sequence[row], values[row], "left" if plan.geometry == "left" else "right")
    return out
