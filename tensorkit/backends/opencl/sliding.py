"""Large depthwise convolutions with small windows: opencl/conv/sliding.cl."""

from __future__ import annotations

import math
from typing import Any

from tensorkit.backends.opencl.matmul import ITEMS_PER_UNIT, summed
from tensorkit.backends.opencl.runtime import device
from tensorkit.backends.opencl.runtime.launch import group_size, launch
from tensorkit.backends.opencl.shared.epilogue import PLAIN, Ending
from tensorkit.backends.opencl.shared.windows import by_axis, planar
from tensorkit.core.plan import Plan, Spec, ceil_div
from tensorkit.core.steps import Program
from tensorkit.geometry.conv import Convolution
from tensorkit.geometry.window import Window

_FORMS = ((3, 1), (3, 2), (5, 1), (5, 2), (7, 1))  # taps and stride
_ROWS, _COLUMNS = 2, 4
_GROUP = 128  # its items take many registers
_PART_PIXELS = 64  # of a filter's gradient. With fewer, the partial sums would cost as much as dy


def takes(g: Convolution) -> bool:
    """Whether the kernels fit a depthwise convolution, and it has enough blocks to fill the device."""
    gpu, axes = device.current(), (g.window.height, g.window.width)
    if not gpu.specialises or g.filters > 1 or min(a.out for a in axes) < _COLUMNS:
        return False
    per_item = _lanes(g.window) * _ROWS * _COLUMNS
    is_busy = math.prod(g.output_shape) >= per_item * ITEMS_PER_UNIT * gpu.compute_units
    return is_busy and any(all((a.taps, a.stride, a.dilation) == (*form, 1) for a in axes) for form in _FORMS)


def forward(plan: Plan[Convolution], window: Window, ending: Ending, mirrored: bool = False) -> Program:
    defines, params = _defines(window, mirrored), _params(window, _ROWS, _COLUMNS)
    return ending.launch("conv/sliding.forward", plan, plan.inputs, defines, **params)


def filter_gradient(plan: Plan[Convolution]) -> Program:
    window = plan.geometry.window
    columns = min(window.width.out, _PART_PIXELS)
    block = _PART_PIXELS // columns, columns
    defines, params = _defines(window, False) | PLAIN.defines, _params(window, *block)

    def bind(out: Spec, _: Ending) -> Program:
        name = "conv/sliding.filter_gradient"
        return launch(name, out, plan.inputs, defines=defines, block=by_axis(block), **params)

    return summed(plan, params["count"] // params["channels"], bind)


def lane_defines(lanes: int) -> dict[str, Any]:
    """For opencl/conv/ending.cl."""
    return {"T": "float4" if lanes == 4 else "float", "LANES": lanes}


def _lanes(window: Window) -> int:
    """A filter's gradient keeps a sum for each tap, and 49 quads do not fit in registers."""
    return 4 if window.channels % 4 == 0 and window.width.taps <= 5 else 1


def _defines(window: Window, mirrored: bool) -> dict[str, Any]:
    form = {"TAPS": window.width.taps, "STRIDE": window.width.stride, "MIRRORED": mirrored}
    return {"ROWS": _ROWS, "COLUMNS": _COLUMNS, **form, **lane_defines(_lanes(window))}


def _params(window: Window, rows: int, columns: int) -> dict[str, Any]:
    """For items that each have so many outputs in each lane."""
    down, across = ceil_div(window.height.out, rows), ceil_div(window.width.out, columns)
    channels = window.channels // _lanes(window)
    count = window.batch * down * across * channels
    return {
        "items": count,
        "group": group_size(_GROUP),
        "count": count,
        "size": planar(window, "size"),
        "outputs": planar(window, "out"),
        "before": planar(window, "before"),
        "channels": channels,
        "across": across,
        "down": down,
    }
