"""Sampling an image or a volume at any positions, and the exact rule that every backend follows.

The arithmetic up to `first` and `fraction` is done in the order written here, in float32 and without fused
multiply-adds, so that the backends agree on which pixels a position reads. Weights and sums may be
worked out in any order.

Three kernels share this geometry. `Sample` gives the sum of weight times tap. `SampleImageGrad` is its
adjoint. `SampleCoordinatesGrad` gives `dy` times the slope along each axis, summed over the channels, and
for a matrix over the positions too.

Values that are not finite stay where they have weight:

- A tap whose weight is 0 adds nothing, to a result or to the image's gradient.
- A `dy` of 0 adds nothing to the gradient of the coordinates.
- A slope at a whole position gives weight to taps that the value does not. If such a tap is not finite,
  the one that the value reads stands in for it: see `Axis.stand_in`.
"""

from __future__ import annotations

import math
from typing import Any, Literal, NamedTuple, TypeAlias, get_args

import numpy as np

from tensorkit.core.dtypes import Array
from tensorkit.geometry.warp import Warp, move_inside

Interpolation: TypeAlias = Literal["nearest", "linear", "cubic", "bilinear", "trilinear", "bicubic"]
FillMode: TypeAlias = Literal["constant", "nearest", "reflect", "periodic"]
TransformFillMode: TypeAlias = Literal["constant", "reflect", "wrap", "nearest", "periodic"]

INTERPOLATIONS: tuple[Interpolation, ...] = get_args(Interpolation)
FILL_MODES: tuple[FillMode, ...] = get_args(FillMode)
TRANSFORM_FILL_MODES: tuple[TransformFillMode, ...] = get_args(TransformFillMode)
SYNONYMS = {"bilinear": "linear", "trilinear": "linear", "bicubic": "cubic"}

_A = -0.75  # Keys's parameter, as in OpenCV and PyTorch
# For each tap, its weight as a polynomial in the fraction, from the constant term up.
_POLYNOMIALS: dict[str, list[list[float]]] = {
    "nearest": [[1, 0, 0, 0]],
    "linear": [[1, -1, 0, 0], [0, 1, 0, 0]],
    "cubic": [
        [0, _A, -2 * _A, _A],
        [1, 0, -(_A + 3), _A + 2],
        [0, -_A, 2 * _A + 3, -(_A + 2)],
        [0, 0, _A, -_A],
    ],
}
MARGIN = 3  # from this far outside the image on, "nearest" reads nothing but the edge


class Sampling(NamedTuple):
    """The coordinates are a field of positions, `[maps, *out_sides, rank]`, or matrices, `[maps, entries]`.

    A matrix is stored row by row. It has 8 entries for an image: 3x3, with the last one 1 and left out.
    For a volume it has 12 (affine) or 16 (projective).
    """

    rank: int  # 2 or 3
    batch: int
    sides: tuple[int, int, int]  # depth, height and width. An image has depth 1.
    channels: int
    out_sides: tuple[int, int, int]  # a field's axes are merged or padded to three, which only guide tiling
    maps: int  # 1 when all images share their coordinates, or else `batch`
    entries: int  # of a matrix, and 0 for a field
    interpolation: str  # "nearest", "linear" or "cubic"
    fill_mode: str  # one of TRANSFORM_FILL_MODES
    fill_value: float
    derivative: tuple[int, ...]  # its order along x, y (and z). All 0 but in gradients of gradients.

    @property
    def taps(self) -> int:
        """Along each axis."""
        return len(_POLYNOMIALS[self.interpolation])

    @property
    def points(self) -> int:
        """In each image of the result."""
        return math.prod(self.out_sides)

    @property
    def sizes(self) -> tuple[int, ...]:
        """The image's, in the order of a position: x, y (and z)."""
        return self.sides[::-1][: self.rank]


def sampling_of(warp: Warp) -> Sampling:
    """A warp in this geometry. It reads the same pixels if, as for "wrap", "reflect" moves each position."""
    return Sampling(
        2,
        warp.batch,
        (1, warp.height, warp.width),
        warp.channels,
        (1, warp.out_height, warp.out_width),
        warp.matrices,
        8,
        SYNONYMS.get(warp.interpolation, warp.interpolation),
        warp.fill_mode,
        warp.fill_value,
        (0, 0),
    )


def weight_polynomials(interpolation: str, order: int) -> Array:
    """`[taps, 4]`: a derivative of each tap's weight. Horner's rule is exact on it at a fraction of 0."""
    table = np.array(_POLYNOMIALS[interpolation], float)
    for _ in range(order):
        table = np.pad(table[:, 1:] * (1, 2, 3), ((0, 0), (0, 1)))
    return table


def project(entries: list[Any], pixel: list[Any]) -> tuple[list[Any], Any]:
    """The numerators of the position that an output pixel (x, y[, z]) reads, and their denominator.

    The denominator is None for an affine matrix. This works on arrays and on tensors.
    """
    rank, rows = len(pixel), []
    for start in range(0, len(entries), rank + 1):
        total = entries[start + rank] if start + rank < len(entries) else 1
        for axis in reversed(range(rank)):
            total = entries[start + axis] * pixel[axis] + total  # a0 x + (a1 y + (a2 z + a3))
        rows.append(total)
    return rows[:rank], rows[rank] if len(rows) > rank else None


class Axis(NamedTuple):
    """Where some positions read along one axis."""

    size: int
    first: Array  # the first tap, before the fill mode
    fraction: Array  # in [0, 1)
    slope: Array | int  # of the fraction against the position: 0 where "wrap" clamps, and else 1

    def pixel(self, tap: int | Array, fill_mode: str) -> Array:
        """The pixel that a tap reads, or -1 for the fill value."""
        i, n = self.first + tap, self.size
        if fill_mode == "constant":
            return np.where((i >= 0) & (i < n), i, -1)
        if fill_mode == "periodic":
            return i % n
        if fill_mode == "reflect":
            return np.minimum(i % (2 * n), 2 * n - 1 - i % (2 * n))
        return np.clip(i, 0, n - 1)

    def stand_in(self, tap: int, taps: int) -> Array:
        """The tap to read when this one is not finite. All axes change to theirs at once."""
        return np.where(self.fraction == 0, (taps - 1) // 2, tap)

    def weights(self, interpolation: str, order: int) -> Array:
        """`[taps, ...]`, in float64."""
        table = weight_polynomials(interpolation, order)
        values: Array = np.polynomial.polynomial.polyval(self.fraction.astype(float), table.T)
        return values * self.slope if order else values


def locate(g: Sampling, position: list[Array]) -> tuple[list[Axis], Array]:
    """Each axis's taps, and which positions are live.

    Any other gives exactly `fill_value`, or 0 as a derivative, and adds to no gradient.
    """
    live = np.logical_and.reduce([np.isfinite(c) for c in position])
    if g.fill_mode == "constant":
        reach = max(g.taps // 2, 1)
        for c, size in zip(position, g.sizes, strict=True):
            live &= (c >= -reach) & (c < size - 1 + reach)
    return [_axis(g, np.where(live, c, 0), size) for c, size in zip(position, g.sizes, strict=True)], live


def _axis(g: Sampling, c: Array, size: int) -> Axis:
    slope: Array | int = 1
    if g.fill_mode == "wrap":  # TensorFlow's: it moves the position, and then the taps are clamped
        c, slope = move_inside(c, c.dtype.type(size), "wrap")
    elif g.fill_mode == "nearest":
        c = np.clip(c, -MARGIN, size - 1 + MARGIN)
    elif g.fill_mode != "constant":
        c = np.fmod(c, 2 * size)  # exact, so it changes nothing below 2**23 and can be skipped there
    if g.interpolation == "nearest":
        return Axis(size, np.floor(c + c.dtype.type(0.5)).astype(np.int64), np.zeros_like(c), slope)
    whole = np.floor(c)
    whole += c - whole == 1  # just below 0 the fraction rounds to 1
    return Axis(size, whole.astype(np.int64) - (g.taps // 2 - 1), np.maximum(c - whole, 0), slope)
