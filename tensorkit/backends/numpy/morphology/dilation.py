"""Grey dilation."""

from __future__ import annotations

import functools

import numpy as np

from tensorkit.backends.numpy.backend import kernel
from tensorkit.backends.numpy.pool import lowest
from tensorkit.backends.numpy.windows import Reads, has_few_outputs, small_reads, window_outputs, window_taps
from tensorkit.core.dtypes import INT64, Array, DType
from tensorkit.core.plan import Plan
from tensorkit.geometry.window import Window


def add_tap(values: Array, tap: Array) -> Array:
    """`values + tap` in their shared dtype. Integers saturate, and a tap of -inf hides any value."""
    if values.dtype.kind == "f":
        return np.where(tap == -np.inf, tap, values + tap)
    limits, zero = np.iinfo(values.dtype), values.dtype.type(0)
    top, bottom = values.dtype.type(limits.max), values.dtype.type(limits.min)
    total: Array = np.clip(values, bottom - np.minimum(tap, zero), top - np.maximum(tap, zero)) + tap
    return total


@functools.cache
def _ends(dtype: DType) -> tuple[int, int]:
    return np.iinfo(dtype).min, np.iinfo(dtype).max


def _by_table(reads: Reads, x: Array, filter: Array) -> Array:
    values, taps = x.take(reads.inputs), filter.take(reads.filter)
    if x.dtype.kind == "f" or x.itemsize == 8:
        return np.asarray(np.maximum.reduce(add_tap(values, taps)))
    low, high = _ends(x.dtype)  # saturating keeps the order, and so can come last
    return np.asarray(np.minimum(np.maximum.reduce(np.add(values, taps, dtype=INT64), initial=low), high))


@kernel("Dilation2D")
def _dilation(plan: Plan[Window], x: Array, filter: Array) -> Array:
    window = plan.geometry
    x = x.astype(plan.dtype, copy=False)
    if reads := small_reads(window):
        return _by_table(reads, x, filter.astype(plan.dtype, copy=False))
    x = x.reshape(window.input_5d)
    taps = filter.reshape(window.taps, window.channels).astype(plan.dtype)
    out = np.full(window.output_5d, lowest(plan.dtype), plan.dtype)
    if has_few_outputs(*window.axes):
        for output, inside, inputs in window_outputs(window):
            out[output] = add_tap(x[inputs], taps.reshape(1, *filter.shape)[inside]).max((1, 2, 3))
    else:
        for index, outputs, inputs in window_taps(window):
            out[outputs] = np.maximum(out[outputs], add_tap(x[inputs], taps[index]))
    return out
