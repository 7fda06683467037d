"""Norms, moments and normalisation."""

from __future__ import annotations

import math
from typing import Literal, NamedTuple

from tensorkit.core import checks
from tensorkit.core.dtypes import FLOAT16, FLOAT32, INT16, INT32
from tensorkit.core.tensor import Tensor, TensorLike
from tensorkit.geometry.axes import one_axis
from tensorkit.ops.arguments import composed, floats, inexact, like, operand
from tensorkit.ops.elementwise import arithmetic, unary
from tensorkit.ops.elementwise.arithmetic import add, mul, squared_difference, sub
from tensorkit.ops.elementwise.cast import converted
from tensorkit.ops.elementwise.logic import equal, where
from tensorkit.ops.elementwise.unary import rsqrt, sqrt, square
from tensorkit.ops.layout.rearrange import pad, transpose
from tensorkit.ops.pool import avg_pool
from tensorkit.ops.reduce import reductions
from tensorkit.ops.reduce.reductions import Axes, mean
from tensorkit.ops.shape import expand_dims, reshape


class Moments(NamedTuple):
    mean: Tensor
    variance: Tensor


def _widened(x: Tensor) -> Tensor:
    """float16 overflows at the square of 256."""
    return converted(x, FLOAT32) if x.dtype is FLOAT16 else x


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
    x = inexact(operand(x, "x"))
    x = unary.abs(x) if x.dtype.kind == "c" else x
    return converted(root(reductions.sum(square(_widened(x)), axis, keepdims)), x.dtype)


def root(squares: Tensor) -> Tensor:
    """`sqrt` of a sum of squares, with a gradient of 0 and not NaN where they are all 0."""
    zero = equal(squares, 0)
    return where(zero, 0, sqrt(where(zero, 1, squares)))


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
        return euclidean_norm(x, axes, keepdims)
    power = checks.number(ord, "ord")
    if axes is not None and len(axes) == 2:
        return _matrix_norm(x, power, axes, keepdims)
    if power == 2:
        return euclidean_norm(x, axes, keepdims)
    if power in (1, math.inf, -math.inf):
        reduction = reductions.sum if power == 1 else reductions.max if power > 0 else reductions.min
        return reduction(unary.abs(x), axes, keepdims)
    if not power > 0:
        raise ValueError(f"ord must be positive, inf, -inf or 'euclidean', got {ord!r}")
    sizes = unary.abs(inexact(x))
    total = reductions.sum(arithmetic.pow(_widened(sizes), power), axes, keepdims)
    zero = equal(total, 0)
    return converted(where(zero, 0, arithmetic.pow(where(zero, 1, total), 1 / power)), sizes.dtype)


def _matrix_norm(x: Tensor, power: float, axes: list[int], keepdims: bool) -> Tensor:
    if power not in (1, math.inf, -math.inf):
        raise ValueError(f"ord must be 1, inf, -inf, 'fro' or 'euclidean' for matrices, got {power:g}")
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
    x = floats(x, "x")
    wide = _widened(x)
    center = mean(wide, axis, keepdims=True)
    variance = mean(squared_difference(wide, center), axis, keepdims)
    return Moments(converted(reshape(center, variance.shape), x.dtype), converted(variance, x.dtype))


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
    factor = rsqrt(add(like(variance, "variance", x), epsilon))
    if scale is not None:
        factor = mul(factor, scale)
    normalised = mul(sub(x, mean), factor)
    return normalised if offset is None else add(normalised, offset)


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
    wide, window = _widened(x), 2 * radius + 1
    # With the channels as rows, the window slides down them, and the pixels fill the vector lanes.
    squares = transpose(reshape(square(wide), (-1, x.shape[-1])))
    padded = pad(expand_dims(squares, 1), [[radius, radius], [0, 0], [0, 0]])
    means = reshape(transpose(avg_pool(padded, (window, 1), 1, "valid")), x.shape)
    return converted(wide * arithmetic.pow(bias + alpha * window * means, -beta), x.dtype)
