"""Keeping the squares inside a norm or a variance within range, by scaling the input with a power of two."""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np

from tensorkit.core.autodiff import custom_grad, grad, stop_gradient
from tensorkit.core.dtypes import DType
from tensorkit.core.tensor import Tensor, is_readable
from tensorkit.ops.elementwise.activation import clip_by_value
from tensorkit.ops.elementwise.arithmetic import div, maximum, mul, mul_no_nan, sub
from tensorkit.ops.elementwise.unary import neg
from tensorkit.ops.reduce.reductions import Axes, max, min

_FEW = 32  # values that Python looks through sooner than NumPy starts two reductions


def is_safe_square(squares: Tensor) -> bool:
    """Whether a sum of squares is known to lie so far inside its range that scaling would change nothing.

    This only saves time, so it does not wait for a device: there, and in a trace, the answer is no.
    """
    if not is_readable(squares):
        return False
    values, limit = squares.numpy(), _root_of_range(squares.dtype)
    ends = values.ravel().tolist() if values.size <= _FEW else (float(values.min()), float(values.max()))
    return all(1 / limit < value < limit for value in ends)


@functools.cache
def _root_of_range(dtype: DType) -> float:
    return 2.0 ** int(np.finfo(dtype).maxexp // 2)


def is_safe_size(largest: Tensor) -> bool:
    """The same for the largest magnitude of each row, which may also be 0."""
    if not is_readable(largest):
        return False
    values, limit = largest.numpy(), 2.0 ** (np.finfo(largest.dtype).maxexp // 6)
    return bool(np.all((values == 0) | ((1 / limit < values) & (values < limit))))


def largest_magnitude(x: Tensor, axis: Axes) -> Tensor:
    """The maximum of `abs(x)`, with the axes kept and no gradient."""
    x = stop_gradient(x)
    return maximum(max(x, axis, True), neg(min(x, axis, True)))


def power_of_two_near(size: Tensor) -> Tensor:
    """A normal power of two within a factor of 2 of `size`, or as near as the arithmetic here allows.

    Dividing by it is exact. The formula is Rump's for the unit in the first place.
    """
    info = np.finfo(size.dtype)
    reach = 2.0 ** (info.maxexp - info.nmant - 3)
    spread = mul(clip_by_value(size, 1 / reach, reach), 2.0**info.nmant + 1)
    return sub(spread, mul(spread, 1 - float(info.epsneg)))


def rescaled(f: Callable[[Tensor], Tensor], x: Tensor, unit: Tensor, degree: int) -> Tensor:
    """`f(x)`, computed from `x / unit`. `f` keeps the reduced axes, and `f(k x) = k ** degree * f(x)`.

    The gradient has its own rule, since a cotangent that passed through both scalings could overflow.
    """

    def times_unit(y: Tensor, count: int) -> Tensor:
        for _ in range(count):
            y = mul(y, unit)
        return y

    def forward(x: Tensor) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
        y = times_unit(f(div(stop_gradient(x), unit)), degree)
        return y, lambda dy: mul_no_nan(dy, times_unit(grad(f)(div(x, unit)), degree - 1))

    return custom_grad(forward)(x)
