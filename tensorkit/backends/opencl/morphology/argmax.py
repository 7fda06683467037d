"""Moving gradients to each window's argmax."""

from __future__ import annotations

import math

from tensorkit.backends.opencl.reduce import add_partials
from tensorkit.backends.opencl.runtime.launch import binder, group_size, launch
from tensorkit.backends.opencl.shared import windows
from tensorkit.backends.opencl.shared.lanes import channel_lanes, specialising
from tensorkit.core.dtypes import FLOAT32
from tensorkit.core.plan import Plan, ceil_div, spec_of
from tensorkit.core.steps import Program, chain
from tensorkit.geometry.window import UNIT_AXIS, Window

_LONG_SUM = 1024  # terms from which a sum is compensated
_BATCH = 8  # pixels that an item of tap_sum.cl reads at a time
_FEW_SLOTS, _MANY_SLOTS = 9, 28  # taps in its local memory: at most 28 KB of the 32 that every device has


def _scatter_at_stride_1(plan: Plan[Window]) -> Program:
    window = plan.geometry
    height, width, lanes = window.height, window.width, channel_lanes(window.channels)
    piece, rows = windows.filter_piece(window), 4 if lanes.size == 4 else 8
    count = window.batch * ceil_div(height.size, rows) * width.size * lanes.chunks
    return launch(
        "morphology/stencil_scatter.scatter",
        plan,
        plan.inputs[:2],
        items=count,
        group=group_size(128),
        defines={
            "TAP": window.tap_dtype,
            "LONG_SUMS": window.taps > _LONG_SUM,
            "WHOLE": piece == (height.taps, width.taps),
            "TAPS_Y": piece[0],
            "TAPS_X": piece[1],
            "ROWS": rows,
            "LANES": lanes.size,
            "CHANNELS": window.channels,
            "REGISTERS": 64 if window.taps <= 9 and lanes.size == 4 else 0,
        },
        count=count,
        chunks=lanes.chunks,
        width=width.size,
        blocks=ceil_div(height.size, rows),
        height=height.size,
        size=windows.planar(window, "out"),
        window=windows.planar(window, "taps"),
        before=windows.planar(window, "before"),
    )


@binder("WindowScatter")
def _scatter(plan: Plan[Window]) -> Program | None:
    window = plan.geometry
    if plan.dtype != FLOAT32 or not windows.fits_tables(window):
        return None
    planar = window.depth == UNIT_AXIS and window.height.dilation == window.width.dilation == 1
    if specialising() and planar and windows.is_compact(window):
        return _scatter_at_stride_1(plan)
    return windows.walk(
        "morphology/window_scatter", window, FLOAT32, window.tap_dtype, FLOAT32, {}, backward=True
    )


@binder("WindowTapSum")
def _tap_sum(plan: Plan[Window]) -> Program | None:
    window, channels, group = plan.geometry, plan.geometry.channels, group_size()
    if plan.dtype != FLOAT32 or channels >= 2**30:
        return None
    pixels = math.prod(window.output_5d[:4])
    slots = _FEW_SLOTS if window.taps <= _FEW_SLOTS and specialising() else _MANY_SLOTS
    channel_blocks, tap_blocks = ceil_div(channels, group), ceil_div(window.taps, slots)
    width = ceil_div(channels, channel_blocks)
    depth = group // width
    # Longer blocks for a larger filter keep the partial sums smaller than dy.
    steps = _BATCH * min(max(8, ceil_div(window.taps, depth)), ceil_div(pixels, _BATCH * depth))
    blocks = ceil_div(pixels, steps * depth)
    sums = launch(
        "morphology/tap_sum.block_sums",
        spec_of((blocks, window.taps, channels), FLOAT32),
        plan.inputs[:2],
        items=blocks * tap_blocks * channel_blocks * group,
        group=group,
        defines={"TAP": window.tap_dtype, "BATCH": _BATCH, "SLOTS": slots, "GROUP": group},
        pixels=pixels,
        channels=channels,
        taps=window.taps,
        steps=steps,
        depth=depth,
        width=width,
        channel_blocks=channel_blocks,
        tap_blocks=tap_blocks,
    )
    total = add_partials(1, blocks, window.taps * channels)
    return chain([sums, total])
