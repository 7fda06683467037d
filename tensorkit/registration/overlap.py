"""The region that two images are compared over.

The region is the largest rectangle of the fixed image whose pixels all land inside the moving one.
So a loss sees two ordinary images, and no pixel from outside. It stays put while the warp moves a
little, which keeps a loss from falling merely because the overlap shrinks.
"""

from __future__ import annotations

import functools

import numpy as np

from tensorkit.core.dtypes import FLOAT32, Array
from tensorkit.core.tensor import Tensor, wrap
from tensorkit.ops.arguments import viewed
from tensorkit.ops.matmul import matmul
from tensorkit.ops.warp.transform import transform
from tensorkit.registration.models import scale_and_shift, step_matrix
from tensorkit.registration.pyramid import Level

_LEAST_SHARE = 0.1  # of the smaller image
_LEAST_SIDE = 4
_CANDIDATE_ROWS = 48  # tried as the rectangle's top and bottom
MOMENT_POWERS = 5  # 0 to 4: the product of two quadratics


class SearchError(Exception):
    """The search cannot go on. The message says why."""


def _inside(level: Level, warp: Array, margin: float) -> Array:
    """Four rows (a, b, c): a fixed pixel lands inside the moving image if each `a x + b y + c >= 0`."""
    x, y, k = level.local(warp)
    bottom, right = (side - 1 - margin for side in level.moving.grey.shape)
    return np.array([x - margin * k, right * k - x, y - margin * k, bottom * k - y])


def _largest_rectangle(sides: Array, height: int, width: int, margin: int) -> tuple[int, int, int, int]:
    """(left, top, right, bottom), inclusive. The overlap is convex, so only the corners can leave it."""
    ys = np.linspace(margin, height - 1 - margin, _CANDIDATE_ROWS).round()
    a, rest = sides[:, :1], sides[:, 1:2] * ys + sides[:, 2:]
    bounds = -rest / np.where(np.abs(a) < 1e-12, 1e-12, a)
    lefts = np.ceil(np.where(a > -1e-12, bounds, 0).max(0).clip(margin, width))
    rights = np.floor(np.where(a > -1e-12, width, bounds).min(0).clip(-1, width - 1 - margin))
    left, right = np.maximum(lefts[:, None], lefts), np.minimum(rights[:, None], rights)
    areas = (right - left + 1).clip(0) * (ys - ys[:, None] + 1).clip(0)
    i, j = np.unravel_index(areas.argmax(), areas.shape)
    return int(left[i, j]), int(ys[i]), int(right[i, j]), int(ys[j])


class Overlap:
    """A rectangle of one level's fixed image. Warps are 3x3, and take the full fixed image to the moving."""

    def __init__(self, level: Level, warp: Array) -> None:
        self.level = level
        # Near an edge the smoothing has mixed in what is not there.
        self.margin = min(max(level.side // 16, 2), 4)
        height, width = level.fixed.grey.shape
        left, top, right, bottom = _largest_rectangle(
            _inside(level, warp, self.margin), height, width, self.margin
        )
        self.left, self.top, self.shape = left, top, (bottom - top + 1, right - left + 1)
        smaller = min(
            (p.grey.shape[0] - 2 * self.margin) * (p.grey.shape[1] - 2 * self.margin) for p in level
        )
        if min(self.shape) < _LEAST_SIDE or self.area < _LEAST_SHARE * smaller:
            raise SearchError("the images overlap too little")
        self.corners = np.array([[left, right, left, right], [top, top, bottom, bottom], [1, 1, 1, 1]])
        (across, _, _), (_, down, _), _ = level.fixed.to_full
        x, y, _ = level.fixed.to_full @ self.corners.mean(1)
        unit = max(self.shape[0] * down, self.shape[1] * across) / 2
        self.from_normal = scale_and_shift(unit, unit, x, y)
        self.to_normal = np.linalg.inv(self.from_normal)
        self.pixels_per_unit = np.array([unit / across, unit / down])
        self._normal_corners = self.to_normal @ level.fixed.to_full @ self.corners
        v, u = (
            (np.arange(n) - (n - 1) / 2) / per
            for n, per in zip(self.shape, self.pixels_per_unit[::-1], strict=True)
        )
        self._row_powers = wrap(np.ascontiguousarray(np.vander(v, MOMENT_POWERS, increasing=True).T, FLOAT32))
        self._column_powers = np.vander(u, MOMENT_POWERS, increasing=True)

    @property
    def area(self) -> int:
        return self.shape[0] * self.shape[1]

    def holds(self, warp: Array) -> bool:
        """Whether the rectangle still lands inside the moving image."""
        return bool((_inside(self.level, warp, self.margin - 1) @ self.corners >= 0).all())

    def distortion(self, warp: Array, start: Array) -> float:
        """The most that `warp` stretches or squeezes the rectangle's sides and diagonals beside `start`."""
        lengths = []
        for matrix in (warp, start):
            x, y, k = matrix @ self.from_normal @ self._normal_corners
            points = (x + 1j * y) / k
            lengths.append(np.abs(points[:, None] - points)[np.triu_indices(4, 1)] + 1e-9)
        return float(np.exp(np.abs(np.log(lengths[0] / lengths[1])).max()))

    def distance(self, warp: Array, other: Array) -> float:
        """The mean distance between where two warps send the rectangle's corners, in this level's pixels."""
        a, b = (self.level.local(matrix) @ self.corners for matrix in (warp, other))
        return float(np.hypot(*(a[:2] / a[2] - b[:2] / b[2])).mean())

    def stepped(self, warp: Array, model: str, step: Array) -> Array:
        moved: Array = warp @ self.from_normal @ step_matrix(model, step) @ self.to_normal
        return moved

    def reach(self, model: str, step: Array) -> float:
        """How far a small step moves the corners, in this level's pixels."""
        change = (step_matrix(model, step) - np.eye(3)) @ self._normal_corners
        motion = change[:2] - self._normal_corners[:2] * change[2]
        return float(np.hypot(*(motion * self.pixels_per_unit[:, None])).max())

    def sampler(self, warp: Array) -> Array:
        """The matrix from the rectangle's pixels to the level's moving image. It is linear in `warp`."""
        matrix: Array = self.level.local(warp) @ scale_and_shift(1, 1, self.left, self.top)
        return matrix

    def sample(self, pixels: Tensor, numbers: Tensor | Array) -> Tensor:
        return transform(pixels, numbers, "bilinear", "nearest", output_shape=self.shape)

    def moving_grey(self, warp: Array) -> Tensor:
        matrix, grey = self.sampler(warp), self.level.moving.grey
        return viewed(
            self.sample(viewed(grey, (*grey.shape, 1)), matrix.ravel()[:8] / matrix[2, 2]), self.shape
        )

    def crop(self, pixels: Tensor, down: int = 0, right: int = 0) -> Tensor:
        top, left = self.top + down, self.left + right
        return pixels[top : top + self.shape[0], left : left + self.shape[1]]

    def moments(self, plane: Tensor) -> Array:
        """Entry [i, j] is the sum of `plane * v**i * u**j`, up to the fourth powers."""
        sums: Array = matmul(self._row_powers, plane).numpy() @ self._column_powers
        return sums

    @functools.cached_property
    def fields(self) -> list[Tensor]:
        """The fixed image's central differences across and down, and the image itself."""
        grey = self.level.fixed.grey
        across, down = (self.crop(grey, i, j) - self.crop(grey, -i, -j) for i, j in ((0, 1), (1, 0)))
        return [across, down, self.crop(grey)]
