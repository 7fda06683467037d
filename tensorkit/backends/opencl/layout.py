"""Every kernel that only moves elements: one launch for each of the plan's copies."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import numpy as np

from tensorkit.backends.opencl.runtime import device
from tensorkit.backends.opencl.runtime.launch import binder, group_size, launch
from tensorkit.backends.opencl.shared.elements import TYPE_DEFINES, WIDEST_UNIT, axes_table, widest_unit
from tensorkit.core.plan import AnyPlan, Plan, Shape, Spec, ceil_div, spec_of
from tensorkit.core.registry import kernels
from tensorkit.core.steps import Builder, Program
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


def _bind(plan: AnyPlan, x: Spec, copy: Copy) -> Program:
    (_, shape, read, write), unit = _widened(copy, plan.dtype.itemsize)
    group, count = group_size(), math.prod(shape)
    common: dict[str, Any] = {
        "bytes": unit,
        "read": read.offset,
        "write": write.offset,
        "defines": {**TYPE_DEFINES, "GROUP": group, "UNITS_PER_ITEM": _UNITS_PER_ITEM, "TILE": _TILE},
    }
    axis = read.strides.index(1) if 1 in read.strides[:-1] and write.strides[-1] == 1 else None
    if axis is None or unit > 4 or min(shape[axis], shape[-1]) < _TILE // 2:
        table, items = (
            axes_table(shape, read.strides, write.strides),
            ceil_div(count, _UNITS_PER_ITEM * group) * group,
        )
        return launch(
            "layout/copy.copy",
            plan,
            [x],
            axes=table,
            items=items,
            group=group,
            count=count,
            rank=len(shape),
            **common,
        )
    rows, columns = shape[axis], shape[-1]
    down, across = ceil_div(rows, _TILE), ceil_div(columns, _TILE)
    others = [(*values[:axis], *values[axis + 1 : -1]) for values in (shape, read.strides, write.strides)]
    return launch(
        "layout/copy.transpose",
        plan,
        [x],
        axes=axes_table(*others),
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


def transposed(x: Spec, shape: Shape | None = None) -> Program:
    """Transpose a matrix. The result has `shape`, if that is given."""
    rows, columns = x.shape
    copy = Copy(0, (columns, rows), Walk(0, (1, columns)), Walk(0, (rows, 1)))
    return _bind(Plan(shape or (columns, rows), x.dtype, None), x, copy)


def _copies(name: str, plan: Plan[Copies]) -> Program:
    g, build = plan.geometry, Builder(len(plan.inputs) - len(kernels[name].shape_only))
    sources = {i: (slot, plan.inputs[i]) for i, slot in enumerate(build.inputs)}
    if g.constant is not None:
        unit = spec_of((WIDEST_UNIT // plan.dtype.itemsize,), plan.dtype)
        sources[FILL] = (
            build.constant(device.current().transfers.upload(np.full(unit.shape, g.constant))),
            unit,
        )
    out = None
    for copy in g.copies:
        slot, spec = sources[copy.source]
        out = build.add(_bind(plan, spec, copy), slot, into=out)
    assert out is not None
    return build.program(out)


for _name in COPY_KERNELS:
    binder(_name)(partial(_copies, _name))
