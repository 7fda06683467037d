"""The box blur's window along one axis of an image that is mirrored about its edges."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from tensorkit.core.dtypes import Array, DType


class BoxAxis(NamedTuple):
    """Output i is the mean of `window` values of the mirrored axis, from `i - window // 2` on.

    The mirrored axis has period `2 * size`. So a long window is `repeats` times the sum of the axis, plus
    a run of `taps` values that is at most four times as long as the axis.
    """

    size: int
    window: int

    @property
    def repeats(self) -> int:
        return 2 * max(self.window // (2 * self.size) - 1, 0)

    @property
    def taps(self) -> int:
        return self.window - self.repeats * self.size

    @property
    def before(self) -> int:
        """How far before its output a run starts, within one period."""
        return self.window // 2 % (2 * self.size)

    def sources(self) -> Array:
        """The run of output i reads the inputs `sources[i : i + taps]`."""
        phase = (np.arange(self.size + self.taps, dtype=np.int64) - self.before) % (2 * self.size)
        return np.asarray(np.minimum(phase, 2 * self.size - 1 - phase))


class BoxBlur(NamedTuple):
    batch: int
    height: BoxAxis
    width: BoxAxis
    channels: int

    @property
    def area(self) -> int:
        return self.height.window * self.width.window


def value_span(dtype: DType) -> int:
    """The largest value of an integer dtype, less the smallest."""
    return (1 << 8 * dtype.itemsize) - 1
