"""Reductions, running sums and softmax. src_c/kernels/reduce/float_reduce.c explains the passes."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

from tensorkit.backends.cpu.boundary import constant, launch
from tensorkit.core.dtypes import BOOL, FLOAT32, INT32, INT64, UINT8, UINT16, DType
from tensorkit.core.plan import Plan, ceil_div, spec_of
from tensorkit.core.registry import binder
from tensorkit.core.steps import Program, chain
from tensorkit.geometry.axes import Along, Reduction, Scan

_OPS = {"Sum": "SUM", "Mean": "SUM", "Prod": "PRODUCT", "Max": "MAXIMUM", "Min": "MINIMUM"}
_OPS |= {"Any": "MAXIMUM", "All": "MINIMUM"}
_DTYPES = (FLOAT32, UINT8, UINT16, INT32, BOOL)
_ROW_CHUNK = 1 << 16


def _cut(lines: Along, dtype: DType) -> tuple[int, int]:
    """How many values of a line make one chunk, and how many rows are folded into one."""
    _, size, inner = lines
    if dtype is FLOAT32 and inner == 1:
        return _ROW_CHUNK, 1
    lanes = 16 if dtype is FLOAT32 else 32
    fold = lanes // math.gcd(inner, lanes)
    while fold * inner < 256 and 32 * fold <= size:
        fold *= 2
    if fold * inner > constant("FOLDED_ROW") or (inner >= 8 and size < 8 * fold):
        fold = 1
    return constant("CHUNK_ROWS") * fold, fold


def _reduce(name: str, plan: Plan[Reduction]) -> Program | None:
    op, (source,) = _OPS[name], plan.inputs
    floats = source.dtype is FLOAT32
    if source.dtype not in _DTYPES or (op == "PRODUCT" and not floats):
        return None
    between = INT64 if op == "SUM" and not floats else source.dtype
    passes, steps = list(plan.geometry.passes), []
    while passes:
        lines = passes.pop(0)
        chunk, fold = _cut(lines, source.dtype)
        left = lines._replace(size=ceil_div(lines.size, chunk))
        if left.size > 1:
            passes.insert(0, left)
        target = spec_of(tuple(left), between) if passes else spec_of(plan.shape, plan.dtype)
        params: dict[str, Any] = dict(lines._asdict(), op=constant(op), chunk=chunk, fold=fold, divisor=1)
        if name == "Mean" and not passes:
            params["divisor"] = plan.geometry.size
        if not floats:
            params |= {"type": source.dtype, "out_type": target.dtype}
        steps.append(
            launch("reduce_floats" if floats else "reduce_integers", target, {"x": source}, **params)
        )
        source = target
    return chain(steps)


for _name in _OPS:
    binder("cpu", _name)(partial(_reduce, _name))


def _argmax(op: str, plan: Plan[Reduction]) -> Program | None:
    if plan.inputs[0].dtype is not FLOAT32 or plan.dtype is not INT32:
        return None
    lines = plan.geometry.passes[0]._asdict()
    return launch(
        "argmax_floats", plan, {"x": plan.inputs[0]}, op=constant(op), chunk=1, fold=1, divisor=1, **lines
    )


def _scan(op: str, plan: Plan[Scan]) -> Program | None:
    g = plan.geometry
    if plan.dtype is not FLOAT32:
        return None
    return launch(
        "scan_floats",
        plan,
        {"x": plan.inputs[0]},
        op=constant(op),
        exclusive=g.exclusive,
        reverse=g.reverse,
        **g.along._asdict(),
    )


def _softmax(logarithm: bool, plan: Plan[Along]) -> Program | None:
    (logits,) = plan.inputs
    if logits.dtype is not FLOAT32:
        return None
    stream = logits.nbytes >= constant("STREAM_BYTES")
    return launch(
        "softmax", plan, {"x": plan.inputs[0]}, logarithm=logarithm, stream=stream, **plan.geometry._asdict()
    )


binder("cpu", "ArgMax")(partial(_argmax, "MAXIMUM"))
binder("cpu", "ArgMin")(partial(_argmax, "MINIMUM"))
binder("cpu", "Cumsum")(partial(_scan, "SUM"))
binder("cpu", "Cumprod")(partial(_scan, "PRODUCT"))
binder("cpu", "Softmax")(partial(_softmax, False))
binder("cpu", "LogSoftmax")(partial(_softmax, True))
