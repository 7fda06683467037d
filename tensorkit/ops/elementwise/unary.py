"""Elementwise functions of one tensor. Those with fractional results turn integers into float32."""

from __future__ import annotations

from tensorkit.core.dispatch import run_kernel
from tensorkit.core.shortcuts import with_shortcuts
from tensorkit.core.tensor import Tensor, TensorLike


@with_shortcuts
def neg(x: TensorLike) -> Tensor:
    """Negate each element: `-x`.

    Integers wrap, so the negative of a uint8 1 is 255.

    Args:
        x: A tensor of any shape, real or complex.

    Returns:
        A tensor of the shape and dtype of `x`. Bools give int32.

    >>> tk.neg([1, -2]).tolist()
    [-1, 2]
    """
    return run_kernel("Neg", {"x": x})


@with_shortcuts
def abs(x: TensorLike) -> Tensor:
    """The absolute value of each element.

    The gradient at 0 is 0. The lowest value of a signed integer dtype has no positive twin, and stays as it
    is.

    Args:
        x: A tensor of any shape, real or complex.

    Returns:
        A tensor of the shape and dtype of `x`. A complex number gives its float32 magnitude.

    >>> tk.abs([1, -2]).tolist()
    [1, 2]
    """
    return run_kernel("Abs", {"x": x})


@with_shortcuts
def sign(x: TensorLike) -> Tensor:
    """The sign of each element: -1, 0 or 1.

    NaN gives 0. The gradient is 0 everywhere.

    Args:
        x: A real tensor of any shape.

    Returns:
        A tensor of the shape and dtype of `x`. Bools give int32.

    >>> tk.sign([-3.0, 0.0, 2.0]).tolist()
    [-1.0, 0.0, 1.0]
    """
    return run_kernel("Sign", {"x": x})


@with_shortcuts
def square(x: TensorLike) -> Tensor:
    """The square of each element: `x * x`.

    Args:
        x: A tensor of any shape, real or complex.

    Returns:
        A tensor of the shape and dtype of `x`, in which integers wrap. Bools give int32.

    >>> tk.square([2, -3]).tolist()
    [4, 9]
    """
    return run_kernel("Square", {"x": x})


@with_shortcuts
def floor(x: TensorLike) -> Tensor:
    """Round each element down to a whole number.

    Args:
        x: A real tensor of any shape.

    Returns:
        A tensor of the shape and dtype of `x`. Its gradient is 0 everywhere.

    >>> tk.floor([1.5, -1.5]).tolist()
    [1.0, -2.0]
    """
    return run_kernel("Floor", {"x": x})


@with_shortcuts
def ceil(x: TensorLike) -> Tensor:
    """Round each element up to a whole number.

    Args:
        x: A real tensor of any shape.

    Returns:
        A tensor of the shape and dtype of `x`. Its gradient is 0 everywhere.

    >>> tk.ceil([1.5, -1.5]).tolist()
    [2.0, -1.0]
    """
    return run_kernel("Ceil", {"x": x})


@with_shortcuts
def round(x: TensorLike) -> Tensor:
    """Round each element to the nearest whole number, halves to even.

    Args:
        x: A real tensor of any shape.

    Returns:
        A tensor of the shape and dtype of `x`. Its gradient is 0 everywhere.

    >>> tk.round([0.5, 1.5, 2.6]).tolist()
    [0.0, 2.0, 3.0]
    """
    return run_kernel("Round", {"x": x})


@with_shortcuts
def reciprocal(x: TensorLike) -> Tensor:
    """The reciprocal of each element: `1 / x`.

    Args:
        x: A tensor of any shape, real or complex.

    Returns:
        A tensor of the shape and dtype of `x`. Integers and bools give float32.

    >>> tk.reciprocal([2, 4]).tolist()
    [0.5, 0.25]
    """
    return run_kernel("Reciprocal", {"x": x})


@with_shortcuts
def sqrt(x: TensorLike) -> Tensor:
    """The square root of each element.

    A negative real number gives NaN.

    Args:
        x: A tensor of any shape, real or complex.

    Returns:
        A tensor of the shape and dtype of `x`. Integers and bools give float32.

    >>> tk.sqrt([4, 9]).tolist()
    [2.0, 3.0]
    """
    return run_kernel("Sqrt", {"x": x})


@with_shortcuts
def rsqrt(x: TensorLike) -> Tensor:
    """The reciprocal of the square root of each element: `1 / sqrt(x)`.

    Args:
        x: A tensor of any shape, real or complex.

    Returns:
        A tensor of the shape and dtype of `x`. Integers and bools give float32.

    >>> tk.rsqrt([4, 16]).tolist()
    [0.5, 0.25]
    """
    return run_kernel("Rsqrt", {"x": x})


@with_shortcuts
def exp(x: TensorLike) -> Tensor:
    """The exponential of each element: `e ** x`.

    Args:
        x: A tensor of any shape, real or complex.

    Returns:
        A tensor of the shape and dtype of `x`. Integers and bools give float32.

    >>> print(f"{tk.exp(1.0).item():.4f}")
    2.7183
    """
    return run_kernel("Exp", {"x": x})


@with_shortcuts
def expm1(x: TensorLike) -> Tensor:
    """`exp(x) - 1` for each element, accurate near 0.

    Args:
        x: A tensor of any shape, real or complex.

    Returns:
        A tensor of the shape and dtype of `x`. Integers and bools give float32.

    >>> print(f"{tk.expm1(1.0).item():.4f}")
    1.7183
    """
    return run_kernel("Expm1", {"x": x})


@with_shortcuts
def log(x: TensorLike) -> Tensor:
    """The natural logarithm of each element.

    0 gives -inf, and a negative real number gives NaN.

    Args:
        x: A tensor of any shape, real or complex.

    Returns:
        A tensor of the shape and dtype of `x`. Integers and bools give float32.

    >>> print(f"{tk.log(2.0).item():.4f}")
    0.6931
    """
    return run_kernel("Log", {"x": x})


@with_shortcuts
def log1p(x: TensorLike) -> Tensor:
    """`log(1 + x)` for each element, accurate near 0.

    Args:
        x: A tensor of any shape, real or complex.

    Returns:
        A tensor of the shape and dtype of `x`. Integers and bools give float32.

    >>> print(f"{tk.log1p(1.0).item():.4f}")
    0.6931
    """
    return run_kernel("Log1p", {"x": x})


@with_shortcuts
def sin(x: TensorLike) -> Tensor:
    """The sine of each element.

    Args:
        x: Angles in radians, of any shape, real or complex.

    Returns:
        A tensor of the shape and dtype of `x`. Integers and bools give float32.

    >>> print(f"{tk.sin(1.0).item():.4f}")
    0.8415
    """
    return run_kernel("Sin", {"x": x})


@with_shortcuts
def cos(x: TensorLike) -> Tensor:
    """The cosine of each element.

    Args:
        x: Angles in radians, of any shape, real or complex.

    Returns:
        A tensor of the shape and dtype of `x`. Integers and bools give float32.

    >>> print(f"{tk.cos(1.0).item():.4f}")
    0.5403
    """
    return run_kernel("Cos", {"x": x})


@with_shortcuts
def tan(x: TensorLike) -> Tensor:
    """The tangent of each element.

    Args:
        x: Angles in radians, of any shape, real or complex.

    Returns:
        A tensor of the shape and dtype of `x`. Integers and bools give float32.

    >>> print(f"{tk.tan(1.0).item():.4f}")
    1.5574
    """
    return run_kernel("Tan", {"x": x})


@with_shortcuts
def asin(x: TensorLike) -> Tensor:
    """The inverse sine of each element, in radians from -pi/2 to pi/2.

    Args:
        x: A real tensor of any shape. Values outside -1 to 1 give NaN.

    Returns:
        A tensor of the shape and dtype of `x`. Integers and bools give float32.

    >>> print(f"{tk.asin(0.5).item():.4f}")
    0.5236
    """
    return run_kernel("Asin", {"x": x})


@with_shortcuts
def acos(x: TensorLike) -> Tensor:
    """The inverse cosine of each element, in radians from 0 to pi.

    Args:
        x: A real tensor of any shape. Values outside -1 to 1 give NaN.

    Returns:
        A tensor of the shape and dtype of `x`. Integers and bools give float32.

    >>> print(f"{tk.acos(0.5).item():.4f}")
    1.0472
    """
    return run_kernel("Acos", {"x": x})


@with_shortcuts
def atan(x: TensorLike) -> Tensor:
    """The inverse tangent of each element, in radians from -pi/2 to pi/2.

    Args:
        x: A real tensor of any shape.

    Returns:
        A tensor of the shape and dtype of `x`. Integers and bools give float32.

    >>> print(f"{tk.atan(1.0).item():.4f}")
    0.7854
    """
    return run_kernel("Atan", {"x": x})


@with_shortcuts
def sinh(x: TensorLike) -> Tensor:
    """The hyperbolic sine of each element.

    Args:
        x: A tensor of any shape, real or complex.

    Returns:
        A tensor of the shape and dtype of `x`. Integers and bools give float32.

    >>> print(f"{tk.sinh(1.0).item():.4f}")
    1.1752
    """
    return run_kernel("Sinh", {"x": x})


@with_shortcuts
def cosh(x: TensorLike) -> Tensor:
    """The hyperbolic cosine of each element.

    Args:
        x: A tensor of any shape, real or complex.

    Returns:
        A tensor of the shape and dtype of `x`. Integers and bools give float32.

    >>> print(f"{tk.cosh(1.0).item():.4f}")
    1.5431
    """
    return run_kernel("Cosh", {"x": x})


@with_shortcuts
def tanh(x: TensorLike) -> Tensor:
    """The hyperbolic tangent of each element.

    Args:
        x: A tensor of any shape, real or complex.

    Returns:
        A tensor of the shape and dtype of `x`. Integers and bools give float32.

    >>> print(f"{tk.tanh(1.0).item():.4f}")
    0.7616
    """
    return run_kernel("Tanh", {"x": x})


@with_shortcuts
def asinh(x: TensorLike) -> Tensor:
    """The inverse hyperbolic sine of each element.

    Args:
        x: A real tensor of any shape.

    Returns:
        A tensor of the shape and dtype of `x`. Integers and bools give float32.

    >>> print(f"{tk.asinh(1.0).item():.4f}")
    0.8814
    """
    return run_kernel("Asinh", {"x": x})


@with_shortcuts
def acosh(x: TensorLike) -> Tensor:
    """The inverse hyperbolic cosine of each element.

    Args:
        x: A real tensor of any shape. Values below 1 give NaN.

    Returns:
        A tensor of the shape and dtype of `x`. Integers and bools give float32.

    >>> print(f"{tk.acosh(2.0).item():.4f}")
    1.3170
    """
    return run_kernel("Acosh", {"x": x})


@with_shortcuts
def atanh(x: TensorLike) -> Tensor:
    """The inverse hyperbolic tangent of each element.

    Args:
        x: A real tensor of any shape. Values outside -1 to 1 give NaN.

    Returns:
        A tensor of the shape and dtype of `x`. Integers and bools give float32.

    >>> print(f"{tk.atanh(0.5).item():.4f}")
    0.5493
    """
    return run_kernel("Atanh", {"x": x})


@with_shortcuts
def erf(x: TensorLike) -> Tensor:
    """The Gauss error function of each element.

    Args:
        x: A real tensor of any shape.

    Returns:
        A tensor of the shape and dtype of `x`. Integers and bools give float32.

    >>> print(f"{tk.erf(1.0).item():.4f}")
    0.8427
    """
    return run_kernel("Erf", {"x": x})


@with_shortcuts
def real(input: TensorLike) -> Tensor:
    """The real part of each element.

    Args:
        input: A tensor of any shape. A real one is its own real part.

    Returns:
        A tensor of the shape of `input`: float32 for complex64, and otherwise of its dtype.

    >>> tk.real([1 + 2j]).tolist()
    [1.0]
    """
    return run_kernel("Real", {"input": input})


@with_shortcuts
def imag(input: TensorLike) -> Tensor:
    """The imaginary part of each element.

    Args:
        input: A tensor of any shape. A real one gives zeros.

    Returns:
        A tensor of the shape of `input`: float32 for complex64, and otherwise of its dtype.

    >>> tk.imag([1 + 2j]).tolist()
    [2.0]
    """
    return run_kernel("Imag", {"input": input})


@with_shortcuts
def conj(x: TensorLike) -> Tensor:
    """The complex conjugate of each element.

    Args:
        x: A tensor of any shape. A real one is its own conjugate.

    Returns:
        A tensor of the shape and dtype of `x`.

    >>> tk.conj([1 + 2j]).tolist()
    [(1-2j)]
    """
    return run_kernel("Conj", {"x": x})
