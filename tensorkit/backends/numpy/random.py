"""Dropout's mask."""

from __future__ import annotations

import math

import numpy as np

from tensorkit.backends.numpy.backend import kernel
from tensorkit.core.dtypes import Array
from tensorkit.core.plan import Plan


@kernel("RandomMask")
def _mask(plan: Plan[int], key: Array) -> Array:
    count = math.prod(plan.shape)
    words = np.random.Philox(key=key.view(np.uint64)).random_raw((count + 1) // 2)
    return words.astype("<u8", copy=False).view("<u4")[:count] >= np.uint32(plan.geometry)
