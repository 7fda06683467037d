"""Dropout's mask."""

from __future__ import annotations

import math

from tensorkit.backends.opencl.runtime.launch import binder, launch
from tensorkit.core.plan import Plan, ceil_div
from tensorkit.core.steps import Program

_PER_COUNTER = 8  # Philox gives 256 bits, and an element takes 32


@binder("RandomMask")
def _mask(plan: Plan[int]) -> Program:
    count = math.prod(plan.shape)
    return launch(
        "random/philox.random_mask",
        plan,
        plan.inputs,
        items=ceil_div(count, _PER_COUNTER),
        defines={"PER_COUNTER": _PER_COUNTER},
        count=count,
        level=plan.geometry,
    )
