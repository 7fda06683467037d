"""Layer normalisation."""

from __future__ import annotations

import math
from typing import Any

from tensorkit.core import checks
from tensorkit.core.autodiff import stop_gradient
from tensorkit.core.dispatch import run_kernel
from tensorkit.core.dtypes import FLOAT64, INT32, INT64, as_dtype, floating, promote, working
from tensorkit.core.jacobians import vjp
from tensorkit.core.plan import Plan, Spec
from tensorkit.core.registry import gradient, plan
from tensorkit.core.tape import Saved
from tensorkit.core.tensor import Tensor, TensorLike
from tensorkit.geometry.axes import Standardising, some_axes
from tensorkit.geometry.layout import broadcast_shape
from tensorkit.ops.arguments import composed, inexact, operand, widened
from tensorkit.ops.elementwise.arithmetic import div_no_nan, maximum, minimum
from tensorkit.ops.elementwise.cast import converted
from tensorkit.ops.elementwise.one_pass import takes_one_pass
from tensorkit.ops.elementwise.unary import sqrt, square
from tensorkit.ops.reduce import reductions
from tensorkit.ops.reduce.reductions import Axes, mean
from tensorkit.ops.reduce.scaling import power_of_two_near

_SHORTEST_ROW = 16  # which fills the widest vector


@composed
def layer_norm(
    x: TensorLike,
    scale: TensorLike | None = None,
    offset: TensorLike | None = None,
    axis: Axes = -1,
    epsilon: float = 1e-5,
) -> Tensor:
    """Normalise along some axes: `(x - mean) / sqrt(variance + epsilon) * scale + offset`.

    It is accurate for values of any size, and for those far from 0 that differ little. Equal values give
    `offset`, even with an `epsilon` of 0.

    Args:
        x: A real tensor of any shape.
        scale: The factor (gamma), which broadcasts to the shape of `x`, or None.
        offset: What is added last (beta), likewise. Mind that `batch_norm` takes it before `scale`.
        axis: The axis or axes that the mean and the variance are taken over, or None for all.
        epsilon: A small number, 0 or more, that keeps the divisor above 0.

    Returns:
        A tensor of the shape of `x` and the promoted dtype. Integers and bools give float32.

    >>> tk.layer_norm([[1.0, 3.0], [50.0, 10.0]], offset=[0.0, 5.0], epsilon=0).tolist()
    [[-1.0, 6.0], [1.0, 4.0]]
    """
    x, epsilon = operand(x, "x"), _epsilon(epsilon)
    given = {"x": x, "scale": scale, "offset": offset}
    tensors = {k: operand(v, k) for k, v in given.items() if not (v is None or isinstance(v, int | float))}
    for name, part in tensors.items():
        checks.real(part._spec, name)
        if broadcast_shape(part.shape, x.shape) != x.shape:
            raise ValueError(f"{name} of shape {part.shape} does not broadcast to shape {x.shape}")
    dtype, axes = floating(promote(*(part.dtype for part in tensors.values()))), some_axes(axis, x.ndim)
    # float32 would lose the differences between large integers.
    y = converted(x, FLOAT64) if x.dtype in (INT32, INT64) or dtype is FLOAT64 else inexact(x)
    if not x.size:
        y = widened(y)._keep()
    elif _takes_kernel(y, axes):
        result = dtype if scale is None and offset is None else working(y.dtype)
        y = run_kernel("Standardise", {"x": y}, {"axes": len(axes), "epsilon": epsilon, "dtype": result})
    else:
        y = _standardised(widened(y), axes, epsilon)
    if scale is not None:
        y = y * tensors.get("scale", scale)
    if offset is not None:
        y = y + tensors.get("offset", offset)
    return converted(y, dtype)


def _takes_kernel(x: Tensor, axes: tuple[int, ...]) -> bool:
    first = x.ndim - len(axes)
    are_last = all(axis >= first for axis in axes)
    return are_last and math.prod(x.shape[first:]) >= _SHORTEST_ROW and takes_one_pass(x)


@plan("Standardise", "layer_norm", "x")
def _plan(x: Spec, axes: Any, epsilon: Any, dtype: Any) -> Plan[Standardising]:
    """`_standardised` over the last few axes, and rounded to `dtype`."""
    size, result = math.prod(x.shape[x.ndim - checks.integer(axes, "axes", 1, x.ndim) :]), as_dtype(dtype)
    if not x.dtype.kind == result.kind == "f":
        raise TypeError(f"x and the result must be floats, got {x.dtype} and {result}")
    return Plan(x.shape, result, Standardising(size, _epsilon(epsilon)), 8 * x.size)


@gradient("Standardise", "x", "x")
def _gradient(dy: Tensor, call: Saved) -> Tensor:
    axes, epsilon = tuple(range(dy.ndim - call.attrs["axes"], dy.ndim)), call.plan.geometry.epsilon
    dx: Tensor = vjp(lambda x: converted(_standardised(widened(x), axes, epsilon), dy.dtype), call.x)[1](dy)
    return dx


def _epsilon(given: Any) -> float:
    if not 0 <= (epsilon := checks.number(given, "epsilon")) < math.inf:
        raise ValueError(f"epsilon must be finite and at least 0, got {epsilon}")
    return epsilon


def _standardised(x: Tensor, axes: tuple[int, ...], epsilon: float) -> Tensor:
    """The result does not depend on a row's origin and unit, so these are chosen to suit the arithmetic."""
    plain = stop_gradient(x)
    low, high = reductions.min(plain, axes, True), reductions.max(plain, axes, True)
    # Subtracting the point of the row's range that is nearest to 0 cannot overflow. It is exact where the
    # values are close together, which is where the mean's rounding error would show.
    origin = minimum(maximum(low, 0), high)
    unit = power_of_two_near(maximum(maximum(high - origin, origin - low), math.sqrt(epsilon)))
    x = (x - origin) / unit
    x = x - mean(x, axes, True)
    return x * div_no_nan(1, sqrt(mean(square(x), axes, True) + epsilon / unit / unit))
