"""Dropout's mask, and the edges between the classes of categorical distributions."""

from __future__ import annotations

import math

from tensorkit.backends.cpu.boundary import launch
from tensorkit.core.dtypes import FLOAT16, Array
from tensorkit.core.plan import Plan
from tensorkit.core.registry import binder
from tensorkit.core.steps import Builder, Program
from tensorkit.geometry.random import Classes


@binder("cpu", "RandomMask")
def _mask(plan: Plan[int]) -> Program:
    return launch(
        "random_mask", plan, {"key": plan.inputs[0]}, count=math.prod(plan.shape), level=plan.geometry
    )


@binder("cpu", "ClassEdges")
def _edges(plan: Plan[Classes]) -> Program | None:
    g, (weights,) = plan.geometry, plan.inputs
    if weights.dtype is FLOAT16:
        return None

    def check(edges: Array) -> None:
        if math.isnan(edges.item(0)):
            g.refuse()

    build = Builder(1)
    sums = launch("class_edges", plan, {"weights": weights}, rows=g.rows, size=g.size, dtype=weights.dtype)
    edges = build.add(sums, *build.inputs)
    build.check(check, edges)
    return build.program(edges)
