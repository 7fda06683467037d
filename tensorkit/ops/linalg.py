"""Bands of matrices, and orthogonal bases."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple, overload

import numpy as np

from tensorkit.core import checks
from tensorkit.core.dispatch import run_kernel
from tensorkit.core.plan import Plan, Spec
from tensorkit.core.registry import gradient, plan
from tensorkit.core.tape import Saved
from tensorkit.core.tensor import Tensor, TensorLike, as_tensors, wrap
from tensorkit.ops.arguments import composed, floats, operand, widened
from tensorkit.ops.diagonals import band
from tensorkit.ops.elementwise.cast import converted
from tensorkit.ops.layout.rearrange import concat, pad, stack, transpose
from tensorkit.ops.layout.slicing import unstack
from tensorkit.ops.matmul import matmul
from tensorkit.ops.reduce import reductions


class QR(NamedTuple):
    q: Tensor
    r: Tensor


@composed
def band_part(a: TensorLike, num_lower: int, num_upper: int) -> Tensor:
    """Set everything outside a band around each matrix's diagonal to zero.

    Args:
        a: Matrices `[..., rows, columns]`.
        num_lower: How many diagonals below the main one stay, at most `rows`. A negative number keeps all.
        num_upper: How many above it stay, at most `columns`. A negative number keeps all.

    Returns:
        A tensor of the shape and dtype of `a`.

    >>> tk.linalg.band_part([[1, 2], [3, 4]], 0, -1).tolist()
    [[1, 2], [0, 4]]
    """
    a = operand(a, "a", least_rank=2)
    rows, columns = a.shape[-2:]
    lower = checks.integer(num_lower, "num_lower", most=rows)
    upper = checks.integer(num_upper, "num_upper", most=columns)
    if not a.size:
        return a._keep()
    return band(a, -rows if lower < 0 else -lower, columns if upper < 0 else upper)


@composed
def qr(x: TensorLike, full_matrices: bool = False) -> QR:
    """The QR decomposition: `x = q @ r`, with orthonormal columns in `q` and an upper triangular `r`.

    Each diagonal entry of `r` has the sign opposite to its pivot's, and is positive for a pivot of 0. The
    gradient needs the first min(m, n) columns to be independent.

    Args:
        x: Real matrices `[..., m, n]`.
        full_matrices: Whether `q` has k = m columns, and not k = min(m, n).

    Returns:
        The named tuple `(q, r)`, of shapes `[..., m, k]` and `[..., k, n]`, in the dtype of `x`. Integers
        and bools give float32.

    >>> q, r = tk.linalg.qr([[3.0], [4.0]])
    >>> q.shape, r.tolist()
    ((2, 1), [[-5.0]])
    """
    x = floats(x, "x", least_rank=2)
    wide = widened(x)
    q = run_kernel("QRBasis", {"x": wide}, {"full_matrices": full_matrices})
    return QR(converted(q, x.dtype), converted(_triangle(q, wide), x.dtype))


def _triangle(q: Tensor, x: Tensor) -> Tensor:
    return band_part(matmul(q, x, transpose_a=True), 0, -1)


@plan("QRBasis", "qr", "x")
def _plan_basis(x: Spec, full_matrices: Any = False) -> Plan[None]:
    _check_matrices(x)
    rows, columns = x.shape[-2:]
    full = checks.flag(full_matrices, "full_matrices")
    return Plan((*x.shape[:-1], rows if full else min(rows, columns)), x.dtype, None)


def _check_matrices(x: Spec) -> None:
    checks.floating(x, "x")
    if x.ndim < 2:
        raise ValueError(f"x must have rank 2 or more, got shape {x.shape}")


@gradient("QRBasis", "x", save=("x", "out"))
def _basis_gradient(dy: Tensor, call: Saved) -> Tensor | None:
    if not call.x.size:
        return None
    rows, columns = call.x.shape[-2:]
    rank = min(rows, columns)
    q, dq = call.out[..., :rank], dy[..., :rank]
    if dy.shape[-1] > rank:
        dq = dq + _through_completion(q, dy[..., rank:])
    overlap = matmul(dq, q, transpose_a=True)
    lower = band_part(overlap, -1, 0)
    symmetric = lower + _flipped(lower) - band_part(overlap, 0, 0)
    dx = matmul(dq - q @ symmetric, _inverse(_triangle(q, call.x[..., :rank])), transpose_b=True)
    return pad(dx, [*[(0, 0)] * (dx.ndim - 1), (0, columns - rank)])


def _through_completion(q: Tensor, d_rest: Tensor) -> Tensor:
    """The gradient that the further columns of a full basis send to the first ones, `q`.

    Householder reflections make them `I[:, n:] + w @ z.T`, where `w = q - I[:, :n]` and
    `z = w[n:] @ inverse(w[:n])`.
    """
    rows, rank = q.shape[-2:]
    w = q - wrap(np.eye(rows, rank, dtype=q.dtype))
    inverse = _inverse(w[..., :rank, :])
    z = w[..., rank:, :] @ inverse
    d_bottom = matmul(matmul(d_rest, w, transpose_a=True), inverse, transpose_b=True)
    return d_rest @ z + concat([-matmul(z, d_bottom, transpose_a=True), d_bottom], -2)


def _flipped(x: Tensor) -> Tensor:
    return transpose(x, [*range(x.ndim - 2), x.ndim - 1, x.ndim - 2])


def _inverse(x: Tensor) -> Tensor:
    return run_kernel("MatrixInverse", {"x": x})


@plan("MatrixInverse", "qr", "x")
def _plan_inverse(x: Spec) -> Plan[None]:
    _check_matrices(x)
    if x.shape[-1] != x.shape[-2]:
        raise ValueError(f"x must be square, got shape {x.shape}")
    return Plan(x.shape, x.dtype, None)


@gradient("MatrixInverse", "x", save="out")
def _inverse_gradient(dy: Tensor, call: Saved) -> Tensor:
    return -matmul(matmul(call.out, dy, transpose_a=True), call.out, transpose_b=True)


@overload
def gram_schmidt(xs: list[Tensor] | tuple[Tensor, ...]) -> list[Tensor]: ...
@overload
def gram_schmidt(xs: TensorLike) -> Tensor: ...
@composed
def gram_schmidt(xs: TensorLike) -> Tensor | list[Tensor]:
    """Make vectors orthonormal in turn, by the Gram-Schmidt process.

    Args:
        xs: A matrix `[count, size]` whose rows are the vectors, or a list of vectors. `count` is at most
            `size`.

    Returns:
        A float matrix of that shape, or a list of vectors for a list of tensors.

    >>> tk.abs(tk.linalg.gram_schmidt([[2.0, 0.0], [1.0, 3.0]])).tolist()
    [[1.0, 0.0], [0.0, 1.0]]
    """
    if isinstance(xs, Sequence) and any(isinstance(x, Tensor) for x in xs):
        return unstack(gram_schmidt(stack([operand(x, "each vector", 1) for x in as_tensors(xs, "xs")])))
    x = floats(xs, "xs", 2)
    if x.shape[0] > x.shape[1]:
        raise ValueError(
            f"there can be at most {x.shape[1]} orthogonal vectors of that size, got {x.shape[0]}"
        )
    basis = converted(_flipped(run_kernel("QRBasis", {"x": widened(_flipped(x))})), x.dtype)
    # Gram-Schmidt leaves each vector on the side of the one that it came from.
    is_opposed = reductions.sum(basis * x, 1, keepdims=True) < 0
    return basis * (1 - 2 * converted(is_opposed, x.dtype))
