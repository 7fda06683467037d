"""Resizing and its gradients."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from tensorkit.backends.opencl.resample import band
from tensorkit.backends.opencl.runtime import device
from tensorkit.backends.opencl.runtime.launch import (
    IMAGE_DTYPES,
    binder,
    built,
    group_size,
    is_wide,
    launch,
    macros_for,
)
from tensorkit.backends.opencl.shared.lanes import pixel_lanes, prefetch, rows_per_item, turns_per_item
from tensorkit.core.dtypes import FLOAT32, UINT8, Array
from tensorkit.core.plan import AnyPlan, Plan, ceil_div
from tensorkit.core.steps import Program
from tensorkit.geometry.band import Band
from tensorkit.geometry.resize import Resize, Scale

_UNITS = {1: "uchar", 2: "ushort", 4: "uint", 16: "uint4"}
_SPAN, _MOST_TURNS = 4, 4
_DOT_PRODUCT_SM = 61  # NVIDIA's first generation with dp2a. opencl/shared/bytes.cl knows this too
_LONGEST_RUN = 8  # of outputs from one pair of rows. More would leave a strong enlargement to few items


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


def _bits(weights: Array) -> Array:
    return weights.astype(np.float32).view(np.int32)


def _denominator(scale: Scale) -> int:
    """The weights' common denominator, doubled while it stays under 2^16. It is 0 if it is too large."""
    least = scale.denominator()
    return least << 16 - least.bit_length() if least < 1 << 16 else 0


def _column_table(scale: Scale, always_two: bool) -> Array:
    low, high, weight = scale.linear()
    if always_two:
        last = low == scale.size - 1
        low, high, weight = low - last, low - last + 1, weight + last
    right = np.rint(weight * _denominator(scale)).astype(np.int64)
    halves = _denominator(scale) - right | right << 16
    return np.stack([low, high - low, _bits(weight), halves], axis=1).astype(np.int32)


def _output_rows(scale: Scale, block: int) -> Array:
    """The `rows` of the kernel `shrink`, by block."""
    low, high, weight = scale.linear()
    table = np.stack([low, high, _bits(weight), low], axis=1).astype(np.int32)
    return np.pad(table, [(0, -scale.out % block), (0, 0)], "edge").reshape(-1, block, 4)


def _source_rows(scale: Scale) -> Array:
    """The `rows` of the kernel `enlarge`. Each block starts with the last row of the one before."""
    low, high, _ = scale.linear()
    place = np.arange(scale.out) - np.searchsorted(low, low)  # among the outputs with this upper row
    starts = np.flatnonzero(place % _LONGEST_RUN == 0)
    upper, lower, ends = low[starts], np.maximum.reduceat(high, starts), np.append(starts[1:], scale.out)
    # With no weight on the lower row any will do, and the next upper one has to be read anyway.
    lower = np.where(lower == upper, np.append(upper[1:], upper[-1]), lower)
    table = np.stack([upper, starts, starts, starts, lower, starts, ends, ends], axis=1).reshape(-1, 4)
    needed = np.ones(len(table), bool)
    needed[2::2] = upper[1:] != lower[:-1]
    table = table[needed].astype(np.int32)
    picks = np.arange(0, len(table) - 1, _SPAN - 1)[:, None] + np.arange(_SPAN)
    blocks: Array = table[np.minimum(picks, len(table) - 1)]
    return blocks


@binder("ResizeBilinear")
def _bilinear(plan: Plan[Resize]) -> Program | None:
    g, (images,) = plan.geometry, plan.inputs
    if images.dtype not in IMAGE_DTYPES or plan.dtype not in IMAGE_DTYPES:
        return None
    lanes, is_float = pixel_lanes(g.channels), images.dtype == FLOAT32
    if g.width.size == 1 and not is_float:  # there is no second tap
        lanes = lanes._replace(channels=0)
    rows, turns = rows_per_item(2 if lanes.size == 3 and is_float else 4), 1
    columns, group = g.batch * g.width.out * lanes.chunks, group_size(128)
    if g.height.out > g.height.size:
        kernel = "enlarge"
        tables = {"rows": _source_rows(g.height), "weights": g.height.linear()[2].astype(np.float32)}
    else:
        turns = 1 if is_float else turns_per_item(columns * ceil_div(g.height.out, rows), _MOST_TURNS)
        kernel, tables = "shrink", {"rows": _output_rows(g.height, rows * turns)}
    blocks, denominator = len(tables["rows"]), _denominator(g.width)
    nvidia_sm = device.current().nvidia_sm
    rgb_bytes = lanes.channels == 3 and images.dtype == plan.dtype == UINT8
    defines = {
        "T": images.dtype,
        "OUT": plan.dtype,
        "ROWS": rows,
        "SPAN": _SPAN,
        "WHOLE_WEIGHTS": rgb_bytes and denominator > 0 and nvidia_sm >= _DOT_PRODUCT_SM,
        "REGISTERS": 64 if lanes.size == 3 and nvidia_sm else 0,
        **lanes.defines,
    }
    # Shrinking floats does best with the most items at once, and so with few registers.
    forms = {"enlarge": defines, "shrink": defines | {"REGISTERS": 0} if is_float else defines}
    wide = is_wide(images.nbytes, math.prod(plan.shape) * plan.dtype.itemsize)
    for name, form in forms.items():  # so that another size builds nothing later
        built(f"resize/bilinear.{name}", macros_for(form, wide))
    reads_all = all(scale.size <= 2 * scale.out for scale in (g.height, g.width))
    return launch(
        f"resize/bilinear.{kernel}",
        plan,
        plan.inputs,
        columns=_column_table(g.width, not is_float and g.width.size > 1),
        **tables,
        items=columns * blocks,
        group=group,
        defines=forms[kernel],
        g={
            "chunks": lanes.chunks,
            "out_width": g.width.out,
            "blocks": blocks,
            "count": columns * blocks,
            "height": g.height.size,
            "width": g.width.size,
            "out_height": g.height.out,
            "turns": turns,
            "unit": 1 / max(denominator, 1),
        },
        ahead=prefetch(images.nbytes if reads_all else 0, ceil_div(columns * blocks, group)),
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
