"""Binding a fused kernel. Its caller has nothing to fall back on, so it is never declined."""

from __future__ import annotations

import contextlib
import math
from typing import Any

import numpy as np

from tensorkit.backends.opencl.fused.sharing import sharing_of
from tensorkit.backends.opencl.fused.source import defines_of
from tensorkit.backends.opencl.fused.words import Numbers
from tensorkit.backends.opencl.runtime import device
from tensorkit.backends.opencl.runtime.launch import (
    GROUP,
    GroupTooLargeError,
    built,
    fitted,
    group_size,
    is_wide,
    launch,
    macros_for,
    packed_launch,
)
from tensorkit.backends.opencl.shared.lanes import specialising
from tensorkit.core import registry
from tensorkit.core.plan import Plan, ceil_div, spec_of
from tensorkit.core.steps import Program, through_table
from tensorkit.geometry.fused import Apply, Fused, Load
from tensorkit.geometry.tabulation import LEVELS, tabulated

_LINES_TOGETHER = 8  # on a CPU, where a work-group is what one core takes at a time
_TABULATED_PER_UNIT = 1 << 15  # with fewer elements, the second launch costs more than it saves
_MOST_TABULATED_CHANNELS = 4
_LOOK_UP_QUADS = 4


@registry.binder("opencl", "Fused")
def _fused(plan: Plan[Fused]) -> Program:
    if plan.geometry.row_axes and specialising():
        with contextlib.suppress(GroupTooLargeError):
            return fitted(lambda: _bind(plan, group_size()))
    return _looked_up(plan) or _bind(plan, 1)


def _looked_up(plan: Plan[Fused]) -> Program | None:
    g, out, gpu = plan.geometry, plan.geometry.stores[0].spec, device.current()
    if not specialising() or out.size < _TABULATED_PER_UNIT * gpu.compute_units:
        return None
    found = tabulated(g, plan.inputs, _MOST_TABULATED_CHANNELS)
    if not found or not any(isinstance(value, Apply) for value in g.values):
        return None
    fill, quads = _bind(found.table, 1), ceil_div(out.size, 4)
    look_up = launch(
        "fused/look_up.look_up",
        out,
        [plan.inputs[found.source], fill.output],
        items=ceil_div(quads, _LOOK_UP_QUADS),
        defines={"T": out.dtype, "QUADS": _LOOK_UP_QUADS, "BY_CHANNEL": found.channels > 1},
        quads=quads,
        channels=found.channels,
    )
    return through_table(fill, gpu.transfers.upload(LEVELS), look_up, found.source)


def _bind(plan: Plan[Fused], most_lanes: int) -> Program:
    """With one lane to a line the items share nothing, so the kernel runs in work-groups of any size."""
    g, gpu = plan.geometry, device.current()
    largest = max(spec.nbytes for spec in (*plan.inputs, *(store.spec for store in g.stores)))
    gpu.pool.check_size(largest)
    sharing = sharing_of(g, plan.inputs, most_lanes)
    wide = is_wide(largest, math.prod(g.shape), sharing.items, _reach(g))
    numbers = Numbers(wide)
    defines = defines_of(g, plan.inputs, sharing, numbers) | {"GROUP": most_lanes if sharing.lanes > 1 else 1}
    kernel = built("fused/fused.fused", macros_for(defines, wide))

    wanted = _LINES_TOGETHER if g.row_axes and not specialising() else GROUP
    group = most_lanes if sharing.lanes > 1 else min(group_size(wanted), kernel.max_group)
    tables = [gpu.transfers.upload(np.frombuffer(numbers.table, np.uint32))] if numbers.table else []
    values: list[Any] = [*(table.memory for table in tables), numbers.passed]
    arity = len(plan.inputs) + len(g.stores) - 1
    return packed_launch(
        kernel, spec_of(plan.shape, plan.dtype), arity, tables, values, (sharing.items,), group
    )


def _reach(g: Fused) -> int:
    """A bound on the positions that the loads work out, which outside a window may be far off."""
    return max(
        abs(value.offset)
        + sum(abs(step) * (size - 1) for step, size in zip(value.strides, g.shape, strict=True))
        if isinstance(value, Load)
        else 0
        for value in g.values
    )
