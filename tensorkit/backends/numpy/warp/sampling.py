"""Sampling at a field of positions or through matrices, and its two gradients."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from tensorkit.backends.numpy.backend import kernel
from tensorkit.core.dtypes import BOOL, FLOAT32, FLOAT64, INT64, Array, saturate
from tensorkit.core.plan import Plan
from tensorkit.geometry.sampling import Axis, Sampling, locate, project

_BLOCK_VALUES = 2**15  # results worked out at a time, which bounds the working memory


class _Block(NamedTuple):
    """Some of the output pixels. Each array is `[pixels]`."""

    span: slice
    image: Array
    pixel: list[Array]  # their own x, y (and z), for a matrix
    position: list[Array]
    k: Array | int  # a matrix's denominator
    axes: list[Axis]
    live: Array
    pixels: list[Array]  # for each axis, `[taps, pixels]`: what `Axis.pixel` gives


def _blocks(plan: Plan[Sampling], coordinates: Array) -> Iterator[_Block]:
    g = plan.geometry
    dtype = FLOAT64 if FLOAT64 in (plan.dtype, *(spec.dtype for spec in plan.inputs)) else FLOAT32
    rows = coordinates.reshape(-1, g.entries or g.rank)
    total, step = g.batch * g.points * bool(g.channels), max(_BLOCK_VALUES // max(g.channels, 1), 1)
    for start in range(0, total, step):
        index = np.arange(start, min(start + step, total))
        image, point = np.divmod(index, g.points)
        pixel, k = [], None
        if g.entries:
            pixel = [i.astype(dtype) for i in np.unravel_index(point, g.out_sides)[::-1][: g.rank]]
            position, k = project(list(rows[image % g.maps].astype(dtype).T), pixel)
            position = position if k is None else [c / k for c in position]
        else:
            position = list(rows[index % len(rows)].astype(dtype).T)
        span = slice(start, start + len(index))
        axes, live = locate(g, position)
        pixels = [axis.pixel(np.arange(g.taps)[:, None], g.fill_mode) for axis in axes]
        yield _Block(span, image, pixel, position, 1 if k is None else k, axes, live, pixels)


def _index(g: Sampling, block: _Block, tap: Sequence[int | Array]) -> Array:
    """The tap's pixel in the whole batch, or -1 for the fill value."""
    index, inside = block.image, block.live
    for axis, pixels, step in reversed(list(zip(block.axes, block.pixels, tap, strict=True))):
        i = pixels[step] if isinstance(step, int) else axis.pixel(step, g.fill_mode)
        index, inside = index * axis.size + i, inside & (i >= 0)
    return np.where(inside, index, -1)


def _taps(g: Sampling, block: _Block, derivative: Sequence[int]) -> Iterator[tuple[tuple[int, ...], Array]]:
    """Each tap's place along x, y (and z), and its weight."""
    weights = [axis.weights(g.interpolation, n) for axis, n in zip(block.axes, derivative, strict=True)]
    for tap in itertools.product(range(g.taps), repeat=g.rank):
        yield tap, np.asarray(math.prod(w[i] for w, i in zip(weights, tap, strict=True)))[:, None]


def _interpolate(g: Sampling, block: _Block, pixels: Array, derivative: Sequence[int]) -> Array:
    def read(tap: Sequence[int | Array]) -> Array:
        index = _index(g, block, tap)
        return np.where(index[:, None] < 0, float(g.fill_value), pixels[index].astype(FLOAT64))

    total: Any = 0
    for tap, weight in _taps(g, block, derivative):
        value = read(tap)
        if any(derivative) and not (finite := np.isfinite(value)).all():
            other = [axis.stand_in(i, g.taps) for axis, i in zip(block.axes, tap, strict=True)]
            value = np.where(finite, value, read(other))
        total = total + np.where(weight == 0, 0, weight * value)
    return np.where(block.live[:, None], total, 0 if any(derivative) else float(g.fill_value))


def _copy_whole_pixels(out: Array, g: Sampling, block: _Block, pixels: Array) -> None:
    """Set again each result that is one pixel or the fill value: float64 does not hold every int64."""
    index = _index(g, block, [(g.taps - 1) // 2] * g.rank)
    whole = np.logical_and.reduce([axis.fraction == 0 for axis in block.axes])
    fill = saturate(np.array(g.fill_value), INT64)
    out[whole] = np.where(index[:, None] < 0, fill, saturate(pixels[index], INT64))[whole]


@kernel("Sample")
def _sample(plan: Plan[Sampling], image: Array, coordinates: Array) -> Array:
    g = plan.geometry
    pixels = image.reshape(-1, g.channels)
    out = np.empty((g.batch * g.points, g.channels), plan.dtype)
    for block in _blocks(plan, coordinates):
        values = _interpolate(g, block, pixels, g.derivative)
        out[block.span] = values != 0 if plan.dtype is BOOL else saturate(values, plan.dtype)
        if plan.dtype is INT64 and not any(g.derivative):
            _copy_whole_pixels(out[block.span], g, block, pixels)
    return out


@kernel("SampleImageGrad")
def _image_gradient(plan: Plan[Sampling], dy: Array, coordinates: Array) -> Array:
    g = plan.geometry
    dy = dy.reshape(-1, g.channels)
    dx = np.zeros((g.batch * math.prod(g.sides), g.channels))
    for block in _blocks(plan, coordinates):
        for tap, weight in _taps(g, block, g.derivative):
            index = _index(g, block, tap)
            used = (index >= 0) & (weight[:, 0] != 0)
            np.add.at(dx, index[used], (weight * dy[block.span])[used])
    return dx


def _matrix_terms(g: Sampling, block: _Block, slopes: list[Array]) -> list[Array]:
    """Each position's share in the gradient of each entry."""
    rows = [np.where(block.live, slope / block.k, 0) for slope in slopes]
    rows.append(np.where(block.live, -sum(r * c for r, c in zip(rows, block.position, strict=True)), 0))
    return [row * factor for row in rows for factor in (*block.pixel, 1)][: g.entries]


@kernel("SampleCoordinatesGrad")
def _coordinates_gradient(plan: Plan[Sampling], dy: Array, image: Array, coordinates: Array) -> Array:
    g = plan.geometry
    out = np.zeros(plan.shape).reshape(-1, g.entries or g.rank)
    orders = np.add(g.derivative, np.eye(g.rank, dtype=int)).tolist()
    for block in _blocks(plan, coordinates):
        pixels, cotangent = image.reshape(-1, g.channels), dy.reshape(-1, g.channels)[block.span]
        slopes = [
            (cotangent * _interpolate(g, block, pixels, order)).sum(-1, where=cotangent != 0)
            for order in orders
        ]
        slopes = [np.where(block.live, slope, 0) for slope in slopes]
        row = block.image if g.entries else np.arange(block.span.start, block.span.stop)
        for column, term in enumerate(_matrix_terms(g, block, slopes) if g.entries else slopes):
            np.add.at(out[:, column], row % len(out), term)
    return out
