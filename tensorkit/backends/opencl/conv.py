"""Convolutions and their gradients."""

from __future__ import annotations

import math
from typing import Any

from tensorkit.backends.opencl.matmul import ITEMS_PER_UNIT, MAX_POSITION, gemm, part_length, summed
from tensorkit.backends.opencl.runtime import device
from tensorkit.backends.opencl.runtime.launch import binder, group_size, launch
from tensorkit.backends.opencl.shared.epilogue import PLAIN, Ending, taken_apart
from tensorkit.backends.opencl.shared.windows import planar
from tensorkit.core.dtypes import FLOAT32
from tensorkit.core.plan import Plan, Spec, ceil_div
from tensorkit.core.steps import Program
from tensorkit.geometry.conv import FORWARD, TO_FILTER, TO_INPUT, Convolution
from tensorkit.geometry.epilogue import CONVOLUTION, Finished

_SLIDING = ((3, 1), (3, 2), (5, 1), (5, 2))  # taps and stride
_BLOCK = (2, 4)  # an item's rows and columns
_SLIDING_GROUP = 128  # its items take many registers


@binder(CONVOLUTION)
def _finished_convolution(plan: Plan[Finished[Convolution]]) -> Program | None:
    return _convolve(*taken_apart(plan))


@binder(*FORWARD)
def _convolve(plan: Plan[Convolution], ending: Ending = PLAIN) -> Program | None:
    g, w = plan.geometry, plan.geometry.window
    if not _supported(plan):
        return None
    if not g.depthwise:
        return gemm(
            plan, g.sweeps(backward=False), w.batch, w.channels, g.filters, (g.filters, 1), ending=ending
        )
    if _slides(g):
        return _sliding(plan, ending)
    return _depthwise("forward", plan, plan, ending, **_reading_x(g), taps=planar(g.window, "taps"))


def _slides(g: Convolution) -> bool:
    """Whether sliding.cl takes it, and it has enough blocks to fill the device."""
    gpu, axes = device.current(), (g.window.height, g.window.width)
    if not gpu.specialises or _lanes(g) != 4 or min(axis.out for axis in axes) < max(_BLOCK):
        return False
    is_busy = math.prod(g.output_shape) >= 4 * math.prod(_BLOCK) * ITEMS_PER_UNIT * gpu.compute_units
    return is_busy and any(
        all((a.taps, a.stride, a.dilation) == (*form, 1) for a in axes) for form in _SLIDING
    )


def _sliding(plan: Plan[Convolution], ending: Ending) -> Program:
    window, (rows, columns) = plan.geometry.window, _BLOCK
    down, across = ceil_div(window.height.out, rows), ceil_div(window.width.out, columns)
    count = window.batch * down * across * window.channels // 4
    return ending.launch(
        "conv/sliding.forward",
        plan,
        plan.inputs,
        items=count,
        group=group_size(_SLIDING_GROUP),
        defines={"ROWS": rows, "COLUMNS": columns, "TAPS": window.width.taps, "STRIDE": window.width.stride},
        count=count,
        size=planar(window, "size"),
        outputs=planar(window, "out"),
        before=planar(window, "before"),
        channels=window.channels // 4,
        across=across,
        down=down,
    )


@binder(*TO_INPUT)
def _input_gradient(plan: Plan[Convolution]) -> Program | None:
    g, w = plan.geometry, plan.geometry.window
    if not _supported(plan) or not (g.depthwise or g.has_few_phases):
        return None
    if not g.depthwise:
        return gemm(plan, g.sweeps(backward=True), w.batch, g.filters, w.channels, (1, g.filters))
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
        defines={"T": "float4" if _lanes(g) == 4 else "float", "LANES": _lanes(g), **PLAIN.defines},
        count=count,
        dilation=planar(g.window, "dilation"),
        before=planar(g.window, "before"),
        filters=g.filters,
        **params,
    )
