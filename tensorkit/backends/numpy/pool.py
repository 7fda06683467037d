"""Average and maximum pooling."""

from __future__ import annotations

import numpy as np

from tensorkit.backends.numpy.backend import kernel
from tensorkit.backends.numpy.windows import axis_taps, window_taps
from tensorkit.core.dtypes import FLOAT64, Array, DType
from tensorkit.core.plan import Plan
from tensorkit.geometry.window import Axis, Window


def lowest(dtype: DType) -> float:
    """What a maximum starts from."""
    return np.iinfo(dtype).min if dtype.kind in "iu" else False if dtype.kind == "b" else -np.inf


def _counts(axis: Axis) -> Array:
    counts: Array = np.maximum(axis.valid_taps()[1], 1)
    return counts[:, None, None, None, None]


@kernel("AvgPool", "AvgPool3D")
def _average(plan: Plan[Window], x: Array) -> Array:
    x = x.reshape(plan.geometry.input_5d)
    for position, axis in enumerate(plan.geometry.axes, 1):
        x = np.moveaxis(x, position, 0)
        total = np.zeros((axis.out, *x.shape[1:]))
        for _, outputs, inputs in axis_taps(axis):
            total[outputs] += x[inputs]
        x = np.moveaxis(total / _counts(axis), 0, position)
    return x


@kernel("AvgPoolGrad", "AvgPool3DGrad")
def _average_gradient(plan: Plan[Window], dy: Array) -> Array:
    dy = dy.reshape(plan.geometry.output_5d).astype(FLOAT64)
    for position, axis in enumerate(plan.geometry.axes, 1):
        share = np.moveaxis(dy, position, 0) / _counts(axis)
        total = np.zeros((axis.size, *share.shape[1:]))
        for _, outputs, inputs in axis_taps(axis):
            total[inputs] += share[outputs]
        dy = np.moveaxis(total, 0, position)
    return dy


@kernel("MaxPool", "MaxPool3D")
def _maximum(plan: Plan[Window], x: Array) -> Array:
    x = x.reshape(plan.geometry.input_5d)
    out = np.full(plan.geometry.output_5d, lowest(plan.dtype), plan.dtype)
    for _, outputs, inputs in window_taps(plan.geometry):
        out[outputs] = np.maximum(out[outputs], x[inputs])
    return out
