"""Histograms, and the bins of integers."""

from __future__ import annotations

import numpy as np

from tensorkit.backends.cpu.boundary import launch
from tensorkit.core import registry
from tensorkit.core.dtypes import BOOL, FLOAT32, FLOAT64, INT32, Array, DType
from tensorkit.core.plan import Plan, ceil_div, spec_of
from tensorkit.core.registry import binder
from tensorkit.core.steps import Builder, Program, chain
from tensorkit.geometry.axes import Reduction
from tensorkit.geometry.counting import Bins, refuse_negative

_COPIES = 4  # of a table that is small enough for them all to stay in the nearest cache
_SMALL_TABLE = 2048
_MAX_PARTS = 64
_SHORTEST_PART = 1 << 16  # that is worth a thread
_LONGEST_PART = 1 << 30  # whose counts fit int32
_ELEMENTS_PER_COUNTER = 8  # at least, so that clearing and adding up the tables costs little


def _first_counters(limits: Array, dtype: DType) -> Array:
    """The counter of the least integer in each bin, and the one after the last bin's greatest."""
    least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
    firsts = np.append(np.ceil(limits[:-1]), np.floor(limits[-1]) + 1)
    return np.asarray(np.clip(firsts, least, most + 1) - least, INT32)


@binder("cpu", "Histogram")
def _histogram(plan: Plan[Bins]) -> Program | None:
    (x,) = plan.inputs
    if x.dtype is BOOL:
        return None
    bins, limits = plan.geometry.length, plan.geometry.float32_limits()
    by_bin = x.dtype.kind == "f" or x.dtype.itemsize > 2
    if by_bin:
        counters, firsts = bins + 1, np.arange(bins + 1, dtype=INT32)
    else:
        counters, firsts = 1 << 8 * x.dtype.itemsize, _first_counters(limits, x.dtype)
    copies = _COPIES if counters <= _SMALL_TABLE else 1
    parts = min(x.size // max(_SHORTEST_PART, _ELEMENTS_PER_COUNTER * copies * counters), _MAX_PARTS)
    parts = max(parts, ceil_div(x.size, _LONGEST_PART))
    counts = spec_of((parts * copies, counters), INT32)
    sizes = {"counters": counters, "bins": bins}
    count = launch(
        "histogram_count",
        counts,
        {"x": x},
        {
            "edges": plan.geometry.edges.astype(FLOAT64) if by_bin else None,
            "limits": limits if x.dtype is FLOAT32 else None,
        },
        size=x.size,
        dtype=x.dtype,
        parts=parts,
        copies=copies,
        **sizes,
    )
    total = launch(
        "histogram_total", plan, {"counts": counts}, {"firsts": firsts}, tables=parts * copies, **sizes
    )
    return chain([count, total])


@binder("cpu", "Bincount")
def _bincount(plan: Plan[None]) -> Program | None:
    (x,), (rows, bins) = plan.inputs, plan.shape
    if plan.dtype is not INT32:
        return None
    build = Builder(1)
    if x.dtype.kind == "i":
        least = Plan((), x.dtype, Reduction.of(x.shape, (0, 1)), inputs=(x,))
        reduce = registry.binders["Min", "cpu"](least)
        build.check(refuse_negative, build.add(reduce, 0) if reduce else 0)
    count = launch("bincount", plan, {"x": x}, rows=rows, size=x.shape[1], bins=bins, dtype=x.dtype)
    return build.program(build.add(count, 0))
