"""NumPy's elementwise functions that are short formulas in the table's kernels."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

import numpy as np

from tensorkit.core import checks
from tensorkit.core.autodiff import custom_grad, stop_gradient
from tensorkit.core.dtypes import COMPLEX64, FLOAT64, INT32, Array, DType, floating, promote, working
from tensorkit.core.tensor import Tensor, TensorLike, as_tensor, wrap
from tensorkit.ops.arguments import composed, inexact, operand, widened
from tensorkit.ops.elementwise import arithmetic, unary
from tensorkit.ops.elementwise.activation import clip_by_value, sigmoid
from tensorkit.ops.elementwise.arithmetic import div_no_nan, maximum, mul_no_nan
from tensorkit.ops.elementwise.cast import converted
from tensorkit.ops.elementwise.logic import isfinite, isinf, isnan, where
from tensorkit.ops.gather import gather
from tensorkit.ops.reduce.reductions import sum_to
from tensorkit.ops.reduce.scaling import power_of_two_near

_WithRule = tuple[Tensor, Callable[[Tensor], list[Tensor]]]


@composed
def log2(x: TensorLike) -> Tensor:
    """The logarithm to base 2 of each element, which is exact for powers of 2.

    Args:
        x: A tensor of any shape. 0 gives -inf, and a negative real number gives NaN.

    Returns:
        A tensor of the shape and dtype of `x`. Integers and bools give float32.

    >>> tk.log2([0.25, 8.0]).tolist()
    [-2.0, 3.0]
    """
    return _logarithm(inexact(operand(x, "x")), 2)


@composed
def log10(x: TensorLike) -> Tensor:
    """The logarithm to base 10 of each element, which is exact for powers of 10.

    Args:
        x: A tensor of any shape. 0 gives -inf, and a negative real number gives NaN.

    Returns:
        A tensor of the shape and dtype of `x`. Integers and bools give float32.

    >>> tk.log10([0.01, 1000.0]).tolist()
    [-2.0, 3.0]
    """
    return _logarithm(inexact(operand(x, "x")), 10)


def _logarithm(x: Tensor, base: int) -> Tensor:
    wide = widened(x)
    y = unary.log(wide) / math.log(base)
    if x.dtype is COMPLEX64:
        return y
    # The quotient may miss a whole number by a rounding error, which `floor` or `ceil` would make a 1.
    lowest, powers = _powers(base, wide.dtype)
    plain = stop_gradient(y)
    whole = clip_by_value(unary.round(plain), lowest, lowest + len(powers) - 1)
    is_power = gather(wrap(powers), converted(whole - lowest, INT32)) == wide
    return converted(y + where(is_power, whole - plain, 0), x.dtype)


@functools.cache
def _powers(base: int, dtype: DType) -> tuple[int, Array]:
    """The least exponent, and from there on each power that the dtype holds to its full precision."""
    info = np.finfo(dtype)
    if base == 2:
        exponents = range(info.minexp - info.nmant, info.maxexp)
        return exponents[0], np.array([math.ldexp(1, k) for k in exponents], dtype)
    exponents = range(math.ceil(math.log10(info.tiny)), math.ceil(math.log10(info.max)))
    return exponents[0], np.array([float(f"1e{k}") for k in exponents], dtype)


def _of_two(f: Callable[[Tensor, Tensor], Tensor], x1: TensorLike, x2: TensorLike) -> Tensor:
    """A formula on two real operands, done in a dtype that is wide enough for its steps."""
    given = {"x1": x1, "x2": x2}
    tensors = {name: operand(x, name) for name, x in given.items() if not isinstance(x, int | float)}
    for name, x in tensors.items():
        checks.real(x._spec, name)
    dtype = floating(promote(INT32, *(x.dtype for x in tensors.values())))
    a, b = (
        converted(tensors[k] if k in tensors else as_tensor(x, k, True), working(dtype))
        for k, x in given.items()
    )
    return converted(f(a, b), dtype)


@composed
def hypot(x1: TensorLike, x2: TensorLike) -> Tensor:
    """`sqrt(x1**2 + x2**2)` element by element, without overflow or underflow.

    It is inf where either is infinite, even beside a NaN. Both gradients are 0 at the origin.

    Args:
        x1: A real tensor or a number.
        x2: Another, which broadcasts against `x1`.

    Returns:
        A tensor of the broadcast shape and the promoted dtype. Integers and bools give float32.

    >>> tk.hypot([3.0, 5.0], [4.0, 12.0]).tolist()
    [5.0, 13.0]
    """
    return _of_two(_hypot, x1, x2)


@custom_grad
def _hypot(a: Tensor, b: Tensor) -> _WithRule:
    x, y = stop_gradient(a), stop_gradient(b)
    unit, is_infinite = power_of_two_near(maximum(abs(x), abs(y))), isinf(x) | isinf(y)

    def length(u: Tensor, v: Tensor) -> Tensor:
        return unary.sqrt(unary.square(u) + unary.square(v))

    def rule(dy: Tensor) -> list[Tensor]:  # `dy * unit`, which the chain rule would form, may overflow
        u, v = (where(is_infinite, unary.sign(side) * isinf(side), side / unit) for side in (a, b))
        size = length(u, v)
        return [sum_to(mul_no_nan(dy, div_no_nan(w, size)), side.shape) for w, side in ((u, a), (v, b))]

    return where(is_infinite, math.inf, length(x / unit, y / unit) * unit), rule


@composed
def logaddexp(x1: TensorLike, x2: TensorLike) -> Tensor:
    """`log(exp(x1) + exp(x2))` element by element, without overflow.

    An element of -inf gets a gradient of 0, as in `logsumexp`.

    Args:
        x1: A real tensor or a number.
        x2: Another, which broadcasts against `x1`.

    Returns:
        A tensor of the broadcast shape and the promoted dtype. Integers and bools give float32.

    >>> print(f"{tk.logaddexp(1000.0, 1000.0).item():.2f}")
    1000.69
    """
    return _of_two(_logaddexp, x1, x2)


@custom_grad
def _logaddexp(a: Tensor, b: Tensor) -> _WithRule:
    def lead(u: Tensor, v: Tensor) -> Tensor:
        return where(isinf(u) & (u == v), 0, u - v)  # inf - inf would be NaN

    def rule(dy: Tensor) -> list[Tensor]:  # the formula's pieces have corners at a tie, though it has none
        return [
            sum_to(mul_no_nan(dy, where(u == -math.inf, 0, sigmoid(lead(u, v)))), u.shape)
            for u, v in ((a, b), (b, a))
        ]

    x, y = stop_gradient(a), stop_gradient(b)
    return maximum(x, y) + unary.log1p(unary.exp(-abs(lead(x, y)))), rule


@composed
def nan_to_num(
    x: TensorLike, *, nan: float = 0.0, posinf: float | None = None, neginf: float | None = None
) -> Tensor:
    """Replace NaN and the infinities with numbers.

    The elements that are replaced get a gradient of 0.

    Args:
        x: A tensor of any shape and dtype. The two parts of a complex number are treated apart.
        nan: What replaces NaN.
        posinf: What replaces inf, or None for the dtype's largest number.
        neginf: What replaces -inf, or None for the dtype's lowest number.

    Returns:
        A tensor of the shape and dtype of `x`.

    >>> tk.nan_to_num([float("nan"), float("inf"), 2.0], posinf=9).tolist()
    [0.0, 9.0, 2.0]
    """
    x = operand(x, "x")
    largest = float(np.finfo(floating(x.dtype)).max)
    nan = checks.number(nan, "nan")
    high = largest if posinf is None else checks.number(posinf, "posinf")
    low = -largest if neginf is None else checks.number(neginf, "neginf")

    def replaced(x: Tensor) -> Tensor:
        return where(isnan(x), nan, where(x == math.inf, high, where(x == -math.inf, low, x)))

    if x.dtype is COMPLEX64:
        return arithmetic.complex(replaced(unary.real(x)), replaced(unary.imag(x)))
    return replaced(x) if x.dtype.kind == "f" else x._keep()


@composed
def isclose(
    a: TensorLike, b: TensorLike, rtol: float = 1e-05, atol: float = 1e-08, equal_nan: bool = False
) -> Tensor:
    """Test `abs(a - b) <= atol + rtol * abs(b)` element by element.

    An infinity is close only to itself.

    Args:
        a: A tensor of any shape and dtype.
        b: The values to compare with, which broadcast against `a`.
        rtol: The tolerance as a fraction of `b`.
        atol: The tolerance that is added to that.
        equal_nan: Whether NaN is close to NaN.

    Returns:
        A bool tensor of the broadcast shape.

    >>> tk.isclose([1.0, 1.1], 1.000001).tolist()
    [True, False]
    """
    rtol, atol = checks.number(rtol, "rtol"), checks.number(atol, "atol")
    x, y = operand(a, "a"), operand(b, "b")
    dtype = working(promote(x.dtype, y.dtype))
    if dtype is not COMPLEX64 and {x.dtype.kind, y.dtype.kind} != {"f"}:
        # In float64 no difference of integers wraps, and large neighbours stay apart.
        x, y, dtype = as_tensor(a, "a", True), as_tensor(b, "b", True), FLOAT64
    a, b = converted(x, dtype), converted(y, dtype)
    close = ((abs(a - b) <= abs(b) * rtol + atol) & isfinite(b)) | (a == b)
    return close | (isnan(a) & isnan(b)) if checks.flag(equal_nan, "equal_nan") else close
