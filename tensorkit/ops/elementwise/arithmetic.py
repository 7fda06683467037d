"""Arithmetic on two tensors, which broadcast against each other and meet in the wider dtype."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from tensorkit.core.dispatch import run_kernel
from tensorkit.core.registry import composition
from tensorkit.core.shortcuts import with_shortcuts
from tensorkit.core.tensor import Tensor, TensorLike
from tensorkit.ops.arguments import tensor_list, widened
from tensorkit.ops.elementwise.one_pass import Formula
from tensorkit.ops.elementwise.operands import binary, operands


@with_shortcuts
def add(a: TensorLike, b: TensorLike) -> Tensor:
    """Add element by element: `a + b`.

    A Python number takes the tensor's dtype where it can, and integers wrap.

    Args:
        a: A tensor of any shape, or a number.
        b: A tensor that broadcasts against `a`, or a number.

    Returns:
        A tensor of the broadcast shape and the promoted dtype. Two bools give int32.

    >>> tk.add([[1], [2]], [10, 20]).tolist()
    [[11, 21], [12, 22]]
    """
    return binary("Add", a, b)


@with_shortcuts
def sub(a: TensorLike, b: TensorLike) -> Tensor:
    """Subtract element by element: `a - b`.

    Integers wrap.

    Args:
        a: A tensor of any shape, or a number.
        b: A tensor that broadcasts against `a`, or a number.

    Returns:
        A tensor of the broadcast shape and the promoted dtype. Two bools give int32.

    >>> tk.sub([5, 7], 2).tolist()
    [3, 5]
    """
    return binary("Sub", a, b)


@with_shortcuts
def mul(a: TensorLike, b: TensorLike) -> Tensor:
    """Multiply element by element: `a * b`.

    Integers wrap.

    Args:
        a: A tensor of any shape, or a number.
        b: A tensor that broadcasts against `a`, or a number.

    Returns:
        A tensor of the broadcast shape and the promoted dtype.

    >>> tk.mul([1, 2], 0.5).tolist()
    [0.5, 1.0]
    """
    return binary("Multiply", a, b)


def mul_no_nan(a: TensorLike, b: TensorLike) -> Tensor:
    """`a * b`, but 0 where either is 0: a NaN or an infinity that has no weight has no effect."""
    return binary("MulNoNan", a, b)


@with_shortcuts
def div(a: TensorLike, b: TensorLike) -> Tensor:
    """Divide element by element: `a / b`.

    Args:
        a: The dividends, of any shape, or a number.
        b: The divisors, which broadcast against `a`, or a number.

    Returns:
        A tensor of the broadcast shape and the promoted dtype. Integers and bools give float32.

    >>> tk.div([1, 3], 2).tolist()
    [0.5, 1.5]
    """
    return binary("RealDiv", a, b)


@with_shortcuts
def div_no_nan(a: TensorLike, b: TensorLike) -> Tensor:
    """Divide element by element, but give 0 where `b` is 0.

    Both gradients are 0 there too.

    Args:
        a: The dividends, of any shape, or a number.
        b: The divisors, which broadcast against `a`, or a number.

    Returns:
        A tensor of the broadcast shape and the promoted dtype. Integers and bools give float32.

    >>> tk.div_no_nan([1, 3], [2, 0]).tolist()
    [0.5, 0.0]
    """
    return binary("DivNoNan", a, b)


@with_shortcuts
def floor_div(a: TensorLike, b: TensorLike) -> Tensor:
    """Divide and round down, as Python's `a // b` does.

    An integer divided by 0 gives 0. The gradient is 0 everywhere.

    Args:
        a: The real dividends, of any shape, or a number.
        b: The real divisors, which broadcast against `a`, or a number.

    Returns:
        A tensor of the broadcast shape and the promoted dtype. Two bools give int32.

    >>> tk.floor_div([7, -7], 2).tolist()
    [3, -4]
    """
    return binary("FloorDiv", a, b)


@with_shortcuts
def mod(a: TensorLike, b: TensorLike) -> Tensor:
    """The remainder `a % b`, which has the sign of `b` as in Python.

    An integer modulo 0 gives 0.

    Args:
        a: The real dividends, of any shape, or a number.
        b: The real divisors, which broadcast against `a`, or a number.

    Returns:
        A tensor of the broadcast shape and the promoted dtype. Two bools give int32.

    >>> tk.mod([7, -7], 3).tolist()
    [1, 2]
    """
    return binary("Mod", a, b)


@with_shortcuts
def pow(base: TensorLike, exp: TensorLike) -> Tensor:
    """Raise to a power element by element: `base ** exp`.

    Integers stay integers, so they wrap and their negative powers drop the fraction. The gradient of `exp`
    is 0 where a real `base` is not positive.

    Args:
        base: A tensor of any shape, or a number.
        exp: The exponents, which broadcast against `base`, or a number.

    Returns:
        A tensor of the broadcast shape and the promoted dtype. Two bools give int32.

    >>> tk.pow([2, 3], 2).tolist()
    [4, 9]
    """
    return binary("Pow", base, exp)


@with_shortcuts
def squared_difference(a: TensorLike, b: TensorLike) -> Tensor:
    """The square of each difference: `(a - b) ** 2`.

    Args:
        a: A real tensor of any shape, or a number.
        b: A real tensor that broadcasts against `a`, or a number.

    Returns:
        A tensor of the broadcast shape and the promoted dtype. Two bools give int32.

    >>> tk.squared_difference([1, 5], 3).tolist()
    [4, 4]
    """
    return binary("SquaredDifference", a, b)


@with_shortcuts
def maximum(a: TensorLike, b: TensorLike) -> Tensor:
    """The larger of each pair of elements, or NaN if either is.

    At a tie the gradient goes to `a`.

    Args:
        a: A real tensor of any shape, or a number.
        b: A real tensor that broadcasts against `a`, or a number.

    Returns:
        A tensor of the broadcast shape and the promoted dtype.

    >>> tk.maximum([1, 5], 3).tolist()
    [3, 5]
    """
    return binary("Maximum", a, b)


@with_shortcuts
def minimum(a: TensorLike, b: TensorLike) -> Tensor:
    """The smaller of each pair of elements, or NaN if either is.

    At a tie the gradient goes to `a`.

    Args:
        a: A real tensor of any shape, or a number.
        b: A real tensor that broadcasts against `a`, or a number.

    Returns:
        A tensor of the broadcast shape and the promoted dtype.

    >>> tk.minimum([1, 5], 3).tolist()
    [1, 3]
    """
    return binary("Minimum", a, b)


@with_shortcuts
def atan2(a: TensorLike, b: TensorLike) -> Tensor:
    """The angle of each point (x, y) = (`b`, `a`), in radians from -pi to pi.

    Both gradients are 0 at the origin.

    Args:
        a: The y coordinates, of any shape, or a number.
        b: The x coordinates, which broadcast against `a`, or a number.

    Returns:
        A tensor of the broadcast shape and the promoted dtype. Integers and bools give float32.

    >>> tk.atan2([0.0], [1.0]).tolist()
    [0.0]
    """
    return binary("Atan2", a, b)


@with_shortcuts
def bitwise_and(x: TensorLike, y: TensorLike) -> Tensor:
    """The bitwise and of each pair of elements: `x & y`.

    Args:
        x: Integers or bools of any shape.
        y: Integers or bools that broadcast against `x`.

    Returns:
        A tensor of the broadcast shape and the promoted dtype.

    >>> tk.bitwise_and([12, 5], 6).tolist()
    [4, 4]
    """
    return binary("BitwiseAnd", x, y)


@with_shortcuts
def complex(real: TensorLike, imag: TensorLike) -> Tensor:
    """Make complex numbers from their two parts.

    Args:
        real: The real parts, of any shape, or a number.
        imag: The imaginary parts, which broadcast against `real`, or a number.

    Returns:
        A complex64 tensor of the broadcast shape.

    >>> tk.complex([1.0], [2.0]).tolist()
    [(1+2j)]
    """
    real, imag = operands("Complex", real, imag)
    return run_kernel("Complex", {"real": real, "imag": imag})


@with_shortcuts
def add_n(tensors: Sequence[TensorLike]) -> Tensor:
    """Add a list of tensors element by element.

    Args:
        tensors: A list or tuple of one or more tensors, all of one shape and one dtype.

    Returns:
        A tensor of that shape and dtype. Two or more bools give int32.

    >>> tk.add_n([[1, 2], [3, 4], [5, 6]]).tolist()
    [9, 12]
    """
    xs = tensor_list(tensors, "add_n")
    for x in xs:
        if x.shape != xs[0].shape:
            raise ValueError(f"add_n: tensors must have one shape, got {xs[0].shape} and {x.shape}")
        if x.dtype is not xs[0].dtype:
            raise TypeError(f"add_n: tensors must have one dtype, got {xs[0].dtype} and {x.dtype}")
    if xs[0].dtype.kind != "f" or len(xs) < 3:
        return functools.reduce(add, xs)._keep()
    # A partial sum of float16 may be beyond its range, so only the last is rounded.
    total, *rest = xs if len(xs) % 2 else [add(widened(xs[0]), xs[1]), *xs[2:]]
    for at in range(0, len(rest), 2):
        dtype = xs[0].dtype if at + 2 == len(rest) else None
        total = Formula("sum_of_three", total, *rest[at : at + 2]).values(dtype)
    return total


composition("AddN")(lambda **inputs: add_n(list(inputs.values())))
