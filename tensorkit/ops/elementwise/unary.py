"""Elementwise functions of one tensor. Those with fractional results turn integers into float32."""

from __future__ import annotations

from tensorkit.core.dispatch import run_kernel
from tensorkit.core.tensor import Tensor, TensorLike


def neg(x: TensorLike) -> Tensor:
    """`-x`.

    >>> tk.neg([1, -2]).tolist()
    [-1, 2]
    """
    return run_kernel("Neg", {"x": x})


def abs(x: TensorLike) -> Tensor:
    """The absolute value. That of a complex number is its float32 magnitude.

    >>> tk.abs([1, -2]).tolist()
    [1, 2]
    """
    return run_kernel("Abs", {"x": x})


def sign(x: TensorLike) -> Tensor:
    """-1, 0 or 1 by the sign of `x`. NaN gives 0.

    >>> tk.sign([-3.0, 0.0, 2.0]).tolist()
    [-1.0, 0.0, 1.0]
    """
    return run_kernel("Sign", {"x": x})


def square(x: TensorLike) -> Tensor:
    """`x * x`.

    >>> tk.square([2, -3]).tolist()
    [4, 9]
    """
    return run_kernel("Square", {"x": x})


def floor(x: TensorLike) -> Tensor:
    """Round down, keeping the dtype.

    >>> tk.floor([1.5, -1.5]).tolist()
    [1.0, -2.0]
    """
    return run_kernel("Floor", {"x": x})


def ceil(x: TensorLike) -> Tensor:
    """Round up, keeping the dtype.

    >>> tk.ceil([1.5, -1.5]).tolist()
    [2.0, -1.0]
    """
    return run_kernel("Ceil", {"x": x})


def round(x: TensorLike) -> Tensor:
    """Round to the nearest whole number, halves to even, keeping the dtype.

    >>> tk.round([0.5, 1.5, 2.6]).tolist()
    [0.0, 2.0, 3.0]
    """
    return run_kernel("Round", {"x": x})


def reciprocal(x: TensorLike) -> Tensor:
    """`1 / x`.

    >>> tk.reciprocal([2, 4]).tolist()
    [0.5, 0.25]
    """
    return run_kernel("Reciprocal", {"x": x})


def sqrt(x: TensorLike) -> Tensor:
    """The square root.

    >>> tk.sqrt([4, 9]).tolist()
    [2.0, 3.0]
    """
    return run_kernel("Sqrt", {"x": x})


def rsqrt(x: TensorLike) -> Tensor:
    """`1 / sqrt(x)`.

    >>> tk.rsqrt([4, 16]).tolist()
    [0.5, 0.25]
    """
    return run_kernel("Rsqrt", {"x": x})


def exp(x: TensorLike) -> Tensor:
    """`e ** x`.

    >>> print(f"{tk.exp(1.0).item():.4f}")
    2.7183
    """
    return run_kernel("Exp", {"x": x})


def expm1(x: TensorLike) -> Tensor:
    """`exp(x) - 1`, accurate near 0.

    >>> print(f"{tk.expm1(1.0).item():.4f}")
    1.7183
    """
    return run_kernel("Expm1", {"x": x})


def log(x: TensorLike) -> Tensor:
    """The natural logarithm.

    >>> print(f"{tk.log(2.0).item():.4f}")
    0.6931
    """
    return run_kernel("Log", {"x": x})


def log1p(x: TensorLike) -> Tensor:
    """`log(1 + x)`, accurate near 0.

    >>> print(f"{tk.log1p(1.0).item():.4f}")
    0.6931
    """
    return run_kernel("Log1p", {"x": x})


def sin(x: TensorLike) -> Tensor:
    """The sine of an angle in radians.

    >>> print(f"{tk.sin(1.0).item():.4f}")
    0.8415
    """
    return run_kernel("Sin", {"x": x})


def cos(x: TensorLike) -> Tensor:
    """The cosine of an angle in radians.

    >>> print(f"{tk.cos(1.0).item():.4f}")
    0.5403
    """
    return run_kernel("Cos", {"x": x})


def tan(x: TensorLike) -> Tensor:
    """The tangent of an angle in radians.

    >>> print(f"{tk.tan(1.0).item():.4f}")
    1.5574
    """
    return run_kernel("Tan", {"x": x})


def asin(x: TensorLike) -> Tensor:
    """The inverse sine, in radians.

    >>> print(f"{tk.asin(0.5).item():.4f}")
    0.5236
    """
    return run_kernel("Asin", {"x": x})


def acos(x: TensorLike) -> Tensor:
    """The inverse cosine, in radians.

    >>> print(f"{tk.acos(0.5).item():.4f}")
    1.0472
    """
    return run_kernel("Acos", {"x": x})


def atan(x: TensorLike) -> Tensor:
    """The inverse tangent, in radians.

    >>> print(f"{tk.atan(1.0).item():.4f}")
    0.7854
    """
    return run_kernel("Atan", {"x": x})


def sinh(x: TensorLike) -> Tensor:
    """The hyperbolic sine.

    >>> print(f"{tk.sinh(1.0).item():.4f}")
    1.1752
    """
    return run_kernel("Sinh", {"x": x})


def cosh(x: TensorLike) -> Tensor:
    """The hyperbolic cosine.

    >>> print(f"{tk.cosh(1.0).item():.4f}")
    1.5431
    """
    return run_kernel("Cosh", {"x": x})


def tanh(x: TensorLike) -> Tensor:
    """The hyperbolic tangent.

    >>> print(f"{tk.tanh(1.0).item():.4f}")
    0.7616
    """
    return run_kernel("Tanh", {"x": x})


def asinh(x: TensorLike) -> Tensor:
    """The inverse hyperbolic sine.

    >>> print(f"{tk.asinh(1.0).item():.4f}")
    0.8814
    """
    return run_kernel("Asinh", {"x": x})


def acosh(x: TensorLike) -> Tensor:
    """The inverse hyperbolic cosine.

    >>> print(f"{tk.acosh(2.0).item():.4f}")
    1.3170
    """
    return run_kernel("Acosh", {"x": x})


def atanh(x: TensorLike) -> Tensor:
    """The inverse hyperbolic tangent.

    >>> print(f"{tk.atanh(0.5).item():.4f}")
    0.5493
    """
    return run_kernel("Atanh", {"x": x})


def erf(x: TensorLike) -> Tensor:
    """The Gauss error function.

    >>> print(f"{tk.erf(1.0).item():.4f}")
    0.8427
    """
    return run_kernel("Erf", {"x": x})


def real(input: TensorLike) -> Tensor:
    """The real part. A real tensor is its own.

    >>> tk.real([1 + 2j]).tolist()
    [1.0]
    """
    return run_kernel("Real", {"input": input})


def imag(input: TensorLike) -> Tensor:
    """The imaginary part. That of a real tensor is zeros.

    >>> tk.imag([1 + 2j]).tolist()
    [2.0]
    """
    return run_kernel("Imag", {"input": input})


def conj(x: TensorLike) -> Tensor:
    """The complex conjugate. A real tensor is its own.

    >>> tk.conj([1 + 2j]).tolist()
    [(1-2j)]
    """
    return run_kernel("Conj", {"x": x})
