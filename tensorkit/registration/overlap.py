"""The points at which two images are compared.

They are a lattice over the part of the fixed image that lands inside the moving one. It stays put while the
warp moves a little, which keeps a loss from falling merely because the overlap shrinks. Sums over the lattice
are first pooled into a few hundred cells, within which a step's motion is taken to be the same.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

import numpy as np

from tensorkit.core.dtypes import FLOAT32, Array
from tensorkit.core.tensor import Tensor, wrap
from tensorkit.ops.elementwise.cast import converted
from tensorkit.ops.reduce import reductions
from tensorkit.registration import models, planes
from tensorkit.registration.pyramid import Level, Picture, side_of

_LEAST_SIDE = 4
_LEAST_POINTS = 150
_DENSE_POINTS = 20_000  # above this, every other pixel of a smoothed image says as much
_MOST_POINTS = 1 << 17
_CELLS = {2: 576, 3: 1728}


class SearchError(Exception):
    """The search cannot go on. The message says why."""


def margins(picture: Picture) -> Array:
    """Near an edge the smoothing has mixed in what is not there."""
    margin: Array = np.clip((picture.last + 1) // 10, 1, 3)
    return margin


def _half_spaces(level: Level, warp: Array) -> Array:
    """A fixed pixel lands inside the moving image if its product with each row is 0 or more."""
    local, margin = level.local(warp), margins(level.moving)[:, None]
    rows, divisor = local[:-1], local[-1]
    return np.concatenate([rows - margin * divisor, (level.moving.last[:, None] - margin) * divisor - rows])


def inside(
    level: Level, warp: Array, to_level: Array, shape: Sequence[int], sides: Sequence[int] = ()
) -> Tensor:
    """1 where a lattice lands on a usable part of the moving image, and 0 elsewhere and beyond `sides`."""
    allowed = np.zeros(shape, bool)
    allowed[tuple(map(slice, sides))] = True
    ends = planes.corners(np.zeros(len(shape)), np.subtract(shape[::-1], 1))
    for *slopes, constant in _half_spaces(level, warp) @ to_level:
        if (ends @ slopes).min() + constant < 0:
            x, *others = (np.float32(a) * u for a, u in zip(slopes, planes.coordinates(shape), strict=True))
            allowed &= x >= -sum(others, np.float32(constant))
    weights = wrap(allowed.astype(FLOAT32))
    if level.moving.usable is None:
        return weights
    mask = planes.warped(level.moving.usable, level.local(warp) @ to_level, shape)
    return weights * converted(mask > 0.5, FLOAT32)


def _bounds(picture: Picture) -> tuple[Array, Array]:
    low, high = margins(picture), picture.last - margins(picture)
    if picture.usable is None:
        return low, high
    axes = range(len(low))
    lines = (reductions.max(picture.usable, [i for i in axes if i != axis]).numpy() for axis in axes[::-1])
    first, last = np.transpose([np.flatnonzero(line)[[0, -1]] for line in lines])
    return np.maximum(low, first), np.minimum(high, last)


def _box_around(level: Level, warp: Array) -> tuple[Array, Array]:
    local, (low, high) = level.local(warp), _bounds(level.fixed)
    if not (np.isfinite(local).all() and abs(np.linalg.det(local)) > 1e-9):
        raise SearchError("the images overlap too little")
    back, ends = np.linalg.inv(local), planes.corners(*_bounds(level.moving))
    if (ends @ back[-1, :-1] + back[-1, -1] > 0).all():  # or the horizon crosses the image
        seen = planes.moved(back, ends)
        low, high = np.maximum(low, np.ceil(seen.min(0))), np.minimum(high, np.floor(seen.max(0)))
    return low.astype(float), high.astype(float)


def _box_within(sides: Array, low: Array, high: Array) -> tuple[Array, Array]:
    """Shrinks a box into the half-spaces, by whichever face gains the most for the pixels that it loses."""
    slopes = sides[:, :-1]
    while (high > low).all():
        excess = -np.minimum(slopes * low, slopes * high).sum(1) - sides[:, -1]
        if excess.max() <= 0:
            break
        slope = slopes[excess.argmax()]
        axis = np.argmax(np.abs(slope) * (high - low))
        length = np.ceil(min(excess.max() / max(abs(slope[axis]), 1e-9), (high - low)[axis] / 32))
        (low if slope[axis] > 0 else high)[axis] += math.copysign(length, slope[axis])
    return low, high


def _rounded_up(n: int) -> int:
    """To one of a few sizes, for which the kernels are already bound."""
    return n + -n % (1 << max(n.bit_length() - 3, 0))


class Overlap:
    """A lattice on one level's fixed image. With `is_crop` it is every pixel of a box wholly inside."""

    def __init__(self, level: Level, warp: Array, is_crop: bool = False) -> None:
        self.level, self.start, self.rank = level, warp, level.rank
        low, high = _box_around(level, warp)
        if is_crop:
            low, high = _box_within(_half_spaces(level, warp), low, high)
        if (high - low + 1).min() < _LEAST_SIDE:
            raise SearchError("the images overlap too little")
        self.strides = np.ones(self.rank, int)
        while not is_crop and (count := np.prod((high - low) // self.strides + 1)) > _DENSE_POINTS:
            finest = np.argmin(
                self.strides * level.fixed.pixel * np.where(high - low > 16 * self.strides, 1, np.inf)
            )
            if self.strides[finest] > 1 and count <= _MOST_POINTS:
                break
            self.strides[finest] += 1
        self.sides = sides = tuple(map(int, (high - low) // self.strides + 1))[::-1]
        self.shape = sides if is_crop else tuple(map(_rounded_up, sides))
        self.to_level = planes.scale_and_shift(self.strides, low)
        self.weights = inside(level, warp, self.to_level, self.shape, sides)
        if level.fixed.usable is not None:
            self.weights = self.weights * self.fixed(level.fixed.usable)
        self.count = float(reductions.sum(self.weights).item())
        if self.count < _LEAST_POINTS:
            raise SearchError("the images overlap too little")
        self.corners = planes.moved(level.fixed.to_world, planes.corners(low, high))
        self._unit = float(((high - low + 1) * level.fixed.pixel).max()) / 2
        self._from_normal = planes.scale_and_shift(self._unit, self.corners.mean(0))
        self._to_normal = np.linalg.inv(self._from_normal)

    @property
    def area(self) -> float:
        """In this level's pixels."""
        return self.count * int(self.strides.prod())

    def fixed(self, plane: Tensor, shift: Array | None = None) -> Tensor:
        """A plane of the fixed image, on the lattice."""
        matrix = self.to_level if shift is None else planes.scale_and_shift(1, shift) @ self.to_level
        return planes.warped(plane, matrix, self.shape)

    def moving(self, plane: Tensor, warp: Array) -> Tensor:
        """A plane of the moving image, on the lattice."""
        return planes.warped(plane, self.level.local(warp) @ self.to_level, self.shape)

    @functools.cached_property
    def neighbours(self) -> list[tuple[Tensor, Tensor]]:
        """The fixed image a pixel before and after each point, along each axis."""
        grey = self.level.fixed.grey
        return [(self.fixed(grey, -step), self.fixed(grey, step)) for step in np.eye(self.rank, dtype=int)]

    @functools.cached_property
    def slopes(self) -> list[Tensor]:
        return [(after - before) * 0.5 for before, after in self.neighbours]

    @functools.cached_property
    def cells(self) -> tuple[int, ...]:
        side = max(side_of(self.shape) / _CELLS[self.rank] ** (1 / self.rank), 1)
        return tuple(min(max(round(n / side), _LEAST_SIDE), n) for n in self.shape)

    def pooled(self, fields: Sequence[Tensor]) -> Array:
        """Each field's mean in each cell: `[cells, fields]`."""
        return np.stack([planes.resized(x, self.cells).numpy().reshape(-1) for x in fields], 1).astype(float)

    def _flows(self, model: str, points: Array) -> Array:
        flows = models.flows(model, planes.moved(self._to_normal, points))
        return flows * (self._unit / self.level.fixed.pixel)[:, None]

    def cell_flows(self, model: str) -> Array:
        """How each parameter moves each cell, in this level's pixels: `[cells, rank, parameters]`."""
        sizes = np.divide(self.shape, self.cells)[::-1]
        points = (np.indices(self.cells).reshape(self.rank, -1)[::-1].T + 0.5) * sizes - 0.5
        return self._flows(model, planes.moved(self.level.fixed.to_world @ self.to_level, points))

    def corner_flows(self, model: str) -> Array:
        return self._flows(model, self.corners)

    def stepped(self, warp: Array, model: str, step: Array) -> Array:
        moved: Array = warp @ self._from_normal @ models.step_matrix(model, self.rank, step) @ self._to_normal
        return moved

    def distance(self, warp: Array, other: Array) -> float:
        """The farthest apart that two warps send a corner, in this level's pixels."""
        apart = planes.moved(warp, self.corners) - planes.moved(other, self.corners)
        return float(np.linalg.norm(apart / self.level.moving.pixel, axis=1).max())

    def distortion(self, warp: Array, start: Array) -> float:
        """The most that `warp` stretches or squeezes the box's sides and diagonals beside `start`."""
        pairs = np.triu_indices(len(self.corners), 1)
        ours, theirs = (
            np.linalg.norm(points[pairs[0]] - points[pairs[1]], axis=1) + 1e-30
            for points in (planes.moved(matrix, self.corners) for matrix in (warp, start))
        )
        return float(np.maximum(ours / theirs, theirs / ours).max())
