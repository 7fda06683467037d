"""Average pooling and its gradient."""

from __future__ import annotations

import numpy as np

from tensorkit.backends.cpu.boundary import IMAGE_DTYPES, Table, launch
from tensorkit.backends.cpu.caches import outgrows_caches
from tensorkit.backends.cpu.windows import window_fields
from tensorkit.core.dtypes import FLOAT32
from tensorkit.core.plan import Plan
from tensorkit.core.registry import binder
from tensorkit.core.steps import Program
from tensorkit.geometry.window import Axis, Runs, Window

_FEW_TAPS = 3  # up to which the sums by pixel are unrolled


def _rising(runs: Runs) -> Table:
    """The runs from their lowest position up."""
    first = runs.start + (runs.length - 1) * min(runs.step, 0)
    return {"first": np.where(runs.length > 0, first, 0), "count": runs.length}


def _dense_lanes(width: Axis, backward: bool) -> int:
    """Up to how many floats from one window to the next it pays to sum at every position."""
    if width.taps <= _FEW_TAPS * (width.stride if backward else 1):
        return 8
    return 32 if backward else 16


def _bind(plan: Plan[Window], backward: bool) -> Program | None:
    window, source = plan.geometry, plan.inputs[0]
    if plan.dtype is not FLOAT32 or source.dtype not in ((FLOAT32,) if backward else IMAGE_DTYPES):
        return None
    width = window.width
    padded = width.before + (width.out - 1) * width.stride + (width.taps - 1) * width.dilation
    # Dense sums cost a lane per position; sums by pixel cost at least a vector per window.
    narrow = width.stride == 1 or window.channels * width.stride <= _dense_lanes(width, backward)
    dense = narrow and padded <= 4 * width.size + 64 and (backward or width.taps <= 8 * width.out)
    runs = [axis.readers() if backward else axis.reads() for axis in window.axes]
    lengths = (window.output_5d if backward else window.input_5d)[1:4]
    steps = [min(abs(run.step), length) for run, length in zip(runs, lengths, strict=True)]
    shares = [(1 / np.maximum(axis.valid_taps()[1], 1)).astype(FLOAT32) for axis in window.axes]
    if dense:
        shares[2] = shares[2].repeat(window.channels)
    return launch(
        "average_pool",
        plan,
        {"source": source},
        {
            **dict(zip(("deep", "down", "across"), map(_rising, runs), strict=True)),
            **dict(zip(("d_share", "h_share", "w_share"), shares, strict=True)),
        },
        depth=len(runs[0].start),
        height=len(runs[1].start),
        width=len(runs[2].start),
        **window_fields(window),
        **dict(zip(("d_step", "h_step", "w_step"), steps, strict=True)),
        dtype=source.dtype,
        backward=backward,
        dense=dense,
        stream=outgrows_caches(plan, source),
    )


@binder("cpu", "AvgPool", "AvgPool3D")
def _forward(plan: Plan[Window]) -> Program | None:
    return _bind(plan, backward=False)


@binder("cpu", "AvgPoolGrad", "AvgPool3DGrad")
def _backward(plan: Plan[Window]) -> Program | None:
    return _bind(plan, backward=True)
