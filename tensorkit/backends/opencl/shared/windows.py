"""Binding opencl/shared/walk.cl, which takes any window, forwards or backwards."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from tensorkit.backends.opencl.runtime.launch import launch
from tensorkit.backends.opencl.shared.lanes import channel_lanes, rows_per_item, specialising
from tensorkit.core.dtypes import Array, DType
from tensorkit.core.plan import ceil_div, spec_of
from tensorkit.core.steps import Program
from tensorkit.geometry.window import Axis, Window


class Gate(NamedTuple):
    """See opencl/shared/gate.cl."""

    at: int
    wanted: int


NO_GATE = Gate(0, 0)
NO_EXTRA = np.zeros(4, np.float32)

_MAX_AXIS = 2**26  # the tables take 16 bytes for each place along an axis
_MAX_UNROLLED = 32
_PASS_COST = 8  # of writing an element and reading it again, in taps
_ENOUGH_ITEMS = 1 << 16  # to keep a GPU busy


def by_axis(values: Iterable[int]) -> dict[str, int]:
    """An `Axes2` or an `Axes3` of common.cl, from values in array order."""
    listed = list(values)
    return dict(zip("zyx"[-len(listed) :], listed, strict=True))


def planar(window: Window, field: str) -> dict[str, int]:
    """One field of the height and of the width, as an `Axes2`."""
    return by_axis(getattr(axis, field) for axis in window.axes[1:])


def fits_tables(window: Window) -> bool:
    return all(max(axis.size, axis.out) <= _MAX_AXIS for axis in window.axes)


def is_compact(window: Window) -> bool:
    """Whether the stride is 1 and offsets within a padded plane fit 32 bits with room to spare."""
    height, width = (
        axis.size + axis.out + axis.before + (axis.taps + 32) * axis.dilation for axis in window.axes[1:]
    )
    return all(axis.stride == 1 for axis in window.axes) and height * width * window.channels < 2**31


def always_touches(window: Window) -> bool:
    """Whether the taps are adjacent and no window lies wholly in the padding."""
    return all(
        axis.dilation == 1
        and axis.before < axis.taps
        and (axis.out - 1) * axis.stride - axis.before < axis.size
        for axis in window.axes
    )


def filter_piece(window: Window) -> tuple[int, int]:
    """The taps, down and across, that a stencil unrolls: all if they fit in registers, or an even share."""
    height, width = window.height.taps, window.width.taps
    if height * width <= 49 and max(height, width) <= 9:
        return height, width
    return ceil_div(height, ceil_div(height, 8)), ceil_div(width, ceil_div(width, 4))


def _longest(axis: Axis, backward: bool) -> int:
    """A bound on the length of a run that does not depend on the axis's size."""
    return ceil_div(axis.taps, axis.tap_period) if backward else axis.taps


def passes(window: Window, backward: bool = False) -> list[Window]:
    """A separable window as one window per axis if that is less work, or else as it is."""
    steps: list[Window] = []
    axes = [Axis(size, size, 1, 1, 1, 0) for size in window.input_5d[1:4]]
    # The axis that shrinks most goes first, which bounds the intermediates.
    for i, axis in sorted(enumerate(window.axes), key=lambda entry: entry[1].out / entry[1].size):
        if axis != axes[i]:
            axes[i] = axis
            steps.append(window._replace(depth=axes[0], height=axes[1], width=axes[2]))
            axes[i] = Axis(axis.out, axis.out, 1, 1, 1, 0)

    def cost(step: Window) -> int:
        items = max(math.prod(step.input_5d if backward else step.output_5d), _ENOUGH_ITEMS)
        reads = math.prod(min(_longest(axis, backward), max(axis.size, axis.out)) for axis in step.axes)
        return items * (reads + _PASS_COST)

    if not steps or sum(map(cost, steps)) >= cost(window):
        return [window]
    return steps[::-1] if backward else steps


def walk(
    file: str,
    window: Window,
    dtype: DType,
    extra: Array | DType,
    out_dtype: DType,
    defines: Mapping[str, Any],
    backward: bool = False,
    gate: Gate = NO_GATE,
) -> Program:
    """Bind a program that includes walk.cl. `extra` is a table, or the dtype of a second input."""
    source, result = window.input_5d, window.output_5d
    if backward:
        source, result = result, source
    batch, depth, height, width, channels = result
    runs = [axis.readers() if backward else axis.reads() for axis in window.axes]
    tap_strides = (window.height.taps * window.width.taps, window.width.taps, 1)
    entries = [
        np.stack([run.start, run.length, run.tap * stride, run.length], axis=1) * (run.length > 0)[:, None]
        for run, stride in zip(runs, tap_strides, strict=True)
    ]
    lanes = channel_lanes(channels)
    bounds = [_longest(axis, backward) for axis in window.axes]
    if not specialising() or math.prod(bounds) > _MAX_UNROLLED:
        bounds, rows = [0, 0, 0], 1
    else:
        rows = rows_per_item(max(min(4, 32 // (math.prod(bounds) * lanes.size)), 1 + 3 * backward))
    count = batch * depth * ceil_div(height, rows) * width * lanes.chunks
    inputs = [spec_of(source, dtype)]
    tables: dict[str, Any] = {"runs": np.concatenate(entries[::-1]).astype(np.int32)}
    if isinstance(extra, np.ndarray):
        tables["extra"] = extra
        extra = extra.dtype
    else:
        inputs.append(spec_of(source if backward else (window.taps, channels), extra))
    return launch(
        f"{file}.walk",
        spec_of(result, out_dtype),
        inputs,
        **tables,
        items=count,
        defines={
            **defines,
            **dict(zip(("RUN_Z", "RUN_Y", "RUN_X"), bounds, strict=True)),
            "T": dtype,
            "EXTRA": extra,
            "OUT": out_dtype,
            "LANES": lanes.size,
            "ROWS": rows,
        },
        count=count,
        chunks=lanes.chunks,
        width=width,
        blocks=ceil_div(height, rows),
        depth=depth,
        height=height,
        channels=channels,
        size=by_axis(source[1:4]),
        step=by_axis(run.step for run in runs),
        tap_step=by_axis(run.tap_step * stride for run, stride in zip(runs, tap_strides, strict=True)),
        gate=gate._asdict(),
    )


def walk_maximum(
    window: Window,
    dtype: DType,
    filter_dtype: DType | None,
    out_dtype: DType,
    *,
    argmax: bool = False,
    minimum: bool = False,
    gate: Gate = NO_GATE,
) -> Program:
    """Bind opencl/morphology/maximum.cl. The result takes x, and then the filter if there is one."""
    defines = {"FILTERED": filter_dtype is not None, "ARGMAX": argmax, "MINIMUM": minimum}
    extra = NO_EXTRA if filter_dtype is None else filter_dtype
    return walk("morphology/maximum", window, dtype, extra, out_dtype, defines, gate=gate)
