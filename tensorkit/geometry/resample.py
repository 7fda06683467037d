"""Separable filters as one band per axis: resizing with half-pixel centres, and the Gaussian blur."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from tensorkit.core.dtypes import Array
from tensorkit.core.plan import ceil_div
from tensorkit.geometry.band import Band, Extent, Runs

METHODS = ("nearest", "linear", "cubic", "area", "antialiased_linear", "antialiased_cubic")

# The free parameter of Keys's cubic kernel.
_PILLOW_CUBIC_A = -0.5
_OPENCV_CUBIC_A = -0.75


class Stretch(NamedTuple):
    """One axis of a resize, or a slab of it: `out` of its outputs, from `size` of its inputs."""

    method: str
    size: int
    out: int
    whole_size: int
    whole_out: int
    first_input: int = 0
    first_output: int = 0
    adjoint: bool = False  # the band is transposed, so it reads `out` values and gives `size`

    @classmethod
    def whole(cls, method: str, size: int, out: int) -> Stretch:
        return cls(method, size, out, size, out)

    def reads(self, outputs: Array) -> tuple[Array, Array]:
        """The first input of each of the whole axis's `outputs`, and the one after its last."""
        n, m = self.whole_size, self.whole_out
        centre = (2 * outputs + 1) * n  # from the edge of the image, in units of 1 / (2 m) pixels
        if self.method == "nearest" or n == m:
            return centre // (2 * m), centre // (2 * m) + 1
        if self.method == "area":
            return outputs * n // m, ceil_div((outputs + 1) * n, m)
        # Input i is at (2 i + 1) m, and is read if it is nearer than `reach`.
        reach = self._unit * (2 if self.method.endswith("cubic") else 1)
        first, end = (centre - reach - m) // (2 * m) + 1, ceil_div(centre + reach - m, 2 * m)
        return np.maximum(first, 0), np.minimum(end, n)

    @property
    def _unit(self) -> int:
        """The distance at which the filter first falls to zero."""
        stretched = self.method.startswith("antialiased")
        return 2 * (max(self.whole_size, self.whole_out) if stretched else self.whole_out)

    @property
    def taps(self) -> int:
        """The most inputs that an output can read."""
        if self.method == "nearest" or self.whole_size == self.whole_out:
            return 1
        if self.method == "area":
            return min(ceil_div(self.whole_size, self.whole_out) + 1, self.whole_size)
        reach = self._unit * (2 if self.method.endswith("cubic") else 1)
        return min(ceil_div(reach, self.whole_out), self.whole_size)

    @property
    def copies(self) -> bool:
        """Whether each result is one input, unchanged."""
        return self.whole_size == self.whole_out or (self.method == "nearest" and not self.adjoint)

    def band(self) -> Band:
        outputs = np.arange(self.first_output, self.first_output + self.out, dtype=np.int64)
        start, end = self.reads(outputs)
        inputs = start[:, None] + np.arange(self.taps)
        weights = np.where(inputs < end[:, None], self._weights(outputs[:, None], inputs), 0)
        band = Band(self.size, start - self.first_input, end - start, weights / weights.sum(1, keepdims=True))
        return band.transposed() if self.adjoint else band

    def packed(self) -> Runs:
        runs = self.band().packed()
        return (
            runs if self.adjoint else runs._replace(extent=Extent(self.whole_size, self.whole_out, self.taps))
        )

    def _weights(self, outputs: Array, inputs: Array) -> Array:
        n, m = self.whole_size, self.whole_out
        if self.method == "nearest" or n == m:
            return np.ones(inputs.shape)
        if self.method == "area":
            overlap: Array = np.minimum((inputs + 1) * m, (outputs + 1) * n)
            overlap -= np.maximum(inputs * m, outputs * n)
            return overlap

        def weigh(i: Array | int, shape: Callable[[Array], Array]) -> Array:
            return shape(np.abs((2 * i + 1) * m - (2 * outputs + 1) * n) / self._unit)

        if self.method.endswith("linear"):
            return weigh(inputs, lambda x: 1 - x)
        if self.method == "antialiased_cubic":  # as in Pillow: what is left inside is normalised
            return weigh(inputs, lambda x: _cubic(x, _PILLOW_CUBIC_A))
        # As in OpenCV: a sharper curve, and the edge pixels stand in for those outside.
        weights = weigh(inputs, _opencv_cubic)
        for edge, step in ((0, -1), (n - 1, 1)):
            weights += (inputs == edge) * sum(weigh(edge + k * step, _opencv_cubic) for k in (1, 2))
        return weights


def _cubic(x: Array, a: float) -> Array:
    """Keys's cubic convolution kernel at distances `x`."""
    return np.where(
        x < 1, ((a + 2) * x - (a + 3)) * x * x + 1, np.where(x < 2, a * (x - 1) * (x - 2) ** 2, 0)
    )


def _opencv_cubic(x: Array) -> Array:
    return _cubic(x, _OPENCV_CUBIC_A)


class Gaussian(NamedTuple):
    """One axis of a blur. The image is mirrored about its edge, which makes the band symmetric."""

    size: int
    sigma: float
    radius: int

    @property
    def out(self) -> int:
        return self.size

    @property
    def taps(self) -> int:
        return min(2 * self.radius + 1, self.size)

    @property
    def copies(self) -> bool:
        return self.taps == 1

    def kernel(self) -> Array:
        offsets = np.arange(-self.radius, self.radius + 1)
        weights: Array = np.exp(-0.5 * (offsets / max(self.sigma, 1e-3)) ** 2)
        weights /= weights.sum()
        return weights

    def folded_kernel(self) -> Array:
        """The same filter with a radius of at most `size`, so that it meets each mirror image only once."""
        n, r = self.size, self.radius
        if self.copies:
            return np.ones(1)
        if r <= n:
            return self.kernel()
        # The mirrored image has period 2 n, so offsets n and -n read the same pixel, and share its weight.
        half = np.bincount(np.arange(-r, r + 1) % (2 * n), self.kernel())[: n + 1]
        half[n] /= 2
        return np.concatenate([half[:0:-1], half])

    def band(self) -> Band:
        n, r = self.size, self.radius
        outputs = np.arange(n, dtype=np.int64)
        start, end = np.maximum(outputs - r, 0), np.minimum(outputs + r + 1, n)
        inputs, o = start[:, None] + np.arange(self.taps), outputs[:, None]
        # The mirrored image has period 2 n, and holds input i at i and at -1 - i.
        folded = np.bincount(np.arange(-r, r + 1) % (2 * n), self.kernel(), 2 * n)
        weights = folded[(inputs - o) % (2 * n)] + folded[(-1 - inputs - o) % (2 * n)]
        return Band(n, start, end - start, np.where(inputs < end[:, None], weights, 0))

    def packed(self) -> Runs:
        """The outputs that are clear of both edges share one row of weights."""
        short = self._replace(size=self.taps).band().packed()
        outputs = np.arange(self.size)
        shift = np.clip(outputs - self.radius, 0, self.size - self.taps)
        table = short.table[outputs - shift]
        table[:, 0] += shift
        return Runs(self.size, table, short.weights, Extent(self.size, self.size, self.taps))


Filter: TypeAlias = Stretch | Gaussian

UNCHANGED = Stretch.whole("nearest", 1, 1)


class Resample(NamedTuple):
    """Always three axes: an image has depth 1."""

    batch: int
    depth: Filter
    height: Filter
    width: Filter
    channels: int

    @property
    def axes(self) -> tuple[Filter, Filter, Filter]:
        return self.depth, self.height, self.width

    @property
    def cost(self) -> int:
        largest = math.prod(max(axis.size, axis.out) for axis in self.axes)
        per_value = sum(axis.taps * axis.out / max(axis.size, axis.out) for axis in self.axes)
        return int(2 * self.batch * self.channels * largest * per_value)
