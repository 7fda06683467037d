"""Reductions, running sums and softmax. Floats are accumulated in double precision."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from tensorkit.backends.numpy.backend import kernel
from tensorkit.core.dtypes import Array, DType
from tensorkit.core.plan import Plan
from tensorkit.geometry.axes import Along, Reduction, Scan


def wide(dtype: DType) -> Any:
    return {"f": np.float64, "c": np.complex128}.get(dtype.kind, dtype)


kernel("Sum")(lambda plan, x: x.sum(plan.geometry.axes, wide(plan.dtype)))
kernel("Prod")(lambda plan, x: x.prod(plan.geometry.axes, wide(plan.dtype)))
kernel("Mean")(lambda plan, x: x.sum(plan.geometry.axes, wide(plan.dtype)) / plan.geometry.size)
kernel("Max")(lambda plan, x: x.max(plan.geometry.axes))
kernel("Min")(lambda plan, x: x.min(plan.geometry.axes))
kernel("All")(lambda plan, x: x.all(plan.geometry.axes))
kernel("Any")(lambda plan, x: x.any(plan.geometry.axes))


def _position(function: Any, plan: Plan[Reduction], x: Array) -> Any:
    return function(x.reshape(plan.geometry.passes[0]), 1)


kernel("ArgMax")(partial(_position, np.argmax))
kernel("ArgMin")(partial(_position, np.argmin))


def _scan(ufunc: np.ufunc, plan: Plan[Scan], x: Array) -> Array:
    g = plan.geometry
    order = np.s_[:, :: -1 if g.reverse else 1]
    lines = x.reshape(g.along)[order]
    if g.exclusive:
        lines = np.concatenate([np.full_like(lines[:, :1], ufunc.identity), lines[:, :-1]], 1)
    return ufunc.accumulate(lines, 1, wide(plan.dtype))[order]


kernel("Cumsum")(partial(_scan, np.add))
kernel("Cumprod")(partial(_scan, np.multiply))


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
