"""Average and maximum pooling."""

from __future__ import annotations

import numpy as np

from tensorkit.backends.numpy.backend import kernel
from tensorkit.backends.numpy.windows import axis_outputs, axis_taps, has_few_outputs, sum_in_order
from tensorkit.core.dtypes import FLOAT64, Array, DType
from tensorkit.core.plan import Plan
from tensorkit.geometry.window import Axis, Window


def lowest(dtype: DType) -> float:
    """What a maximum starts from."""
    return np.iinfo(dtype).min if dtype.kind in "iu" else False if dtype.kind == "b" else -np.inf


def _counts(axis: Axis) -> Array:
    counts: Array = np.maximum(axis.valid_taps()[1], 1)
    return counts[:, None, None, None, None]


def _in_order(window: Window, backward: bool = False) -> list[tuple[int, Axis]]:
    """Each axis with its position. Those that grow much go last, which bounds the intermediates."""

    def grows(item: tuple[int, Axis]) -> bool:
        _, axis = item
        return axis.size > 2 * axis.out if backward else axis.out > 2 * axis.size

    return sorted(enumerate(window.axes, 1), key=grows)


@kernel("AvgPool", "AvgPool3D")
def _average(plan: Plan[Window], x: Array) -> Array:
    x = x.reshape(plan.geometry.input_5d)
    for position, axis in _in_order(plan.geometry):
        x = np.moveaxis(x, position, 0)
        total = np.zeros((axis.out, *x.shape[1:]))
        if has_few_outputs(axis):
            for output, _, inputs in axis_outputs(axis):
                total[output] += sum_in_order(x[inputs])
        else:
            for _, outputs, inputs in axis_taps(axis):
                total[outputs] += x[inputs]
        x = np.moveaxis(total / _counts(axis), 0, position)
    return x


@kernel("AvgPoolGrad", "AvgPool3DGrad")
def _average_gradient(plan: Plan[Window], dy: Array) -> Array:
    dy = dy.reshape(plan.geometry.output_5d).astype(FLOAT64)
    for position, axis in _in_order(plan.geometry, backward=True):
        share = np.moveaxis(dy, position, 0) / _counts(axis)
        total = np.zeros((axis.size, *share.shape[1:]))
        if has_few_outputs(axis):
            for output, _, inputs in axis_outputs(axis):
                total[inputs] += share[output]
        else:
            for _, outputs, inputs in axis_taps(axis):
                total[inputs] += share[outputs]
        dy = np.moveaxis(total, 0, position)
    return dy


@kernel("MaxPool", "MaxPool3D")
def _maximum(plan: Plan[Window], x: Array) -> Array:
    x = x.reshape(plan.geometry.input_5d)
    for position, axis in _in_order(plan.geometry):
        if axis.is_identity:
            continue
        x = np.moveaxis(x, position, 0)
        best = np.full((axis.out, *x.shape[1:]), lowest(plan.dtype), plan.dtype)
        if has_few_outputs(axis):
            for output, _, inputs in axis_outputs(axis):
                best[output] = x[inputs].max(0)
        else:
            for _, outputs, inputs in axis_taps(axis):
                np.maximum(best[outputs], x[inputs], out=best[outputs])
        x = np.moveaxis(best, 0, position)
    return x
