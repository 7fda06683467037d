"""Matrix products."""

from __future__ import annotations

from typing import Any

from tensorkit.backends.numpy.backend import kernel
from tensorkit.backends.numpy.reduce import wide
from tensorkit.core.dtypes import FLOAT16, FLOAT32, FLOAT64, INT64, Array
from tensorkit.core.plan import Plan
from tensorkit.geometry.matmul import Product

_LONG_SUM = 4096
_LEAST_REUSE = 16  # BLAS has no integers, and with less than this converting them costs more than it saves
_EXACT_IN_FLOAT64 = 2**53


@kernel("BatchMatMul")
def _matmul(plan: Plan[Product], a: Array, b: Array) -> Any:
    g = plan.geometry
    if plan.dtype is FLOAT16:  # BLAS has no half precision, and NumPy's own loop is far slower
        a, b = a.astype(FLOAT32), b.astype(FLOAT32)
    if g.depth > _LONG_SUM and 1 in (g.rows, g.columns):  # BLAS adds these terms one by one, and drifts
        a, b = a.astype(wide(plan.dtype), copy=False), b.astype(wide(plan.dtype), copy=False)
    a, b = a.swapaxes(-1, -2) if g.transpose_a else a, b.swapaxes(-1, -2) if g.transpose_b else b
    is_worth_blas = plan.dtype.kind == "i" and min(g.rows, g.depth, g.columns) >= _LEAST_REUSE
    if is_worth_blas and _largest(a) * _largest(b) * g.depth <= _EXACT_IN_FLOAT64:
        return (a.astype(FLOAT64) @ b.astype(FLOAT64)).astype(INT64).astype(plan.dtype, copy=False)
    return a @ b


def _largest(x: Array) -> int:
    return max(int(x.max()), -int(x.min()))
