"""Reductions, running sums and softmax. src_c/kernels/reduce.c explains the passes."""

from __future__ import annotations

import functools
import math
from functools import partial

from tensorkit.backends.cpu.backend import launch
from tensorkit.backends.cpu.elementwise import STREAM_FROM, TYPE_CODES
from tensorkit.core.dtypes import FLOAT32, INT32, INT64, DType
from tensorkit.core.plan import Plan, spec_of
from tensorkit.core.registry import binder
from tensorkit.core.steps import Run
from tensorkit.geometry.axes import Along, Reduction, Scan

_SUM, _PRODUCT, _MAXIMUM, _MINIMUM = range(4)
_OPS = {"Sum": _SUM, "Mean": _SUM, "Prod": _PRODUCT, "Max": _MAXIMUM, "Min": _MINIMUM}
_OPS |= {"Any": _MAXIMUM, "All": _MINIMUM}
_TYPES = {**TYPE_CODES, INT64: 5}
_ROW_CHUNK = 1 << 16
_COLUMN_CHUNK = 256  # rows; their sum in bands of 8 keeps a float's digits, and fits 16 bits for uint8


def _cut(lines: Along, dtype: DType) -> tuple[int, int]:
    """How many values of a line make one chunk, and how many rows are folded into one."""
    _, size, inner = lines
    if dtype is FLOAT32 and inner == 1:
        return _ROW_CHUNK, 1
    lanes = 16 if dtype is FLOAT32 else 32
    fold = lanes // math.gcd(inner, lanes)
    while fold * inner < 256 and 32 * fold <= size:
        fold *= 2
    if fold * inner > 1024 or (inner >= 8 and size < 8 * fold):
        fold = 1
    return _COLUMN_CHUNK * fold, fold


def _reduce(name: str, plan: Plan[Reduction]) -> Run | None:
    op, (source,) = _OPS[name], plan.inputs
    floats = source.dtype is FLOAT32
    if source.dtype not in TYPE_CODES or (op == _PRODUCT and not floats):
        return None
    between = INT64 if op == _SUM and not floats else source.dtype
    passes, steps = list(plan.geometry.passes), []
    while passes:
        lines = passes.pop(0)
        chunk, fold = _cut(lines, source.dtype)
        left = lines._replace(size=-(-lines.size // chunk))
        if left.size > 1:
            passes.insert(0, left)
        target = spec_of(tuple(left), between) if passes else spec_of(plan.shape, plan.dtype)
        params = dict(lines._asdict(), op=op, chunk=chunk, fold=fold, divisor=1)
        if name == "Mean" and not passes:
            params["divisor"] = plan.geometry.size
        if not floats:
            params |= {"type": _TYPES[source.dtype], "out_type": _TYPES[target.dtype]}
        steps.append(launch("reduce_floats" if floats else "reduce_integers", target, [source], **params))
        source = target
    return functools.reduce(lambda f, g: lambda x: g(f(x)), steps)  # TRANSITION


for _name in _OPS:
    binder("cpu", _name)(partial(_reduce, _name))


def _locate(op: int, plan: Plan[Reduction]) -> Run | None:
    if plan.inputs[0].dtype is not FLOAT32 or plan.dtype is not INT32:
        return None
    lines = plan.geometry.passes[0]._asdict()
    return launch("locate_floats", plan, plan.inputs, op=op, chunk=1, fold=1, divisor=1, **lines)


def _scan(op: int, plan: Plan[Scan]) -> Run | None:
    g = plan.geometry
    if plan.dtype is not FLOAT32:
        return None
    return launch(
        "scan_floats", plan, plan.inputs, op=op, exclusive=g.exclusive, reverse=g.reverse, **g.along._asdict()
    )


def _softmax(logarithm: bool, plan: Plan[Along]) -> Run | None:
    (logits,) = plan.inputs
    if logits.dtype is not FLOAT32:
        return None
    stream = logits.nbytes >= STREAM_FROM
    return launch("softmax", plan, plan.inputs, logarithm=logarithm, stream=stream, **plan.geometry._asdict())


binder("cpu", "ArgMax")(partial(_locate, _MAXIMUM))
binder("cpu", "ArgMin")(partial(_locate, _MINIMUM))
binder("cpu", "Cumsum")(partial(_scan, _SUM))
binder("cpu", "Cumprod")(partial(_scan, _PRODUCT))
binder("cpu", "Softmax")(partial(_softmax, False))
binder("cpu", "LogSoftmax")(partial(_softmax, True))
