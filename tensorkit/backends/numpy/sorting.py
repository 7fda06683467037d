"""Sorting, the indices of the largest elements, distinct elements and binary search."""

from __future__ import annotations

import numpy as np

from tensorkit.backends.numpy.backend import kernel
from tensorkit.core.dtypes import Array, sortable
from tensorkit.core.plan import Plan

_LEAST_PACKED = 64
_MOST_BISECTED = 64  # values in a row. For more, a call of NumPy for each row costs little


@kernel("Sort")
def _sort(plan: Plan[None], x: Array) -> Array:
    return np.sort(sortable(x))


@kernel("ArgSort")
def _argsort(plan: Plan[None], x: Array) -> Array:
    if x.dtype.itemsize != 4 or not _LEAST_PACKED <= x.shape[-1] < 2**31:
        return np.argsort(x, kind="stable")
    # NumPy's stable sort has no SIMD form. With each value's place below it, any sort is stable.
    keys = x
    if x.dtype.kind == "f":  # as integers in the same order, with -0 as 0 and NaN last
        bits = x.view(np.int32)
        keys = np.where(x != x, 2**31 - 1, np.where(bits < 0, -(bits & 0x7FFFFFFF), bits))
    packed = keys.astype(np.int64) << 32
    packed |= np.arange(x.shape[-1])
    packed.sort()
    return packed.astype(np.int32)


@kernel("TopKIndices")
def _top_k(plan: Plan[None], x: Array) -> Array:
    size, k = x.shape[-1], plan.shape[-1]
    rows = sortable(x).reshape(-1, size)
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


@kernel("NumberDistinct")
def _distinct(plan: Plan[None], x: Array) -> Array:
    _, first, inverse = np.unique(x, return_index=True, return_inverse=True)
    return np.asarray(np.argsort(np.argsort(first))[inverse])


@kernel("SearchSorted")
def _search(plan: Plan[str], sequence: Array, values: Array) -> Array:
    if sequence.ndim > 1 and sequence.shape[-1] and values.shape[-1] <= _MOST_BISECTED:
        return _bisected(sequence, values, plan.geometry == "left")
    out = np.empty(plan.shape, plan.dtype)
    for row in np.ndindex(sequence.shape[:-1]):
        out[row] = np.searchsorted(sequence[row], values[row], "left" if plan.geometry == "left" else "right")
    return out


def _bisected(sequence: Array, values: Array, is_left: bool) -> Array:
    """All rows at once. NaN comes last, as in a sort."""
    length, flat = sequence.shape[-1], sequence.reshape(-1)
    starts = np.arange(0, flat.size, length).reshape(*sequence.shape[:-1], 1)
    counts = np.zeros(values.shape, np.intp)
    for step in (1 << bit for bit in reversed(range(length.bit_length()))):
        found = flat.take(counts + (starts + (step - 1)), mode="clip")
        a, b = (found, values) if is_left else (values, found)
        is_less = (a < b) | ((b != b) & (a == a)) if "f" in (a.dtype.kind, b.dtype.kind) else a < b
        counts += step * ((is_less == is_left) & (counts <= length - step))
    return counts
