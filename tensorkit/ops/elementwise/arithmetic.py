"""Arithmetic on two tensors, which broadcast against each other and meet in the wider dtype."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from tensorkit.core.dispatch import run_kernel
from tensorkit.core.registry import composition
from tensorkit.core.tensor import Tensor, TensorLike
from tensorkit.ops.arguments import tensor_list
from tensorkit.ops.elementwise.operands import binary, operands


def add(a: TensorLike, b: TensorLike) -> Tensor:
    """`a + b`. A Python number takes the tensor's dtype where it can, and integers wrap.

    >>> tk.add([[1], [2]], [10, 20]).tolist()
    [[11, 21], [12, 22]]
    """
    return binary("Add", a, b)


def sub(a: TensorLike, b: TensorLike) -> Tensor:
    """`a - b`.

    >>> tk.sub([5, 7], 2).tolist()
    [3, 5]
    """
    return binary("Sub", a, b)


def mul(a: TensorLike, b: TensorLike) -> Tensor:
    """`a * b`.

    >>> tk.mul([1, 2], 0.5).tolist()
    [0.5, 1.0]
    """
    return binary("Multiply", a, b)


def div(a: TensorLike, b: TensorLike) -> Tensor:
    """`a / b`. Integers give float32.

    >>> tk.div([1, 3], 2).tolist()
    [0.5, 1.5]
    """
    return binary("RealDiv", a, b)


def div_no_nan(a: TensorLike, b: TensorLike) -> Tensor:
    """`a / b`, but 0 where `b` is 0.

    >>> tk.div_no_nan([1, 3], [2, 0]).tolist()
    [0.5, 0.0]
    """
    return binary("DivNoNan", a, b)


def floor_div(a: TensorLike, b: TensorLike) -> Tensor:
    """`a // b`, rounded down as in Python. An integer divided by 0 gives 0.

    >>> tk.floor_div([7, -7], 2).tolist()
    [3, -4]
    """
    return binary("FloorDiv", a, b)


def mod(a: TensorLike, b: TensorLike) -> Tensor:
    """`a % b`, with the sign of `b` as in Python. An integer modulo 0 gives 0.

    >>> tk.mod([7, -7], 3).tolist()
    [1, 2]
    """
    return binary("Mod", a, b)


def pow(base: TensorLike, exp: TensorLike) -> Tensor:
    """`base ** exp`. Integers stay integers, so their negative powers drop the fraction.

    >>> tk.pow([2, 3], 2).tolist()
    [4, 9]
    """
    return binary("Pow", base, exp)


def squared_difference(a: TensorLike, b: TensorLike) -> Tensor:
    """`(a - b) ** 2`.

    >>> tk.squared_difference([1, 5], 3).tolist()
    [4, 4]
    """
    return binary("SquaredDifference", a, b)


def maximum(a: TensorLike, b: TensorLike) -> Tensor:
    """The larger of each pair, or NaN if either is. At a tie the gradient goes to `a`.

    >>> tk.maximum([1, 5], 3).tolist()
    [3, 5]
    """
    return binary("Maximum", a, b)


def minimum(a: TensorLike, b: TensorLike) -> Tensor:
    """The smaller of each pair, or NaN if either is. At a tie the gradient goes to `a`.

    >>> tk.minimum([1, 5], 3).tolist()
    [1, 3]
    """
    return binary("Minimum", a, b)


def atan2(a: TensorLike, b: TensorLike) -> Tensor:
    """The angle in radians of the point with y = `a` and x = `b`.

    >>> tk.atan2([0.0], [1.0]).tolist()
    [0.0]
    """
    return binary("Atan2", a, b)


def bitwise_and(x: TensorLike, y: TensorLike) -> Tensor:
    """`x & y`, for integers and bools.

    >>> tk.bitwise_and([12, 5], 6).tolist()
    [4, 4]
    """
    return binary("BitwiseAnd", x, y)


def complex(real: TensorLike, imag: TensorLike) -> Tensor:
    """A complex64 tensor from its two parts.

    >>> tk.complex([1.0], [2.0]).tolist()
    [(1+2j)]
    """
    real, imag = operands("Complex", real, imag)
    return run_kernel("Complex", {"real": real, "imag": imag})


def add_n(tensors: Sequence[TensorLike]) -> Tensor:
    """The sum of a list of tensors that have one shape and one dtype.

    >>> tk.add_n([[1, 2], [3, 4], [5, 6]]).tolist()
    [9, 12]
    """
    xs = tensor_list(tensors, "add_n")
    for x in xs:
        if x.shape != xs[0].shape:
            raise ValueError(f"add_n: tensors must have one shape, got {xs[0].shape} and {x.shape}")
        if x.dtype is not xs[0].dtype:
            raise TypeError(f"add_n: tensors must have one dtype, got {xs[0].dtype} and {x.dtype}")
    return functools.reduce(add, xs)._keep()


composition("AddN")(lambda **inputs: add_n(list(inputs.values())))
