"""The outline of a flat maximum or minimum filter."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from tensorkit.core.dtypes import Array, DType
from tensorkit.geometry.window import Window


def chords_of(mask: Array) -> Array:
    """The horizontal runs of a boolean footprint, as rows of (row, start, length)."""
    rows, edges = np.nonzero(np.diff(mask, prepend=False, append=False))
    return np.stack([rows[::2], edges[::2], edges[1::2] - edges[::2]], axis=1)


class Flat(NamedTuple):
    """A window of stride 1 whose output has its input's size, and which of its taps count."""

    window: Window
    taps: bytes | None  # a bool per tap, row by row; None for a full rectangle
    minimum: bool

    @property
    def size(self) -> tuple[int, int]:
        return self.window.height.taps, self.window.width.taps

    @property
    def pad(self) -> tuple[tuple[int, int], ...]:
        """The window's padding, as the windowed kernels take it."""
        inner = ((axis.before, axis.taps - 1 - axis.before) for axis in self.window.axes[1:])
        return ((0, 0), *inner, (0, 0))

    @property
    def is_empty(self) -> bool:
        """Whether all of the footprint's taps lay too far off to reach the image."""
        return self.taps is not None and not self.mask().any()

    def mask(self) -> Array:
        """The taps as booleans [height, width]. A rectangle's takes no memory."""
        if self.taps is None:
            return np.broadcast_to(np.True_, self.size)
        return np.frombuffer(self.taps, bool).reshape(self.size)

    def chords(self) -> Array:
        return chords_of(self.mask())

    def padding_value(self, dtype: DType) -> Any:
        """What a pixel outside the image counts as."""
        if dtype.kind in "iu":
            return np.iinfo(dtype).max if self.minimum else np.iinfo(dtype).min
        return self.minimum if dtype.kind == "b" else np.inf if self.minimum else -np.inf
