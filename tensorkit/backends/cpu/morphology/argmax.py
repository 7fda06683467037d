"""The backward pass of a sliding maximum."""

from __future__ import annotations

from functools import partial

from tensorkit.backends.cpu.boundary import launch
from tensorkit.backends.cpu.caches import outgrows_caches
from tensorkit.backends.cpu.windows import window_fields
from tensorkit.core.dtypes import FLOAT32
from tensorkit.core.plan import Plan
from tensorkit.core.registry import binder
from tensorkit.core.steps import Program
from tensorkit.geometry.window import Window


def _bind(name: str, plan: Plan[Window]) -> Program | None:
    if plan.dtype is not FLOAT32:
        return None
    window = plan.geometry
    inputs = {"dy": plan.inputs[0], "argmax": plan.inputs[1]}
    stream = outgrows_caches(plan, *inputs.values())
    return launch(name, plan, inputs, **window_fields(window), argmax_dtype=window.tap_dtype, stream=stream)


binder("cpu", "WindowScatter")(partial(_bind, "window_scatter"))
binder("cpu", "WindowTapSum")(partial(_bind, "window_tap_sum"))
