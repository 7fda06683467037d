"""Histograms."""

from __future__ import annotations

import numpy as np

from tensorkit.backends.numpy.backend import kernel
from tensorkit.core.dtypes import Array
from tensorkit.core.plan import Plan
from tensorkit.geometry.counting import Bins


@kernel("Histogram")
def _histogram(plan: Plan[Bins], x: Array) -> Array:
    return np.histogram(x.view(np.uint8) if x.dtype.kind == "b" else x, plan.geometry.edges)[0]
