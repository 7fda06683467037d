"""Reductions, running sums and softmax. Floats are accumulated in double precision."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from tensorkit.backends.numpy.backend import kernel
from tensorkit.core.dtypes import FLOAT64, Array, DType
from tensorkit.core.plan import Plan
from tensorkit.geometry.axes import Along, Reduction, Scan, Standardising

_MANTISSA_BLOCK = 1000  # this many factors of 0.5 or more leave a normal float64
_EXPONENT_REACH = 4096  # beyond this, any mantissa gives 0 or inf


def wide(dtype: DType) -> Any:
    return {"f": np.float64, "c": np.complex128}.get(dtype.kind, dtype)


kernel("Sum")(lambda plan, x: x.sum(plan.geometry.axes, wide(plan.dtype)))
kernel("Mean")(lambda plan, x: x.sum(plan.geometry.axes, wide(plan.dtype)) / plan.geometry.size)
kernel("SumOfSquares")(lambda plan, x: np.square(x).sum(plan.geometry.axes, wide(plan.dtype)))
kernel("Max")(lambda plan, x: x.max(plan.geometry.axes))
kernel("Min")(lambda plan, x: x.min(plan.geometry.axes))
kernel("All")(lambda plan, x: x.all(plan.geometry.axes))
kernel("Any")(lambda plan, x: x.any(plan.geometry.axes))


def _position(function: Any, plan: Plan[Reduction], x: Array) -> Any:
    return function(x.reshape(plan.geometry.passes[0]), 1)


kernel("ArgMax")(partial(_position, np.argmax))
kernel("ArgMin")(partial(_position, np.argmin))


def _scan(accumulate: Callable[..., Any], identity: int, plan: Plan[Scan], x: Array) -> Any:
    g = plan.geometry
    order = np.s_[:, :: -1 if g.reverse else 1]
    lines = x.reshape(g.along)[order]
    if g.exclusive:
        lines = np.concatenate([np.full_like(lines[:, :1], identity), lines[:, :-1]], 1)
    return accumulate(lines, 1, wide(plan.dtype))[order]


def _running_product(lines: Array, axis: int, dtype: Any) -> Any:
    """`np.cumprod`, which carries the exponents apart if a partial product leaves float64's range."""
    try:
        with np.errstate(over="raise", under="raise") if lines.dtype.kind == "f" else np.errstate():
            return np.cumprod(lines, axis, dtype)
    except FloatingPointError:
        mantissas, exponents = np.frexp(np.moveaxis(lines, axis, 0).astype(np.float64))
    exponents = exponents.astype(np.int64)
    for start in range(0, len(mantissas), _MANTISSA_BLOCK):
        block = np.s_[max(start - 1, 0) : start + _MANTISSA_BLOCK]  # from the last product so far
        mantissas[block], shifts = np.frexp(mantissas[block].cumprod(0))
        exponents[block] = exponents[block].cumsum(0) + shifts
    powers = exponents.clip(-_EXPONENT_REACH, _EXPONENT_REACH).astype(np.int32)
    return np.moveaxis(np.ldexp(mantissas, powers), 0, axis)


@kernel("Prod")
def _product(plan: Plan[Reduction], x: Array) -> Any:
    g = plan.geometry
    try:
        with np.errstate(over="raise", under="raise") if x.dtype.kind == "f" else np.errstate():
            return x.prod(g.axes, wide(plan.dtype))
    except FloatingPointError:
        lines = np.moveaxis(x, g.axes, range(len(g.axes))).reshape(g.size, -1)
        return _running_product(lines, 0, np.float64)[-1]


kernel("Cumsum")(partial(_scan, np.cumsum, 0))
kernel("Cumprod")(partial(_scan, _running_product, 1))


def _shifted(plan: Plan[Along], logits: Array) -> Any:
    lines = logits.reshape(plan.geometry).astype(np.promote_types(plan.dtype, np.float32), copy=False)
    return lines - lines.max(1, keepdims=True)


@kernel("Softmax")
def _softmax(plan: Plan[Along], logits: Array) -> Any:
    powers = np.exp(_shifted(plan, logits))
    return powers / powers.sum(1, np.float64, keepdims=True).astype(powers.dtype)


@kernel("LogSoftmax")
def _log_softmax(plan: Plan[Along], logits: Array) -> Any:
    shifted = _shifted(plan, logits)
    return shifted - np.log(np.exp(shifted).sum(1, np.float64, keepdims=True)).astype(shifted.dtype)


@kernel("Standardise")
def _standardise(plan: Plan[Standardising], x: Array) -> Array:
    size, epsilon = plan.geometry
    x = x.reshape(-1, size).astype(FLOAT64)
    x = x - np.clip(0, x.min(1, keepdims=True), x.max(1, keepdims=True))
    unit = np.ldexp(0.5, np.frexp(np.maximum(np.abs(x).max(1, keepdims=True), epsilon**0.5))[1])
    x = x / unit
    x = x - x.mean(1, keepdims=True)
    deviation = np.sqrt(np.square(x).mean(1, keepdims=True) + epsilon / unit / unit)
    return np.where(deviation == 0, 0, x / deviation)
