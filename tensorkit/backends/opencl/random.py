"""Dropout's mask."""

from __future__ import annotations

import math

from tensorkit.backends.opencl.runtime.launch import launch
from tensorkit.core.plan import Plan
from tensorkit.core.registry import binder
from tensorkit.core.steps import Run


@binder("opencl", "RandomMask")
def _mask(plan: Plan[int]) -> Run:
    count = math.prod(plan.shape)
    return launch(
        "random/philox.random_mask", plan, plan.inputs, items=-(-count // 8), count=count, level=plan.geometry
    )
