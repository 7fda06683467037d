"""TensorFlow.js's mirroring and rotation of images."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from tensorkit.core import checks
from tensorkit.core.dtypes import BOOL, FLOAT32, FLOAT64, INT16, UINT8, UINT16, saturate
from tensorkit.core.tensor import Tensor, TensorLike, wrap
from tensorkit.ops.arguments import composed, operand
from tensorkit.ops.elementwise.cast import converted
from tensorkit.ops.elementwise.logic import where
from tensorkit.ops.layout.fill import ones_like
from tensorkit.ops.layout.rearrange import reverse
from tensorkit.ops.warp.sampling_kernels import exact_number
from tensorkit.ops.warp.transform import transform

_OPAQUE = {UINT8: 255, UINT16: 65535, INT16: 32767}  # other dtypes take uint8's, as in TensorFlow.js


@composed
def flip_left_right(image: TensorLike) -> Tensor:
    """Mirror images along their width.

    Args:
        image: `[height, width, channels]` or `[batch, height, width, channels]`.

    Returns:
        A tensor of the same shape and dtype.

    >>> tk.image.flip_left_right([[[1], [2], [3]]]).tolist()
    [[[3], [2], [1]]]
    """
    return reverse(operand(image, "image", 3, 4), -2)


@composed
def rotate_with_offset(
    image: TensorLike,
    radians: float,
    fill_value: float | Sequence[float] = 0,
    center: float | Sequence[float] = 0.5,
) -> Tensor:
    """Rotate images anticlockwise about a chosen point, by nearest sampling.

    Args:
        image: `[height, width, channels]` or `[batch, height, width, channels]`.
        radians: The angle.
        fill_value: The value outside the image: a number, or one for each channel. Three numbers for an
            image of four channels leave its alpha opaque: 255, or the largest value of a
            16-bit integer dtype.
        center: The pivot as a fraction of the image: one number, or (x, y). It is the pixel position `(x *
            width, y * height)`, so 0.5 is half a pixel right of and below the middle.

    Returns:
        A tensor of the same shape and dtype.

    >>> tk.image.rotate_with_offset([[[1], [2]], [[3], [4]]], np.pi / 2, center=0.25).tolist()
    [[[2], [4]], [[1], [3]]]
    """
    image = operand(image, "image", 3, 4)
    if image.dtype is BOOL:
        return converted(rotate_with_offset(converted(image, UINT8), radians, fill_value, center), BOOL)
    height, width, channels = image.shape[-3:]
    angle, fills, shares = (
        checks.number(radians, "radians"),
        _numbers(fill_value, "fill_value"),
        _numbers(center, "center"),
    )
    if len(fills) == 3 and channels == 4:
        fills.append(_OPAQUE.get(image.dtype, _OPAQUE[UINT8]))
    if len(fills) not in (1, channels):
        raise ValueError(
            f"fill_value must be one number or one for each of {channels} channels, got {fill_value!r}"
        )
    if len(shares) not in (1, 2) or not all(map(math.isfinite, (angle, *shares))):
        raise ValueError(
            f"radians must be finite and center one or two finite numbers, got {radians!r} and {center!r}"
        )
    x, y, cos, sin = shares[0] * width, shares[-1] * height, math.cos(angle), math.sin(angle)
    matrix = np.array([cos, -sin, x - cos * x + sin * y, sin, cos, y - sin * x - cos * y, 0, 0])
    # float32 holds the values of these dtypes exactly, and keeps the warp on its tuned kernels.
    warp = wrap(matrix.astype(FLOAT32 if image.dtype in (FLOAT32, UINT8, UINT16) else FLOAT64))
    if len(set(fills)) == 1:
        return transform(image, warp, fill_value=fills[0], dtype=image.dtype)
    inside = transform(ones_like(image[..., :1]), warp) != 0
    outside = np.stack([saturate(np.array(fill), image.dtype) for fill in fills])
    return where(inside, transform(image, warp, dtype=image.dtype), wrap(outside))


def _numbers(values: object, name: str) -> list[float]:
    checks.not_followed(values, name)
    values = values.tolist() if hasattr(values, "tolist") else values
    return [exact_number(value, name) for value in (values if isinstance(values, list | tuple) else [values])]
