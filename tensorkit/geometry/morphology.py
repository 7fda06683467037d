"""The outline of a flat maximum or minimum filter."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from tensorkit.core.dtypes import Array, DType
from tensorkit.geometry.window import UNIT_AXIS, Axis, Window


def chords_of(mask: Array) -> Array:
    """The horizontal runs of a boolean footprint, as rows of (row, start, length).

    The rows of a 3-D footprint are counted through all its planes.
    """
    rows, edges = np.nonzero(np.diff(mask.reshape(-1, mask.shape[-1]), prepend=False, append=False))
    return np.stack([rows[::2], edges[::2], edges[1::2] - edges[::2]], axis=1)


class Flat(NamedTuple):
    """A window of stride 1 whose output has its input's size, and which of its taps count."""

    window: Window
    taps: bytes | None  # a bool per tap, row by row; None for a full rectangle or box
    minimum: bool

    @property
    def axes(self) -> tuple[Axis, ...]:
        """The height and the width, after the depth for a volume."""
        return self.window.axes[3 - self.window.rank :]

    @property
    def size(self) -> tuple[int, ...]:
        return tuple(axis.taps for axis in self.axes)

    @property
    def pad(self) -> tuple[tuple[int, int], ...]:
        """The window's padding, as the windowed kernels take it."""
        return ((0, 0), *((axis.before, axis.taps - 1 - axis.before) for axis in self.axes), (0, 0))

    def planar_passes(self) -> list[Window]:
        """The window as windows on images: one within each plane, and one along the depth if it has any."""
        batch, depth, height, width, channels, *_ = self.window
        passes = [Window(batch * depth.size, UNIT_AXIS, height, width, channels, 2, True)]
        if depth.taps > 1:
            elements = height.size * width.size * channels
            plane = Axis(elements, elements, 1, 1, 1, 0)
            passes.append(Window(batch, UNIT_AXIS, depth, plane, 1, 2, True))
        return passes

    @property
    def is_empty(self) -> bool:
        """Whether all of the footprint's taps lay too far off to reach the image."""
        return self.taps is not None and not self.mask().any()

    def mask(self) -> Array:
        """The taps as booleans of the shape `size`. A rectangle's takes no memory."""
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
