"""Reductions, running sums and softmax. src_c/kernels/reduce/float_reduce.c explains the passes."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import numpy as np

from tensorkit.backends.cpu.boundary import constant, launch
from tensorkit.backends.cpu.caches import is_worth_streaming
from tensorkit.backends.cpu.elementwise import cast, mapped
from tensorkit.core.dtypes import BOOL, FLOAT16, FLOAT32, FLOAT64, INT32, INT64, DType, working
from tensorkit.core.plan import Plan, Spec, ceil_div, spec_of
from tensorkit.core.registry import binder
from tensorkit.core.steps import Builder, Program, chain
from tensorkit.geometry.axes import Along, Reduction, Scan, Standardising

_OPS = {"Sum": "SUM", "Mean": "SUM", "Prod": "PRODUCT", "Max": "MAXIMUM", "Min": "MINIMUM"}
_OPS |= {"Any": "MAXIMUM", "All": "MINIMUM", "SumOfSquares": "SUM"}
_ROW_CHUNKS = {FLOAT32: 1 << 16, FLOAT64: 1 << 12}  # floats have a wider dtype to add their blocks in
_FLOATS = (FLOAT32, FLOAT64)
_SEARCHED_ROW = 32  # from here on, a row of bools is worth a call that can stop early
_SHORT_LINE = 32  # beyond this, NumPy's vector search for an extreme is the quicker


def _cut(lines: Along, dtype: DType) -> tuple[int, int]:
    """How many values of a line make one chunk, and how many rows are folded into one."""
    _, size, inner = lines
    if dtype in _ROW_CHUNKS and inner == 1:
        return _ROW_CHUNKS[dtype], 1
    lanes = 16 if dtype is FLOAT32 else 32
    fold = lanes // math.gcd(inner, lanes)
    while fold * inner < 256 and 32 * fold <= size:
        fold *= 2
    if fold * inner > constant("FOLDED_ROW") or (inner >= 8 and size < 8 * fold):
        fold = 1
    return constant("CHUNK_ROWS") * fold, fold


def _has_kernels(x: Spec) -> bool:
    return x.dtype in _FLOATS or x.dtype.kind in "biu"


def _product(plan: Plan[Reduction]) -> Program | None:
    """Of floats. Partial products need more range than a buffer between two passes would have."""
    lines, *others = plan.geometry.passes
    if others:
        return None
    kernel = "multiply_floats" if plan.dtype is FLOAT32 else "multiply_doubles"
    return launch(kernel, plan, {"x": plan.inputs[0]}, type=plan.dtype, **lines._asdict())


def _reduce(name: str, plan: Plan[Reduction]) -> Program | None:
    op, (source,) = _OPS[name], plan.inputs
    if op == "PRODUCT" and source.dtype.kind == "f":
        return _product(plan) if source.dtype in _FLOATS else None
    if source.dtype.kind == "c" or (name == "Mean" and source.dtype is INT64):  # whose sum may wrap
        return None
    passes, steps, squares = list(plan.geometry.passes), [], name == "SumOfSquares"
    if op == "PRODUCT" and source.dtype is not INT64:
        steps.append(cast(source, INT64))
        source = steps[0].output
    between = INT64 if op == "SUM" and source.dtype.kind != "f" else working(source.dtype)
    result = spec_of(plan.shape, FLOAT32 if between is FLOAT32 else plan.dtype)
    while passes:
        lines = passes.pop(0)
        searches = between is BOOL and lines.inner == 1 and lines.size >= _SEARCHED_ROW
        chunk, fold = (lines.size, 1) if searches else _cut(lines, between)
        left = lines._replace(size=ceil_div(lines.size, chunk))
        if left.size > 1:
            passes.insert(0, left)
        target = spec_of(tuple(left), between) if passes else result
        params: dict[str, Any] = {"op": constant(op), "outer": lines.outer, "size": lines.size}
        kernel = "search_bools" if searches else "reduce_floats" if between is FLOAT32 else "reduce_plain"
        if not searches:
            divisor = plan.geometry.size if name == "Mean" and not passes else 1
            params |= {"type": source.dtype, "inner": lines.inner, "chunk": chunk, "fold": fold}
            params |= {"divisor": divisor, "squares": squares}
        if kernel == "reduce_plain":
            params["out_type"] = target.dtype
        steps.append(launch(kernel, target, {"x": source}, **params))
        source, squares = target, False
    return chain([*steps, cast(result, FLOAT16)] if plan.dtype is FLOAT16 else steps)


for _name in _OPS:
    binder("cpu", _name)(partial(_reduce, _name))


def _argmax(op: str, plan: Plan[Reduction]) -> Program | None:
    (x,), lines = plan.inputs, plan.geometry.passes[0]
    params: dict[str, Any] = dict(lines._asdict(), op=constant(op))
    if x.dtype is FLOAT32 and plan.dtype is INT32:
        fold = _cut(lines, FLOAT32)[1] if lines.size >= 256 else 1
        return launch(
            "argmax_floats",
            plan,
            {"x": x},
            type=FLOAT32,
            chunk=1,
            fold=fold,
            divisor=1,
            squares=False,
            **params,
        )
    is_short = lines.size * lines.inner <= (_SHORT_LINE if lines.inner == 1 else constant("FOLDED_ROW"))
    if _has_kernels(x) and is_short:
        return launch("short_argmax", plan, {"x": x}, type=x.dtype, **params)
    return None


def _scan(op: str, plan: Plan[Scan]) -> Program | None:
    g, (x,) = plan.geometry, plan.inputs
    if not _has_kernels(x):
        return None
    scan = launch(
        "scan",
        plan,
        {"x": spec_of(x.shape, plan.dtype)},
        op=constant(op),
        type=plan.dtype,
        exclusive=g.exclusive,
        reverse=g.reverse,
        **g.along._asdict(),
    )
    return scan if x.dtype is plan.dtype else chain([cast(x, plan.dtype), scan])


def _softmax(logarithm: bool, plan: Plan[Along]) -> Program | None:
    (logits,) = plan.inputs
    if logits.dtype is not FLOAT32:
        return _softmax_in_passes(logarithm, plan) if logits.dtype is FLOAT64 else None
    stream = is_worth_streaming(logits.nbytes, 2 * logits.nbytes)
    return launch(
        "softmax", plan, {"x": plan.inputs[0]}, logarithm=logarithm, stream=stream, **plan.geometry._asdict()
    )


def _softmax_in_passes(logarithm: bool, plan: Plan[Along]) -> Program | None:
    lines, build = plan.geometry, Builder(1)
    x, row = plan.inputs[0], spec_of((lines.outer, 1, lines.inner), plan.dtype)
    reduction = Plan(row.shape, row.dtype, Reduction((1,), lines.size, (lines,)), inputs=(x,))
    largest, total = _reduce("Max", reduction), _reduce("Sum", reduction)
    assert largest and total
    (logits,) = build.inputs
    shifted = build.add(mapped("Sub", lines, x, row), logits, build.add(largest, logits))
    powers = build.add(mapped("Exp", lines, x), shifted)
    sums = build.add(total, powers)
    if logarithm:
        logarithms = build.add(mapped("Log", row.shape, row), sums)
        return build.program(build.add(mapped("Sub", lines, x, row), shifted, logarithms))
    return build.program(build.add(mapped("RealDiv", lines, x, row), powers, sums))


@binder("cpu", "Standardise")
def _standardise(plan: Plan[Standardising]) -> Program | None:
    (x,), (size, epsilon) = plan.inputs, plan.geometry
    if size < constant("MAX_LANES"):
        return None
    kernel = "standardise_doubles" if x.dtype is FLOAT64 else "standardise_floats"
    sizes = {"rows": x.size // size, "size": size, "type": x.dtype, "out_type": plan.dtype}
    return launch(kernel, plan, {"x": x}, {"epsilon": np.array([epsilon])}, **sizes)


binder("cpu", "ArgMax")(partial(_argmax, "MAXIMUM"))
binder("cpu", "ArgMin")(partial(_argmax, "MINIMUM"))
binder("cpu", "Cumsum")(partial(_scan, "SUM"))
binder("cpu", "Cumprod")(partial(_scan, "PRODUCT"))
binder("cpu", "Softmax")(partial(_softmax, False))
binder("cpu", "LogSoftmax")(partial(_softmax, True))
