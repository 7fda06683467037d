"""Activation functions and clipping. NaN passes through all of them."""

from __future__ import annotations

from tensorkit.core.checks import named_errors
from tensorkit.core.dispatch import run_kernel
from tensorkit.core.shortcuts import with_shortcuts
from tensorkit.core.tensor import Tensor, TensorLike, as_tensor, has_float64
from tensorkit.ops.elementwise.arithmetic import maximum, minimum
from tensorkit.ops.elementwise.operands import NUMBER, operands


@with_shortcuts
def relu(x: TensorLike) -> Tensor:
    """The rectified linear unit: `max(x, 0)`.

    The gradient at 0 is 0.

    Args:
        x: A real tensor of any shape.

    Returns:
        A tensor of the shape and dtype of `x`. Bools give int32.

    >>> tk.relu([-1.0, 2.0]).tolist()
    [0.0, 2.0]
    """
    return run_kernel("Relu", {"x": x})


@with_shortcuts
def relu6(x: TensorLike) -> Tensor:
    """The rectified linear unit, capped at 6: `min(max(x, 0), 6)`.

    The gradient at 0 and at 6 is 0.

    Args:
        x: A real tensor of any shape.

    Returns:
        A tensor of the shape and dtype of `x`. Bools give int32.

    >>> tk.relu6([-1.0, 2.0, 8.0]).tolist()
    [0.0, 2.0, 6.0]
    """
    return run_kernel("Relu6", {"x": x})


@with_shortcuts
def elu(x: TensorLike) -> Tensor:
    """The exponential linear unit: `x` where it is positive and `exp(x) - 1` elsewhere.

    Args:
        x: A real tensor of any shape.

    Returns:
        A tensor of the shape and dtype of `x`. Integers and bools give float32.

    >>> print(f"{tk.elu(-1.0).item():.4f}")
    -0.6321
    """
    return run_kernel("Elu", {"x": x})


@with_shortcuts
def selu(x: TensorLike) -> Tensor:
    """The scaled exponential linear unit of self-normalising networks.

    It is `1.0507 * x` where `x` is positive and `1.0507 * 1.6733 * (exp(x) - 1)` elsewhere.

    Args:
        x: A real tensor of any shape.

    Returns:
        A tensor of the shape and dtype of `x`. Integers and bools give float32.

    >>> print(f"{tk.selu(1.0).item():.4f}")
    1.0507
    """
    return run_kernel("Selu", {"x": x})


@with_shortcuts
def sigmoid(x: TensorLike) -> Tensor:
    """The logistic function: `1 / (1 + exp(-x))`.

    Args:
        x: A real tensor of any shape.

    Returns:
        A tensor of the shape and dtype of `x`. Integers and bools give float32.

    >>> print(f"{tk.sigmoid(1.0).item():.4f}")
    0.7311
    """
    return run_kernel("Sigmoid", {"x": x})


@with_shortcuts
def softplus(x: TensorLike) -> Tensor:
    """A smooth `relu`: `log(1 + exp(x))`, without overflow.

    Args:
        x: A real tensor of any shape.

    Returns:
        A tensor of the shape and dtype of `x`. Integers and bools give float32.

    >>> print(f"{tk.softplus(0.0).item():.4f}")
    0.6931
    """
    return run_kernel("Softplus", {"x": x})


@with_shortcuts
def log_sigmoid(x: TensorLike) -> Tensor:
    """The logarithm of `sigmoid(x)`, without underflow.

    Args:
        x: A real tensor of any shape.

    Returns:
        A tensor of the shape and dtype of `x`. Integers and bools give float32.

    >>> print(f"{tk.log_sigmoid(0.0).item():.4f}")
    -0.6931
    """
    return run_kernel("LogSigmoid", {"x": x})


@with_shortcuts
def leaky_relu(x: TensorLike, alpha: float = 0.2) -> Tensor:
    """The leaky rectifier: `x` where it is positive and `alpha * x` elsewhere.

    Args:
        x: A real tensor of any shape.
        alpha: The slope at and below 0. It has no gradient: see `prelu`.

    Returns:
        A tensor of the shape and dtype of `x`. Integers and bools give float32.

    >>> tk.leaky_relu([-4.0, 2.0], 0.25).tolist()
    [-1.0, 2.0]
    """
    return run_kernel("LeakyRelu", {"x": x}, {"alpha": alpha})


@with_shortcuts
def prelu(x: TensorLike, alpha: TensorLike) -> Tensor:
    """The parametric rectifier: `leaky_relu` with slopes that have a gradient.

    Args:
        x: A real tensor of any shape.
        alpha: The slopes at and below 0. They broadcast against `x`.

    Returns:
        A tensor of the broadcast shape and the promoted dtype. Integers and bools give float32.

    >>> tk.prelu([-4.0, -4.0, 2.0], [0.25, 0.5, 0.5]).tolist()
    [-1.0, -2.0, 2.0]
    """
    x, alpha = operands("Prelu", x, alpha)
    return run_kernel("Prelu", {"x": x, "alpha": alpha})


@with_shortcuts
def step(x: TensorLike, alpha: float = 0.0) -> Tensor:
    """The step function: 1 where `x` is positive and `alpha` elsewhere.

    NaN stays NaN. The gradient is 0 everywhere.

    Args:
        x: A real tensor of any shape.
        alpha: The value at and below 0.

    Returns:
        A tensor of the shape and dtype of `x`. Integers give float32 if `alpha` has a fraction.

    >>> tk.step([-1.0, 0.0, 2.0]).tolist()
    [0.0, 0.0, 1.0]
    """
    return run_kernel("Step", {"x": x}, {"alpha": alpha})


@with_shortcuts
def clip_by_value(x: TensorLike, min: TensorLike, max: TensorLike) -> Tensor:
    """Limit each element to the range from `min` to `max`.

    The gradient passes at the bounds themselves. Bounds that are tensors have a gradient too.

    Args:
        x: A real tensor of any shape.
        min: The lower bound: a number, or a tensor that broadcasts against `x`.
        max: The upper bound, likewise.

    Returns:
        A tensor of the broadcast shape and the promoted dtype. Integers stay integers between whole
        numbers.

    Raises:
        ValueError: If both bounds are numbers and `min` is above `max`, or one is NaN.

    >>> tk.clip_by_value([-5, 1, 5], 0, 2).tolist()
    [0, 1, 2]
    """
    if isinstance(min, NUMBER) and isinstance(max, NUMBER):
        bounds = {"clip_value_min": min, "clip_value_max": max}
        return run_kernel("ClipByValue", {"x": x}, bounds)
    with named_errors("clip_by_value"):
        if has_float64((x, min, max)):
            x, min = (v if isinstance(v, int) else as_tensor(v, "clip_by_value", True) for v in (x, min))
        return minimum(maximum(x, min), max)
