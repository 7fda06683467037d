"""Resizing and its gradients."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from tensorkit.backends.opencl.resample import band
from tensorkit.backends.opencl.runtime.launch import IMAGE_DTYPES, binder, group_size, launch
from tensorkit.backends.opencl.shared.lanes import pixel_lanes, prefetch, rows_per_item
from tensorkit.core.dtypes import FLOAT32, Array
from tensorkit.core.plan import AnyPlan, Plan, ceil_div
from tensorkit.core.steps import Program
from tensorkit.geometry.band import Band
from tensorkit.geometry.resize import Resize, Scale

_UNITS = {1: "uchar", 2: "ushort", 4: "uint", 16: "uint4"}


def copy_pixels(
    plan: AnyPlan, rows: Array, columns: Array, height: int, width: int, channels: int
) -> Program:
    """Bind a copy, in any dtype, of the given rows and columns of each image."""
    pixel_bytes = channels * plan.dtype.itemsize
    unit = max(size for size in _UNITS if pixel_bytes % size == 0)
    count = math.prod(plan.shape) * plan.dtype.itemsize // unit
    return launch(
        "resize/nearest.resize_nearest",
        plan,
        plan.inputs[:1],
        rows=rows.astype(np.int32),
        columns=columns.astype(np.int32),
        items=count,
        defines={"T": _UNITS[unit]},
        count=count,
        height=height,
        width=width,
        out_height=len(rows),
        out_width=len(columns),
        units=pixel_bytes // unit,
    )


@binder("ResizeNearestNeighbor")
def _nearest(plan: Plan[Resize]) -> Program:
    g = plan.geometry
    return copy_pixels(plan, g.height.nearest(), g.width.nearest(), g.height.size, g.width.size, g.channels)


def _taps(scale: Scale, count: int, always_two: bool) -> Array:
    """The table of opencl/resize/bilinear.cl for one axis, with its last entry repeated up to `count`."""
    low, high, weight = scale.linear()
    if always_two:
        last = low == scale.size - 1
        low, high, weight = low - last, low - last + 1, weight + last
    table = np.zeros((count, 4), np.int32)
    table[: scale.out, :3] = np.stack([low, high - low, weight.astype(np.float32).view(np.int32)], axis=1)
    table[scale.out :] = table[scale.out - 1]
    return table


@binder("ResizeBilinear")
def _bilinear(plan: Plan[Resize]) -> Program | None:
    g, (images,) = plan.geometry, plan.inputs
    if images.dtype not in IMAGE_DTYPES or plan.dtype not in IMAGE_DTYPES:
        return None
    lanes = pixel_lanes(g.channels)
    if g.width.size == 1 and images.dtype != FLOAT32:  # there is no second tap
        lanes = lanes._replace(channels=0)
    rows = rows_per_item(3 if lanes.size == 3 and images.dtype == FLOAT32 else 4)
    blocks = ceil_div(g.height.out, rows)
    columns = _taps(g.width, g.width.out, images.dtype != FLOAT32 and g.width.size > 1)
    count, group = g.batch * blocks * g.width.out * lanes.chunks, group_size(128)
    reads_all = all(scale.size <= 2 * scale.out for scale in (g.height, g.width))
    return launch(
        "resize/bilinear.resize_bilinear",
        plan,
        plan.inputs,
        table=np.concatenate([columns, _taps(g.height, blocks * rows, False)]),
        items=count,
        group=group,
        defines={
            "T": images.dtype,
            "OUT": plan.dtype,
            "ROWS": rows,
            **lanes.defines,
        },
        count=count,
        chunks=lanes.chunks,
        out_width=g.width.out,
        blocks=blocks,
        out_height=g.height.out,
        height=g.height.size,
        width=g.width.size,
        ahead=prefetch(images.nbytes if reads_all else 0, ceil_div(count, group)),
    )


def _adjoint(plan: Plan[Resize], forward: Callable[[Scale], Band]) -> Program | None:
    g = plan.geometry
    if plan.dtype != FLOAT32:
        return None
    height, width = (forward(scale).transposed().packed() for scale in (g.height, g.width))
    return band.resample(g.batch, height, width, g.channels, FLOAT32, FLOAT32, g.batch * g.channels)


@binder("ResizeBilinearGrad")
def _bilinear_gradient(plan: Plan[Resize]) -> Program | None:
    return _adjoint(plan, Scale.linear_band)


@binder("ResizeNearestNeighborGrad")
def _nearest_gradient(plan: Plan[Resize]) -> Program | None:
    return _adjoint(plan, Scale.nearest_band)
