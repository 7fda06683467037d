"""The two images at each resolution."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from tensorkit.core.dtypes import FLOAT32, Array
from tensorkit.core.tensor import Tensor
from tensorkit.ops.arguments import viewed
from tensorkit.ops.elementwise.cast import converted
from tensorkit.ops.matmul import matmul
from tensorkit.ops.resample import gaussian_blur, resize
from tensorkit.registration.models import scale_and_shift

_COARSEST_SIDE = 24
# Smoothing makes differences true slopes, and hides how much an interpolation blurs.
_SIGMA, _RADIUS = 1.0, 3


class Picture(NamedTuple):
    pixels: Tensor  # smoothed, HWC float32
    grey: Tensor  # their mean over the channels, HW, shifted and scaled to about -1 to 1
    to_full: Array  # takes its pixel coordinates to those of the full image
    offset: float  # the mean over the channels is `offset + scale * grey`
    scale: float


class Level(NamedTuple):
    moving: Picture
    fixed: Picture

    @property
    def side(self) -> int:
        return min(*self.moving.grey.shape, *self.fixed.grey.shape)

    def local(self, warp: Array) -> Array:
        """A warp between the full images, as one between this level's."""
        matrix: Array = np.linalg.solve(self.moving.to_full, warp @ self.fixed.to_full)
        return matrix


def build(moving: Tensor, fixed: Tensor, keep_channels: bool) -> list[Level]:
    """The levels of two HWC images, coarsest first."""
    count = max((min(*moving.shape[:2], *fixed.shape[:2]) // _COARSEST_SIDE).bit_length(), 1)
    pyramids = (
        _pictures(x, name, count, keep_channels) for x, name in ((moving, "moving"), (fixed, "fixed"))
    )
    return [Level(*pair) for pair in zip(*pyramids, strict=True)][::-1]


def _channel_mean(x: Tensor) -> Tensor:
    height, width, channels = x.shape
    if channels > 1:
        x = matmul(viewed(x, (height * width, channels)), np.full((channels, 1), 1 / channels, FLOAT32))
    return viewed(x, (height, width, 1))


def _pictures(image: Tensor, name: str, count: int, keep_channels: bool) -> list[Picture]:
    image = converted(image, FLOAT32)
    sharp = [image if keep_channels else _channel_mean(image)]
    for _ in range(count - 1):
        sharp.append(resize(sharp[-1], [(side + 1) // 2 for side in sharp[-1].shape[:2]]))
    coarsest = sharp[-1].numpy()  # every pixel has a share in it
    if not np.isfinite(coarsest).all():
        raise ValueError(f"{name} must be finite, but holds inf or NaN")
    offset = float(coarsest.mean(dtype=np.float64))
    scale = max(float(np.abs(coarsest - offset).max()), 1e-3 * abs(offset), 1e-30)
    pictures = []
    for x in sharp:
        pixels = gaussian_blur(x, _SIGMA, radius=_RADIUS)
        grey = (viewed(_channel_mean(pixels), x.shape[:2]) - offset) * (1 / scale)
        down, across = image.shape[0] / x.shape[0], image.shape[1] / x.shape[1]
        to_full = scale_and_shift(across, down, (across - 1) / 2, (down - 1) / 2)
        kept = pixels if keep_channels else viewed(grey, (*grey.shape, 1))
        pictures.append(Picture(kept, grey, to_full, offset, scale))
    return pictures
