"""The projective warp and its two gradients."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tensorkit.backends.cpu.backend import PIXEL_DTYPES, launch
from tensorkit.core.dtypes import FLOAT32, DType
from tensorkit.core.plan import Plan, Spec
from tensorkit.core.registry import binder
from tensorkit.core.steps import Run
from tensorkit.geometry.warp import FILL_MODES, Warp


def _launch(name: str, plan: Plan[Warp], inputs: Sequence[Spec], dtype: DType) -> Run | None:
    warp = plan.geometry
    if dtype not in PIXEL_DTYPES or plan.dtype not in PIXEL_DTYPES or inputs[-1].dtype is not FLOAT32:
        return None
    with np.errstate(over="ignore"):
        fill = np.array([warp.fill_value], FLOAT32)
    return launch(
        name,
        plan,
        inputs,
        [fill],
        batch=warp.batch,
        height=warp.height,
        width=warp.width,
        channels=warp.channels,
        out_height=warp.out_height,
        out_width=warp.out_width,
        matrices=warp.matrices,
        bilinear=warp.interpolation == "bilinear",
        fill_mode=FILL_MODES.index(warp.fill_mode),
        dtype=dtype,
        out_dtype=plan.dtype,
    )


@binder("cpu", "Transform")
def _forward(plan: Plan[Warp]) -> Run | None:
    return _launch("transform", plan, plan.inputs, plan.inputs[0].dtype)


@binder("cpu", "TransformImageGrad")
def _image_gradient(plan: Plan[Warp]) -> Run | None:
    dy, _, transforms = plan.inputs
    return _launch("transform_image_grad", plan, [dy, transforms], FLOAT32)


@binder("cpu", "TransformMatrixGrad")
def _matrix_gradient(plan: Plan[Warp]) -> Run | None:
    return _launch("transform_matrix_grad", plan, plan.inputs, plan.inputs[1].dtype)
