"""The bins of a histogram."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from tensorkit.core.dtypes import FLOAT32, FLOAT64, Array


class Bins(NamedTuple):
    """Bin i holds `edges[i] <= x < edges[i + 1]`, and the last one its upper edge too."""

    edges: Array

    @property
    def length(self) -> int:
        return len(self.edges) - 1

    def float32_limits(self) -> Array:
        """The least float32 that reaches each bin, and then the greatest that the last bin holds."""
        edges = self.edges.astype(FLOAT64)
        with np.errstate(over="ignore"):
            limits = edges.astype(FLOAT32)
            rounded_up = np.where(limits < edges, np.nextafter(limits, np.float32(np.inf)), limits)
            rounded_down = np.where(limits > edges, np.nextafter(limits, np.float32(-np.inf)), limits)
        return np.append(rounded_up[:-1], rounded_down[-1])


def refuse_negative(x: Array) -> None:
    """The check of the integers that `bincount` is given."""
    if x.size and (least := x.item() if x.size == 1 else x.min()) < 0:
        raise ValueError(f"x must not be negative, got {least}")
