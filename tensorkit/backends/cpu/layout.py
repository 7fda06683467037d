"""Every kernel that only moves elements, as tiles for src_c/kernels/copy.c."""

from __future__ import annotations

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from tensorkit.backends.cpu.backend import launch
from tensorkit.backends.cpu.elementwise import STREAM_FROM
from tensorkit.core import registry
from tensorkit.core.plan import Plan
from tensorkit.core.registry import binder
from tensorkit.core.steps import Run
from tensorkit.geometry.layout import COPY_KERNELS, FILL, Copies, Copy

_MAX_INPUTS = 20  # a launch holds only so many buffers
_LINE = 64  # bytes
_TILE = 32768  # bytes


class _Axis(NamedTuple):
    size: int
    read: int
    write: int


def _tiles(copy: Copy, itemsize: int) -> list[int]:
    """A `copy_header` after its source, and then the outer axes."""
    axes = [
        _Axis(size, read * itemsize, write * itemsize)
        for size, read, write in zip(copy.shape, copy.read.strides, copy.write.strides, strict=True)
    ]
    unit, last = itemsize, axes[-1]
    if last.read == last.write == unit and last.size * unit <= _LINE:
        unit *= axes.pop().size
    axes = [_Axis(1, 0, 0)] * (2 - len(axes)) + axes
    columns = axes.pop()
    # Where the columns jump through the input, the rows should use the rest of each cache line.
    nearest = min(reversed(axes), key=lambda axis: abs(axis.read) or math.inf)
    crosses = 0 < abs(nearest.read) < abs(columns.read)
    rows = nearest if crosses else axes[-1]
    axes.remove(rows)
    if columns.size < 8 and rows.size > columns.size:  # the inner loop should be the long one
        rows, columns, crosses = columns, rows, True
    if crosses:
        tile_rows = min(rows.size, max(4 * _LINE // unit, 4))
        tile_columns = max(_TILE // 2 // (tile_rows * unit) // 16 * 16, 16)
    else:
        tile_columns = _TILE // unit
        tile_rows = max(tile_columns // columns.size, 1)
    tile = (min(tile_rows, rows.size), min(tile_columns, columns.size))
    offsets = (copy.read.offset * itemsize, copy.write.offset * itemsize)
    return [*offsets, unit, len(axes), *tile, *(n for axis in (rows, columns, *axes) for n in axis)]


def _copies(name: str, plan: Plan[Copies]) -> Run | None:
    g, itemsize = plan.geometry, plan.dtype.itemsize
    inputs = plan.inputs[: len(plan.inputs) - len(registry.kernels[name].shape_only)]
    if len(inputs) > _MAX_INPUTS:
        return None
    table = [
        n for c in g.copies for n in (len(inputs) if c.source == FILL else c.source, *_tiles(c, itemsize))
    ]
    return launch(
        "strided_copies",
        plan,
        inputs,
        [np.zeros(1) if g.constant is None else g.constant, np.array(table, np.int64)],
        copies=len(g.copies),
        sources=len(inputs) + 1,
        stream=math.prod(plan.shape) * itemsize >= STREAM_FROM,
    )


for _name in COPY_KERNELS:
    binder("cpu", _name)(partial(_copies, _name))
