"""The two images at each resolution.

Warps are between the images' *worlds*, whose unit is that of the spacings, or a pixel if there are none.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tensorkit.core.dtypes import FLOAT32, Array
from tensorkit.core.tensor import Tensor
from tensorkit.ops.elementwise.arithmetic import maximum
from tensorkit.ops.elementwise.cast import converted
from tensorkit.ops.elementwise.logic import where
from tensorkit.ops.shape import expand_dims
from tensorkit.registration import planes

_COARSEST_SIDE = {2: 24, 3: 16}
_THINNEST = 12  # an axis is not shrunk below this
_MOST_VOXELS = 1 << 24  # of the finest level of a volume
_SAME_SIZE = 1.3  # pixels that differ by less are not resampled to match
# Smoothing makes differences true slopes, and hides how much an interpolation blurs.
_SIGMA, _SIGMA_OF_THICK_AXIS = 1.0, 0.6
_WELL_COVERED = 0.95  # of the usual coverage. Nearer to a mask's edge, smoothing is one-sided


class Input(NamedTuple):
    name: str
    pixels: Tensor  # with channels
    mask: Tensor | None  # bool, without
    to_world: Array

    @property
    def sides(self) -> tuple[int, ...]:
        return self.pixels.shape[:-1]

    @property
    def spacing(self) -> Array:
        """In array order."""
        return np.diag(self.to_world)[-2::-1]


class Picture(NamedTuple):
    pixels: Tensor  # smoothed, with channels if they are kept
    grey: Tensor  # their mean over the channels, shifted and scaled to about -1 to 1
    usable: Tensor | None  # 1 where the mask allows, and 0 elsewhere
    to_world: Array
    offset: float  # the mean over the channels is `offset + scale * grey`
    scale: float

    @property
    def pixel(self) -> Array:
        """The size of one, in the world."""
        return self.to_world.diagonal()[:-1]

    @property
    def last(self) -> Array:
        """The position of the last pixel."""
        return np.array([n - 1 for n in self.grey.shape[::-1]])

    @property
    def centre(self) -> Array:
        return planes.moved(self.to_world, self.last / 2)

    @property
    def area(self) -> float:
        return self.grey.size if self.usable is None else float(self.usable.numpy().sum())

    def shrunk(self, sides: Sequence[int]) -> Picture:
        grey, usable = planes.resized(self.grey, sides), self.usable
        if usable is not None:
            usable = converted(planes.resized(usable, sides) > 0.5, FLOAT32)
        to_world = self.to_world @ resampling(self.grey.shape, sides)
        return self._replace(pixels=expand_dims(grey, -1), grey=grey, usable=usable, to_world=to_world)


class Level(NamedTuple):
    moving: Picture
    fixed: Picture

    @property
    def rank(self) -> int:
        return self.fixed.grey.ndim

    @property
    def side(self) -> float:
        return min(side_of(picture.grey.shape) for picture in self)

    def local(self, warp: Array) -> Array:
        """A warp between the worlds, as one between this level's pixels."""
        matrix: Array = warp @ self.fixed.to_world
        matrix[:-1] = (matrix[:-1] - self.moving.to_world[:-1, -1:] * matrix[-1]) / self.moving.pixel[:, None]
        return matrix


def side_of(sides: Sequence[float] | Array) -> float:
    """Of a square or a cube with as many pixels."""
    return float(math.prod(sides) ** (1 / len(sides)))


def resampling(old: Sequence[int], new: Sequence[int]) -> Array:
    factors = np.divide(old, new)[::-1]
    return planes.scale_and_shift(factors, (factors - 1) / 2)


def build(
    moving: Input, fixed: Input, keep_channels: bool, zoom: float = 1, coarsest: int = 0
) -> list[Level]:
    """The levels, coarsest first. `zoom` is the known length in the moving world of a unit of the fixed."""
    rank = len(fixed.sides)
    spacings = moving.spacing / zoom, fixed.spacing

    def sides_at(size: float) -> list[tuple[int, ...]]:
        return [_sides(x.sides, spacing / size) for x, spacing in zip((moving, fixed), spacings, strict=True)]

    size = max(spacing.min() for spacing in spacings)
    while rank == 3 and max(map(math.prod, sides_at(size))) > _MOST_VOXELS:
        size *= _SAME_SIZE
    sizes = [size]
    while (
        min(map(side_of, smaller := sides_at(sizes[-1] * 2))) >= (coarsest or _COARSEST_SIDE[rank])
        and smaller != sides_at(sizes[-1] * 2**8)  # or every axis is as thin as it may be
    ):
        sizes.append(sizes[-1] * 2)
    pyramids = (
        _pictures(x, [spacing / size for size in sizes], keep_channels)
        for x, spacing in zip((moving, fixed), spacings, strict=True)
    )
    return [Level(*pair) for pair in zip(*pyramids, strict=True)][::-1]


def _sides(sides: Sequence[int], factors: Array) -> tuple[int, ...]:
    return tuple(
        n if factor * _SAME_SIZE > 1 else max(math.ceil(n * factor - 1e-6), min(n, _THINNEST))
        for n, factor in zip(sides, factors, strict=True)
    )


def _pictures(x: Input, factors: list[Array], keep_channels: bool) -> Iterator[Picture]:
    """A mask's holes take no part in the smoothing: each pixel is a mean of those that it allows."""
    pixels = converted(x.pixels, FLOAT32)
    pixels = pixels if keep_channels else expand_dims(planes.channel_mean(pixels), -1)
    coverage = None
    if x.mask is not None:
        pixels, coverage = where(expand_dims(x.mask, -1), pixels, 0), converted(x.mask, FLOAT32)
    smooth: list[tuple[Tensor, Tensor | None]] = []
    for factor in factors:
        sides = _sides(x.sides, factor)
        thickness = factor * x.sides / sides  # of a pixel, against the level's
        sigmas = np.clip(_SIGMA / thickness, _SIGMA_OF_THICK_AXIS, _SIGMA)
        pixels = planes.resized(pixels, sides)
        if coverage is None:
            smooth.append((planes.blurred(pixels, sigmas), None))
        else:
            coverage = planes.resized(coverage, sides)
            smooth.append(_normalised(planes.blurred(pixels, sigmas), planes.blurred(coverage, sigmas)))
    offset, scale = _range_of(x.name, *smooth[-1])
    for pixels, usable in smooth:
        grey = (planes.channel_mean(pixels) - offset) * (1 / scale)
        to_world = x.to_world @ resampling(x.sides, grey.shape)
        yield Picture(
            pixels if keep_channels else expand_dims(grey, -1), grey, usable, to_world, offset, scale
        )


def _normalised(sums: Tensor, coverage: Tensor) -> tuple[Tensor, Tensor]:
    shares = coverage.numpy().reshape(-1)
    shares = shares[shares >= shares.max() / 2]
    usual = float(np.median(shares[:: 1 + len(shares) // 4096]))
    usable = converted(coverage > _WELL_COVERED * usual, FLOAT32)
    return sums / expand_dims(maximum(coverage, 1e-6), -1), usable


def _range_of(name: str, coarsest: Tensor, usable: Tensor | None) -> tuple[float, float]:
    values = coarsest.numpy()  # every pixel has a share in it
    if not np.isfinite(values).all():
        raise ValueError(f"{name} must be finite, but holds inf or NaN: {name}_mask can leave those out")
    values = values if usable is None else values[usable.numpy() > 0]
    offset = float(values.mean(dtype=np.float64))
    return offset, max(float(np.abs(values - offset).max()), 1e-3 * abs(offset), 1e-30)
