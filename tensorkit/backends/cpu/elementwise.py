"""The elementwise table and casts. src_c/kernels/map.h explains the tiles."""

from __future__ import annotations

import math
from functools import partial

import numpy as np

from tensorkit.backends.cpu.backend import DTYPE_CODES, launch
from tensorkit.core.dtypes import BOOL, FLOAT32, INT32, UINT8, DType
from tensorkit.core.plan import Plan
from tensorkit.core.registry import binder
from tensorkit.core.steps import Run
from tensorkit.geometry.elementwise import Map
from tensorkit.geometry.layout import strides_of
from tensorkit.geometry.op_table import ROWS

TYPE_CODES = {**DTYPE_CODES, BOOL: 4}
STREAM_FROM = 8 << 20  # bytes of output; from here on, writing past the caches wins even if it is read next
_TILE_BYTES, _GRANULE = 4096, 32
_CONTIGUOUS, _ONE_VALUE, _PATTERN = range(3)
_THREAD_BYTES = 1 << 17  # of a cheap function, the least that is worth a thread
_LONG_ROW = 256  # from here on a last axis fills tiles of its own

_FLOAT_ONLY = {"IsNan", "IsInf", "IsFinite", "Floor", "Ceil", "Round", "Step"}
_SIGNED_ONLY = {"Abs", "Sign", "Relu", "Relu6"}
_NO_KERNEL = {"Complex", "Real", "Imag", "Conj"}
_COSTLY = ("(a)", "(-a)", "(a, b)")  # an expression that calls a function is worth a thread sooner


def _tiled(kernel: str, plan: Plan[Map], dtype: DType, weight: int = 1) -> Run:
    g = plan.geometry
    types = [*(spec.dtype for spec in plan.inputs), *(dtype for _ in g.constants)]
    strides = [*g.strides, *((0,) * len(g.shape) for _ in g.constants)]
    direct = all(t is dtype and s[-1] for t, s in zip(types, strides, strict=True))
    capacity = _TILE_BYTES // dtype.itemsize * (16 if direct and g.shape[-1] >= _LONG_ROW else 1)
    axis, inner = len(g.shape) - 1, 1
    while axis and inner * g.shape[axis] < _LONG_ROW:
        axis, inner = axis - 1, inner * g.shape[axis]
    rows, aligned = capacity // inner, _GRANULE // math.gcd(inner, _GRANULE)
    rows = min(rows // aligned * aligned or rows, g.shape[axis])
    tile = (rows, *g.shape[axis + 1 :])

    operands: list[int] = []
    patterns = np.zeros((len(types), rows * inner) if inner > 1 else 1, np.int32)
    for k, (own, steps) in enumerate(zip(types, strides, strict=True)):
        within = steps[axis:]
        form = _CONTIGUOUS if within == strides_of(tile) else _PATTERN if any(within) else _ONE_VALUE
        if form == _PATTERN:
            patterns[k] = np.dot(within, np.indices(tile).reshape(len(tile), -1)) * dtype.itemsize
        span = math.prod(n for n, step in zip(tile[1:], within[1:], strict=True) if step)
        operands += (TYPE_CODES[own], form, span)
    layout = [*operands, *g.shape[: axis + 1], *(step for steps in strides for step in steps[: axis + 1])]
    return launch(
        kernel,
        plan,
        plan.inputs,
        [*(value.astype(dtype) for value in g.constants), np.array(layout, np.int64), patterns],
        operands=len(types),
        type=TYPE_CODES[dtype],
        out_bytes=plan.dtype.itemsize,
        rank=axis + 1,
        rows=rows,
        inner=inner,
        tiles=math.prod(g.shape[:axis]) * -(-g.shape[axis] // rows),
        grain=-(-_THREAD_BYTES // (rows * inner * max(dtype.itemsize, plan.dtype.itemsize) * weight)),
        stream=math.prod(plan.shape) * plan.dtype.itemsize >= STREAM_FROM and tile[0] * inner % _GRANULE == 0,
    )


def _map(name: str, plan: Plan[Map]) -> Run | None:
    dtype = UINT8 if plan.geometry.dtype is BOOL else plan.geometry.dtype
    if dtype not in TYPE_CODES or any(spec.dtype not in TYPE_CODES for spec in plan.inputs):
        return None
    if dtype is not FLOAT32 and (name in _FLOAT_ONLY or (name in _SIGNED_ONLY and dtype is not INT32)):
        return None
    row = ROWS[name]
    if row.rule == "logic":  # these take any byte as a bool, so nothing needs converting
        return _tiled(f"{name}_uint8", plan, BOOL)
    return _tiled(
        f"{name}_{dtype}", plan, dtype, 4 if any(call in (row.floats or "") for call in _COSTLY) else 1
    )


for _name in ROWS.keys() - _NO_KERNEL:
    binder("cpu", _name)(partial(_map, _name))


@binder("cpu", "Cast")
def _cast(plan: Plan[Map]) -> Run | None:
    source = plan.geometry.dtype
    if source is plan.dtype or source not in TYPE_CODES or plan.dtype not in TYPE_CODES:
        return None
    return _tiled(f"to_{plan.dtype}", plan, source)
