"""Bilinear and nearest-neighbour resizing, with TensorFlow's three coordinate modes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from tensorkit.core import checks
from tensorkit.core.dispatch import run_kernel
from tensorkit.core.dtypes import FLOAT16, FLOAT32, FLOAT64, DType, DTypeLike, as_dtype, promote
from tensorkit.core.plan import Plan, Shape, Spec
from tensorkit.core.registry import gradient, plan
from tensorkit.core.shortcuts import with_shortcuts
from tensorkit.core.tape import Saved
from tensorkit.core.tensor import Tensor, TensorLike
from tensorkit.geometry.resize import MAX_SIDE, Resize, Scale
from tensorkit.ops.elementwise import arithmetic, unary
from tensorkit.ops.elementwise.cast import converted


@with_shortcuts
def resize_bilinear(
    images: TensorLike,
    size: Sequence[int],
    align_corners: bool = False,
    half_pixel_centers: bool = False,
    *,
    dtype: DTypeLike | None = None,
) -> Tensor:
    """Resize images by bilinear interpolation, without antialiasing.

    Output pixel `o` reads position `o * in / out`; with `half_pixel_centers`, `(o + 0.5) * in / out - 0.5`;
    with `align_corners`, `o * (in - 1) / (out - 1)`. Shrinking by more than two skips pixels, so thin lines
    can vanish: `resize` antialiases.

    Args:
        images: `[height, width, channels]` or `[batch, height, width, channels]`.
        size: The result's (height, width).
        align_corners: Whether the centres of the corner pixels of the input and the result coincide.
        half_pixel_centers: Whether the outer edges coincide, as in OpenCV and PyTorch. It excludes
            `align_corners`.
        dtype: The result's dtype. Integer results round and saturate.

    Returns:
        The images at `size`, at the rank of the input. Without `dtype` they are float32, or float64 for
        float64.

    >>> tk.image.resize_bilinear([[[0.0], [4.0]]], (1, 4), half_pixel_centers=True).tolist()
    [[[0.0], [1.0], [3.0], [4.0]]]
    """
    attrs = {
        "size": size,
        "align_corners": align_corners,
        "half_pixel_centers": half_pixel_centers,
        "dtype": dtype,
    }
    return run_kernel("ResizeBilinear", {"images": images}, attrs)


@with_shortcuts
def resize_nearest_neighbor(
    images: TensorLike, size: Sequence[int], align_corners: bool = False, half_pixel_centers: bool = False
) -> Tensor:
    """Resize images by copying pixels.

    The positions are those of `resize_bilinear`. They are rounded down, or with either flag to the nearest
    pixel, halves up.

    Args:
        images: `[height, width, channels]` or `[batch, height, width, channels]`.
        size: The result's (height, width).
        align_corners: Whether the centres of the corner pixels of the input and the result coincide.
        half_pixel_centers: Whether the outer edges coincide, as in OpenCV and PyTorch. It excludes
            `align_corners`.

    Returns:
        The images at `size`, with the rank and dtype of the input.

    >>> tk.image.resize_nearest_neighbor([[[1], [2]]], (1, 4)).tolist()
    [[[1], [1], [2], [2]]]
    """
    attrs = {"size": size, "align_corners": align_corners, "half_pixel_centers": half_pixel_centers}
    return run_kernel("ResizeNearestNeighbor", {"images": images}, attrs)


def interpolated_dtype(image: Spec, name: str, dtype: DTypeLike | None) -> DType:
    """The dtype of a result that blends the pixels of `image`."""
    checks.real(image, name)
    if dtype is None:
        return FLOAT64 if image.dtype is FLOAT64 else FLOAT32
    chosen = as_dtype(dtype)
    if chosen.kind not in "iuf":
        raise TypeError(f"dtype must be an integer or float dtype, got {chosen}")
    return chosen


def widened_cotangent(dy: Tensor, *inputs: Tensor) -> Tensor:
    """A float16 `dy` in the widest dtype of the inputs, whose gradients may not fit float16."""
    return converted(dy, promote(dy.dtype, *(x.dtype for x in inputs))) if dy.dtype is FLOAT16 else dy


def image_size(size: Any, name: str, most: int) -> tuple[int, ...]:
    if not isinstance(size, tuple):
        raise TypeError(f"{name} must be (height, width), got {size!r}")
    return checks.integers(size, name, 2, 1, most)


def _resolve(images: Spec, size: Any, align_corners: Any, half_pixel_centers: Any) -> tuple[Shape, Resize]:
    checks.rank(images, "images", 3, 4)
    *batch, height, width, channels = images.shape
    checks.integers((height, width), "the height and width of images", 2, 1, MAX_SIDE)
    out_height, out_width = image_size(size, "size", MAX_SIDE)
    corners, half = (
        checks.flag(align_corners, "align_corners"),
        checks.flag(half_pixel_centers, "half_pixel_centers"),
    )
    if corners and half:
        raise ValueError("align_corners and half_pixel_centers cannot both be true")
    mode = "corners" if corners else "half_pixel" if half else "legacy"
    geometry = Resize(
        math.prod(batch), Scale(height, out_height, mode), Scale(width, out_width, mode), channels
    )
    return (*batch, out_height, out_width, channels), geometry


@plan("ResizeBilinear", "resize_bilinear", "images")
def _plan_bilinear(
    images: Spec, size: Any, align_corners: Any = False, half_pixel_centers: Any = False, dtype: Any = None
) -> Plan[Resize]:
    shape, geometry = _resolve(images, size, align_corners, half_pixel_centers)
    return Plan(shape, interpolated_dtype(images, "images", dtype), geometry, 6 * math.prod(shape))


@plan("ResizeNearestNeighbor", "resize_nearest_neighbor", "images")
def _plan_nearest(
    images: Spec, size: Any, align_corners: Any = False, half_pixel_centers: Any = False
) -> Plan[Resize]:
    shape, geometry = _resolve(images, size, align_corners, half_pixel_centers)
    return Plan(shape, images.dtype, geometry, math.prod(shape))


@plan("ResizeBilinearGrad", "resize_bilinear", ("dy", "images"), shape_only="images")
@plan("ResizeNearestNeighborGrad", "resize_nearest_neighbor", ("dy", "images"), shape_only="images")
def _plan_gradient(
    dy: Spec, images: Spec, size: Any = None, align_corners: Any = False, half_pixel_centers: Any = False
) -> Plan[Resize]:
    checks.rank(dy, "dy", 3, 4)
    checks.floating(dy, "dy")
    shape, geometry = _resolve(
        images, dy.shape[-3:-1] if size is None else size, align_corners, half_pixel_centers
    )
    checks.shape_is(dy, "dy", shape)
    return Plan(images.shape, dy.dtype, geometry, 6 * dy.size)


def _register_gradients(forward: str) -> None:
    """A resize is linear, so it and its adjoint differentiate to each other."""

    @gradient(forward, "images")
    def adjoint(dy: Tensor, call: Saved) -> Tensor:
        if dy.dtype.kind == "c":  # nearest resizing copies any dtype, but the adjoint's sums are real
            return arithmetic.complex(adjoint(unary.real(dy), call), adjoint(unary.imag(dy), call))
        attrs = {name: value for name, value in call.attrs.items() if name != "dtype"}
        return run_kernel(
            forward + "Grad", {"dy": widened_cotangent(dy, call.images), "images": call.images}, attrs
        )

    @gradient(forward + "Grad", "dy")
    def resize_again(ddx: Tensor, call: Saved) -> Tensor:
        return run_kernel(forward, {"images": ddx}, {**call.attrs, "size": call.dy.shape[-3:-1]})


_register_gradients("ResizeBilinear")
_register_gradients("ResizeNearestNeighbor")
