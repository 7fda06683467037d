"""Matrix products."""

from __future__ import annotations

from typing import Any

from tensorkit.backends.numpy.backend import kernel
from tensorkit.core.dtypes import FLOAT16, FLOAT32, Array
from tensorkit.core.plan import Plan
from tensorkit.geometry.matmul import Product


@kernel("BatchMatMul")
def _matmul(plan: Plan[Product], a: Array, b: Array) -> Any:
    g = plan.geometry
    if plan.dtype is FLOAT16:  # BLAS has no half precision, and NumPy's own loop is far slower
        a, b = a.astype(FLOAT32), b.astype(FLOAT32)
    return (a.swapaxes(-1, -2) if g.transpose_a else a) @ (b.swapaxes(-1, -2) if g.transpose_b else b)
