"""Exponentials that are normalised along an axis, without overflow."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from tensorkit.core import checks, dtypes
from tensorkit.core.autodiff import custom_grad, stop_gradient
from tensorkit.core.dispatch import run_kernel
from tensorkit.core.plan import Plan, Spec
from tensorkit.core.registry import gradient, plan
from tensorkit.core.shortcuts import with_shortcuts
from tensorkit.core.tape import Saved
from tensorkit.core.tensor import Tensor, TensorLike, as_tensor, is_followed
from tensorkit.geometry.axes import Along, one_axis
from tensorkit.ops.arguments import widened
from tensorkit.ops.elementwise.activation import clip_by_value
from tensorkit.ops.elementwise.arithmetic import add, minimum, mul_no_nan, sub
from tensorkit.ops.elementwise.cast import converted
from tensorkit.ops.elementwise.logic import equal, where
from tensorkit.ops.elementwise.unary import exp, log
from tensorkit.ops.reduce.reductions import Axes, max, sum
from tensorkit.ops.shape import reshape


@with_shortcuts
def softmax(logits: TensorLike, axis: int = -1) -> Tensor:
    """`exp(logits)`, scaled to sum to 1 along an axis, without overflow.

    A logit of -inf gets 0.

    Args:
        logits: A real tensor of rank 1 or more. A logit of -inf masks its class.
        axis: The axis of the classes.

    Returns:
        A tensor of the shape and dtype of `logits`. Integers and bools give float32.

    >>> tk.softmax([1000.0, 1000.0, -np.inf]).tolist()
    [0.5, 0.5, 0.0]
    """
    return run_kernel("Softmax", {"logits": logits}, {"axis": axis})


@with_shortcuts
def log_softmax(logits: TensorLike, axis: int = -1) -> Tensor:
    """`log(softmax(logits))`, which stays finite where the softmax underflows.

    Args:
        logits: A real tensor of rank 1 or more. A logit of -inf masks its class.
        axis: The axis of the classes.

    Returns:
        A tensor of the shape and dtype of `logits`. Integers and bools give float32.

    >>> tk.log_softmax([0.0, -1000.0]).tolist()
    [0.0, -1000.0]
    """
    return run_kernel("LogSoftmax", {"logits": logits}, {"axis": axis})


@plan("Softmax", "softmax", "logits")
@plan("LogSoftmax", "log_softmax", "logits")
def _plan(logits: Spec, axis: Any = -1) -> Plan[Along]:
    checks.real(logits, "logits")
    geometry = Along.of(logits.shape, one_axis(axis, logits.ndim))
    return Plan(logits.shape, dtypes.floating(logits.dtype), geometry, 16 * logits.size)


@gradient("Softmax", "logits", "out")
def _softmax_gradient(dy: Tensor, call: Saved) -> Tensor:
    dy, y = widened(dy), widened(call.out)
    return mul_no_nan(sub(dy, sum(mul_no_nan(dy, y), call.attrs.get("axis", -1), True)), y)


@gradient("LogSoftmax", "logits", "out")
def _log_softmax_gradient(dy: Tensor, call: Saved) -> Tensor:
    dy, y = widened(dy), widened(call.out)
    return sub(dy, mul_no_nan(exp(y), sum(dy, call.attrs.get("axis", -1), True)))


@with_shortcuts
def logsumexp(x: TensorLike, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """`log(sum(exp(x)))` along some axes, without overflow.

    A row that is all -inf gives -inf, and a gradient of 0.

    Args:
        x: A real tensor of any shape. An element of -inf adds nothing.
        axis: The axis or axes to reduce, or None for all.
        keepdims: Whether the reduced axes stay, with size 1.

    Returns:
        A tensor without the reduced axes, in the dtype of `x`. Integers and bools give float32.

    >>> tk.logsumexp([1000.0, -np.inf]).item()
    1000.0
    """
    x = as_tensor(x, "logsumexp")
    with checks.named_errors("logsumexp"):
        dtype = dtypes.floating(x.dtype)
        x = converted(x, dtypes.working(dtype))
        if x.size == 0:
            return converted(log(sum(x, axis, keepdims)), dtype)
        top, largest = max(stop_gradient(x), axis, True), float(np.finfo(x.dtype).max)
        shifted = sub(x, clip_by_value(top, -largest, largest))  # inf - inf would be NaN
        total = sum(exp(_capped(shifted) if is_followed(x) else shifted), axis, keepdims)
        # Only a row of -inf has a total below 1, and `top` alone gives its result.
        return converted(add(log(where(equal(total, 0), 1, total)), reshape(top, total.shape)), dtype)


@custom_grad
def _capped(shifted: Tensor) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
    """Turn inf into 0, so that the infinite elements of a row share its gradient."""
    return minimum(stop_gradient(shifted), 0), lambda dy: dy
