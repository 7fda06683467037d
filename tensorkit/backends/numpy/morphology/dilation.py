"""Grey dilation."""

from __future__ import annotations

import numpy as np

from tensorkit.backends.numpy.backend import kernel
from tensorkit.backends.numpy.pool import lowest
from tensorkit.backends.numpy.windows import has_few_outputs, window_outputs, window_taps
from tensorkit.core.dtypes import Array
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


@kernel("Dilation2D")
def _dilation(plan: Plan[Window], x: Array, filter: Array) -> Array:
    window = plan.geometry
    x = x.reshape(window.input_5d).astype(plan.dtype, copy=False)
    taps = filter.reshape(window.taps, window.channels).astype(plan.dtype)
    out = np.full(window.output_5d, lowest(plan.dtype), plan.dtype)
    if has_few_outputs(*window.axes):
        for output, inside, inputs in window_outputs(window):
            out[output] = add_tap(x[inputs], taps.reshape(1, *filter.shape)[inside]).max((1, 2, 3))
    else:
        for index, outputs, inputs in window_taps(window):
            out[outputs] = np.maximum(out[outputs], add_tap(x[inputs], taps[index]))
    return out
