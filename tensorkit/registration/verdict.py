"""Judging a warp by the images themselves. A solver settles on unrelated images too."""

from __future__ import annotations

import math

import numpy as np

from tensorkit.core.dtypes import Array
from tensorkit.registration.losses import Loss
from tensorkit.registration.overlap import Overlap

LEAST_SCORE = 0.5
JUDGED_PIXELS = 80**2  # an overlap this large has detail that cannot agree by chance, and little noise
_TILES, _LEAST_TILE_SIDE = 4, 16  # along each axis
_CHANCE_SIDE = 150  # an overlap n pixels a side must score at least 1 - n / _CHANCE_SIDE
_VOXELS_PER_PIXEL = 2.5  # that say as much, after smoothing
_LEAST_EVENNESS = 0.01
_FLAT = 1e-12


def information(area: float, rank: int) -> float:
    """The pixels of an image that says as much as an overlap of this size."""
    return area / _VOXELS_PER_PIXEL ** (rank - 2)


def least_score(area: float, rank: int) -> float:
    """The score that a match needs. Over few pixels, chance alone gives a high one."""
    return max(LEAST_SCORE, 1 - math.sqrt(information(area, rank)) / _CHANCE_SIDE)


def keeps_signs(loss: Loss) -> bool:
    """Whether an edge from dark to bright must be one in both images."""
    return isinstance(loss, str) and loss != "mi"


def slopes(plane: Array, weights: Array) -> Array:
    """`[rank, *sides]`, and 0 wherever a neighbour has no weight."""
    found, allowed = np.zeros((plane.ndim, *plane.shape), plane.dtype), weights > 0
    inner = (slice(1, -1),) * plane.ndim
    kept = allowed[inner].copy()
    for axis in range(plane.ndim):
        before, after = ((*inner[:axis], part, *inner[axis + 1 :]) for part in (slice(-2), slice(2, None)))
        found[axis][inner] = plane[after] - plane[before]
        kept &= allowed[before] & allowed[after]
    found[(slice(None), *inner)] *= kept
    return found


def levelled(slopes: Array, usual: float | None = None) -> Array:
    """With strong edges brought down to the usual strength, so that each part counts by its area."""
    energy = (slopes * slopes).sum(0)
    result: Array = slopes / np.sqrt(energy + (usual or usual_energy(energy)))
    return result


def usual_energy(energy: Array) -> float:
    present = energy[energy > _FLAT]
    return float(np.median(present[:: 1 + len(present) // 2048])) if present.size else 1.0


def _correlation(a: Array, b: Array, is_signed: bool) -> float:
    products = (a * b).sum(0)
    if not is_signed:  # the sign is free in each of some tiles
        for axis, size in enumerate(products.shape):
            tiles = max(min(_TILES, size // _LEAST_TILE_SIDE), 1)
            products = np.add.reduceat(products, np.arange(tiles) * size // tiles, axis)
        products = np.abs(products)
    return float(products.sum()) / math.sqrt(float((a * a).sum()) * float((b * b).sum()) + 1e-60)


def _parallelism(a: Array, b: Array) -> float:
    """Whether edges run the same way, whatever their signs. Its root is on the scale of a correlation."""
    rank, first, second = len(a), (a * a).sum(0), (b * b).sum(0)
    agreement = float((rank * (a * b).sum(0) ** 2 - first * second).sum()) / (rank - 1)
    return math.sqrt(
        max(agreement, 0) / math.sqrt(float((first**2).sum()) * float((second**2).sum()) + 1e-60)
    )


def agreement(warped: Array, fixed: Array, weights: Array, is_signed: bool) -> float:
    """How well two planes' edges agree: the correlation of their slopes, from 0 to 1.

    Brightness itself would not do, since any two photos with a bright sky correlate. Noise in empty parts
    lowers the levelled correlation, and a thing that only one image holds the plain one: the higher counts.
    """
    plain = slopes(warped, weights), slopes(fixed, weights)
    pairs = plain, tuple(map(levelled, plain))
    scores = [_correlation(a, b, is_signed) for a, b in pairs]
    if not is_signed:
        scores.append(_parallelism(*pairs[1]))
    return min(max(*scores, 0.0), 1.0)


def has_edges_each_way(plane: Array, weights: Array) -> bool:
    """Stripes have not, and can slide along themselves."""
    found = slopes(plane, weights).reshape(plane.ndim, -1)
    strengths = np.linalg.eigvalsh(np.einsum("in,jn->ij", found, found, dtype=float))
    return bool(strengths[0] > max(_LEAST_EVENNESS * strengths[-1], _FLAT * plane.size))


def edge_score(overlap: Overlap, warp: Array, loss: Loss, part: tuple[slice, ...] = ()) -> float:
    moving, fixed = overlap.level
    found = overlap.moving(moving.grey, warp), overlap.fixed(fixed.grey), overlap.weights
    warped, target, weights = (x.numpy()[part] for x in found)
    return agreement(warped, target, weights, keeps_signs(loss))
