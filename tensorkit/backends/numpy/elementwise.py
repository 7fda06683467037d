"""The rows of the elementwise table, and casts."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from tensorkit.backends.numpy.backend import kernel
from tensorkit.core.dtypes import COMPLEX64, Array, saturate
from tensorkit.core.plan import Plan
from tensorkit.core.registry import Binder, binder, binders, python_program
from tensorkit.core.steps import Program, Run
from tensorkit.geometry.elementwise import Map, NamedMap
from tensorkit.geometry.op_table import FORMULAS, ROWS, Row


def _map(row: Row, plan: Plan[Map], *arrays: Array) -> Any:
    g = plan.geometry
    # The parts of a complex product or quotient may overflow or underflow where the result does not.
    is_complex_formula = g.dtype is COMPLEX64 and (row.rule == "float" or len(arrays) == 2)
    dtype = np.complex128 if is_complex_formula else g.dtype
    # NumPy 1 promotes arrays of rank 0 by value, so they get an axis.
    return row.numpy(*(np.atleast_1d(a).astype(dtype, copy=False) for a in (*arrays, *g.constants)))


for _name, _row in ROWS.items():
    kernel(_name)(partial(_map, _row))


@kernel("Formula")
def _formula(plan: Plan[NamedMap], *arrays: Array) -> Any:
    name, g, reduction = plan.geometry
    y = FORMULAS[name].numpy(*(np.atleast_1d(a).astype(g.dtype, copy=False) for a in (*arrays, *g.constants)))
    return y if reduction is None else (np.sum if reduction == "Sum" else np.mean)(y, dtype=np.float64)


def _bind_part(name: str, part: Run, general: Binder, plan: Plan[Map]) -> Program | None:
    """These do no arithmetic, and so need none of the care that takes longer than a small call does."""
    if plan.inputs[0].dtype is not COMPLEX64 or not plan.shape:
        return general(plan)
    shape = plan.shape
    return python_program(name, plan, lambda z: part(z if z.shape == shape else z.reshape(shape)))


_PARTS: dict[str, Run] = {
    "Real": lambda z: z.real.copy(),
    "Imag": lambda z: z.imag.copy(),
    "Conj": np.conj,
}
for _name, _part in _PARTS.items():
    binder("numpy", _name)(partial(_bind_part, _name, _part, binders[_name, "numpy"]))


@kernel("Cast")
def _cast(plan: Plan[Map], x: Array) -> Array:
    x = x if plan.dtype.kind == "c" else x.real
    if x.dtype.kind != "f" or plan.dtype.kind not in "iu":
        return x
    limits = np.iinfo(plan.dtype)
    # NumPy's own cast drops the fraction, and is undefined only out of range. A NaN fails both tests.
    fits = limits.min <= float(x.min()) and float(x.max()) < limits.max + 1
    return x if fits else saturate(np.trunc(x), plan.dtype)
