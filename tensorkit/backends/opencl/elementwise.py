"""The elementwise table and casts, in three programs: for integers, and for common and rare float rows."""

from __future__ import annotations

import math
from enum import IntEnum
from functools import partial
from typing import Any

import numpy as np

from tensorkit.backends.opencl.runtime.launch import binder, codes, launch
from tensorkit.backends.opencl.shared.elements import TYPE_CODES, TYPE_DEFINES, axes_table
from tensorkit.core.dtypes import FLOAT32
from tensorkit.core.plan import Plan, Shape, ceil_div
from tensorkit.core.steps import Program
from tensorkit.geometry.elementwise import Map
from tensorkit.geometry.layout import strides_of
from tensorkit.geometry.op_table import ROWS


class Form(IntEnum):
    """How an operand gives four neighbouring elements of the output, from the cheapest way on."""

    CONTIGUOUS = 0
    ONE_VALUE = 1
    ALIGNED_RUNS = 2
    REPEATED = 3
    SCATTERED = 4


# Their code is long and takes many registers, which would slow the building and running of the rest.
_RARE = {"FloorDiv", "Mod", "Pow", "Atan2", "Sin", "Cos", "Tan", "Asin", "Acos", "Atan", "Sinh", "Cosh"}
_RARE |= {"Asinh", "Acosh", "Atanh", "Erf", "Expm1", "Elu", "Selu"}
_RARE |= {"Log2", "Log10", "Hypot", "Logaddexp", "NormalCdf", "Gelu"}
_OPS = {name: op for op, name in enumerate(["Cast", *ROWS])}


def _cases(expressions: dict[str, str | None]) -> str:
    return " ".join(f"case {_OPS[name]}: return TO_T({text});" for name, text in expressions.items() if text)


_CODES = TYPE_DEFINES | codes(Form)
_INTEGERS = {"FLOATS": 0, "CASES": _cases({name: row.integers for name, row in ROWS.items()})}
_FLOATS = {
    rare: {"FLOATS": 1, "CASES": _cases({n: row.floats for n, row in ROWS.items() if (n in _RARE) == rare})}
    for rare in (False, True)
}


def _form(shape: Shape, strides: Shape) -> Form:
    if not any(strides):
        return Form.ONE_VALUE
    if strides == strides_of(shape):
        return Form.CONTIGUOUS
    return Form.SCATTERED if shape[-1] % 4 else Form.ALIGNED_RUNS if strides[-1] else Form.REPEATED


def elementwise(name: str, plan: Plan[Map]) -> Program | None:
    g, count = plan.geometry, math.prod(plan.shape)
    operands = [*(spec.dtype for spec in plan.inputs), *(g.dtype for _ in g.constants)]
    if any(dtype not in TYPE_CODES for dtype in (*operands, plan.dtype)):
        return None
    spare = 3 - len(operands)
    forms = [_form(g.shape, strides) for strides in g.strides] + [Form.ONE_VALUE] * (3 - len(g.strides))
    unused = [np.zeros(1)] * spare
    params: dict[str, Any] = dict(zip("abc"[len(plan.inputs) :], [*g.constants, *unused], strict=True))
    for label, dtype, form in zip("abc", [*operands, *[g.dtype] * spare], forms, strict=True):
        params[f"of_{label}"] = {"type": TYPE_CODES[dtype], "form": form}
    return launch(
        "elementwise/elementwise.map",
        plan,
        plan.inputs,
        **params,
        axes=axes_table(g.shape, *g.strides) if max(forms) > Form.ONE_VALUE else axes_table(()),
        items=ceil_div(count, 4),
        defines={**_CODES, **(_FLOATS[name in _RARE] if g.dtype is FLOAT32 else _INTEGERS)},
        count=count,
        rank=len(g.shape),
        op=_OPS[name],
        operands=len(operands),
        hardest_form=max(forms),
        out_type=TYPE_CODES[plan.dtype],
    )


for _name in _OPS:
    binder(_name)(partial(elementwise, _name))
