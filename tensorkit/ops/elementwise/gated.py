"""Activations that multiply their input by a smooth gate between 0 and 1."""

from __future__ import annotations

import math
from collections.abc import Callable

from tensorkit.core import checks
from tensorkit.core.autodiff import custom_grad, stop_gradient
from tensorkit.core.dtypes import FLOAT64
from tensorkit.core.tensor import Tensor, TensorLike
from tensorkit.ops.arguments import composed, floats, widened
from tensorkit.ops.elementwise.activation import clip_by_value, sigmoid
from tensorkit.ops.elementwise.arithmetic import mul_no_nan
from tensorkit.ops.elementwise.cast import converted
from tensorkit.ops.elementwise.logic import where
from tensorkit.ops.elementwise.unary import erf, exp, square

_PEAK = 1 / math.sqrt(2 * math.pi)  # of the normal density
_TAIL = -3  # below this, 1 + erf has lost three digits to cancellation
# Beyond these a gate is exactly 0 or 1, even in float64. Clipping keeps inf * 0 out of its gradient.
_SIGMOID_REACH, _TANH_FORM_REACH = 800, 30


@composed
def silu(x: TensorLike) -> Tensor:
    """The sigmoid linear unit, also called swish: `x * sigmoid(x)`.

    Args:
        x: A real tensor of any shape.

    Returns:
        A tensor of the shape and dtype of `x`. Integers and bools give float32. -inf gives 0.

    >>> print(f"{tk.silu(1.0).item():.4f}")
    0.7311
    """
    return _gated(floats(x, "x"), lambda x: sigmoid(clip_by_value(x, -_SIGMOID_REACH, _SIGMOID_REACH)))


@composed
def gelu(x: TensorLike, approximate: bool = False) -> Tensor:
    """The Gaussian error linear unit: `x` times the chance that a standard normal value is below `x`.

    Args:
        x: A real tensor of any shape.
        approximate: Whether to use `x / 2 * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 * x**3)))`, which is
            quicker and differs by less than 0.0005.

    Returns:
        A tensor of the shape and dtype of `x`. Integers and bools give float32. -inf gives 0.

    >>> print(f"{tk.gelu(1.0).item():.4f} {tk.gelu(1.0, approximate=True).item():.4f}")
    0.8413 0.8412
    """
    return _gated(floats(x, "x"), _tanh_form if checks.flag(approximate, "approximate") else _normal_cdf)


def _gated(x: Tensor, gate: Callable[[Tensor], Tensor]) -> Tensor:
    wide = widened(x)
    return converted(mul_no_nan(wide, gate(wide)), x.dtype)


def _tanh_form(x: Tensor) -> Tensor:
    x = clip_by_value(x, -_TANH_FORM_REACH, _TANH_FORM_REACH)
    # (1 + tanh(u)) / 2 is sigmoid(2 u), which keeps its digits where it is small.
    return sigmoid(x * (square(x) * (4 * _PEAK * 0.044715) + 4 * _PEAK))


def _normal_density(x: Tensor) -> Tensor:
    return exp(square(x) * -0.5) * _PEAK


@custom_grad
def _normal_cdf(x: Tensor) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
    plain = stop_gradient(x)
    y = where(plain < _TAIL, _lower_tail(plain), erf(plain * math.sqrt(0.5)) * 0.5 + 0.5)
    return y, lambda dy: mul_no_nan(dy, _normal_density(x))


def _lower_tail(x: Tensor) -> Tensor:
    """Laplace's continued fraction: with t = -x, the density over t + 1 / (t + 2 / (t + 3 / ...))."""
    depth = 40 if x.dtype is FLOAT64 else 4  # as accurate at `_TAIL` as erf is there
    rest = (math.sqrt(_TAIL**2 + 4 * depth + 2) + _TAIL) / 2  # about what the further terms come to
    fraction = rest - x
    for k in range(depth, 0, -1):
        fraction = k / fraction - x
    return _normal_density(x) / fraction
