"""Activation functions and clipping. NaN passes through all of them."""

from __future__ import annotations

from tensorkit.core.checks import named_errors
from tensorkit.core.dispatch import run_kernel
from tensorkit.core.tensor import Tensor, TensorLike
from tensorkit.ops.elementwise.arithmetic import maximum, minimum
from tensorkit.ops.elementwise.operands import NUMBER, operands


def relu(x: TensorLike) -> Tensor:
    """`max(x, 0)`.

    >>> tk.relu([-1.0, 2.0]).tolist()
    [0.0, 2.0]
    """
    return run_kernel("Relu", {"x": x})


def relu6(x: TensorLike) -> Tensor:
    """`min(max(x, 0), 6)`.

    >>> tk.relu6([-1.0, 2.0, 8.0]).tolist()
    [0.0, 2.0, 6.0]
    """
    return run_kernel("Relu6", {"x": x})


def elu(x: TensorLike) -> Tensor:
    """`x` where it is positive and `exp(x) - 1` elsewhere.

    >>> print(f"{tk.elu(-1.0).item():.4f}")
    -0.6321
    """
    return run_kernel("Elu", {"x": x})


def selu(x: TensorLike) -> Tensor:
    """The scaled `elu` of self-normalising networks.

    >>> print(f"{tk.selu(1.0).item():.4f}")
    1.0507
    """
    return run_kernel("Selu", {"x": x})


def sigmoid(x: TensorLike) -> Tensor:
    """`1 / (1 + exp(-x))`.

    >>> print(f"{tk.sigmoid(1.0).item():.4f}")
    0.7311
    """
    return run_kernel("Sigmoid", {"x": x})


def softplus(x: TensorLike) -> Tensor:
    """`log(1 + exp(x))`, without overflow.

    >>> print(f"{tk.softplus(0.0).item():.4f}")
    0.6931
    """
    return run_kernel("Softplus", {"x": x})


def log_sigmoid(x: TensorLike) -> Tensor:
    """`log(sigmoid(x))`, without underflow.

    >>> print(f"{tk.log_sigmoid(0.0).item():.4f}")
    -0.6931
    """
    return run_kernel("LogSigmoid", {"x": x})


def leaky_relu(x: TensorLike, alpha: float = 0.2) -> Tensor:
    """`x` where it is positive and `alpha * x` elsewhere.

    >>> tk.leaky_relu([-4.0, 2.0], 0.25).tolist()
    [-1.0, 2.0]
    """
    return run_kernel("LeakyRelu", {"x": x}, {"alpha": alpha})


def prelu(x: TensorLike, alpha: TensorLike) -> Tensor:
    """`leaky_relu` with a tensor of slopes, which broadcasts and has a gradient.

    >>> tk.prelu([-4.0, -4.0, 2.0], [0.25, 0.5, 0.5]).tolist()
    [-1.0, -2.0, 2.0]
    """
    x, alpha = operands("Prelu", x, alpha)
    return run_kernel("Prelu", {"x": x, "alpha": alpha})


def step(x: TensorLike, alpha: float = 0.0) -> Tensor:
    """1 where `x` is positive and `alpha` elsewhere. Integers stay integers if `alpha` is whole.

    >>> tk.step([-1.0, 0.0, 2.0]).tolist()
    [0.0, 0.0, 1.0]
    """
    return run_kernel("Step", {"x": x}, {"alpha": alpha})


def clip_by_value(x: TensorLike, min: TensorLike, max: TensorLike) -> Tensor:
    """Limit `x` to the range from `min` to `max`: numbers, or tensors that broadcast.

    Integers stay integers between whole numbers. The gradient passes at the bounds themselves.

    >>> tk.clip_by_value([-5, 1, 5], 0, 2).tolist()
    [0, 1, 2]
    """
    if isinstance(min, NUMBER) and isinstance(max, NUMBER):
        return run_kernel("ClipByValue", {"x": x}, {"clip_value_min": min, "clip_value_max": max})
    with named_errors("clip_by_value"):
        return minimum(maximum(x, min), max)
