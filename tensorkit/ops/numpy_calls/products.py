"""NumPy's sums of products."""

from __future__ import annotations

import math
import operator
import string
from typing import Any

from tensorkit.core import checks
from tensorkit.core.dtypes import COMPLEX64
from tensorkit.core.tensor import Tensor
from tensorkit.geometry.axes import some_axes
from tensorkit.ops.arranging import permuted, ravel, with_rank
from tensorkit.ops.contraction import einsum, outer_product
from tensorkit.ops.elementwise.arithmetic import mul
from tensorkit.ops.elementwise.cast import converted
from tensorkit.ops.elementwise.unary import conj
from tensorkit.ops.matmul import matmul
from tensorkit.ops.numpy_calls.table import operands, result_dtype, serves, tensors
from tensorkit.ops.shape import reshape

_LETTERS = string.ascii_uppercase + string.ascii_lowercase  # what the numbers of einsum's lists stand for


@serves("tensordot")
def _tensordot(a: Any, b: Any, axes: Any = 2) -> Tensor:
    a, b = tensors(a, b)
    if not getattr(axes, "ndim", hasattr(axes, "__len__")):
        count = checks.integer(axes, "axes", 0)
        axes = range(-count, 0), range(count)
    of_a, of_b = (some_axes(given, x.ndim, "axes") for given, x in zip(axes, (a, b), strict=True))
    summed = [a.shape[at] for at in of_a]
    if summed != [b.shape[at] for at in of_b]:
        raise ValueError(f"axes {of_a} of shape {a.shape} do not match axes {of_b} of shape {b.shape}")
    rest_a, rest_b = ([at for at in range(x.ndim) if at not in own] for x, own in ((a, of_a), (b, of_b)))
    rows, columns = [a.shape[at] for at in rest_a], [b.shape[at] for at in rest_b]
    left = reshape(permuted(a, [*rest_a, *of_a]), (math.prod(rows), math.prod(summed)))
    right = reshape(permuted(b, [*of_b, *rest_b]), (math.prod(summed), math.prod(columns)))
    return reshape(matmul(left, right), rows + columns)


@serves("dot", "a b out")
def _dot(a: Any, b: Any) -> Tensor:
    x, y = tensors(a, b)
    return _tensordot(x, y, (-1, max(y.ndim - 2, 0))) if x.ndim and y.ndim else mul(*operands(a, b))


@serves("inner", "a b")
def _inner(a: Any, b: Any) -> Tensor:
    x, y = tensors(a, b)
    return _tensordot(x, y, (-1, -1)) if x.ndim and y.ndim else mul(*operands(a, b))


def conjugated(x: Tensor) -> Tensor:
    return conj(x) if x.dtype is COMPLEX64 else x


@serves("vdot", "a b")
def _vdot(a: Any, b: Any) -> Tensor:
    x, y = map(ravel, tensors(a, b))
    return matmul(conjugated(x), y)


serves("outer")(lambda a, b: outer_product(*map(ravel, tensors(a, b))))
serves("linalg.outer")(lambda x1, x2: outer_product(*tensors(x1, x2)))
serves("linalg.matmul")(lambda x1, x2: operator.matmul(*tensors(x1, x2)))
serves("linalg.tensordot")(lambda x1, x2, axes=2: _tensordot(x1, x2, axes))


@serves("kron")
def _kron(a: Any, b: Any) -> Tensor:
    x, y = tensors(a, b)
    x, y = with_rank(x, y.ndim), with_rank(y, x.ndim)
    blocks = reshape(x, [n for size in x.shape for n in (size, 1)])
    block = reshape(y, [n for size in y.shape for n in (1, size)])
    return reshape(blocks * block, [m * n for m, n in zip(x.shape, y.shape, strict=True)])


@serves("einsum")
def _einsum(*arguments: Any, dtype: Any = None, optimize: Any = False) -> Tensor:
    """`optimize` chooses only the order of the products, and ours is always a cheap one."""
    if isinstance(arguments[0], str):
        equation, xs = arguments[0], tensors(*arguments[1:])
    else:
        paired = len(arguments) // 2 * 2
        equation, xs = ",".join(map(_term, arguments[1:paired:2])), tensors(*arguments[:paired:2])
        equation += "".join("->" + _term(output) for output in arguments[paired:])
    if dtype is not None:
        dtype = result_dtype(dtype, *xs)
        xs = [converted(x, dtype) for x in xs]
    return einsum(equation, *xs)


def _term(labels: Any) -> str:
    most = len(_LETTERS) - 1
    return "".join(
        "..." if n is Ellipsis else _LETTERS[checks.integer(n, "a label", 0, most)] for n in labels
    )
