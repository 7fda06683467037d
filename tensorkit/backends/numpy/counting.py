"""Histograms, and the bins of integers."""

from __future__ import annotations

import numpy as np

from tensorkit.backends.numpy.backend import kernel
from tensorkit.core.dtypes import Array, sortable
from tensorkit.core.plan import Plan
from tensorkit.geometry.counting import Bins, refuse_negative


@kernel("Histogram")
def _histogram(plan: Plan[Bins], x: Array) -> Array:
    return np.histogram(x.view(np.uint8) if x.dtype.kind == "b" else sortable(x), plan.geometry.edges)[0]


@kernel("Bincount")
def _bincount(plan: Plan[None], x: Array) -> Array:
    refuse_negative(x)
    rows, size = plan.shape
    slots = x + np.arange(rows, dtype=np.int64)[:, None] * size
    return np.bincount(slots[x.astype(np.int64) < size], minlength=rows * size)
