"""Convolutions and their gradients."""

from __future__ import annotations

import math
from typing import Any

from tensorkit.backends.opencl import sliding
from tensorkit.backends.opencl.matmul import MAX_POSITION, gemm, part_length, summed
from tensorkit.backends.opencl.runtime.launch import binder, launch
from tensorkit.backends.opencl.shared.epilogue import PLAIN, Ending, taken_apart
from tensorkit.backends.opencl.shared.windows import planar
from tensorkit.core.dtypes import FLOAT32
from tensorkit.core.plan import Plan, Spec, ceil_div
from tensorkit.core.steps import Program
from tensorkit.geometry.conv import FORWARD, TO_FILTER, TO_INPUT, Convolution
from tensorkit.geometry.epilogue import CONVOLUTION, Finished
from tensorkit.geometry.window import UNIT_AXIS


@binder(CONVOLUTION)
def _finished_convolution(plan: Plan[Finished[Convolution]]) -> Program | None:
    return _convolve(*taken_apart(plan))


@binder(*FORWARD)
def _convolve(plan: Plan[Convolution], ending: Ending = PLAIN) -> Program | None:
    g, w = plan.geometry, plan.geometry.window
    if not _supported(plan):
        return None
    if not _is_depthwise(g):
        return gemm(
            plan, g.sweeps(backward=False), w.batch, w.channels, g.filters, (g.filters, 1), ending=ending
        )
    if sliding.takes(g):
        return sliding.forward(plan, w, ending)
    return _depthwise("forward", plan, plan, ending, **_reading_x(g), taps=planar(g.window, "taps"))


@binder(*TO_INPUT)
def _input_gradient(plan: Plan[Convolution]) -> Program | None:
    g, w = plan.geometry, plan.geometry.window
    if not _supported(plan) or not (_is_depthwise(g) or g.has_few_phases):
        return None
    if not _is_depthwise(g):
        return gemm(plan, g.sweeps(backward=True), w.batch, g.filters, w.channels, (1, g.filters))
    if sliding.takes(g) and (window := w.mirrored()):
        return sliding.forward(plan, window, PLAIN, mirrored=True)
    return _depthwise(
        "input_gradient",
        plan,
        plan,
        outputs=planar(g.window, "out"),
        taps=planar(g.window, "taps"),
        stride_x=w.width.stride,
        stride_y=w.height.stride,
        sources=w.channels // _lanes(g),
        width=w.width.size,
        height=w.height.size,
    )


@binder(*TO_FILTER)
def _filter_gradient(plan: Plan[Convolution]) -> Program | None:
    g, w = plan.geometry, plan.geometry.window
    if not _supported(plan):
        return None
    if _is_depthwise(g) and sliding.takes(g):
        return sliding.filter_gradient(plan)
    if not g.depthwise:
        return gemm(plan, g.sweeps(backward=False), w.batch, w.channels, g.filters, (g.filters, 1), True)
    length = part_length(math.prod(plan.shape) // _lanes(g), g.pixels, 32)
    sizes = {"taps_x": w.width.taps, "taps_y": w.height.taps, "pixels": g.pixels, "part_pixels": length}
    parts = ceil_div(g.pixels, length)
    return summed(
        plan, parts, lambda out, _: _depthwise("filter_gradient", plan, out, None, **_reading_x(g), **sizes)
    )


def _supported(plan: Plan[Convolution]) -> bool:
    g = plan.geometry
    weights = g.window.taps * g.window.channels * g.filters
    return plan.dtype is FLOAT32 and max(*g.extents, weights) < MAX_POSITION


def _is_depthwise(g: Convolution) -> bool:
    """A 2-D filter from one channel to one is depthwise too, and that kernel finds its taps sooner."""
    return g.depthwise or (g.window.channels == g.filters == 1 and g.window.depth == UNIT_AXIS)


def _lanes(g: Convolution) -> int:
    return 4 if g.filters == 1 and g.window.channels % 4 == 0 else 1


def _reading_x(g: Convolution) -> dict[str, Any]:
    """The parameters of the kernels that find a pixel of x from one of the output."""
    return {
        "size": planar(g.window, "size"),
        "stride": planar(g.window, "stride"),
        "channels": g.out_channels // _lanes(g),
        "width": g.window.width.out,
        "height": g.window.height.out,
    }


def _depthwise(
    name: str,
    plan: Plan[Convolution],
    out: Plan[Convolution] | Spec,
    ending: Ending | None = None,
    **params: Any,
) -> Program:
    g = plan.geometry
    count = math.prod(out.shape) // _lanes(g)
    return (ending.launch if ending else launch)(
        f"conv/depthwise.{name}",
        out,
        plan.inputs,
        items=count,
        defines=sliding.lane_defines(_lanes(g)) | PLAIN.defines,
        count=count,
        dilation=planar(g.window, "dilation"),
        before=planar(g.window, "before"),
        filters=g.filters,
        **params,
    )
