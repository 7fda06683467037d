"""The matrix product, and the dot products of rows."""

from __future__ import annotations

import math
from typing import Any

from tensorkit.core import checks
from tensorkit.core.dispatch import run_kernel
from tensorkit.core.dtypes import BOOL, COMPLEX64, FLOAT16, FLOAT32, FLOAT64, INT32, DType, promote, summed
from tensorkit.core.plan import Plan, Shape, Spec
from tensorkit.core.registry import gradient, plan
from tensorkit.core.shortcuts import with_shortcuts
from tensorkit.core.tape import Saved
from tensorkit.core.tensor import Tensor, TensorLike, as_tensors
from tensorkit.geometry.matmul import Product, resolve
from tensorkit.ops.arguments import stays_on_host
from tensorkit.ops.elementwise.cast import converted
from tensorkit.ops.elementwise.unary import conj
from tensorkit.ops.reduce.reductions import sum_to
from tensorkit.ops.shape import expand_dims, reshape


@with_shortcuts
def matmul(a: TensorLike, b: TensorLike, transpose_a: bool = False, transpose_b: bool = False) -> Tensor:
    """Multiply the matrices in the last two axes.

    As in NumPy, a vector is a row on the left and a column on the right, and that axis is dropped from the
    result. Transposing it changes nothing.

    Args:
        a: Matrices `[..., rows, depth]`, or a vector.
        b: Matrices `[..., depth, columns]`, or a vector. The leading axes broadcast against those of `a`.
        transpose_a: Whether `a` is given as `[..., depth, rows]`.
        transpose_b: Whether `b` is given as `[..., columns, depth]`.

    Returns:
        A tensor `[..., rows, columns]` in the promoted dtype. Bools and small integers widen as in `sum`.

    >>> tk.matmul([[1, 2], [3, 4]], [[5], [6]]).tolist()
    [[17], [39]]
    >>> tk.matmul([[1, 2], [3, 4]], [5, 6], transpose_a=True).tolist()
    [23, 34]
    """
    if type(a) is not Tensor or type(b) is not Tensor:
        a, b = as_tensors((a, b), "matmul")
    if a._spec.dtype is not FLOAT32 or b._spec.dtype is not FLOAT32:
        is_times_vector = transpose_a is False and b.ndim == 1 and a.shape[-1:] == b.shape
        if is_times_vector and has_row_dots(a, b):  # which need no wider copy, and no threads of NumPy's
            return row_dots(a, b)
        dtype = _sum_dtype(a.dtype, b.dtype)
        if dtype is FLOAT16 and a.dtype is not b.dtype:  # an integer may be beyond its range
            return converted(matmul(converted(a, FLOAT32), b, transpose_a, transpose_b), dtype)
        a, b = converted(a, dtype), converted(b, dtype)
    if a._spec.ndim > 1 and b._spec.ndim > 1:
        return _product(a, b, transpose_a, transpose_b)
    with checks.named_errors("matmul"):
        if not a.ndim or not b.ndim:
            raise ValueError(f"a and b must have rank 1 or more, got shapes {a.shape} and {b.shape}")
        left, flip_a = (reshape(a, (1, a.size)), False) if a.ndim == 1 else (a, transpose_a)
        right, flip_b = (reshape(b, (b.size, 1)), False) if b.ndim == 1 else (b, transpose_b)
        out = _product(left, right, flip_a, flip_b)
    *batch, rows, columns = out.shape
    return reshape(out, (*batch, *[rows] * (a.ndim > 1), *[columns] * (b.ndim > 1)))


def _sum_dtype(a: DType, b: DType) -> DType:
    """Small integers widen, so that their sums do not wrap."""
    dtype = promote(a, b)
    return dtype if dtype.kind in "fc" else INT32 if dtype is BOOL else summed(dtype, 1)


def _product(a: Tensor, b: Tensor, transpose_a: bool, transpose_b: bool) -> Tensor:
    if transpose_a is False and transpose_b is False:  # attrs take a visible share of a small product's time
        return run_kernel("BatchMatMul", {"a": a, "b": b})
    attrs = {"transpose_a": transpose_a, "transpose_b": transpose_b}
    return run_kernel("BatchMatMul", {"a": a, "b": b}, attrs)


@plan("BatchMatMul", "matmul", ("a", "b"))
def _plan(a: Spec, b: Spec, transpose_a: Any = False, transpose_b: Any = False) -> Plan[Product]:
    if a.dtype is not b.dtype or a.dtype is not _sum_dtype(a.dtype, b.dtype):
        raise TypeError(f"a and b must share a dtype that can hold their sums, got {a.dtype} and {b.dtype}")
    flips = checks.flag(transpose_a, "transpose_a"), checks.flag(transpose_b, "transpose_b")
    g = resolve(a.shape, b.shape, *flips)
    shape = (*g.batch, g.rows, g.columns)
    return Plan(shape, a.dtype, g, 2 * math.prod(shape) * g.depth)


@gradient("BatchMatMul", "a", save="b")
def _a_gradient(dy: Tensor, call: Saved) -> Tensor:
    g: Product = call.plan.geometry
    b = conj(call.b) if dy.dtype is COMPLEX64 else call.b
    if g.transpose_a:
        return _summed_product(b, dy, g.transpose_b, True, call.a.shape)
    return _summed_product(dy, b, False, not g.transpose_b, call.a.shape)


@gradient("BatchMatMul", "b", save="a")
def _b_gradient(dy: Tensor, call: Saved) -> Tensor:
    g: Product = call.plan.geometry
    a = conj(call.a) if dy.dtype is COMPLEX64 else call.a
    if g.transpose_b:
        return _summed_product(dy, a, True, g.transpose_a, call.b.shape)
    return _summed_product(a, dy, not g.transpose_a, False, call.b.shape)


def _summed_product(a: Tensor, b: Tensor, transpose_a: bool, transpose_b: bool, shape: Shape) -> Tensor:
    """A product, summed over the axes that an input of `shape` was broadcast along."""
    if len(shape) == 2 < a.ndim and a.shape[:-2] == b.shape[:-2] and transpose_a and not transpose_b:
        # One weight matrix served the whole batch, so the sum is part of one deep product.
        a, b = (reshape(x, (math.prod(x.shape[:-1]), x.shape[-1])) for x in (a, b))
    if a.dtype is FLOAT16:  # a term of the sum may be beyond its range
        a, b = converted(a, FLOAT32), converted(b, FLOAT32)
    out = _product(a, b, transpose_a, transpose_b)
    if out.shape == shape:
        return out
    padded = (1,) * (out.ndim - len(shape)) + shape
    axes = tuple(i for i, size in enumerate(padded) if size == 1)
    return reshape(run_kernel("Sum", {"x": out}, {"axis": axes, "keepdims": True}), shape)


def has_row_dots(a: Tensor, b: Tensor) -> bool:
    """float32 has tuned products and sums, which also serve many rows of float16 better."""
    has_kernel = a.dtype.kind in "iu" or a.dtype is FLOAT64 or (a.dtype is FLOAT16 and a.ndim == 1)
    return a.dtype is b.dtype and has_kernel and stays_on_host(a, b)


def row_dots(a: Tensor, b: Tensor) -> Tensor:
    """Each row of `a` times the same row of `b`, or times `b` if that is a vector."""
    return run_kernel("RowDots", {"a": a, "b": b})


@plan("RowDots", "dot", ("a", "b"))
def _plan_row_dots(a: Spec, b: Spec) -> Plan[None]:
    if a.dtype is not b.dtype or not (a.dtype.kind in "iu" or a.dtype in (FLOAT16, FLOAT64)):
        raise TypeError(
            f"a and b must share an integer dtype, float16 or float64, got {a.dtype} and {b.dtype}"
        )
    if b.shape not in (a.shape, a.shape[-1:]) or not a.ndim:
        raise ValueError(f"b must have the shape of a or of its rows, got {a.shape} and {b.shape}")
    return Plan(a.shape[:-1], summed(a.dtype, 0), None, 2 * a.size)


gradient("RowDots", "a", "b")(lambda dy, call: expand_dims(dy, -1) * call.b)
gradient("RowDots", "b", "a")(lambda dy, call: sum_to(expand_dims(dy, -1) * call.a, call.b.shape))
