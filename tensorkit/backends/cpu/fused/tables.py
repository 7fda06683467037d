"""Choosing how to run a fused kernel: a long formula of one uint8 tensor is only computed 256 times."""

from __future__ import annotations

from tensorkit.backends.cpu.boundary import launch
from tensorkit.backends.cpu.fused.tiles import cost_of, tiled
from tensorkit.core.plan import Plan
from tensorkit.core.registry import binder
from tensorkit.core.steps import Program, through_table
from tensorkit.geometry.fused import Fused
from tensorkit.geometry.tabulation import LEVELS, tabulated

_LEAST_SIZE = 16 * LEVELS.size
_LOOK_UP_COSTS = {1: 0, 2: 16, 4: 16}  # by the bytes of a result, in additions


@binder("cpu", "Fused")
def _bind(plan: Plan[Fused]) -> Program:
    return _looked_up(plan) or tiled(plan)


def _looked_up(plan: Plan[Fused]) -> Program | None:
    g, out = plan.geometry, plan.geometry.stores[0].spec
    found = tabulated(g, plan.inputs, most_channels=1) if out.size >= _LEAST_SIZE else None
    if not found or cost_of(g) <= _LOOK_UP_COSTS[out.dtype.itemsize]:
        return None
    fill = tiled(found.table)
    inputs = {"x": plan.inputs[found.source], "table": fill.output}
    look_up = launch("look_up", out, inputs, count=out.size, bytes=out.dtype.itemsize)
    return through_table(fill, LEVELS, look_up, found.source)
