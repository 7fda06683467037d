"""NumPy's elementwise functions that are short formulas in the table's kernels."""

from __future__ import annotations

import math

import numpy as np

from tensorkit.core import checks
from tensorkit.core.dispatch import run_kernel
from tensorkit.core.dtypes import COMPLEX64, FLOAT16, FLOAT32, FLOAT64, INT32, floating, promote, working
from tensorkit.core.shortcuts import with_shortcuts
from tensorkit.core.tensor import Tensor, TensorLike, as_tensor
from tensorkit.ops.arguments import composed, operand
from tensorkit.ops.elementwise import arithmetic, unary
from tensorkit.ops.elementwise.cast import converted
from tensorkit.ops.elementwise.logic import isfinite, isnan, where

_LARGEST = {dtype: float(np.finfo(dtype).max) for dtype in (FLOAT16, FLOAT32, FLOAT64, COMPLEX64)}


@with_shortcuts
def log2(x: TensorLike) -> Tensor:
    """The logarithm to base 2 of each element, which is exact for powers of 2.

    Args:
        x: A tensor of any shape. 0 gives -inf, and a negative real number gives NaN.

    Returns:
        A tensor of the shape and dtype of `x`. Integers and bools give float32.

    >>> tk.log2([0.25, 8.0]).tolist()
    [-2.0, 3.0]
    """
    return _logarithm("Log2", as_tensor(x, "log2"), 2)


@with_shortcuts
def log10(x: TensorLike) -> Tensor:
    """The logarithm to base 10 of each element, which is exact for powers of 10.

    Args:
        x: A tensor of any shape. 0 gives -inf, and a negative real number gives NaN.

    Returns:
        A tensor of the shape and dtype of `x`. Integers and bools give float32.

    >>> tk.log10([0.01, 1000.0]).tolist()
    [-2.0, 3.0]
    """
    return _logarithm("Log10", as_tensor(x, "log10"), 10)


def _logarithm(name: str, x: Tensor, base: int) -> Tensor:
    return unary.log(x) / math.log(base) if x._spec.dtype is COMPLEX64 else run_kernel(name, {"x": x})


def _of_two(name: str, x1: TensorLike, x2: TensorLike) -> Tensor:
    """A kernel on two real operands, of which a Python number is not rounded to float16."""
    given = {"x1": x1, "x2": x2}
    if type(x1) is Tensor and type(x2) is Tensor:
        return run_kernel(name, given)
    tensors = {k: operand(x, k) for k, x in given.items() if not isinstance(x, int | float)}
    for k, x in tensors.items():
        checks.real(x._spec, k)
    dtype = floating(promote(INT32, *(x.dtype for x in tensors.values())))
    a, b = (
        converted(tensors[k] if k in tensors else as_tensor(x, k, True), working(dtype))
        for k, x in given.items()
    )
    return converted(run_kernel(name, {"x1": a, "x2": b}), dtype)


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
    return _of_two("Hypot", x1, x2)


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
    return _of_two("Logaddexp", x1, x2)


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
    largest = _LARGEST[floating(x.dtype)]
    nan = checks.number(nan, "nan")
    high = largest if posinf is None else checks.number(posinf, "posinf")
    low = -largest if neginf is None else checks.number(neginf, "neginf")

    def replaced(x: Tensor) -> Tensor:
        if high and low == -high:  # zeros are equal whatever their signs
            return run_kernel("NanToNum", {"x": x}, {"nan": nan, "posinf": high})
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
