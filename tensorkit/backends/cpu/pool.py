"""Average pooling and its gradient."""

from __future__ import annotations

import math

import numpy as np

from tensorkit.backends.cpu.backend import PIXEL_DTYPES, launch
from tensorkit.backends.cpu.morphology.argmax import window_fields
from tensorkit.core.dtypes import FLOAT32, Array
from tensorkit.core.plan import Plan
from tensorkit.core.registry import binder
from tensorkit.core.steps import Run
from tensorkit.geometry.window import Axis, Window


def _inputs_read(axis: Axis) -> tuple[Array, int]:
    """Each output's run of inputs as (first, count), and the step within a run."""
    first, count = axis.valid_taps()
    start = np.arange(axis.out) * axis.stride - axis.before + first * axis.dilation
    return np.stack([np.where(count > 0, start, 0), count], axis=1), min(axis.dilation, axis.size)


def _outputs_reading(axis: Axis) -> tuple[Array, int]:
    """The same for each input's run of outputs: those with `o * stride + t * dilation == position`."""
    common = math.gcd(axis.stride, axis.dilation)
    step = axis.dilation // common
    position = np.arange(axis.size, dtype=np.int64) + axis.before
    low = np.maximum(-(((axis.taps - 1) * axis.dilation - position) // axis.stride), 0)
    high = np.minimum(position // axis.stride, axis.out - 1)
    first = low + (position // common % step * pow(axis.stride // common, -1, step) - low) % step
    count = np.where(position % common == 0, np.maximum((high - first) // step + 1, 0), 0)
    return np.stack([np.where(count > 0, first, 0), count], axis=1), min(step, axis.out)


def _bind(plan: Plan[Window], backward: bool) -> Run | None:
    window, source = plan.geometry, plan.inputs[0]
    if plan.dtype is not FLOAT32 or source.dtype not in ((FLOAT32,) if backward else PIXEL_DTYPES):
        return None
    width = window.width
    padded = width.before + (width.out - 1) * width.stride + (width.taps - 1) * width.dilation
    # Dense sums cost a lane per position; sums by pixel cost at least a vector per window.
    narrow = width.stride == 1 or window.channels * width.stride <= (32 if backward else 16)
    dense = narrow and padded <= 4 * width.size + 64 and (backward or width.taps <= 8 * width.out)
    runs, steps = zip(*map(_outputs_reading if backward else _inputs_read, window.axes), strict=True)
    shares = [(1 / np.maximum(axis.valid_taps()[1], 1)).astype(FLOAT32) for axis in window.axes]
    if dense:
        shares[2] = shares[2].repeat(window.channels)
    return launch(
        "average_pool",
        plan,
        [source],
        [*(run.astype(np.int64) for run in runs), *shares],
        **window_fields(window),
        **dict(zip(("d_step", "h_step", "w_step"), steps, strict=True)),
        dtype=source.dtype,
        backward=backward,
        dense=dense,
    )


@binder("cpu", "AvgPool", "AvgPool3D")
def _forward(plan: Plan[Window]) -> Run | None:
    return _bind(plan, backward=False)


@binder("cpu", "AvgPoolGrad", "AvgPool3DGrad")
def _backward(plan: Plan[Window]) -> Run | None:
    return _bind(plan, backward=True)
