"""Mutual information, from a smoothed joint histogram."""

from __future__ import annotations

import numpy as np

from tensorkit.core.dtypes import FLOAT32, Array
from tensorkit.core.tensor import Tensor, wrap
from tensorkit.ops.elementwise.arithmetic import maximum, minimum
from tensorkit.ops.layout.rearrange import stack
from tensorkit.ops.warp.sampling import sample
from tensorkit.registration import planes

_BINS = 128
_TAIL = 0.001  # of the values at each end share the last bin, so that a hot pixel does not set the range
_MOST_COUNTED = 1 << 17
_WIDEST, _NARROWEST = 6.0, 1.5  # the sigma of the Parzen window, in bins, for few points and for many
_RARE = 0.05  # of what independent images would put in a bin. Rarer pairs are outliers, and do not pull


class Information:
    """For two planes like `a` and `b`, whose points count by `weights`."""

    def __init__(self, a: Tensor, b: Tensor, weights: Tensor) -> None:
        counted = np.flatnonzero(weights.numpy())
        self._counted = counted[:: 1 + len(counted) // _MOST_COUNTED]
        self._ranges = [self._range(x) for x in (a, b)]
        self._sigma = float(np.clip(60 / max(len(self._counted), 1) ** (1 / 3), _NARROWEST, _WIDEST))

    def _values(self, x: Tensor) -> Array:
        values: Array = x.numpy().reshape(-1)[self._counted]
        return values

    def _range(self, x: Tensor) -> tuple[float, float]:
        """The value at the first bin, and the bins to a unit of value. A few bins at each end stay empty."""
        values = self._values(x)
        low, high = np.quantile(values[:: 1 + len(values) // 8192], [_TAIL, 1 - _TAIL])
        if high - low < 0.01 * np.ptp(values):  # sparse, as stars or beads are
            low, high = values.min(), values.max()
        per_unit = (_BINS - 4 * _WIDEST) / max(float(high - low), 1e-6)
        return float(low) - 2 * _WIDEST / per_unit, per_unit

    def slope(self, a: Tensor, b: Tensor) -> Tensor:
        """The derivative of the information by each value of `a`, times the number of points."""
        places, _, table = self._tables(a, b)
        return sample(table, places, fill_mode="nearest")

    def slope_and_curvature(self, a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
        """A log-likelihood's curvature is the mean square of its slope, here over nearby pairs of values."""
        places, joint, table = self._tables(a, b)
        wide = [2 * self._sigma] * 2
        curvature = planes.blurred(joint * table * table, wide) / (planes.blurred(joint, wide) + 1e-20)
        return sample(table, places, fill_mode="nearest"), sample(curvature, places, fill_mode="nearest")

    def _tables(self, a: Tensor, b: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Each point's place among the bins, the joint histogram, and the slope at each bin."""
        places = [
            minimum(maximum((x - low) * per_unit, 0), _BINS - 1)
            for x, (low, per_unit) in zip((a, b), self._ranges, strict=True)
        ]
        column, row = ((self._values(x) + 0.5).astype(np.int32) for x in places)
        counts = np.bincount(row * _BINS + column, minlength=_BINS**2).reshape(_BINS, _BINS)
        smooth = planes.blurred(wrap(counts.astype(FLOAT32)), [self._sigma] * 2)
        joint = smooth.numpy().astype(float)
        by_chance = np.outer(joint.sum(1), joint.sum(0)) / joint.sum()
        gain = np.log((joint + 1e-12) / (by_chance + 1e-12) + _RARE)
        table = np.gradient(gain, axis=1) * self._ranges[0][1]
        return stack(places, -1), smooth, wrap(table.astype(FLOAT32))
