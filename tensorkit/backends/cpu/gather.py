"""Reading and adding at indices."""

from __future__ import annotations

from typing import Any

from tensorkit.backends.cpu.backend import launch
from tensorkit.core.dtypes import FLOAT32, INT16, Array
from tensorkit.core.plan import Plan
from tensorkit.core.registry import binder
from tensorkit.core.steps import Run
from tensorkit.geometry.axes import Lookup


def _lookup(kernel: str, plan: Plan[Lookup]) -> Run | None:
    g, (x, indices) = plan.geometry, plan.inputs[:2]
    if indices.dtype is INT16:
        return None
    sizes = {name: getattr(g, name) for name in ("batch", "outer", "size", "picks", "inner")}
    run = launch(
        kernel, plan, (x, indices), item_bytes=x.dtype.itemsize, index_bytes=indices.dtype.itemsize, **sizes
    )

    def checked(values: Array, picks: Array) -> Any:
        g.check(int(picks.min()), int(picks.max()))
        return run(values, picks)

    return checked


@binder("cpu", "GatherV2")
def _gather(plan: Plan[Lookup]) -> Run | None:
    return _lookup("gather_rows", plan)


@binder("cpu", "GatherV2Grad", "UnsortedSegmentSum")
def _add(plan: Plan[Lookup]) -> Run | None:
    return _lookup("add_rows", plan) if plan.dtype is FLOAT32 else None
