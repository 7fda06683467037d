"""The projective warp, with gradients for the image and for the matrix."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from tensorkit.core import checks
from tensorkit.core.dispatch import run_kernel
from tensorkit.core.dtypes import FLOAT32, FLOAT64, DTypeLike, names_float64
from tensorkit.core.plan import Plan, Shape, Spec
from tensorkit.core.registry import gradient, plan
from tensorkit.core.shortcuts import with_shortcuts
from tensorkit.core.tape import Saved
from tensorkit.core.tensor import Tensor, TensorLike, as_tensor, has_float64
from tensorkit.geometry.sampling import Interpolation, TransformFillMode
from tensorkit.geometry.warp import FILL_MODES, INTERPOLATIONS, MAX_SIDE, Warp
from tensorkit.ops.elementwise.cast import converted
from tensorkit.ops.resize import image_size, interpolated_dtype, widened_cotangent
from tensorkit.ops.warp import higher_gradients as _higher  # noqa: F401  (registers the gradients' gradients)
from tensorkit.ops.warp.sampling_kernels import exact_number, transform_by_sampling


@with_shortcuts
def transform(
    image: TensorLike,
    transforms: TensorLike,
    interpolation: Interpolation = "nearest",
    fill_mode: TransformFillMode = "constant",
    fill_value: float = 0,
    output_shape: Sequence[int] | None = None,
    *,
    dtype: DTypeLike | None = None,
) -> Tensor:
    """Warp images by a projective transform.

    Output pixel (x, y) reads the input at `((a0 x + a1 y + a2) / k, (a3 x + a4 y + a5) / k)`, where `k = a6
    x + a7 y + 1`. A position that is not finite gives `fill_value`. Both `image` and `transforms` have a
    gradient; under "nearest" that of `transforms` is zero.
    A NaN or an infinity, in the image or as `fill_value`, reaches only the results that give it weight.

    Args:
        image: `[height, width, channels]` or `[batch, height, width, channels]`.
        transforms: a0 to a7: `[batch, 8]`, or one row for all images.
        interpolation: "nearest", "bilinear" or "bicubic", or another spelling that `sample` takes.
        fill_mode: What lies outside the image: "constant" (`fill_value`), "reflect", "nearest" (the edge
            pixel), "periodic", or "wrap", which is TensorFlow's and leaves a seam.
        fill_value: The value outside the image under "constant".
        output_shape: The result's (height, width). By default the image's.
        dtype: The result's dtype. Integer results round and saturate.

    Returns:
        The warped images, at the rank of `image`. Without `dtype` they are float32, or float64 if an input
        is.

    >>> tk.image.transform([[[1.0], [2.0], [3.0]]], [1, 0, 1, 0, 1, 0, 0, 0]).tolist()
    [[[2.0], [3.0], [0.0]]]
    """
    if not isinstance(transforms, Tensor):
        transforms = as_tensor(transforms, "transform", has_float64((image,)) or names_float64(dtype))
    if transforms._spec.dtype.kind in "biu":
        transforms = converted(transforms, FLOAT32)
    attrs = {
        "interpolation": interpolation,
        "fill_mode": fill_mode,
        "fill_value": fill_value,
        "output_shape": output_shape,
        "dtype": dtype,
    }
    if type(interpolation) is str and interpolation in ("linear", "trilinear"):
        interpolation = attrs["interpolation"] = "bilinear"
    is_plain = type(interpolation) is type(fill_mode) is str
    if not (is_plain and interpolation in INTERPOLATIONS and fill_mode in FILL_MODES):
        return transform_by_sampling(image, transforms, attrs)
    return run_kernel("Transform", {"image": image, "transforms": transforms}, attrs)


def _resolve(
    image: Spec,
    transforms: Spec,
    interpolation: Any = "nearest",
    fill_mode: Any = "constant",
    fill_value: Any = 0,
    output_shape: Any = None,
) -> tuple[Shape, Warp]:
    checks.rank(image, "image", 3, 4)
    checks.real(image, "image")
    checks.real(transforms, "transforms")
    *leading, height, width, channels = image.shape
    batch = math.prod(leading)
    checks.integers((height, width), "the height and width of image", 2, 1, MAX_SIDE)
    if transforms.shape not in ((8,), (1, 8), (batch, 8)):
        remedy = ". Convert a matrix with matrix_from_3x3, and one of OpenCV's with invert_matrix too"
        raise ValueError(
            f"transforms must have shape ({batch}, 8) or be one row of 8, got {transforms.shape}"
            + remedy * (transforms.shape[-2:] in ((2, 3), (3, 3)))
        )
    out_height, out_width = (
        (height, width) if output_shape is None else image_size(output_shape, "output_shape", MAX_SIDE)
    )
    geometry = Warp(
        batch,
        height,
        width,
        channels,
        out_height,
        out_width,
        transforms.size // 8,
        checks.choice(interpolation, "interpolation", INTERPOLATIONS),
        checks.choice(fill_mode, "fill_mode", FILL_MODES),
        exact_number(fill_value, "fill_value"),
    )
    return (*leading, out_height, out_width, channels), geometry


def _cost(warp: Warp) -> int:
    per_channel = 8 if warp.interpolation == "bilinear" else 1
    return warp.batch * warp.out_height * warp.out_width * (20 + per_channel * warp.channels)


@plan("Transform", "transform", ("image", "transforms"))
def _plan(image: Spec, transforms: Spec, dtype: Any = None, **options: Any) -> Plan[Warp]:
    shape, warp = _resolve(image, transforms, **options)
    wide = dtype is None and transforms.dtype is FLOAT64
    return Plan(shape, interpolated_dtype(image, "image", FLOAT64 if wide else dtype), warp, _cost(warp))


def _resolve_gradient(dy: Spec, image: Spec, transforms: Spec, options: dict[str, Any]) -> Warp:
    shape, warp = _resolve(image, transforms, **options)
    checks.shape_is(dy, "dy", shape)
    checks.floating(dy, "dy")
    return warp


@plan("TransformImageGrad", "transform", ("dy", "image", "transforms"), shape_only="image")
def _plan_image_gradient(dy: Spec, image: Spec, transforms: Spec, **options: Any) -> Plan[Warp]:
    warp = _resolve_gradient(dy, image, transforms, options)
    return Plan(image.shape, dy.dtype, warp, 2 * _cost(warp))


@plan("TransformMatrixGrad", "transform", ("dy", "image", "transforms"))
def _plan_matrix_gradient(dy: Spec, image: Spec, transforms: Spec, **options: Any) -> Plan[Warp]:
    warp = _resolve_gradient(dy, image, transforms, options)
    if warp.interpolation != "bilinear":
        raise ValueError("the gradient of transforms needs bilinear interpolation: under nearest it is zero")
    return Plan(transforms.shape, dy.dtype, warp, 2 * _cost(warp))


def _run_gradient(kernel: str, dy: Tensor, call: Saved) -> Tensor:
    options = {name: value for name, value in call.attrs.items() if name != "dtype"}
    dy = widened_cotangent(dy, call.image, call.transforms)
    return run_kernel(kernel, {"dy": dy, "image": call.image, "transforms": call.transforms}, options)


@gradient("Transform", "image", save="transforms")
def _image_gradient(dy: Tensor, call: Saved) -> Tensor:
    return _run_gradient("TransformImageGrad", dy, call)


@gradient("Transform", "transforms", save=("image", "transforms"))
def _matrix_gradient(dy: Tensor, call: Saved) -> Tensor | None:
    if call.plan.geometry.interpolation == "nearest":
        return None
    return _run_gradient("TransformMatrixGrad", dy, call)
