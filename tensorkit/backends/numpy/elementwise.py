"""The rows of the elementwise table, and casts."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from tensorkit.backends.numpy.backend import kernel
from tensorkit.core.dtypes import COMPLEX64, Array, saturate
from tensorkit.core.plan import Plan
from tensorkit.geometry.elementwise import Map
from tensorkit.geometry.op_table import ROWS, Row


def _map(row: Row, plan: Plan[Map], *arrays: Array) -> Any:
    g = plan.geometry
    # The parts of a complex product or quotient may overflow or underflow where the result does not.
    is_complex_formula = g.dtype is COMPLEX64 and (row.rule == "float" or len(arrays) == 2)
    dtype = np.complex128 if is_complex_formula else g.dtype
    # NumPy 1 promotes arrays of rank 0 by value, so they get an axis.
    return row.numpy(*(np.atleast_1d(a).astype(dtype, copy=False) for a in (*arrays, *g.constants)))


for _name, _row in ROWS.items():
    kernel(_name)(partial(_map, _row))


@kernel("Cast")
def _cast(plan: Plan[Map], x: Array) -> Array:
    x = x if plan.dtype.kind == "c" else x.real
    if x.dtype.kind != "f" or plan.dtype.kind not in "iu":
        return x
    limits = np.iinfo(plan.dtype)
    # NumPy's own cast drops the fraction, and is undefined only out of range. A NaN fails both tests.
    fits = limits.min <= float(x.min()) and float(x.max()) < limits.max + 1
    return x if fits else saturate(np.trunc(x), plan.dtype)
