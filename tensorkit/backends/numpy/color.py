"""The grey conversion."""

from __future__ import annotations

import numpy as np

from tensorkit.backends.numpy.backend import kernel
from tensorkit.core.dtypes import Array, saturate
from tensorkit.core.plan import Plan
from tensorkit.geometry.color import LUMA


@kernel("RgbToGrayscale")
def _grey(plan: Plan[None], image: Array) -> Array:
    grey = image.reshape(-1, 3) @ LUMA
    return np.rint(grey) if plan.dtype.kind == "b" else saturate(grey, plan.dtype)
