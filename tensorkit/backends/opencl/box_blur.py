"""The box blur: a pass down the image, and one across."""

from __future__ import annotations

from typing import Any

from tensorkit.backends.opencl.layout import transposed
from tensorkit.backends.opencl.runtime.launch import IMAGE_DTYPES, binder, launch
from tensorkit.core.dtypes import FLOAT32, INT32, INT64
from tensorkit.core.plan import Plan, Spec, ceil_div, round_up, spec_of
from tensorkit.core.steps import Program, chain
from tensorkit.geometry.box_blur import BoxAxis, BoxBlur, value_span

_SEGMENT = 16  # the least outputs of an item that walks down the image
_SHORT_WINDOW = 8  # up to here, items that walk along a row still share their cache lines
_WIDE_PIXEL = 16  # channels that make the reads along a row coalesced


def _pass(plan: Plan[BoxBlur], x: Spec, axis: BoxAxis, inner: int, is_last: bool) -> Program:
    """Along the middle axis of `x` as [outer, axis.size, inner]."""
    segment = round_up(_SEGMENT, axis.taps) if inner >= _WIDE_PIXEL else axis.taps
    segments = ceil_div(axis.size, segment)
    count = x.size // axis.size * segments
    params: dict[str, Any] = {
        "sources": axis.sources().astype(INT32),
        "items": count,
        "count": count,
        "inner": inner,
        "segments": segments,
        "axis": {"size": axis.size, "taps": axis.taps, "repeats": axis.repeats, "segment": segment},
    }
    if plan.dtype is FLOAT32:
        shrink = 0.5 ** (axis.window - 1).bit_length()
        params |= {"shrink": shrink, "window": axis.window * shrink, "defines": {"LANES": 1}}
        return launch("box_blur/floats.means", x, [x], **params)
    area = plan.geometry.area
    sum_dtype = INT32 if area * (value_span(plan.dtype) + 1) < 2**31 else INT64
    params["defines"] = {"T": plan.dtype, "SUM": sum_dtype}
    if is_last:
        return launch("box_blur/integers.means", plan, [x], area=area, scale=1 / area, **params)
    return launch("box_blur/integers.sums", spec_of(x.shape, sum_dtype), [x], **params)


@binder("BoxBlur")
def _box_blur(plan: Plan[BoxBlur]) -> Program | None:
    if plan.dtype not in IMAGE_DTYPES:
        return None
    batch, height, width, channels = plan.geometry
    rows, values = batch * height.size, width.size * channels
    down = _pass(plan, plan.inputs[0], height, values, is_last=False)
    if width.taps <= _SHORT_WINDOW or channels >= _WIDE_PIXEL:
        return chain([down, _pass(plan, down.output, width, channels, is_last=True)])
    # Transposed, the rows are columns, whose reads are coalesced.
    turn = transposed(spec_of((rows, values), down.output.dtype))
    across = _pass(plan, turn.output, width, channels * rows, is_last=True)
    return chain([down, turn, across, transposed(spec_of((values, rows), plan.dtype), plan.shape)])
