"""Histograms."""

from __future__ import annotations

from tensorkit.backends.opencl.runtime import device
from tensorkit.backends.opencl.runtime.launch import IMAGE_DTYPES, binder, group_size, launch
from tensorkit.core.dtypes import INT32
from tensorkit.core.plan import Plan, ceil_div, spec_of
from tensorkit.core.steps import Program, chain
from tensorkit.geometry.counting import Bins

_LOCAL_BINS = 4096  # 16 KB, half the local memory that every device has
_GROUPS_PER_UNIT = 6
_SHORTEST_SHARE = 4096  # elements that are worth a work-group
_LONGEST_SHARE = 1 << 30  # whose counts fit int32


@binder("Histogram")
def _histogram(plan: Plan[Bins]) -> Program | None:
    (x,) = plan.inputs
    if x.dtype not in IMAGE_DTYPES:
        return None
    bins, group = plan.geometry.length, group_size()
    tables = min(x.size // max(bins, _SHORTEST_SHARE), _GROUPS_PER_UNIT * device.current().compute_units)
    tables = max(tables, ceil_div(x.size, _LONGEST_SHARE))
    counts = spec_of((tables, bins), INT32)
    defines = {"T": x.dtype, "LOCAL_BINS": _LOCAL_BINS}
    count = launch(
        "counting/histogram.count",
        counts,
        [x],
        limits=plan.geometry.float32_limits(),
        items=tables * group,
        group=group,
        defines=defines,
        size=x.size,
        bins=bins,
    )
    total = launch(
        "counting/histogram.total", plan, [counts], items=bins, defines=defines, tables=tables, bins=bins
    )
    return chain([count, total])
