"""The bands of matrices, the bases of thin ones, and the dot products of rows."""

from __future__ import annotations

import math

from tensorkit.backends.cpu.boundary import launch
from tensorkit.backends.cpu.doubts import unless
from tensorkit.core.dtypes import FLOAT32, FLOAT64
from tensorkit.core.plan import Plan
from tensorkit.core.registry import binder
from tensorkit.core.steps import Program

_WIDEST_BASIS = 32  # LAPACK's blocks win beyond it


@binder("cpu", "BandPart")
def _band_part(plan: Plan[tuple[int, int]]) -> Program:
    *batch, rows, columns = plan.shape
    first, last = plan.geometry
    sizes = {"matrices": math.prod(batch), "rows": rows, "columns": columns, "bytes": plan.dtype.itemsize}
    return launch("band_part", plan, {"x": plan.inputs[0]}, first=first, end=last + 1, **sizes)


@binder("cpu", "QRBasis")
def _basis(plan: Plan[None]) -> Program | None:
    (x,) = plan.inputs
    *batch, rows, columns = x.shape
    if x.dtype not in (FLOAT32, FLOAT64) or plan.shape[-1] > _WIDEST_BASIS:
        return None
    sizes = {"matrices": math.prod(batch), "rows": rows, "columns": columns, "kept": plan.shape[-1]}
    program = launch("qr_basis", plan, {"x": x}, dtype=x.dtype, **sizes)
    return unless(lambda q, _: math.isnan(q[..., 0, 0].sum()), "QRBasis", plan, program)


@binder("cpu", "RowDots")
def _row_dots(plan: Plan[None]) -> Program:
    a, b = plan.inputs
    sizes = {"rows": math.prod(plan.shape), "b_rows": math.prod(b.shape[:-1]), "size": a.shape[-1]}
    return launch("row_dots", plan, {"a": a, "b": b}, dtype=a.dtype, out_dtype=plan.dtype, **sizes)
