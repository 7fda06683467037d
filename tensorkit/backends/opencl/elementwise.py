"""The elementwise table and casts, in three programs: for integers, and for common and rare float rows."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import numpy as np

from tensorkit.backends.opencl.runtime.launch import binder, launch
from tensorkit.backends.opencl.shared.elements import TYPE_CODES, axes_table
from tensorkit.core.dtypes import FLOAT32
from tensorkit.core.plan import Plan, Shape, ceil_div
from tensorkit.core.steps import Program
from tensorkit.geometry.elementwise import Map
from tensorkit.geometry.layout import strides_of
from tensorkit.geometry.op_table import ROWS

_CONTIGUOUS, _ONE_VALUE, _ALIGNED_RUNS, _REPEATED, _SCATTERED = range(5)
# Their code is long and takes many registers, which would slow the building and running of the rest.
_RARE = {"FloorDiv", "Mod", "Pow", "Atan2", "Sin", "Cos", "Tan", "Asin", "Acos", "Atan", "Sinh", "Cosh"}
_RARE |= {"Asinh", "Acosh", "Atanh", "Erf", "Expm1", "Elu", "Selu"}
_OPS = {name: op for op, name in enumerate(["Cast", *ROWS])}  # a cast has no case: it keeps its operand


def _cases(expressions: dict[str, str | None]) -> str:
    return " ".join(
        f"case {_OPS[name]}: result = TO_T({text}); break;" for name, text in expressions.items() if text
    )


_INTEGERS = {"FLOATS": 0, "CASES": _cases({name: row.integers for name, row in ROWS.items()})}
_FLOATS = {
    rare: {"FLOATS": 1, "CASES": _cases({n: row.floats for n, row in ROWS.items() if (n in _RARE) == rare})}
    for rare in (False, True)
}


def _form(shape: Shape, strides: Shape) -> int:
    """How an operand gives four neighbouring elements of the output."""
    if not any(strides):
        return _ONE_VALUE
    if strides == strides_of(shape):
        return _CONTIGUOUS
    return _SCATTERED if shape[-1] % 4 else _ALIGNED_RUNS if strides[-1] else _REPEATED


def _map(name: str, plan: Plan[Map]) -> Program | None:
    g, count = plan.geometry, math.prod(plan.shape)
    operands = [*(spec.dtype for spec in plan.inputs), *(g.dtype for _ in g.constants)]
    if any(dtype not in TYPE_CODES for dtype in (*operands, plan.dtype)):
        return None
    spare = 3 - len(operands)
    forms = [_form(g.shape, strides) for strides in g.strides] + [_ONE_VALUE] * (3 - len(g.strides))
    unused = [np.zeros(1)] * spare
    tables: dict[str, Any] = dict(zip("xyz"[len(plan.inputs) :], [*g.constants, *unused], strict=True))
    return launch(
        "elementwise/elementwise.map",
        plan,
        plan.inputs,
        **tables,
        axes=axes_table(g.shape, *g.strides) if max(forms) > _ONE_VALUE else axes_table(()),
        items=ceil_div(count, 4),
        defines=_FLOATS[name in _RARE] if g.dtype is FLOAT32 else _INTEGERS,
        count=count,
        rank=len(g.shape),
        op=_OPS[name],
        operands=len(operands),
        types=[TYPE_CODES[dtype] for dtype in (*operands, *[g.dtype] * spare, plan.dtype)],
        forms=[*forms, max(forms)],
    )


for _name in _OPS:
    binder(_name)(partial(_map, _name))
