"""Choosing how to run a fused kernel: a long formula of one uint8 tensor is only computed 256 times."""

from __future__ import annotations

import numpy as np

from tensorkit.backends.cpu.boundary import launch
from tensorkit.backends.cpu.fused.tiles import cost_of, tiled
from tensorkit.core.dtypes import UINT8
from tensorkit.core.plan import Plan, spec_of
from tensorkit.core.registry import binder
from tensorkit.core.steps import Builder, Program
from tensorkit.geometry.fused import Fused, Load

_LEVELS = 256
_LEAST_SIZE = 16 * _LEVELS
_LOOK_UP_COSTS = {1: 0, 2: 16, 4: 16}  # by the bytes of a result, in additions


@binder("cpu", "Fused")
def _bind(plan: Plan[Fused]) -> Program:
    return _through_table(plan) or tiled(plan)


def _through_table(plan: Plan[Fused]) -> Program | None:
    g, out = plan.geometry, plan.geometry.stores[0].spec
    if g.shape != (out.size,) or out.size < _LEAST_SIZE or len(g.stores) > 1:
        return None
    loads = {at: value for at, value in enumerate(g.values) if isinstance(value, Load)}
    varying = [at for at, load in loads.items() if load.strides != (0,) or load.window != ((0, out.size),)]
    if len(varying) != 1 or cost_of(g) <= _LOOK_UP_COSTS[out.dtype.itemsize]:
        return None
    source = loads[varying[0]].source
    if source is None or loads[varying[0]] != Load(source, 0, (1,), ((0, out.size),)):
        return None
    if (x := plan.inputs[source]).dtype is not UINT8 or x.size != out.size:
        return None

    values, table = list(g.values), spec_of((_LEVELS,), out.dtype)
    for at, load in loads.items():
        values[at] = load._replace(
            source=len(plan.inputs) if at in varying else load.source, window=((0, _LEVELS),)
        )
    small = Fused((_LEVELS,), 0, 0, tuple(values), (g.stores[0]._replace(spec=table),))
    fill = tiled(plan._replace(geometry=small, inputs=(*plan.inputs, spec_of((_LEVELS,), UINT8))))
    build = Builder(len(plan.inputs))
    results = build.add(fill, *build.inputs, build.constant(np.arange(_LEVELS, dtype=UINT8)))
    look_up = launch("look_up", out, {"x": x, "table": table}, count=out.size, bytes=out.dtype.itemsize)
    return build.program(build.add(look_up, build.inputs[source], results))
