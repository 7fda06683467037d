"""The grey conversion."""

from __future__ import annotations

from tensorkit.backends.opencl.runtime.launch import IMAGE_DTYPES, binder, launch
from tensorkit.core.plan import Plan, ceil_div
from tensorkit.core.steps import Program
from tensorkit.geometry.color import LUMA_WEIGHTS

_PIXELS_PER_ITEM = 4


@binder("RgbToGrayscale")
def _grey(plan: Plan[None]) -> Program | None:
    (image,) = plan.inputs
    if image.dtype not in IMAGE_DTYPES:
        return None
    pixels = image.size // 3
    return launch(
        "color/grey.grey",
        plan,
        [image],
        items=ceil_div(pixels, _PIXELS_PER_ITEM),
        defines={"T": image.dtype, "OUT": plan.dtype},
        pixels=pixels,
        weights=LUMA_WEIGHTS.tolist(),
    )
