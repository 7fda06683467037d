"""Activations that multiply their input by a smooth gate between 0 and 1."""

from __future__ import annotations

import math

from tensorkit.core import checks
from tensorkit.core.dispatch import run_kernel
from tensorkit.core.shortcuts import with_shortcuts
from tensorkit.core.tensor import Tensor, TensorLike
from tensorkit.ops.arguments import composed, floats, widened
from tensorkit.ops.elementwise.activation import clip_by_value, sigmoid
from tensorkit.ops.elementwise.arithmetic import mul_no_nan
from tensorkit.ops.elementwise.cast import converted
from tensorkit.ops.elementwise.unary import square

_PEAK = 1 / math.sqrt(2 * math.pi)  # of the normal density
# Beyond this the gate is exactly 0 or 1, even in float64. Clipping keeps inf * 0 out of its gradient.
_TANH_FORM_REACH = 30


@with_shortcuts
def silu(x: TensorLike) -> Tensor:
    """The sigmoid linear unit, also called swish: `x * sigmoid(x)`.

    Args:
        x: A real tensor of any shape.

    Returns:
        A tensor of the shape and dtype of `x`. Integers and bools give float32. -inf gives 0.

    >>> print(f"{tk.silu(1.0).item():.4f}")
    0.7311
    """
    return run_kernel("Silu", {"x": x})


@composed
def gelu(x: TensorLike, approximate: bool = False) -> Tensor:
    """The Gaussian error linear unit: `x` times the chance that a standard normal value is below `x`.

    Args:
        x: A real tensor of any shape.
        approximate: Whether to use `x / 2 * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 * x**3)))`, which
            differs by less than 0.0005.

    Returns:
        A tensor of the shape and dtype of `x`. Integers and bools give float32. -inf gives 0.

    >>> print(f"{tk.gelu(1.0).item():.4f} {tk.gelu(1.0, approximate=True).item():.4f}")
    0.8413 0.8412
    """
    if not checks.flag(approximate, "approximate"):
        return run_kernel("Gelu", {"x": x})
    x = floats(x, "x")
    wide = widened(x)
    return converted(mul_no_nan(wide, _tanh_form(wide)), x.dtype)


def _tanh_form(x: Tensor) -> Tensor:
    x = clip_by_value(x, -_TANH_FORM_REACH, _TANH_FORM_REACH)
    # (1 + tanh(u)) / 2 is sigmoid(2 u), which keeps its digits where it is small.
    return sigmoid(x * (square(x) * (4 * _PEAK * 0.044715) + 4 * _PEAK))
