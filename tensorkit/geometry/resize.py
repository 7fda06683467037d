"""Where each pixel of a resized image reads. Positions are exact: they come from integers."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from tensorkit.core.dtypes import Array
from tensorkit.geometry.band import Band

MAX_SIDE = 2**30  # keeps (2 * out + 1) * size inside int64


class Scale(NamedTuple):
    """One axis of a resize. `mode` is "legacy", "half_pixel" or "corners"."""

    size: int
    out: int
    mode: str

    def line(self) -> tuple[int, int, int]:
        """(step, offset, divisor): output `o` sits at `(o * step + offset) / divisor`."""
        if self.mode == "half_pixel":
            return 2 * self.size, self.size - self.out, 2 * self.out
        if self.mode == "corners" and self.out > 1:
            return self.size - 1, 0, self.out - 1
        return self.size, 0, self.out

    def denominator(self) -> int:
        """The least that all weights of `linear` share."""
        return self.line()[2] // math.gcd(*self.line())

    def linear(self) -> tuple[Array, Array, Array]:
        """For each output, its two inputs and the second one's weight, in float64.

        Where that weight is 0 the two inputs are the same, so an inf next door is never read.
        """
        step, offset, divisor = self.line()
        position = np.clip(np.arange(self.out, dtype=np.int64) * step + offset, 0, (self.size - 1) * divisor)
        low, rest = np.divmod(position, divisor)
        return low, low + (rest > 0), rest / divisor

    def nearest(self) -> Array:
        """For each output, the input that it copies. The legacy mode rounds down."""
        step, offset, divisor = self.line()
        half = 0 if self.mode == "legacy" else divisor // 2
        index: Array = (np.arange(self.out, dtype=np.int64) * step + offset + half) // divisor
        return np.minimum(index, self.size - 1)

    def linear_band(self) -> Band:
        low, high, weight = self.linear()
        return Band(self.size, low, high - low + 1, np.stack([1 - weight, weight], axis=1))

    def nearest_band(self) -> Band:
        return Band(self.size, self.nearest(), np.ones(self.out, np.int64), np.ones((self.out, 1)))


class Resize(NamedTuple):
    batch: int
    height: Scale
    width: Scale
    channels: int


class Crops(NamedTuple):
    """How crops are read at places that are tensors."""

    bilinear: bool
    fill: Array
