"""Ufuncs that are no operator of ours or are called with options, and the ufuncs' methods."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tensorkit.core import checks
from tensorkit.core.dtypes import BOOL, FLOAT64
from tensorkit.core.interop import NotServedError, stays_in_tensors
from tensorkit.core.tensor import Tensor
from tensorkit.ops.elementwise import activation, arithmetic, formulas, logic, unary
from tensorkit.ops.elementwise.cast import converted
from tensorkit.ops.elementwise.logic import isnan, where
from tensorkit.ops.matmul import matmul
from tensorkit.ops.numpy_calls.numbers import reduced
from tensorkit.ops.numpy_calls.products import conjugated
from tensorkit.ops.numpy_calls.table import operands, options_for, result_dtype, tensor, tensors
from tensorkit.ops.reduce import reductions, scan
from tensorkit.ops.reduce.softmax import logsumexp
from tensorkit.ops.shape import reshape


def _reciprocal(x: Tensor) -> Tensor:
    return converted(unary.reciprocal(x), x.dtype)  # NumPy drops an integer's fraction


def _ignoring_nan(extreme: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def op(a: Any, b: Any) -> Tensor:
        x, y = tensors(a, b)
        return extreme(where(isnan(x), y, x), where(isnan(y), x, y))

    return op


def _logical(op: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda *inputs: op(*(x if x.dtype is BOOL else x != 0 for x in tensors(*inputs)))


def _vecdot(a: Any, b: Any) -> Tensor:
    x, y = tensors(a, b)
    return matmul(conjugated(x)[..., None, :], y[..., None])[..., 0, 0]


OPS: dict[str, Callable[..., Any]] = {
    **{name: getattr(formulas, name) for name in ("hypot", "log2", "log10", "logaddexp")},
    **{
        f"logical_{name}": _logical(getattr(logic, f"logical_{name}")) for name in ("and", "not", "or", "xor")
    },
    **dict.fromkeys(["deg2rad", "radians"], lambda x: x * (math.pi / 180)),
    **dict.fromkeys(["degrees", "rad2deg"], lambda x: x * (180 / math.pi)),
    "divmod": divmod,
    "exp2": lambda x: arithmetic.pow(2.0, x),
    "fabs": unary.abs,
    "float_power": lambda a, b: arithmetic.pow(
        *(x if type(x) in (int, float) else converted(x, FLOAT64) for x in (a, b))
    ),
    "fmax": _ignoring_nan(arithmetic.maximum),
    "fmin": _ignoring_nan(arithmetic.minimum),
    "matvec": lambda a, b: matmul(a, b[..., None])[..., 0],
    "positive": lambda x: x,
    "reciprocal": _reciprocal,
    "trunc": lambda x: where(x < 0, unary.ceil(x), unary.floor(x)),
    "vecdot": _vecdot,
    "vecmat": lambda a, b: matmul(conjugated(a)[..., None, :], b)[..., 0, :],
    # These are scipy.special's.
    "erf": unary.erf,
    "expit": activation.sigmoid,
    "log_expit": activation.log_sigmoid,
}
_REDUCTIONS: dict[str, Callable[..., Tensor]] = {
    "add": reductions.sum,
    "logaddexp": logsumexp,
    "maximum": reductions.max,
    "minimum": reductions.min,
    "multiply": reductions.prod,
}
_SCANS = {"add": scan.cumsum, "multiply": scan.cumprod}


def call(
    ufunc: Any, method: str, op: Callable[..., Any] | None, inputs: tuple[Any, ...], options: dict[str, Any]
) -> Any:
    name = ufunc.__name__
    op, has_gradient = op or OPS.get(name), any(loop[-1] in "fd" for loop in ufunc.types)
    if op is None or not stays_in_tensors([inputs, list(options.values())], has_gradient):
        raise NotServedError
    with checks.named_errors(f"numpy.{name}" if method == "__call__" else f"numpy.{name}.{method}"):
        if method == "reduce" and name in _REDUCTIONS:
            given = options_for(("axis", "dtype", "keepdims", "initial"), options)
            return reduced(_REDUCTIONS[name], op, inputs[0], **{"axis": 0, **given})
        if method == "accumulate" and name in _SCANS:
            given = options_for(("axis", "dtype"), options)
            return _SCANS[name](tensor(inputs[0], given.get("dtype")), given.get("axis", 0))
        if method not in ("__call__", "outer"):
            raise NotServedError
        dtype = options_for(("dtype",), options).get("dtype")
        xs = operands(*inputs) if dtype is None else _cast(tensors(*inputs), dtype)
        if method == "outer" and isinstance(xs[0], Tensor):
            xs[0] = reshape(xs[0], xs[0].shape + (1,) * getattr(xs[1], "ndim", 0))
        return op(*xs)


def _cast(xs: list[Tensor], dtype: Any) -> list[Tensor]:
    target = result_dtype(dtype, *xs)
    if not all(np.can_cast(x.dtype, target, "same_kind") for x in xs):
        raise NotServedError(f"with dtype={target}")
    return [converted(x, target) for x in xs]
