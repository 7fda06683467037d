"""Every kernel that only moves elements, as tiles for src_c/kernels/layout/copy.c, and differences."""

from __future__ import annotations

import math
from functools import partial
from typing import NamedTuple

from tensorkit.backends.cpu.boundary import constant, launch
from tensorkit.backends.cpu.caches import is_worth_streaming
from tensorkit.backends.cpu.resize import shuffles_bytes
from tensorkit.core import registry
from tensorkit.core.dtypes import COMPLEX64, FLOAT16
from tensorkit.core.plan import AnyPlan, Plan, Shape, Spec
from tensorkit.core.registry import binder
from tensorkit.core.steps import Program
from tensorkit.geometry.axes import Along
from tensorkit.geometry.layout import COPY_KERNELS, FILL, Copies, Copy, Walk, copy

_LINE = 64  # bytes
_TILE = 32768  # bytes


class _Axis(NamedTuple):
    size: int
    read: int
    write: int


class _Header(NamedTuple):
    source: int
    read: int
    write: int
    unit: int
    first_axis: int
    rank: int
    tile_rows: int
    tile_columns: int


def _tiles(copy: Copy, itemsize: int, source: int, first_axis: int) -> tuple[_Header, list[_Axis]]:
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
    longest = max(axes, key=lambda axis: axis.size, default=rows)
    # Or else each tile would be a few units.
    if max(rows.size, columns.size) < 8 and longest.size > rows.size * columns.size:
        axes[axes.index(longest)], rows = rows, longest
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
    return _Header(source, *offsets, unit, first_axis, len(axes), *tile), [rows, columns, *axes]


def _copies(name: str, plan: Plan[Copies]) -> Program | None:
    g, itemsize = plan.geometry, plan.dtype.itemsize
    inputs = plan.inputs[: len(plan.inputs) - len(registry.kernels[name].shape_only)]
    if len(inputs) >= constant("MAX_SOURCES"):
        return None
    headers, axes = [], list[_Axis]()
    for part in g.copies:
        header, own = _tiles(part, itemsize, len(inputs) if part.source == FILL else part.source, len(axes))
        headers.append(header)
        axes += own
    written = math.prod(plan.shape) * itemsize
    return launch(
        "strided_copies",
        plan,
        {f"sources[{i}]": spec for i, spec in enumerate(inputs)},
        {f"sources[{len(inputs)}]": g.constant, "copies": headers, "axes": axes},
        count=len(headers),
        stream=is_worth_streaming(written, written + min(written, sum(spec.nbytes for spec in inputs))),
        shuffles=shuffles_bytes(),
    )


for _name in COPY_KERNELS:
    binder("cpu", _name)(partial(_copies, _name))


def gathered(out: AnyPlan | Spec, x: Spec, shape: Shape, walk: Walk) -> Program:
    """A step for other kernels' programs: what a walk over `shape` reads of `x`, in elements of `out`."""
    program = _copies("Transpose", Plan(out.shape, out.dtype, Copies(copy(0, shape, walk)), inputs=(x,)))
    assert program is not None
    return program


def _part(place: int, plan: AnyPlan) -> Program | None:
    """Every second float of a complex tensor."""
    (z,) = plan.inputs
    return gathered(plan, z, (z.size,), Walk(place, (2,))) if z.dtype is COMPLEX64 else None


binder("cpu", "Real")(partial(_part, 0))
binder("cpu", "Imag")(partial(_part, 1))


@binder("cpu", "Difference")
def _difference(plan: Plan[Along]) -> Program | None:
    outer, size, inner = plan.geometry
    sizes = {"outer": outer, "run": (size - 1) * inner, "inner": inner}
    if plan.dtype is FLOAT16 and sizes["run"] < constant("MAX_LANES"):  # quicker to widen all at once
        return None
    return launch("differences", plan, {"x": plan.inputs[0]}, dtype=plan.dtype, **sizes)
