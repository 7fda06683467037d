"""The few image ops that registration needs, for two axes or three.

A plane is float32, with or without a last axis of channels. Sizes are in array order, and matrices act on
homogeneous (x, y) or (x, y, z).
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from tensorkit.core import trees
from tensorkit.core.dtypes import FLOAT32, Array
from tensorkit.core.tensor import Tensor
from tensorkit.graph.api import compile
from tensorkit.ops.matmul import matmul
from tensorkit.ops.resample import gaussian_blur, gaussian_blur3d, resize, resize3d
from tensorkit.ops.shape import reshape
from tensorkit.ops.warp.sampling import transform3d
from tensorkit.ops.warp.transform import transform

_RADIUS = 2.5  # of a blur, in sigmas
_LEAST_COMPILED = 1 << 15  # values. Compiling for a smaller level takes longer than all its steps

Planes = list[Tensor]
Result = TypeVar("Result")


def compile_if_large(f: Callable[..., Result]) -> Callable[..., Result]:
    fast = compile(f)

    def run(*args: Any) -> Result:
        is_large = any(getattr(x, "size", 0) >= _LEAST_COMPILED for x in trees.flatten(args)[0])
        return (fast if is_large else f)(*args)

    return run


def total(parts: Sequence[Tensor]) -> Tensor:
    return sum(parts[1:], parts[0])


def blurred(x: Tensor, sigmas: Sequence[float] | Array) -> Tensor:
    blur = gaussian_blur if len(sigmas) == 2 else gaussian_blur3d
    return blur(x, list(map(float, sigmas)), radius=[int(np.ceil(_RADIUS * sigma)) for sigma in sigmas])


def resized(x: Tensor, sides: Sequence[int]) -> Tensor:
    if tuple(sides) == x.shape[: len(sides)]:
        return x
    return resize(x, sides) if len(sides) == 2 else resize3d(x, sides, antialias=True)


def warped(x: Tensor, matrix: Array, sides: Sequence[int]) -> Tensor:
    """Beyond its edge, `x` repeats the edge."""
    if len(sides) == 3:
        return transform3d(x, matrix[:3].astype(FLOAT32), "linear", "nearest", output_shape=sides)
    with np.errstate(all="ignore"):
        numbers = (matrix.ravel()[:8] / matrix[2, 2]).astype(FLOAT32)
    y = transform(reshape(x, (*x.shape[:2], -1)), numbers, "bilinear", "nearest", output_shape=sides)
    return reshape(y, (*sides, *x.shape[2:]))


def channel_mean(x: Tensor) -> Tensor:
    *sides, channels = x.shape
    if channels > 1:
        x = matmul(reshape(x, (-1, channels)), np.full((channels, 1), 1 / channels, FLOAT32))
    return reshape(x, sides)


def scale_and_shift(scale: Sequence[float] | Array | float, shift: Sequence[float] | Array) -> Array:
    matrix = np.eye(len(shift) + 1)
    matrix[:-1, :-1] *= scale
    matrix[:-1, -1] = shift
    return matrix


def moved(matrix: Array, points: Array) -> Array:
    """Where a matrix sends points of shape `[..., rank]`."""
    sent: Array = np.einsum("ij,...j->...i", matrix[:, :-1], points) + matrix[:, -1]
    with np.errstate(all="ignore"):
        return sent[..., :-1] / sent[..., -1:]


def corners(low: Array, high: Array) -> Array:
    return np.array(list(itertools.product(*zip(low, high, strict=True))), float)


def coordinates(sides: Sequence[int]) -> list[Array]:
    """Each pixel's x, y and perhaps z, as arrays that broadcast to `sides`."""
    return list(np.indices(sides, FLOAT32, sparse=True))[::-1]
