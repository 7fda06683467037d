"""Binding opencl/shared/walk.cl, which takes any window, forwards or backwards."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tensorkit.backends.opencl.runtime.launch import Launch, launch
from tensorkit.backends.opencl.shared.lanes import blocks_of, channel_lanes, rows_per_item, specialising
from tensorkit.core.dtypes import Array, DType
from tensorkit.core.plan import spec_of
from tensorkit.core.steps import Run
from tensorkit.geometry.window import Axis, Window

Gate = tuple[int, int]  # see opencl/morphology/flat_filter.cl
NO_GATE = (0, 0)
NO_EXTRA = np.zeros(4, np.float32)

_MAX_AXIS = 2**26  # the tables take 16 bytes for each place along an axis
_MAX_UNROLLED = 32
_PASS_COST = 8  # of writing an element and reading it again, in taps
_ENOUGH_ITEMS = 1 << 16  # to keep a GPU busy


class _Runs(NamedTuple):
    """What each place along one axis of the result reads."""

    start: Array
    length: Array
    tap: Array
    step: int
    tap_step: int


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
    return blocks_of(height, blocks_of(height, 8)), blocks_of(width, blocks_of(width, 4))


def _forward(axis: Axis) -> _Runs:
    tap, length = axis.valid_taps()
    start = np.arange(axis.out) * axis.stride - axis.before + tap * axis.dilation
    return _Runs(start, length, tap, axis.dilation, 1)


def _backward(axis: Axis) -> _Runs:
    """The taps that land on an input are evenly spaced, and so are their outputs."""
    common = math.gcd(axis.stride, axis.dilation)
    period, step = axis.stride // common, axis.dilation // common
    place = np.arange(axis.size) + axis.before
    phase = place // common % period * pow(step, -1, period)
    low = np.maximum(-(((axis.out - 1) * axis.stride - place) // axis.dilation), 0)
    tap = low + (phase - low) % period
    length = (np.minimum(place // axis.dilation, axis.taps - 1) - tap) // period + 1
    length = np.maximum(length, 0) * (place % common == 0)
    return _Runs((place - tap * axis.dilation) // axis.stride, length, tap, -step, min(period, axis.taps))


def _longest(axis: Axis, backward: bool) -> int:
    """A bound on the length of a run that does not depend on the axis's size."""
    return (
        blocks_of(axis.taps, axis.stride // math.gcd(axis.stride, axis.dilation)) if backward else axis.taps
    )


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


def chained(runs: Sequence[Run]) -> Run:
    if len(runs) == 1:
        return runs[0]
    head, last = chained(runs[:-1]), runs[-1]
    return lambda x: last(head(x))


def walk(
    file: str,
    window: Window,
    dtype: DType,
    extra: Array | DType,
    out_dtype: DType,
    defines: Mapping[str, Any],
    backward: bool = False,
    gate: Gate = NO_GATE,
) -> Launch:
    """Bind a program that includes walk.cl. `extra` is a table, or the dtype of a second input."""
    source, result = window.input_5d, window.output_5d
    if backward:
        source, result = result, source
    batch, depth, height, width, channels = result
    runs = [_backward(axis) if backward else _forward(axis) for axis in window.axes]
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
    count = batch * depth * blocks_of(height, rows) * width * lanes.chunks
    inputs, tables = [spec_of(source, dtype)], [np.concatenate(entries[::-1]).astype(np.int32)]
    if isinstance(extra, np.ndarray):
        tables.insert(0, extra)
        extra = extra.dtype
    else:
        inputs.append(spec_of(source if backward else (window.taps, channels), extra))
    return launch(
        f"{file}.walk",
        spec_of(result, out_dtype),
        inputs,
        tables,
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
        blocks=blocks_of(height, rows),
        depth=depth,
        height=height,
        sizes=source[1:],
        steps=[run.step for run in runs],
        tap_steps=[run.tap_step * stride for run, stride in zip(runs, tap_strides, strict=True)],
        gate=gate,
    )


def walk_maximum(
    window: Window,
    dtype: DType,
    filter_dtype: DType | None,
    out_dtype: DType,
    *,
    winners: bool = False,
    minimum: bool = False,
    gate: Gate = NO_GATE,
) -> Launch:
    """Bind opencl/morphology/maximum.cl. The result takes x, and then the filter if there is one."""
    defines = {"FILTERED": filter_dtype is not None, "WINNERS": winners, "MINIMUM": minimum}
    extra = NO_EXTRA if filter_dtype is None else filter_dtype
    return walk("morphology/maximum", window, dtype, extra, out_dtype, defines, gate=gate)
