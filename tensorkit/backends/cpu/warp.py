"""The projective warp and its two gradients."""

from __future__ import annotations

import numpy as np

from tensorkit.backends.cpu.boundary import PIXEL_DTYPES, constant, launch
from tensorkit.core.dtypes import FLOAT32
from tensorkit.core.plan import Plan, Spec
from tensorkit.core.registry import binder
from tensorkit.core.steps import Program
from tensorkit.geometry.warp import Warp


def _launch(name: str, plan: Plan[Warp], inputs: dict[str, Spec]) -> Program | None:
    warp = plan.geometry
    dtype = inputs["images"].dtype if "images" in inputs else FLOAT32
    if (
        dtype not in PIXEL_DTYPES
        or plan.dtype not in PIXEL_DTYPES
        or inputs["transforms"].dtype is not FLOAT32
    ):
        return None
    with np.errstate(over="ignore"):
        fill = np.array([warp.fill_value], FLOAT32)
    return launch(
        name,
        plan,
        inputs,
        {"fill": fill} if "images" in inputs else {},
        batch=warp.batch,
        height=warp.height,
        width=warp.width,
        channels=warp.channels,
        out_height=warp.out_height,
        out_width=warp.out_width,
        matrices=warp.matrices,
        bilinear=warp.interpolation == "bilinear",
        fill_mode=constant(f"FILL_{warp.fill_mode.upper()}"),
        dtype=dtype,
        out_dtype=plan.dtype,
    )


@binder("cpu", "Transform")
def _forward(plan: Plan[Warp]) -> Program | None:
    images, transforms = plan.inputs
    return _launch("transform", plan, {"images": images, "transforms": transforms})


@binder("cpu", "TransformImageGrad")
def _image_gradient(plan: Plan[Warp]) -> Program | None:
    dy, _, transforms = plan.inputs
    return _launch("transform_image_grad", plan, {"dy": dy, "transforms": transforms})


@binder("cpu", "TransformMatrixGrad")
def _matrix_gradient(plan: Plan[Warp]) -> Program | None:
    dy, images, transforms = plan.inputs
    return _launch("transform_matrix_grad", plan, {"dy": dy, "images": images, "transforms": transforms})
