"""Gradients of the warp's gradients."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensorkit.core.autodiff import grad, grads, stop_gradient
from tensorkit.core.dispatch import run_kernel
from tensorkit.core.dtypes import FLOAT32, promote
from tensorkit.core.registry import gradient
from tensorkit.core.tape import Saved
from tensorkit.core.tensor import Tensor, wrap
from tensorkit.core.tracing import reads_values
from tensorkit.geometry.warp import Position, Warp, locate, taps
from tensorkit.ops.elementwise.cast import converted
from tensorkit.ops.elementwise.logic import isfinite, where
from tensorkit.ops.gather import gather
from tensorkit.ops.layout.slicing import unstack
from tensorkit.ops.shape import reshape


def _linear_options(call: Saved) -> dict[str, Any]:
    """The image's gradient is the adjoint of the warp with nothing outside the image."""
    return {**call.attrs, "fill_value": 0}


@gradient("TransformImageGrad", "dy", save="transforms")
def _warp_again(ddx: Tensor, call: Saved) -> Tensor:
    return run_kernel("Transform", {"image": ddx, "transforms": call.transforms}, _linear_options(call))


@gradient("TransformImageGrad", "transforms", save=("dy", "transforms"))
def _matrix_of_image_gradient(ddx: Tensor, call: Saved) -> Tensor | None:
    if call.plan.geometry.interpolation == "nearest":
        return None
    inputs = {"dy": call.dy, "image": ddx, "transforms": call.transforms}
    return run_kernel("TransformMatrixGrad", inputs, _linear_options(call))


@gradient("TransformMatrixGrad", ("dy", "image", "transforms"), save=("dy", "image", "transforms"))
def _of_matrix_gradient(ddm: Tensor, call: Saved) -> list[Tensor]:
    dtype = promote(ddm.dtype, FLOAT32)
    *inputs, ddm = (converted(x, dtype) for x in (call.dy, call.image, call.transforms, ddm))
    return _through_ops(call.plan.geometry, inputs, ddm)


@reads_values
def _through_ops(warp: Warp, inputs: list[Tensor], ddm: Tensor) -> list[Tensor]:
    def matrix_gradient(dy: Tensor, image: Tensor, transforms: Tensor) -> Tensor:
        return grad(lambda m: reshape(_from_ops(warp, image, m), dy.shape))(transforms, dy)

    return grads(matrix_gradient)(inputs, ddm)


def _from_ops(warp: Warp, image: Tensor, transforms: Tensor) -> Tensor:
    """The bilinear warp as a composition: slow, but differentiable to any order.

    Which pixels are read is fixed by the matrix's value. Only the weights vary with it.
    """
    at = locate(warp, transforms.numpy())
    a = unstack(reshape(transforms, (-1, 1, 1, 8)), -1)
    x = wrap(np.arange(warp.out_width, dtype=transforms.dtype))
    y = wrap(np.arange(warp.out_height, dtype=transforms.dtype)[:, None])
    k = where(at.live, a[6] * x + a[7] * y + 1, 1)

    def fraction(position: Position, numerator: Tensor) -> Tensor:
        raw = where(at.live, numerator, 0) / k
        moved = wrap(position.fraction) + wrap(position.slope) * (raw - stop_gradient(raw))
        return reshape(moved, (*moved.shape, 1))

    fx, fy = fraction(at.x, a[0] * x + a[1] * y + a[2]), fraction(at.y, a[3] * x + a[4] * y + a[5])
    pixels = reshape(image, (-1, warp.channels))
    v00, v01, v10, v11 = (
        where(inside[..., None], gather(pixels, index), warp.fill_value) for index, inside in taps(warp, at)
    )

    def finite_or_first(first: Tensor, second: Tensor, position: Position) -> Tensor:
        return where(isfinite(second) | (position.fraction != 0)[..., None], second, first)

    v01, v11 = finite_or_first(v00, v01, at.x), finite_or_first(v10, v11, at.x)
    v10, v11 = finite_or_first(v00, v10, at.y), finite_or_first(v01, v11, at.y)
    return (1 - fy) * ((1 - fx) * v00 + fx * v01) + fy * ((1 - fx) * v10 + fx * v11)
