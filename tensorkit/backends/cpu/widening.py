"""Dtypes that have no kernels of their own go through those of a wider one, between two casts.

This module is imported after the families whose binders it wraps. Elementwise ops, sums and extremes convert
a tile at a time.
"""

from __future__ import annotations

from functools import partial

from tensorkit.backends.cpu.elementwise import cast
from tensorkit.core import registry
from tensorkit.core.dtypes import FLOAT16, FLOAT32, FLOAT64, DType
from tensorkit.core.plan import AnyPlan, spec_of
from tensorkit.core.steps import Builder, Program
from tensorkit.geometry.conv import FORWARD, TO_INPUT

_FOR_FLOAT16 = (
    *("ArgMax", "ArgMin", "Cumsum", "Prod", "Cumprod", "Softmax", "LogSoftmax"),
    *("BatchMatMul", *FORWARD, *TO_INPUT, "UnsortedSegmentSum", "GatherV2Grad"),
    *("MaxPool", "MaxPool3D", "AvgPool", "AvgPool3D", "AvgPoolGrad", "AvgPool3DGrad", "FlatMorphology"),
    *("ResizeBilinear", "Resample", "GaussianBlur", "GaussianBlur3D", "BoxBlur", "MedianFilter"),
    *("Transform", "Sample", "Difference", "Dilation2D", "RgbToGrayscale", "ClassEdges"),
)


def _widened(name: str, bind: registry.Binder, narrow: DType, wide: DType, plan: AnyPlan) -> Program | None:
    program = bind(plan)
    if program or not any(spec.dtype is narrow for spec in plan.inputs):
        return program
    specs = [spec_of(spec.shape, wide) if spec.dtype is narrow else spec for spec in plan.inputs]
    result = spec_of(plan.shape, wide if plan.dtype is narrow else plan.dtype)
    if not (program := bind(plan._replace(dtype=result.dtype, inputs=tuple(specs)))):
        return None
    kernel, build = registry.kernels[name], Builder(program.arity)
    read = [
        spec for label, spec in zip(kernel.inputs, plan.inputs, strict=True) if label not in kernel.shape_only
    ]
    pairs = zip(read, build.inputs, strict=True)
    slot = build.add(program, *(build.add(cast(x, wide), at) if x.dtype is narrow else at for x, at in pairs))
    return build.program(build.add(cast(result, narrow), slot) if plan.dtype is narrow else slot)


for _name in _FOR_FLOAT16:
    registry.binder("cpu", _name)(partial(_widened, _name, registry.binders[_name, "cpu"], FLOAT16, FLOAT32))
for _name in ("Transform", "Sample"):  # at positions in float64
    registry.binder("cpu", _name)(partial(_widened, _name, registry.binders[_name, "cpu"], FLOAT16, FLOAT64))
