"""Dropout's mask, and the edges between the classes of categorical distributions."""

from __future__ import annotations

import math

import numpy as np

from tensorkit.backends.numpy.backend import kernel
from tensorkit.core.dtypes import FLOAT64, Array
from tensorkit.core.plan import Plan
from tensorkit.geometry.random import Classes


@kernel("RandomMask")
def _mask(plan: Plan[int], key: Array) -> Array:
    count = math.prod(plan.shape)
    words = np.random.Philox(key=key.view(np.uint64)).random_raw((count + 1) // 2)
    return words.astype("<u8", copy=False).view("<u4")[:count] >= np.uint32(plan.geometry)


@kernel("ClassEdges")
def _edges(plan: Plan[Classes], weights: Array) -> Array:
    sums = np.add.accumulate(weights, -1, FLOAT64)
    edges: Array = sums / sums[..., -1:]
    if weights.min() < 0 or np.count_nonzero(edges[..., -1] != 1):
        plan.geometry.refuse()
    return edges
