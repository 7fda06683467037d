"""Running sums and products, and the gradient of a product, which is made of them."""

from __future__ import annotations

from typing import Any

from tensorkit.core import checks, dtypes
from tensorkit.core.autodiff import stop_gradient
from tensorkit.core.dispatch import run_kernel
from tensorkit.core.plan import HOST, Plan, Spec
from tensorkit.core.registry import gradient, plan
from tensorkit.core.shortcuts import with_shortcuts
from tensorkit.core.tape import Saved
from tensorkit.core.tensor import Tensor, TensorLike
from tensorkit.core.tracing import reads_values
from tensorkit.geometry.axes import Along, Scan, one_axis
from tensorkit.ops.arguments import widened
from tensorkit.ops.elementwise.arithmetic import add, mul, mul_no_nan
from tensorkit.ops.elementwise.cast import converted
from tensorkit.ops.elementwise.logic import isinf, isnan
from tensorkit.ops.elementwise.unary import conj, exp, log
from tensorkit.ops.layout.rearrange import pad, transpose
from tensorkit.ops.layout.slicing import along
from tensorkit.ops.reduce.reductions import any, kept
from tensorkit.ops.shape import reshape

_TINY = 2.0**-126  # the least normal float32
_LOG_SUM_ERROR = 2.0**-12  # well above the relative error of exp(sum(log(x)))


@with_shortcuts
def cumsum(x: TensorLike, axis: int = 0, exclusive: bool = False, reverse: bool = False) -> Tensor:
    """The cumulative sum along an axis.

    Args:
        x: A tensor of rank 1 or more.
        axis: The axis to run along.
        exclusive: Whether each element is left out of its own sum, so that the first is 0.
        reverse: Whether to run from the end of the axis.

    Returns:
        A tensor of the shape of `x`, in the dtype that `sum` would give.

    >>> tk.cumsum([1, 2, 3]).tolist(), tk.cumsum([1, 2, 3], exclusive=True).tolist()
    ([1, 3, 6], [0, 1, 3])
    """
    return run_kernel("Cumsum", {"x": x}, {"axis": axis, "exclusive": exclusive, "reverse": reverse})


@with_shortcuts
@reads_values
def cumprod(x: TensorLike, axis: int = 0, exclusive: bool = False, reverse: bool = False) -> Tensor:
    """The cumulative product along an axis.

    Args:
        x: A tensor of rank 1 or more.
        axis: The axis to run along.
        exclusive: Whether each element is left out of its own product, so that the first is 1.
        reverse: Whether to run from the end of the axis.

    Returns:
        A tensor of the shape of `x`, in the dtype that `sum` would give.

    >>> tk.cumprod([2, 3, 4], reverse=True).tolist()
    [24, 12, 4]
    """
    return run_kernel("Cumprod", {"x": x}, {"axis": axis, "exclusive": exclusive, "reverse": reverse})


@plan("Cumsum", "cumsum", "x")
@plan("Cumprod", "cumprod", "x")
def _plan(x: Spec, axis: Any = 0, exclusive: Any = False, reverse: Any = False) -> Plan[Scan]:
    lines = Along.of(x.shape, one_axis(axis, x.ndim))
    geometry = Scan(lines, checks.flag(exclusive, "exclusive"), checks.flag(reverse, "reverse"))
    return Plan(x.shape, dtypes.summed(x.dtype, lines.size), geometry, x.size)


@gradient("Cumsum", "x")
def _cumsum_gradient(dy: Tensor, call: Saved) -> Tensor:
    g = call.plan.geometry
    return cumsum(dy, call.attrs.get("axis", 0), g.exclusive, not g.reverse)


def _conjugate(x: Tensor) -> Tensor:
    return conj(x) if x.dtype is dtypes.COMPLEX64 else x


@gradient("Cumprod", "x", "x")
def _cumprod_gradient(dy: Tensor, call: Saved) -> Tensor:
    g: Scan = call.plan.geometry
    if call.x.size == 0:
        return dy
    x, dy = reshape(widened(_conjugate(call.x)), g.along), reshape(widened(dy), g.along)
    before, tail = _cumprod_factors(x, dy, g)
    if x.dtype is dtypes.FLOAT32 and any(isinf(before) | isinf(tail)):  # their product may fit all the same
        before, tail = _cumprod_factors(converted(x, dtypes.FLOAT64), converted(dy, dtypes.FLOAT64), g)
    return reshape(mul_no_nan(before, tail), call.x.shape)


def _cumprod_factors(x: Tensor, dy: Tensor, g: Scan) -> tuple[Tensor, Tensor]:
    """The gradient's factors: the product before each element, and `tail[i] = dy[i] + x[i+1] * tail[i+1]`.

    Dividing the result by `x` would be shorter, but fails at a zero.
    """
    size = g.along.size

    def later(values: Tensor, distance: int) -> Tensor:
        rest = along(values, 1, 0 if g.reverse else distance, size - distance)
        return pad(rest, ((0, 0), (distance, 0) if g.reverse else (0, distance), (0, 0)))

    tail, link, distance = later(dy, 1) if g.exclusive else dy, later(x, 1), 1
    while distance < size:  # each round doubles the reach of `tail`
        tail = add(tail, mul_no_nan(link, later(tail, distance)))
        link, distance = mul_no_nan(link, later(link, distance)), 2 * distance
    return cumprod(x, 1, True, g.reverse), tail


@gradient("Prod", "x", "x")
def _prod_gradient(dy: Tensor, call: Saved) -> Tensor:
    """Each element gets the product of the others: those before it times those after it."""
    g, rank = call.plan.geometry, call.x.ndim
    order = (*(axis for axis in range(rank) if axis not in g.axes), *g.axes)
    moved = transpose(widened(_conjugate(call.x)), order)
    rows = reshape(moved, (dy.size, g.size))
    others = reshape(_checked_products_of_others(rows), moved.shape)
    return mul_no_nan(kept(dy, call), transpose(others, tuple(order.index(axis) for axis in range(rank))))


def _products_of_others(rows: Tensor) -> Tensor:
    return mul(
        *(
            run_kernel("Cumprod", {"x": rows}, {"axis": 1, "exclusive": True, "reverse": r})
            for r in (False, True)
        )
    )


def _checked_products_of_others(rows: Tensor) -> Tensor:
    """Done again in float64 if a factor left float32's range, and spoiled a product that fits.

    Logarithms cannot overflow, and so give the size to expect.
    """
    y = _products_of_others(rows)
    if y.dtype is not dtypes.FLOAT32 or not y.size or (rows.device == HOST and _stays_in_range(rows.numpy())):
        return y
    logarithms, size = log(abs(stop_gradient(rows))), abs(stop_gradient(y))
    expected = exp(add(cumsum(logarithms, 1, True), cumsum(logarithms, 1, True, True)))
    # A NaN that is expected compares as false, and so as no fault.
    low, high = expected * (1 - _LOG_SUM_ERROR) - _TINY, expected * (1 + _LOG_SUM_ERROR) + _TINY
    if not any((size < low) | (size > high) | (isnan(size) & ~isnan(expected))):
        return y
    return converted(_products_of_others(converted(rows, dtypes.FLOAT64)), dtypes.FLOAT32)


def _stays_in_range(rows: dtypes.Array) -> bool:
    """Whether no partial product can leave the normal numbers."""
    sizes, limit = abs(rows), _TINY ** (1 / rows.shape[1])
    return bool(limit <= sizes.min() and sizes.max() <= 1 / limit)
