"""Average and maximum pooling."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorkit.backends.opencl.morphology import rectangle
from tensorkit.backends.opencl.runtime import device
from tensorkit.backends.opencl.runtime.launch import IMAGE_DTYPES, binder, group_size, launch
from tensorkit.backends.opencl.shared import windows
from tensorkit.backends.opencl.shared.lanes import channel_lanes, specialising
from tensorkit.core.dtypes import FLOAT32, Array, DType
from tensorkit.core.plan import Plan, ceil_div, spec_of
from tensorkit.core.steps import Program, chain
from tensorkit.geometry.window import Axis, Window

_MAX_BOX_TAPS = 7  # along one axis; more would not fit in registers
_ITEMS_PER_UNIT = 8192  # that keep a compute unit busy to the end of a launch
_QUAD_ITEMS_PER_UNIT = 2048  # these take more registers, so a unit holds fewer


def _shares(axes: Sequence[Axis]) -> Array:
    """One over the count of each window, along each axis in turn."""
    counts = np.concatenate([np.maximum(axis.valid_taps()[1], 1) for axis in axes])
    table: Array = (1 / counts).astype(np.float32)
    return table


def _box(window: Window, dtype: DType, adjoint: bool) -> Program:
    source, result = window.input_5d, window.output_5d
    if adjoint:
        source, result = result, source
    batch, depth, height, width, channels = result
    before = [axis.taps - 1 - axis.before if adjoint else axis.before for axis in window.axes]
    taps = dict(zip(("TAPS_Z", "TAPS_Y", "TAPS_X"), (axis.taps for axis in window.axes), strict=True))

    def bind(
        name: str,
        shares: Array,
        across: int,
        rows: int,
        per_unit: int,
        defines: dict[str, int],
        **params: Any,
    ) -> Program:
        columns = batch * ceil_div(height, rows) * across
        # Each slab reads its neighbour's last planes again, so they are as deep as leaves enough items.
        wanted = ceil_div(device.current().compute_units * per_unit, columns)
        slab = max(ceil_div(depth, wanted), 2 * window.depth.taps - 1)
        count = columns * ceil_div(depth, slab)
        return launch(
            name,
            spec_of(result, FLOAT32),
            [spec_of(source, dtype)],
            shares=shares,
            items=count,
            group=group_size(128),
            defines={"T": dtype, "ADJOINT": adjoint, "ROWS": rows, **taps, **defines},
            count=count,
            blocks=ceil_div(height, rows),
            slabs=ceil_div(depth, slab),
            slab=slab,
            depth=depth,
            height=height,
            before=windows.by_axis(before),
            **params,
        )

    lanes, small = channel_lanes(channels), window.height.taps * window.width.taps <= 9
    if not small:  # four lanes of that would not fit in registers
        lanes = lanes._replace(size=1, chunks=channels)
    general = bind(
        "pool/box.box",
        _shares(window.axes),
        width * lanes.chunks,
        2 if lanes.size == 4 else 4,
        _ITEMS_PER_UNIT,
        lanes.defines,
        chunks=lanes.chunks,
        width=width,
        size=windows.by_axis(source[1:4]),
    )
    reach = max(before[2], window.width.taps - 1 - before[2]) * channels
    if channels >= 4 or reach > 4 or window.depth.taps * window.height.taps > 25:
        return general
    # Both are built, so that a width which only one of them takes builds nothing later.
    quads = ceil_div(width * channels, 4)
    aligned = bind(
        "pool/box_quads.box",
        np.concatenate([_shares([window.width]).repeat(channels), _shares(window.axes[:2])]),
        quads,
        4 if small and not adjoint else 2,
        _QUAD_ITEMS_PER_UNIT,
        {"CHANNELS": channels, "BEFORE": before[2]},
        width=quads,
        size=windows.by_axis((*source[1:3], source[3] * channels // 4)),
    )
    return general if width * channels % 4 or source[3] * channels % 4 else aligned


def _average(plan: Plan[Window], adjoint: bool) -> Program | None:
    window, dtype = plan.geometry, plan.inputs[0].dtype
    if dtype not in IMAGE_DTYPES or not windows.fits_tables(window):
        return None
    small = all(axis.dilation == 1 and axis.taps <= _MAX_BOX_TAPS for axis in window.axes)
    # A window that nearly covers its input is a reduction, with no neighbours to share sums with.
    slides = math.prod(window.output_5d) * 8 > math.prod(window.input_5d)
    if specialising() and small and slides and windows.is_compact(window):
        return _box(window, dtype, adjoint)
    runs = []
    for step in windows.passes(window, adjoint):
        shares = _shares(step.axes) if adjoint else windows.NO_EXTRA
        runs.append(windows.walk("pool/average", step, dtype, shares, FLOAT32, {"ADJOINT": adjoint}, adjoint))
        dtype = FLOAT32
    return chain(runs)


binder("AvgPool", "AvgPool3D")(lambda plan: _average(plan, adjoint=False))
binder("AvgPoolGrad", "AvgPool3DGrad")(lambda plan: _average(plan, adjoint=True))


@binder("MaxPool", "MaxPool3D")
def _maximum(plan: Plan[Window]) -> Program | None:
    if plan.dtype not in IMAGE_DTYPES or not windows.fits_tables(plan.geometry):
        return None
    return rectangle.extremum(plan.geometry, plan.dtype)


@binder("MaxPoolWinners")
def _argmax(plan: Plan[Window]) -> Program | None:
    (x,) = plan.inputs
    if x.dtype not in IMAGE_DTYPES or not windows.fits_tables(plan.geometry):
        return None
    return windows.walk_maximum(plan.geometry, x.dtype, None, plan.dtype, argmax=True)
