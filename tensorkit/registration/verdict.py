"""Judging a warp by the images themselves. A solver settles on unrelated images too."""

from __future__ import annotations

import math

import numpy as np

from tensorkit.core.dtypes import Array
from tensorkit.registration.frames import middle
from tensorkit.registration.overlap import Overlap
from tensorkit.registration.terms import Terms

_TILES = 4  # along each side
_LEAST_CONDITION = 1e-4
_LEAST_SCORE = 0.5
_CHANCE_SIDE = 150  # an overlap n pixels a side must score at least 1 - n / _CHANCE_SIDE
_LEAST_TILE_SIDE = 16


def least_score(overlap: Overlap) -> float:
    """The score that a match needs. Over few pixels, chance alone gives a high one."""
    return max(_LEAST_SCORE, 1 - math.sqrt(overlap.area) / _CHANCE_SIDE)


def edge_score(overlap: Overlap, warp: Array, middle_only: bool = False) -> float:
    """How well the two images' edges agree: the correlation of their slopes, from 0 to 1.

    Brightness itself would not do, since any two photos with a bright sky correlate. The sign is
    free in each of some tiles, as a loss of the caller's may match dark with bright.
    """
    pair = np.stack([overlap.moving_grey(warp).numpy(), overlap.fields[2].numpy()]).astype(np.float64)
    if middle_only:
        pair = middle(pair)
    across, down = np.diff(pair, axis=2)[:, 1:], np.diff(pair, axis=1)[:, :, 1:]
    products = across[0] * across[1] + down[0] * down[1]
    for axis, size in enumerate(products.shape):
        tiles = max(min(_TILES, size // _LEAST_TILE_SIDE), 1)
        products = np.add.reduceat(products, np.arange(tiles) * size // tiles, axis)
    energy = np.sqrt((across**2 + down**2).sum((1, 2)).prod())
    return min(float(np.abs(products).sum() / energy), 1.0) if energy > 0 else 0.0


def is_determined(overlap: Overlap, model: str) -> bool:
    """Whether every motion of the model changes the image. Sliding along stripes does not."""
    strengths = np.linalg.eigvalsh(Terms(overlap, overlap.fields).hessian(model))
    return bool(strengths[0] > _LEAST_CONDITION * strengths[-1])
