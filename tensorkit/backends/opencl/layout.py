"""Every kernel that only moves elements: one launch for each of the plan's copies."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tensorkit.backends.opencl.runtime import device
from tensorkit.backends.opencl.runtime.launch import Launch, group_size, launch
from tensorkit.backends.opencl.runtime.memory import Buffer
from tensorkit.backends.opencl.shared.elements import axes_table, widest_unit
from tensorkit.core.plan import Plan, Spec, spec_of
from tensorkit.core.registry import binder
from tensorkit.core.steps import Run
from tensorkit.geometry.layout import COPY_KERNELS, FILL, Copies, Copy, Walk

_UNITS_PER_ITEM, _TILE = 4, 32


def _widened(copy: Copy, itemsize: int) -> tuple[Copy, int]:
    """The same copy in units that are as wide as its runs and their alignment allow."""
    source, shape, read, write = copy
    if write.strides[-1] != 1 or (read.strides[-1] != 1 and source != FILL):
        return copy, itemsize
    counts = (shape[-1], read.offset, write.offset, *read.strides[:-1], *write.strides[:-1])
    factor = widest_unit(*(count * itemsize for count in counts)) // itemsize
    read, write = (
        Walk(walk.offset // factor, (*(step // factor for step in walk.strides[:-1]), walk.strides[-1]))
        for walk in (read, write)
    )
    return Copy(source, (*shape[:-1], shape[-1] // factor), read, write), factor * itemsize


def _bind(plan: Plan[Copies], x: Spec, copy: Copy) -> Launch:
    (_, shape, read, write), unit = _widened(copy, plan.dtype.itemsize)
    group, count = group_size(), math.prod(shape)
    common: dict[str, Any] = {
        "bytes": unit,
        "read": read.offset,
        "write": write.offset,
        "defines": {"GROUP": group},
    }
    axis = read.strides.index(1) if 1 in read.strides[:-1] and write.strides[-1] == 1 else None
    if axis is None or unit > 4 or min(shape[axis], shape[-1]) < _TILE // 2:
        table, items = (
            axes_table(shape, read.strides, write.strides),
            -(-count // (_UNITS_PER_ITEM * group)) * group,
        )
        return launch(
            "layout/copy.copy",
            plan,
            [x],
            [table],
            items=items,
            group=group,
            count=count,
            rank=len(shape),
            **common,
        )
    rows, columns = shape[axis], shape[-1]
    down, across = -(-rows // _TILE), -(-columns // _TILE)
    others = [(*values[:axis], *values[axis + 1 : -1]) for values in (shape, read.strides, write.strides)]
    return launch(
        "layout/copy.turn",
        plan,
        [x],
        [axes_table(*others)],
        items=math.prod(others[0]) * down * across * group,
        group=group,
        rank=len(others[0]),
        rows=rows,
        columns=columns,
        column_read=read.strides[-1],
        row_write=write.strides[axis],
        down=down,
        across=across,
        **common,
    )


@binder("opencl", *COPY_KERNELS)
def _copies(plan: Plan[Copies]) -> Run:
    g, constant = plan.geometry, None
    specs = [*plan.inputs, spec_of((16 // plan.dtype.itemsize,), plan.dtype)]  # the last is FILL's
    if g.constant is not None:
        constant = device.current().transfers.upload(np.full(specs[FILL].shape, g.constant))
    (first, source), *rest = [(_bind(plan, specs[copy.source], copy), copy.source) for copy in g.copies]

    def run(*inputs: Any) -> Buffer:
        sources: tuple[Any, ...] = (*inputs, constant)
        out = first(sources[source])
        for step, other in rest:
            step.into(out, sources[other])
        return out

    return run
