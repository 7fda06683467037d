"""The elementwise table and casts. src_c/kernels/elementwise/map.c explains the tiles."""

from __future__ import annotations

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from tensorkit.backends.cpu.boundary import constant, dtype_code, launch
from tensorkit.backends.cpu.caches import outgrows_caches
from tensorkit.core.dtypes import BOOL, COMPLEX64, FLOAT16, FLOAT32, FLOAT64, INT32, UINT8, DType, working
from tensorkit.core.plan import Plan, Shape, Spec, ceil_div, spec_of
from tensorkit.core.registry import binder, binders
from tensorkit.core.steps import Program, chain
from tensorkit.geometry.axes import Reduction
from tensorkit.geometry.elementwise import Map, NamedMap
from tensorkit.geometry.layout import broadcast_strides, merge_axes, strides_of
from tensorkit.geometry.op_table import ROWS

_THREAD_BYTES = 1 << 17  # of a cheap function, the least that is worth a thread
_LONG_ROW = 256  # from here on a last axis fills tiles of its own

_FLOAT_ONLY = {"IsNan", "IsInf", "IsFinite", "Floor", "Ceil", "Round"}
_NO_KERNEL = {"Complex", "Real", "Imag", "Conj"}
_STORED_AS = {COMPLEX64: FLOAT64}  # to C, a pair of floats is any 8 bytes
_KERNELS = {FLOAT32: "map_floats", FLOAT64: "map_doubles"}


class _Operand(NamedTuple):
    type: int
    form: int
    span: int


def _tiled(
    kernel: str, op: int, plan: Plan[Map], dtype: DType, result: DType, cost: int = 1, sums: bool = False
) -> Program:
    """The row `op` takes operands of `dtype` and gives `result`. With `sums`, each tile gives its sum."""
    g, granule = plan.geometry, constant("GRANULE")
    types = [*(spec.dtype for spec in plan.inputs), *(dtype for _ in g.constants)]
    strides = [*g.strides, *((0,) * len(g.shape) for _ in g.constants)]
    taken = [dtype, dtype, working(dtype)][: len(types)]  # a row on float16 has a third operand of float32
    direct = result is plan.dtype and not sums and types == taken and all(steps[-1] for steps in strides)
    staged = result if sums else taken[-1]  # the widest in a buffer
    capacity = constant("TILE_BYTES") // staged.itemsize * (16 if direct and g.shape[-1] >= _LONG_ROW else 1)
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
            patterns[k] = np.dot(within, np.indices(tile).reshape(len(tile), -1)) * taken[k].itemsize
        span = math.prod(n for n, step in zip(tile[1:], within[1:], strict=True) if step)
        forms.append(_Operand(dtype_code(own), constant(form), span))
    tiles = math.prod(g.shape[:axis]) * ceil_div(g.shape[axis], rows)
    return launch(
        kernel,
        spec_of((tiles,), result) if sums else plan,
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
        op=op,
        operands=len(types),
        type=dtype,
        third_type=working(dtype),
        result_type=_STORED_AS.get(result, result),
        out_type=_STORED_AS.get(plan.dtype, plan.dtype),
        rank=axis + 1,
        rows=rows,
        inner=inner,
        tiles=tiles,
        grain=ceil_div(_THREAD_BYTES, rows * inner * max(dtype.itemsize, plan.dtype.itemsize) * cost),
        stream=outgrows_caches(plan, *plan.inputs) and tile[0] * inner % granule == 0,
        sums=sums,
    )


def _map(name: str, plan: Plan[Map]) -> Program | None:
    row, dtype = ROWS[name], plan.geometry.dtype
    if dtype is COMPLEX64 or (dtype.kind != "f" and name in _FLOAT_ONLY):
        return None
    if dtype is BOOL and row.rule != "logic":  # which takes any byte as a bool, so nothing needs converting
        dtype = UINT8
    elif plan.dtype is FLOAT16 and name in ("Neg", "Abs"):
        dtype = FLOAT16
    op = constant("OP_Prelu" if name == "LeakyRelu" else f"OP_{name}")
    # The HALVES of floats.c.
    is_cheap = constant("OP_Neg") <= op < constant("OP_Select") or name in ("Elu", "Selu")
    all_halves = all(spec.dtype is FLOAT16 for spec in plan.inputs) and not plan.geometry.constants
    if is_cheap and all_halves and dtype is FLOAT32:
        return _tiled("map_halves", op, plan, FLOAT16, FLOAT16, 2 * row.cost)
    result = BOOL if plan.dtype is BOOL else dtype
    return _tiled(_KERNELS.get(dtype, "map_integers"), op, plan, dtype, result, row.cost)


for _name in ROWS.keys() - _NO_KERNEL:
    binder("cpu", _name)(partial(_map, _name))


@binder("cpu", "Formula")
def _formula(plan: Plan[NamedMap]) -> Program | None:
    name, g, reduction = plan.geometry
    of_map = Plan(plan.shape, g.dtype if reduction else plan.dtype, g, inputs=plan.inputs)
    # The rows on float16 give float32 for two inputs, and float16 for three.
    of_halves = FLOAT16 if len(plan.inputs) == 3 else FLOAT32
    if (
        plan.inputs[0].dtype is plan.inputs[1].dtype is FLOAT16
        and of_map.dtype is of_halves
        and not g.constants
    ):
        program = _tiled(f"{name}_of_halves", 0, of_map, FLOAT16, of_halves, 2, bool(reduction))
    else:
        kernel = f"{name}_of_floats" if g.dtype is FLOAT32 else f"{name}_of_doubles"
        program = _tiled(kernel, 0, of_map, g.dtype, g.dtype, sums=bool(reduction))
    if not reduction:
        return program
    of_tiles = Reduction.of(program.output.shape, (0,))._replace(size=math.prod(g.shape))
    finish = binders[reduction, "cpu"](Plan((), g.dtype, of_tiles, inputs=(program.output,)))
    return finish and chain([program, finish])


@binder("cpu", "Complex")
def _complex(plan: Plan[Map]) -> Program:
    return _tiled("map_complex", 0, plan, FLOAT32, COMPLEX64)


@binder("cpu", "Cast")
def _cast(plan: Plan[Map]) -> Program | None:
    return None if COMPLEX64 in (plan.geometry.dtype, plan.dtype) else cast(plan.inputs[0], plan.dtype)


def cast(x: Spec, dtype: DType) -> Program:
    flat = Map((x.size,), ((1,),), x.dtype, ())
    return _tiled("cast", 0, Plan(x.shape, dtype, flat, inputs=(x,)), x.dtype, dtype)


def mapped(name: str, shape: Shape, x: Spec, *others: Spec) -> Program:
    """A row on floats whose result is like `x`. The others broadcast against `x` as seen under `shape`."""
    steps = (broadcast_strides(each, len(shape)) for each in (shape, *(other.shape for other in others)))
    plan = Plan(x.shape, x.dtype, Map(*merge_axes(tuple(shape), *steps), x.dtype, ()), inputs=(x, *others))
    return _tiled(_KERNELS[x.dtype], constant(f"OP_{name}"), plan, x.dtype, x.dtype, ROWS[name].cost)
