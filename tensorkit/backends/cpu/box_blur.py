"""The box blur."""

from __future__ import annotations

from tensorkit.backends.cpu.boundary import IMAGE_DTYPES, launch
from tensorkit.core.dtypes import FLOAT32
from tensorkit.core.plan import Plan
from tensorkit.core.registry import binder
from tensorkit.core.steps import Program
from tensorkit.geometry.box_blur import BoxBlur


@binder("cpu", "BoxBlur")
def _box_blur(plan: Plan[BoxBlur]) -> Program | None:
    if plan.dtype not in IMAGE_DTYPES:
        return None
    batch, height, width, channels = plan.geometry
    is_float = plan.dtype is FLOAT32
    return launch(
        "box_blur_floats" if is_float else "box_blur_integers",
        plan,
        {"images": plan.inputs[0]},
        {"rows": height.sources(), "columns": width.sources()},
        batch=batch,
        height=height.size,
        width=width.size,
        channels=channels,
        taps_y=height.taps,
        taps_x=width.taps,
        repeats_y=height.repeats,
        repeats_x=width.repeats,
        **({} if is_float else {"dtype": plan.dtype}),
    )
