"""The grey conversion."""

from __future__ import annotations

from tensorkit.backends.cpu.boundary import IMAGE_DTYPES, launch
from tensorkit.backends.cpu.resize import shuffles_bytes
from tensorkit.core.dtypes import INT32
from tensorkit.core.plan import Plan
from tensorkit.core.registry import binder
from tensorkit.core.steps import Program
from tensorkit.geometry.color import LUMA_WEIGHTS


@binder("cpu", "RgbToGrayscale")
def _grey(plan: Plan[None]) -> Program | None:
    (image,) = plan.inputs
    if image.dtype not in IMAGE_DTYPES and plan.dtype is not INT32:
        return None
    return launch(
        "rgb_to_grey",
        plan,
        {"image": image},
        {"weights": LUMA_WEIGHTS},
        pixels=image.size // 3,
        dtype=image.dtype,
        out_dtype=plan.dtype,
        shuffles=shuffles_bytes(),
    )
