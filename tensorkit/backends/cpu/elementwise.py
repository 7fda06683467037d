"""The elementwise table and casts. src_c/kernels/elementwise/map.h explains the tiles."""

from __future__ import annotations

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from tensorkit.backends.cpu.boundary import IMAGE_DTYPES, constant, dtype_code, launch
from tensorkit.core.dtypes import BOOL, FLOAT16, FLOAT32, INT32, UINT8, DType
from tensorkit.core.plan import Plan, Spec, ceil_div, spec_of
from tensorkit.core.registry import binder
from tensorkit.core.steps import Program, chain
from tensorkit.geometry.elementwise import Map
from tensorkit.geometry.layout import strides_of
from tensorkit.geometry.op_table import ROWS

_DTYPES = (*IMAGE_DTYPES, INT32, BOOL)
_WITHIN_FLOAT16 = (FLOAT16, UINT8, BOOL)  # as exact in it as in the float32 that it is computed in
_THREAD_BYTES = 1 << 17  # of a cheap function, the least that is worth a thread
_LONG_ROW = 256  # from here on a last axis fills tiles of its own

_FLOAT_ONLY = {"IsNan", "IsInf", "IsFinite", "Floor", "Ceil", "Round"}
_SIGNED_ONLY = {"Abs", "Sign", "Relu", "Relu6"}
_NO_KERNEL = {"Complex", "Real", "Imag", "Conj"}


class _Operand(NamedTuple):
    type: int
    form: int
    span: int


def _tiled(kernel: str, plan: Plan[Map], dtype: DType, cost: int = 1, narrows: bool = False) -> Program:
    g, granule = plan.geometry, constant("GRANULE")
    types = [*(spec.dtype for spec in plan.inputs), *(dtype for _ in g.constants)]
    strides = [*g.strides, *((0,) * len(g.shape) for _ in g.constants)]
    direct = not narrows and all(t is dtype and s[-1] for t, s in zip(types, strides, strict=True))
    capacity = constant("TILE_BYTES") // dtype.itemsize * (16 if direct and g.shape[-1] >= _LONG_ROW else 1)
    axis, inner = len(g.shape) - 1, 1
    while axis and inner * g.shape[axis] < _LONG_ROW:
        axis, inner = axis - 1, inner * g.shape[axis]
    rows, aligned = capacity // inner, granule // math.gcd(inner, granule)
    rows = min(rows // aligned * aligned or rows, g.shape[axis])
    tile = (rows, *g.shape[axis + 1 :])

    forms, patterns = [], None
    for k, (own, steps) in enumerate(zip(types, strides, strict=True)):
        within = steps[axis:]
        form = "CONTIGUOUS" if within == strides_of(tile) else "PATTERN" if any(within) else "ONE_VALUE"
        if form == "PATTERN":
            patterns = np.zeros((len(types), rows * inner), INT32) if patterns is None else patterns
            patterns[k] = np.dot(within, np.indices(tile).reshape(len(tile), -1)) * dtype.itemsize
        span = math.prod(n for n, step in zip(tile[1:], within[1:], strict=True) if step)
        forms.append(_Operand(dtype_code(own), constant(form), span))
    return launch(
        kernel,
        plan,
        {f"inputs[{k}]": spec for k, spec in enumerate(plan.inputs)},
        {
            **{
                f"inputs[{k}]": value.astype(g.dtype).astype(dtype)
                for k, value in enumerate(g.constants, len(plan.inputs))
            },
            "forms": forms,
            "shape": np.array(g.shape[: axis + 1], np.int64),
            "strides": np.array([steps[: axis + 1] for steps in strides], np.int64),
            "patterns": patterns,
        },
        operands=len(types),
        type=dtype,
        out_bytes=plan.dtype.itemsize,
        rank=axis + 1,
        rows=rows,
        inner=inner,
        tiles=math.prod(g.shape[:axis]) * ceil_div(g.shape[axis], rows),
        grain=ceil_div(_THREAD_BYTES, rows * inner * max(dtype.itemsize, plan.dtype.itemsize) * cost),
        stream=math.prod(plan.shape) * plan.dtype.itemsize >= constant("STREAM_BYTES")
        and tile[0] * inner % granule == 0,
        narrows=narrows,
    )


def _map(name: str, plan: Plan[Map]) -> Program | None:
    dtype = {BOOL: UINT8, FLOAT16: FLOAT32}.get(plan.geometry.dtype, plan.geometry.dtype)
    allowed: tuple[DType, ...] = _DTYPES if dtype is not FLOAT32 else (*_DTYPES, FLOAT16)
    if plan.geometry.dtype is FLOAT16:
        allowed = _WITHIN_FLOAT16
    if dtype not in _DTYPES or any(spec.dtype not in allowed for spec in plan.inputs):
        return None
    if dtype is not FLOAT32 and (name in _FLOAT_ONLY or (name in _SIGNED_ONLY and dtype.kind != "i")):
        return None
    row = ROWS[name]
    if row.rule == "logic":  # these take any byte as a bool, so nothing needs converting
        return _tiled(f"{name}_uint8", plan, BOOL)
    return _tiled(f"{name}_{dtype}", plan, dtype, row.cost, plan.dtype is FLOAT16)


for _name in ROWS.keys() - _NO_KERNEL:
    binder("cpu", _name)(partial(_map, _name))


@binder("cpu", "Cast")
def _cast(plan: Plan[Map]) -> Program | None:
    source = plan.geometry.dtype
    if source is plan.dtype or not {source, plan.dtype} <= {*_DTYPES, FLOAT16}:
        return None
    if FLOAT16 in (source, plan.dtype) and FLOAT32 not in (source, plan.dtype):
        return chain([cast(plan.inputs[0], FLOAT32), cast(spec_of(plan.shape, FLOAT32), plan.dtype)])
    return cast(plan.inputs[0], plan.dtype)


def cast(x: Spec, dtype: DType) -> Program:
    flat = Map((x.size,), ((1,),), x.dtype, ())
    return _tiled(f"to_{dtype}", Plan(x.shape, dtype, flat, inputs=(x,)), x.dtype)
