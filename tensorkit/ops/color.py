"""TensorFlow.js's small image ops: mirroring, rotating, grey and thresholds."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from tensorkit.core import checks
from tensorkit.core.dtypes import BOOL, FLOAT32, FLOAT64, INT32, UINT8, UINT16, Array, saturate
from tensorkit.core.tensor import Tensor, TensorLike, wrap
from tensorkit.ops.arguments import composed, operand
from tensorkit.ops.elementwise import unary
from tensorkit.ops.elementwise.logic import where
from tensorkit.ops.layout.rearrange import broadcast_to, reverse
from tensorkit.ops.shape import converted, ones_like, reshape
from tensorkit.ops.warp.transform import transform

_LUMA = (0.2989, 0.587, 0.114)


@composed
def flip_left_right(image: TensorLike) -> Tensor:
    """Mirror HWC or NHWC images along their width.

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
    """Turn HWC or NHWC images anticlockwise, by nearest sampling. The size and the dtype stay.

    The pivot is the pixel position `(center[0] * width, center[1] * height)`, so 0.5 is half a
    pixel right of and below the middle. `fill_value` is a number or one for each channel; three
    for an image of four channels leave its alpha at 255.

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
        fills.append(255)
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
    return where(
        inside, transform(image, warp, dtype=image.dtype), wrap(saturate(np.array(fills), image.dtype))
    )


def _numbers(values: object, name: str) -> list[float]:
    checks.not_followed(values, name)
    values = values.tolist() if hasattr(values, "tolist") else values
    return [
        checks.number(value, name) for value in (values if isinstance(values, list | tuple) else [values])
    ]


def _with_channels(image: TensorLike, channels: int) -> Tensor:
    image = operand(image, "image", least_rank=2)
    if image.shape[-1] != channels:
        raise ValueError(f"the last axis of image must have size {channels}, got shape {image.shape}")
    return image


@composed
def grayscale_to_rgb(image: TensorLike) -> Tensor:
    """Repeat an image's one channel three times.

    >>> tk.image.grayscale_to_rgb([[[7]]]).tolist()
    [[[7, 7, 7]]]
    """
    image = _with_channels(image, 1)
    return broadcast_to(image, (*image.shape[:-1], 3))


@composed
def rgb_to_grayscale(image: TensorLike) -> Tensor:
    """One channel of `0.2989 R + 0.587 G + 0.114 B`. The dtype stays, and integers round.

    >>> tk.image.rgb_to_grayscale([[[255, 255, 255], [0, 100, 0]]]).tolist()
    [[[255], [59]]]
    """
    image = _with_channels(image, 3)
    grey = _luma(image)
    return converted(grey if image.dtype.kind == "f" else unary.round(grey), image.dtype)


def _luma(image: Tensor) -> Tensor:
    checks.real(image._spec, "image")
    dtype = FLOAT64 if image.dtype.itemsize == 8 else FLOAT32
    pixels = reshape(converted(image, dtype), (image.size // 3, 3))
    return reshape(pixels @ wrap(np.array(_LUMA, dtype)), (*image.shape[:-1], 1))


@composed
def threshold(
    image: TensorLike, method: str = "binary", inverted: bool = False, thresh_value: float = 0.5
) -> Tensor:
    """One int32 channel that is 255 where a grey or RGB image, from 0 to 255, is above a level, else 0.

    The level is `255 * thresh_value`, or with the `method` "otsu" the one that best parts the
    histogram of each HWC image in two. `inverted` swaps 0 and 255.

    >>> tk.image.threshold([[[10], [20], [90]]], "otsu").tolist()
    [[[0], [0], [255]]]
    """
    image = operand(image, "image", 3, 4)
    checks.real(image._spec, "image")
    if image.shape[-1] not in (1, 3):
        raise ValueError(f"image must have 1 or 3 channels, got shape {image.shape}")
    grey = _luma(image) if image.shape[-1] == 3 else image
    level: float | Tensor = 255 * checks.number(thresh_value, "thresh_value")
    if checks.choice(method, "method", ("binary", "otsu")) == "otsu":
        planes = saturate(grey.numpy(), UINT8).reshape(math.prod(grey.shape[:-3]), math.prod(grey.shape[-3:]))
        level = wrap(np.array([_otsu(plane) for plane in planes], FLOAT32).reshape(*grey.shape[:-3], 1, 1, 1))
    return converted(grey <= level if checks.flag(inverted, "inverted") else grey > level, INT32) * 255


def _otsu(values: Array) -> int:
    """The level with the most variance between the two sides of it, or -1 if all values are one."""
    counts = np.bincount(values, minlength=256).astype(FLOAT64)
    below, mass = counts.cumsum(), (counts * np.arange(256)).cumsum()
    variance = (mass[-1] * below - mass * below[-1]) ** 2 / np.maximum(below * (below[-1] - below), 1)
    return int(variance.argmax()) if variance.any() else -1
