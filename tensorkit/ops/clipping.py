"""Limiting the size of a whole set of gradients."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from tensorkit.core import checks, trees
from tensorkit.core.autodiff import stop_gradient
from tensorkit.core.dtypes import FLOAT32, FLOAT64
from tensorkit.core.tensor import Tensor, as_tensors, has_float64
from tensorkit.ops.arguments import composed, inexact
from tensorkit.ops.elementwise import arithmetic, unary
from tensorkit.ops.elementwise.cast import converted
from tensorkit.ops.elementwise.logic import equal, isfinite, where
from tensorkit.ops.layout.rearrange import stack
from tensorkit.ops.reduce import reductions
from tensorkit.ops.reduce.scaling import power_of_two_near


@composed
def clip_by_global_norm(gradients: Any, limit: float) -> Any:
    """Scale all gradients by one factor, so that their Euclidean norm together is at most `limit`.

    Gradients within the limit are not changed. The norm may lie outside their dtype's range. An infinity or
    a NaN leaves them no direction, so it turns all of them into NaN.

    Args:
        gradients: A tensor, or dicts, lists and tuples of tensors, nested in any way. Inside them, a list
            of numbers is one tensor.
        limit: The largest norm, 0 or more.

    Returns:
        Tensors of the same shapes and dtypes, nested in the same way. Integers become float32.

    >>> clipped = tk.train.clip_by_global_norm({"w": tk.tensor([6.0, 0.0]), "b": tk.tensor(8.0)}, 5)
    >>> clipped["w"].tolist(), clipped["b"].item()
    ([3.0, 0.0], 4.0)
    """
    if not (bound := checks.number(limit, "limit")) >= 0:
        raise ValueError(f"limit must be at least 0, got {limit!r}")
    if isinstance(gradients, Mapping) and not trees.is_container(gradients):
        gradients = dict(gradients)
    leaves, structure = trees.flatten(gradients, trees.is_tensor_literal)
    xs = [inexact(x) for x in as_tensors(leaves, "gradients")]
    dtype = FLOAT64 if has_float64(xs) else FLOAT32
    parts = [[converted(part, dtype) for part in _real_parts(x)] for x in xs]
    if not (filled := [part for each in parts for part in each if part.size]):
        return structure.unflatten([x._keep() for x in xs])
    first, second = _factors(filled, bound)
    clipped = []
    for x, each in zip(xs, parts, strict=True):
        scaled = [part * first * second for part in each]
        if x.dtype.kind == "c":
            clipped.append(arithmetic.complex(*(converted(part, FLOAT32) for part in scaled)))
        else:
            clipped.append(converted(scaled[0], x.dtype))
    return structure.unflatten(clipped)


def _real_parts(x: Tensor) -> list[Tensor]:
    return [unary.real(x), unary.imag(x)] if x.dtype.kind == "c" else [x]


def _factors(xs: list[Tensor], limit: float) -> tuple[Tensor, Tensor]:
    """`min(limit / norm, 1)`, which may underflow, as a power of two near its root and the rest."""
    unit = power_of_two_near(reductions.max(stack([reductions.max(abs(stop_gradient(x))) for x in xs])))
    squares = reductions.sum(stack([reductions.sum(unary.square(x / unit)) for x in xs]))
    zero = equal(squares, 0)
    norm = unary.sqrt(where(zero, 1, squares))  # in units, and with a derivative at 0

    # The limit too may be out of range, so it comes as `high * low`.
    high = math.ldexp(1, math.frexp(limit)[1] // 2)
    low = limit / high
    if max(high, low) > float(np.finfo(unit.dtype).max):
        high = low = math.inf
    root = math.sqrt(high * low) / unary.sqrt(stop_gradient(norm)) / unary.sqrt(unit)
    first = power_of_two_near(arithmetic.minimum(root, 1))
    rest = high / first / unit * low if limit else first * 0
    exceeds = (rest * first < norm) & ~zero
    second = where(exceeds, rest, 1) / where(exceeds, norm, 1)
    return where(exceeds, first, 1), where(isfinite(squares), second, math.nan)
