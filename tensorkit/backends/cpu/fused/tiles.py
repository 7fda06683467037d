"""Cutting a fused kernel's domain into tiles, and how each load reads one."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from tensorkit.backends.cpu.boundary import constant, dtype_code, launch
from tensorkit.backends.cpu.caches import is_worth_streaming
from tensorkit.backends.cpu.fused.assembler import Assembler
from tensorkit.core.dtypes import FLOAT32, INT64, Array
from tensorkit.core.plan import Plan, Shape, Spec, ceil_div, spec_of
from tensorkit.core.steps import Program
from tensorkit.geometry.fused import Apply, Fused, Load, whole_window
from tensorkit.geometry.layout import strides_of
from tensorkit.geometry.op_table import DIVISIONS, ROWS

_TILE = 2048  # floats, so that a few staged loads stay in the first cache
_LONG_ROW = 512  # from here on a last axis fills tiles of its own
_LONG_RUN = 12  # a shorter one is read element by element
_BLOCK = 128  # the most that a step takes at a time
_MOST_IDLE = 0.15  # of a row, in its last block, if rows are to be taken one at a time
_THREAD_WORK = 1 << 17  # additions
_PREFETCHED_SIZE = 1 << 18  # elements. Fewer are likely to be in a cache
_NO_RUN = np.iinfo(INT64).min
_ONES = spec_of((1,), FLOAT32)


class _Load(NamedTuple):
    input: int
    type: int
    size: int
    form: int
    offset: int
    inner: int
    run: int = 1
    step: int = 0
    begin: int = 0
    end: int = 1
    runs: int = 0


class _Axis(NamedTuple):
    stride: int
    begin: int
    end: int


def cost_of(g: Fused) -> int:
    """For each element, in additions."""
    ops = [value.op for value in g.values if isinstance(value, Apply)]
    return len(g.stores) + sum(
        8 if op in DIVISIONS or (op in ROWS and ROWS[op].cost > 1) else 1 for op in ops
    )


def tiled(plan: Plan[Fused]) -> Program:
    g, others = plan.geometry, [store.spec for store in plan.geometry.stores[1:]]
    axis, tile = _tile(g)
    has_rows = bool(g.row_axes) and not g.parts
    rowwise = g.rowwise() if has_rows else [False] * len(g.values)
    loads, axes, runs, single = list[_Load](), list[_Axis](), [np.zeros(1, INT64)], set[int]()
    whole = set[int]()
    for at, load in enumerate(g.values):
        if isinstance(load, Load):
            spec = _ONES if load.source is None else plan.inputs[load.source]
            entry, table = _reading(load, spec, axis, tile[: -g.row_axes] if rowwise[at] else tile, g.shape)
            source = -1 if load.source is None else len(others) + load.source
            loads.append(entry._replace(input=source, runs=sum(map(len, runs))))
            axes += [_Axis(load.strides[k], *load.window[k]) for k in range(axis + 1)]
            runs += [] if table is None else [table]
            single |= {at} if entry.form == constant("ONE_VALUE") else set()
            whole |= set() if spec.dtype is FLOAT32 else {at}
    by_row = has_rows and -g.row_length % _BLOCK <= g.row_length * _MOST_IDLE
    code = Assembler(g, rowwise, single, whole, by_row)

    size, rows = math.prod(g.shape), math.prod(g.shape[: len(g.shape) - g.row_axes])
    tiles = math.prod(g.shape[:axis]) * ceil_div(g.shape[axis], tile[0])
    items = rows * g.parts or tiles
    written = [store.spec.nbytes for store in g.stores]
    return launch(
        "fused",
        g.stores[0].spec,
        {f"buffers[{len(others) + k}]": spec for k, spec in enumerate(plan.inputs)}
        | {f"buffers[{k}]": spec for k, spec in enumerate(others)},
        {
            "types": np.array([dtype_code(store.spec.dtype) for store in g.stores], INT64),
            "shape": np.array(g.shape[: axis + 1], INT64),
            "load_table": loads,
            "axes": axes,
            "runs": np.concatenate(runs),
            "constant_table": np.array(code.constants, FLOAT32),
            "pass_table": code.passes,
            "steps": code.steps(),
        },
        rank=axis + 1,
        rows=tile[0],
        inner=math.prod(tile[1:]),
        length=g.row_length if has_rows else 1,
        parts=g.parts,
        row_tiles=tiles // rows if g.parts else 0,
        items=items,
        grain=ceil_div(_THREAD_WORK * items, size * (len(loads) + cost_of(g))),
        stream=is_worth_streaming(max(written), sum(written) + sum(spec.nbytes for spec in plan.inputs)),
        prefetch=size >= _PREFETCHED_SIZE,
        outputs=len(g.stores),
        loads=len(loads),
        constants=len(code.constants),
        tiles=code.tiles,
        blocks=code.blocks,
        passes=len(code.passes),
        by_row=by_row,
    )


def _tile(g: Fused) -> tuple[int, Shape]:
    """The axis along which tiles are cut, and a tile's shape from that axis on."""
    axis = len(g.shape) - 1 - (0 if g.parts else g.row_axes)
    inner = math.prod(g.shape[axis + 1 :])
    while axis and inner * g.shape[axis] < _LONG_ROW:
        axis, inner = axis - 1, inner * g.shape[axis]
    rows, whole_blocks = max(_TILE // inner, 1), _BLOCK // math.gcd(inner, _BLOCK)
    return axis, (min(rows // whole_blocks * whole_blocks or rows, g.shape[axis]), *g.shape[axis + 1 :])


def _reading(load: Load, spec: Spec, axis: int, tile: Shape, shape: Shape) -> tuple[_Load, Array | None]:
    """How a load reads a tile, and the table of its runs if it needs one."""
    within = slice(axis, axis + len(tile))
    strides, window, whole = load.strides[within], load.window[within], whole_window(shape)[within]
    entry = _Load(0, dtype_code(spec.dtype), spec.size, 0, load.offset, math.prod(tile[1:]))
    if window[1:] == whole[1:] and not any(strides):
        return entry._replace(form=constant("ONE_VALUE" if window == whole else "SAME_VALUE")), None
    if window[1:] == whole[1:] and strides == strides_of(tile):
        return entry._replace(form=constant("CONTIGUOUS")), None
    entry = entry._replace(form=constant("PATTERN"))
    if len(tile) > 1 and tile[-1] >= _LONG_RUN:
        entry = entry._replace(run=tile[-1], step=strides[-1], begin=window[-1][0], end=window[-1][1])
        tile = tile[:-1]
    places = np.indices(tile, INT64).reshape(len(tile), -1)
    table: Array = np.dot(np.array(strides[: len(tile)], INT64), places)
    for place, (begin, end) in zip(places[1:], window[1:], strict=False):
        table[(place < begin) | (place >= end)] = _NO_RUN
    return entry, table
