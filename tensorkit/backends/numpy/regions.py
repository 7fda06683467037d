"""Connected components and distances."""

from __future__ import annotations

import itertools

import numpy as np

from tensorkit.backends.numpy.backend import kernel
from tensorkit.core.dtypes import Array
from tensorkit.core.plan import Plan
from tensorkit.geometry.regions import Distances, Labelling, Slices

_SHIFTED = {-1: slice(None, -1), 0: slice(None), 1: slice(1, None)}


def _join(roots: Array, a: Array, b: Array) -> Array:
    """Union-find for many pairs at once. Each pixel's root is the first pixel of its set."""
    while (apart := roots[a] != roots[b]).any():
        a, b = roots[a[apart]], roots[b[apart]]
        np.minimum.at(roots, np.maximum(a, b), np.minimum(a, b))
        while not np.array_equal(higher := roots[roots], roots):
            roots = higher
    return roots


@kernel("Label")
def _label(plan: Plan[Labelling], mask: Array) -> Array:
    masks, connectivity = plan.geometry
    inside = np.moveaxis(mask.reshape(masks) != 0, -1, 1)
    pixels = np.arange(inside.size).reshape(inside.shape)
    roots = np.arange(inside.size)
    for offset in itertools.product((-1, 0, 1), repeat=3):
        if offset > (0, 0, 0) and np.count_nonzero(offset) <= connectivity:
            here, there = (tuple(_SHIFTED[sign * step] for step in (0, 0, *offset)) for sign in (-1, 1))
            both = inside[here] & inside[there]
            roots = _join(roots, pixels[here][both], pixels[there][both])
    is_first = inside & (roots.reshape(inside.shape) == pixels)
    numbers = is_first.reshape(masks.batch * masks.channels, -1).cumsum(1, np.int32)
    labels: Array = numbers.ravel()[roots].reshape(inside.shape) * inside
    return np.moveaxis(labels, 1, -1)


@kernel("LabelCount")
def _count(plan: Plan[Slices], labels: Array) -> Array:
    """Back from the last slice, the highest label rises to the count before it first falls."""
    highest = labels.reshape(plan.geometry).max(2, initial=0)[:, ::-1]
    has_fallen = np.logical_or.accumulate(np.diff(highest, axis=1, prepend=0) < 0, 1)
    counts: Array = highest.max(1, where=~has_fallen, initial=0)
    return counts


def _nearest_along(squares: Array, step: float) -> Array:
    """For each i on the first axis, the least `squares[j] + (step * (i - j)) ** 2`."""
    best = squares.copy()
    reachable = np.isfinite(squares).any(0)
    for shift in range(1, len(squares)):
        square = (step * shift) ** 2
        if square >= best.max(where=reachable, initial=0):
            break
        np.minimum(best[shift:], squares[:-shift] + square, out=best[shift:])
        np.minimum(best[:-shift], squares[shift:] + square, out=best[:-shift])
    return best


@kernel("DistanceTransform")
def _distances(plan: Plan[Distances], mask: Array) -> Array:
    masks, spacing = plan.geometry
    longest, *others = sorted((1, 2, 3), key=lambda axis: -masks[axis])
    is_zero = np.moveaxis(mask.reshape(masks) == 0, longest, -1)
    positions = np.arange(masks[longest], dtype=np.float64)
    before = np.maximum.accumulate(np.where(is_zero, positions, -np.inf), -1)
    after = np.minimum.accumulate(np.where(is_zero, positions, np.inf)[..., ::-1], -1)[..., ::-1]
    steps = np.minimum(positions - before, after - positions)
    squares = np.moveaxis((spacing[longest - 1] * steps) ** 2, -1, longest)
    for axis in others:
        squares = np.moveaxis(_nearest_along(np.moveaxis(squares, axis, 0), spacing[axis - 1]), 0, axis)
    return np.sqrt(squares)
