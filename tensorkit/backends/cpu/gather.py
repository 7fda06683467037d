"""Reading and adding at indices."""

from __future__ import annotations

import numpy as np

from tensorkit.backends.cpu.boundary import launch
from tensorkit.core.dtypes import FLOAT32, INT16
from tensorkit.core.plan import Plan
from tensorkit.core.registry import binder
from tensorkit.core.steps import Builder, Program
from tensorkit.geometry.axes import Lookup

_lowest, _highest = np.minimum.reduce, np.maximum.reduce  # the arrays' own methods go through Python


def _lookup(kernel: str, plan: Plan[Lookup]) -> Program | None:
    g, (x, indices) = plan.geometry, plan.inputs[:2]
    if indices.dtype is INT16:
        return None
    sizes = {name: getattr(g, name) for name in ("batch", "outer", "size", "picks", "inner")}
    rows = launch(
        kernel,
        plan,
        {"x": x, "indices": indices},
        item_bytes=x.dtype.itemsize,
        index_bytes=indices.dtype.itemsize,
        **sizes,
    )
    build = Builder(2)
    build.check(lambda picks: g.check(int(_lowest(picks, None)), int(_highest(picks, None))), build.inputs[1])
    return build.program(build.add(rows, *build.inputs))


@binder("cpu", "GatherV2")
def _gather(plan: Plan[Lookup]) -> Program | None:
    return _lookup("gather_rows", plan)


@binder("cpu", "GatherV2Grad", "UnsortedSegmentSum")
def _add(plan: Plan[Lookup]) -> Program | None:
    return _lookup("add_rows", plan) if plan.dtype is FLOAT32 else None
