"""Norms, moments and normalisation."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import numpy as np

from tensorkit.core import checks
from tensorkit.core.autodiff import stop_gradient
from tensorkit.core.dispatch import run_kernel
from tensorkit.core.dtypes import FLOAT64, INT16, INT32, INT64, DType, floating, promote
from tensorkit.core.plan import HOST
from tensorkit.core.shortcuts import with_shortcuts
from tensorkit.core.tensor import Tensor, TensorLike, is_readable
from tensorkit.core.tracing import reads_values
from tensorkit.geometry.axes import one_axis, some_axes
from tensorkit.ops.arguments import composed, floats, inexact, like_widened, operand, widened
from tensorkit.ops.elementwise import arithmetic, unary
from tensorkit.ops.elementwise.arithmetic import add, mul, squared_difference, sub
from tensorkit.ops.elementwise.cast import converted
from tensorkit.ops.elementwise.logic import equal, isfinite, where
from tensorkit.ops.elementwise.one_pass import Formula
from tensorkit.ops.elementwise.unary import rsqrt, sqrt, square
from tensorkit.ops.layout.rearrange import pad, stack, transpose
from tensorkit.ops.pool import avg_pool, max_pool
from tensorkit.ops.reduce import reductions
from tensorkit.ops.reduce.reductions import Axes, mean
from tensorkit.ops.reduce.scaling import (
    is_safe_size,
    is_safe_square,
    largest_magnitude,
    power_of_two_near,
    rescaled,
)
from tensorkit.ops.shape import expand_dims, reshape


class Moments(NamedTuple):
    mean: Tensor
    variance: Tensor


@composed
def euclidean_norm(x: TensorLike, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """The square root of the sum of squares along some axes.

    Where it is 0, so is its gradient.

    Args:
        x: A tensor of any shape, real or complex.
        axis: The axis or axes to reduce, or None for all.
        keepdims: Whether the reduced axes stay, with size 1.

    Returns:
        A tensor without the reduced axes, in the dtype of `x`. Integers, bools and complex64 give float32.

    >>> tk.euclidean_norm([3.0, 4.0]).item()
    5.0
    """
    return _euclidean_norm(operand(x, "x"), axis, keepdims)


def _euclidean_norm(x: Tensor, axis: Axes, keepdims: bool) -> Tensor:
    x = inexact(x)
    x = unary.abs(x) if x.dtype.kind == "c" else x
    return converted(_quadratic(_sum_of_squares, widened(x), axis, keepdims, root=True), x.dtype)


def _sum_of_squares(x: Tensor, axis: Axes) -> Tensor:
    if is_readable(x):  # or else a compiled function may fuse the two steps
        return run_kernel("SumOfSquares", {"x": x}, {"axis": axis, "keepdims": True})
    return reductions.sum(square(x), axis, keepdims=True)


def _variance(x: Tensor, axis: Axes) -> Tensor:
    return mean(squared_difference(x, mean(x, axis, keepdims=True)), axis, keepdims=True)


def _quadratic(
    form: Callable[[Tensor, Axes], Tensor],
    x: Tensor,
    axis: Axes,
    keepdims: bool,
    root: bool = False,
    unscaled: Tensor | None = None,
) -> Tensor:
    """A sum or mean of squares, or its square root, with no overflow or underflow on the way.

    `unscaled` is `form(x, axis)`, if the caller has it.
    """
    if unscaled is None and (is_readable(x) or not x.size):
        unscaled = form(x, axis)
    if unscaled is not None and (not x.size or is_safe_square(unscaled)):
        return _without_axes(sqrt(unscaled) if root else unscaled, axis, keepdims)
    largest = largest_magnitude(x, axis)
    if unscaled is not None and is_safe_size(largest):  # the result is small because a row is constant
        y = _root(unscaled) if root else unscaled
    else:
        unit = power_of_two_near(largest)
        y = rescaled(lambda x: _root(form(x, axis)) if root else form(x, axis), x, unit, 1 if root else 2)
    return _without_axes(y, axis, keepdims)


def _root(squares: Tensor) -> Tensor:
    """`sqrt`, with derivatives of 0 where the squares are all 0."""
    zero = equal(squares, 0)
    return where(zero, 0, sqrt(where(zero, 1, squares)))


def _without_axes(y: Tensor, axis: Axes, keepdims: bool) -> Tensor:
    if checks.flag(keepdims, "keepdims"):
        return y
    axes = some_axes(axis, y.ndim)
    return reshape(y, tuple(n for at, n in enumerate(y.shape) if at not in axes))


@composed
def norm(
    x: TensorLike,
    ord: float | Literal["euclidean", "fro"] = "euclidean",
    axis: Axes = None,
    keepdims: bool = False,
) -> Tensor:
    """A vector or matrix norm.

    Args:
        x: A tensor of any shape, real or complex.
        ord: For vectors, "euclidean", any positive number, inf or -inf. For matrices, "euclidean" or "fro",
            1 (the largest column sum), inf or -inf (the largest or least row sum).
        axis: None for all of `x` as one vector, one axis for the vectors along it, or the row axis and the
            column axis of matrices.
        keepdims: Whether the reduced axes stay, with size 1.

    Returns:
        A real tensor without the reduced axes. Floats keep their dtype, and complex64 gives float32.
        Integers stay integers for an `ord` of 1, inf or -inf, and otherwise give float32.

    >>> tk.norm([3.0, -4.0]).item(), tk.norm([[1.0, -2.0], [3.0, 4.0]], 1, axis=(0, 1)).item()
    (5.0, 6.0)
    """
    x = operand(x, "x")
    x = converted(x, INT32) if x.dtype is INT16 else x  # which cannot hold abs(-32768)
    axes = None if axis is None else [one_axis(each, x.ndim) for each in checks.integers(axis, "axis")]
    if axes is not None and (len(axes) not in (1, 2) or len(set(axes)) < len(axes)):
        raise ValueError(f"axis must be one axis or two different ones, got {axis!r}")
    if isinstance(ord, str):
        checks.choice(ord, "ord", ("euclidean", "fro") if len(axes or x.shape) == 2 else ("euclidean",))
        return _euclidean_norm(x, axes, keepdims)
    power = checks.number(ord, "ord")
    if power == -math.inf and x.dtype.kind == "i":  # the lowest integer would stay negative, and so win
        x = arithmetic.maximum(x, -int(np.iinfo(x.dtype).max))
    if axes is not None and len(axes) == 2:
        return _matrix_norm(x, power, axes, keepdims)
    if power == 2:
        return _euclidean_norm(x, axes, keepdims)
    if power in (1, math.inf, -math.inf):
        reduction = reductions.sum if power == 1 else reductions.max if power > 0 else reductions.min
        return reduction(unary.abs(x), axes, keepdims)
    if not power > 0:
        raise ValueError(f"ord must be positive, inf, -inf or 'euclidean', got {ord!r}")
    sizes = unary.abs(inexact(x))
    return converted(_without_axes(_p_norm(widened(sizes), power, axes), axes, keepdims), sizes.dtype)


def _p_norm(sizes: Tensor, power: float, axis: Axes) -> Tensor:
    def unscaled(sizes: Tensor) -> Tensor:
        zero = equal(sizes, 0)  # where a derivative of the power may be infinite
        powers = where(zero, 0, arithmetic.pow(where(zero, 1, sizes), power))
        return arithmetic.pow(reductions.sum(powers, axis, keepdims=True), 1 / power)

    if power < 1 or not sizes.size:  # such a power brings every value nearer to 1
        return unscaled(sizes)
    # The largest becomes exactly 1, which any power leaves in range.
    largest = reductions.max(stop_gradient(sizes), axis, keepdims=True)
    return rescaled(unscaled, sizes, where(isfinite(largest) & (largest > 0), largest, 1), 1)


def _matrix_norm(x: Tensor, power: float, axes: list[int], keepdims: bool) -> Tensor:
    if power not in (1, math.inf, -math.inf):
        raise ValueError(f"ord must be 1, inf, -inf, 'fro' or 'euclidean' for matrices, got {power:g}")
    if power < 0 and x.dtype is INT32:  # a row whose sum wrapped would win
        least = _matrix_norm(converted(x, INT64), power, axes, keepdims)
        return converted(arithmetic.minimum(least, int(np.iinfo(INT32).max)), INT32)
    sums = reductions.sum(unary.abs(x), axes[0] if power == 1 else axes[1], keepdims=True)
    return (reductions.max if power > 0 else reductions.min)(sums, axes, keepdims)


@composed
def moments(x: TensorLike, axis: Axes = None, keepdims: bool = False) -> Moments:
    """The mean and the variance along some axes.

    The variance divides by the count, not by one less.

    Args:
        x: A real tensor of any shape.
        axis: The axis or axes to reduce, or None for all.
        keepdims: Whether the reduced axes stay, with size 1.

    Returns:
        The named tuple `(mean, variance)`, each without the reduced axes and in the dtype of `x`. Integers
        and bools give float32.

    >>> [part.item() for part in tk.moments([1, 5, 7, 3])]
    [4.0, 5.0]
    """
    wide, dtype = _samples(x)
    center = mean(wide, axis, keepdims=True)
    unscaled = mean(squared_difference(wide, center), axis, keepdims=True) if is_readable(wide) else None
    variance = _quadratic(_variance, wide, axis, keepdims, unscaled=unscaled)
    return Moments(converted(reshape(center, variance.shape), dtype), converted(variance, dtype))


def standard_deviation(x: TensorLike, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """The standard deviation, also where the variance is beyond the dtype's range."""
    wide, dtype = _samples(x)
    return converted(_quadratic(_variance, wide, axis, keepdims, root=True), dtype)


def _samples(x: TensorLike) -> tuple[Tensor, DType]:
    """The values in a float dtype that holds their differences, and the dtype of their statistics."""
    x = operand(x, "x")
    checks.real(x._spec, "x")
    return converted(x, FLOAT64) if x.dtype in (INT32, INT64) else widened(inexact(x)), floating(x.dtype)


@composed
def batch_norm(
    x: TensorLike,
    mean: TensorLike,
    variance: TensorLike,
    offset: TensorLike | None = None,
    scale: TensorLike | None = None,
    variance_epsilon: float = 0.001,
) -> Tensor:
    """Normalise: `(x - mean) / sqrt(variance + variance_epsilon) * scale + offset`.

    It keeps no running statistics. Take the batch's own from `moments`.

    Args:
        x: A real tensor of any shape.
        mean: The mean to subtract. It broadcasts against `x`, as the next three do.
        variance: The variance to normalise by.
        offset: What is added last (beta), or None.
        scale: The factor (gamma), or None.
        variance_epsilon: A small number that keeps the divisor above 0.

    Returns:
        A float tensor of the broadcast shape and the promoted dtype.

    >>> tk.batch_norm([[1.0, 8.0]], [0.0, 2.0], [4.0, 4.0], variance_epsilon=0).tolist()
    [[0.5, 3.0]]
    """
    x = floats(x, "x")
    epsilon = checks.number(variance_epsilon, "variance_epsilon")
    given: dict[str, Any] = {"mean": mean, "variance": variance, "offset": offset, "scale": scale}
    tensors = {k: operand(v, k) for k, v in given.items() if not isinstance(v, int | float | None)}
    dtype = promote(x.dtype, *(floating(v.dtype) if k == "variance" else v.dtype for k, v in tensors.items()))
    parts = {**given, **tensors}
    factor = rsqrt(add(widened(like_widened(parts["variance"], "variance", x)), epsilon))
    if scale is not None:
        factor = mul(factor, parts["scale"])
    if "mean" in tensors:
        y = Formula("scaled_difference", x, tensors["mean"], factor).values(dtype if offset is None else None)
    else:
        y = mul(sub(widened(x), mean), factor)
    return converted(y if offset is None else add(y, parts["offset"]), dtype)


@with_shortcuts
@reads_values
@composed
def local_response_normalization(
    x: TensorLike, depth_radius: int = 5, bias: float = 1, alpha: float = 1, beta: float = 0.5
) -> Tensor:
    """Normalise each channel by its neighbours: `x / (bias + alpha * s) ** beta`.

    `s` is the sum of the squares of the channels within `depth_radius` of each one.

    Args:
        x: HWC or NHWC images.
        depth_radius: How many channels on each side are in the window.
        bias: What is added to the scaled sum, usually above 0.
        alpha: The factor of the sum.
        beta: The exponent.

    Returns:
        A tensor of the shape and dtype of `x`. Integers and bools give float32.

    >>> print(tk.local_response_normalization([[[3.0, 4.0]]], 1, bias=0).numpy().round(4))
    [[[0.6 0.8]]]
    """
    x = floats(x, "x", 3, 4)
    radius = min(checks.integer(depth_radius, "depth_radius", 0), x.shape[-1])
    bias, alpha, beta = (
        checks.number(bias, "bias"),
        checks.number(alpha, "alpha"),
        checks.number(beta, "beta"),
    )
    if not x.size:
        return x._keep()
    wide, window = widened(x), 2 * radius + 1
    # With the channels as rows, the window slides down them, and the pixels fill the vector lanes.
    rows = expand_dims(transpose(reshape(wide, (-1, x.shape[-1]))), 1)
    padded = pad(rows, [[radius, radius], [0, 0], [0, 0]])
    base = bias + alpha * window * avg_pool(square(padded), (window, 1), 1, "valid")
    extremes = stack([reductions.min(base), reductions.max(base)]).to(HOST)
    if is_safe_square(extremes) and is_safe_square(arithmetic.pow(extremes, beta)):
        y = rows * arithmetic.pow(base, -beta)
    else:
        y = _scaled_response(rows, padded, bias, alpha, beta)
    return converted(reshape(transpose(y), x.shape), x.dtype)


def _scaled_response(rows: Tensor, padded: Tensor, bias: float, alpha: float, beta: float) -> Tensor:
    """The slow form, which scales each window by the root of its largest term."""
    channels, window = len(rows), len(padded) - len(rows) + 1
    largest = max_pool(unary.abs(stop_gradient(padded)), (window, 1), 1, "valid")
    size = arithmetic.maximum(largest * math.sqrt(abs(alpha)), math.sqrt(abs(bias)))
    unit = power_of_two_near(size)
    base = bias / unit / unit
    for start in range(window):
        term = padded[start : start + channels] / unit
        base = base + alpha * term * term
    half = arithmetic.pow(unit, 0.5 - beta)  # of unit ** (1 - 2 * beta), which alone may be out of range
    return rows / unit * half * arithmetic.pow(base, -beta) * half
