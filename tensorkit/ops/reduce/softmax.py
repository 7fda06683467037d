"""Exponentials that are normalised along an axis, without overflow."""

from __future__ import annotations

from typing import Any

from tensorkit.core import checks, dtypes
from tensorkit.core.autodiff import stop_gradient
from tensorkit.core.dispatch import run_kernel
from tensorkit.core.plan import Plan, Spec
from tensorkit.core.registry import gradient, plan
from tensorkit.core.tape import Saved
from tensorkit.core.tensor import Tensor, TensorLike, as_tensor
from tensorkit.geometry.axes import Along, one_axis
from tensorkit.ops.elementwise.arithmetic import add, mul, sub
from tensorkit.ops.elementwise.cast import converted
from tensorkit.ops.elementwise.logic import isfinite, where
from tensorkit.ops.elementwise.unary import exp, log
from tensorkit.ops.reduce.reductions import Axes, max, sum
from tensorkit.ops.shape import reshape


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
    return mul(sub(dy, sum(mul(dy, call.out), call.attrs.get("axis", -1), True)), call.out)


@gradient("LogSoftmax", "logits", "out")
def _log_softmax_gradient(dy: Tensor, call: Saved) -> Tensor:
    return sub(dy, mul(exp(call.out), sum(dy, call.attrs.get("axis", -1), True)))


def logsumexp(x: TensorLike, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """`log(sum(exp(x)))` along some axes, without overflow.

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
        x = converted(x, dtypes.floating(x.dtype))
        if x.size == 0:
            return log(sum(x, axis, keepdims))
        top = stop_gradient(max(x, axis, True))
        top = where(isfinite(top), top, 0)  # inf - inf would be NaN
        total = sum(exp(sub(x, top)), axis, keepdims)
        return add(log(total), reshape(top, total.shape))
