"""A linear map along one axis in which each output reads one short run of inputs."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from tensorkit.core.dtypes import Array


class Extent(NamedTuple):
    """What a backend may choose its method by. It is that of a whole axis, even when only a part
    is computed, so that the parts of a volume round as the whole does."""

    size: int
    out: int
    longest: int  # no run is longer


class Runs(NamedTuple):
    """A band as compiled kernels read it. Outputs with equal weights may share them."""

    size: int
    table: Array  # int64 [out, 3]: the first input, how many, and where their weights start
    weights: Array  # float32
    extent: Extent

    @property
    def out(self) -> int:
        return len(self.table)

    @property
    def longest(self) -> int:
        return int(self.table[:, 1].max())

    @property
    def is_identity(self) -> bool:
        first, count, _ = self.table.T
        in_place = self.size == self.out and (count == 1).all() and (first == np.arange(self.out)).all()
        return bool(in_place and (self.weights[self.table[:, 2]] == 1).all())

    @property
    def has_zero_weights(self) -> bool:
        """Whether some run holds a tap that must be skipped, lest it turn an infinity into NaN."""
        _, count, offset = self.table.T
        zeros = np.flatnonzero(self.weights == 0)
        return bool((np.searchsorted(zeros, offset + count) > np.searchsorted(zeros, offset)).any())


class Band(NamedTuple):
    """`out[o] = sum(weights[o, t] * x[start[o] + t] for t in range(length[o]))`.

    Every run lies inside the `size` inputs, and neither its start nor its end ever moves back.
    That makes the transpose a band too, so a gradient is a gather like its forward pass. A cubic filter
    can put a weight of 0 inside a run, and such a tap is left out of the sum.
    """

    size: int
    start: Array  # int64 [out]
    length: Array  # int64 [out]
    weights: Array  # float64 [out, longest run], zero past each run

    @property
    def out(self) -> int:
        return len(self.start)

    @property
    def copies(self) -> bool:
        """Whether each output is one input, unchanged."""
        return bool((self.length == 1).all() and (self.weights[:, 0] == 1).all())

    @classmethod
    def identity(cls, size: int) -> Band:
        return cls(size, np.arange(size, dtype=np.int64), np.ones(size, np.int64), np.ones((size, 1)))

    def packed(self) -> Runs:
        offsets = np.arange(self.out, dtype=np.int64) * self.weights.shape[1]
        table = np.stack([self.start, self.length, offsets], axis=1).astype(np.int64, copy=False)
        extent = Extent(self.size, self.out, self.weights.shape[1])
        return Runs(self.size, table, self.weights.astype(np.float32).ravel(), extent)

    def transposed(self) -> Band:
        inputs = np.arange(self.size)
        first = np.searchsorted(self.start + self.length, inputs, side="right")
        length = np.maximum(np.searchsorted(self.start, inputs, side="right") - first, 0)
        weights = np.zeros((self.size, max(int(length.max()), 1)))
        outputs, taps = np.nonzero(np.arange(self.weights.shape[1]) < self.length[:, None])
        read = self.start[outputs] + taps
        weights[read, outputs - first[read]] = self.weights[outputs, taps]
        return Band(self.out, first, length, weights)
