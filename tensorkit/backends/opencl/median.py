"""The median filter: a sorting network for a small window, and a search for a larger one."""

from __future__ import annotations

from typing import Any

from tensorkit.backends.opencl.runtime.launch import IMAGE_DTYPES, binder, group_size, launch
from tensorkit.backends.opencl.shared.lanes import specialising
from tensorkit.core.dtypes import BOOL, FLOAT32, UINT8, DType
from tensorkit.core.plan import Plan, ceil_div
from tensorkit.core.steps import Program
from tensorkit.geometry.median import Median, network
from tensorkit.geometry.window import Window

_MOST_NETWORK_TAPS = 11 * 11  # more would not fit in registers
_MOST_NETWORK_REACH = 2**23  # in elements, within the margin of a 32-bit `index_t`
# A search reads its whole window about ten times. Past these limits the C kernel's histogram is quicker,
# copies included, and a launch could outlast a display driver's patience.
_ALWAYS_SEARCHED_TAPS, _MOST_SEARCHED_TAPS, _MOST_SEARCHED_READS = 31 * 31, 127 * 127, 2**32


def _defines(dtype: DType) -> dict[str, Any]:
    return {"T": dtype, "FLOATS": dtype is FLOAT32}


def _by_network(plan: Plan[Median], dtype: DType) -> Program:
    g = plan.geometry
    windows = 8 if g.area <= 5 * 5 else 4 if g.area <= 9 * 9 else 2
    blocks = ceil_div(g.height, windows)
    count = g.batch * blocks * g.width * g.channels
    steps = " ".join(network(g.rows, g.columns, windows).steps(g.columns))
    return launch(
        "median/network.medians",
        plan,
        plan.inputs,
        items=count,
        group=group_size(128),
        defines={
            **_defines(dtype),
            "TAPS_Y": g.rows,
            "TAPS_X": g.columns,
            "WINDOWS": windows,
            "STEPS": steps,
        },
        count=count,
        row_size=g.width * g.channels,
        blocks=blocks,
        channels=g.channels,
        height=g.height,
    )


@binder("MedianFilter")
def _median(plan: Plan[Median]) -> Program | None:
    g, (x,), dtype = plan.geometry, plan.inputs, UINT8 if plan.dtype is BOOL else plan.dtype
    if dtype not in IMAGE_DTYPES:
        return None
    if specialising() and g.area <= _MOST_NETWORK_TAPS and g.columns * g.channels <= _MOST_NETWORK_REACH:
        return _by_network(plan, dtype)
    if g.area > max(_ALWAYS_SEARCHED_TAPS, min(_MOST_SEARCHED_TAPS, _MOST_SEARCHED_READS // x.size)):
        return None
    return launch(
        "median/search.search",
        plan,
        [x],
        items=x.size,
        defines={**_defines(dtype), "TAP": UINT8},
        count=x.size,
        channels=g.channels,
        width=g.width,
        height=g.height,
        reach={"y": g.rows // 2, "x": g.columns // 2},
    )


@binder("MedianWinners")
def _argmedian(plan: Plan[Window]) -> Program | None:
    window, x = plan.geometry, plan.inputs[0]
    if x.dtype is not FLOAT32:
        return None
    return launch(
        "median/search.argmedian",
        plan,
        plan.inputs,
        items=x.size,
        defines={**_defines(FLOAT32), "TAP": plan.dtype},
        count=x.size,
        channels=window.channels,
        width=window.width.size,
        height=window.height.size,
        reach={"y": window.height.before, "x": window.width.before},
    )
