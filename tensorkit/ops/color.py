"""Converting between RGB and grey, and thresholding."""

from __future__ import annotations

import math
from typing import Literal

import numpy as np

from tensorkit.core import checks
from tensorkit.core.dtypes import FLOAT32, FLOAT64, INT32, UINT8, Array, saturate
from tensorkit.core.tensor import Tensor, TensorLike, wrap
from tensorkit.ops.arguments import composed, operand
from tensorkit.ops.elementwise import unary
from tensorkit.ops.elementwise.cast import converted
from tensorkit.ops.layout.rearrange import broadcast_to
from tensorkit.ops.shape import reshape

_LUMA = (0.2989, 0.587, 0.114)


def _with_channels(image: TensorLike, channels: int) -> Tensor:
    image = operand(image, "image", least_rank=2)
    if image.shape[-1] != channels:
        raise ValueError(f"the last axis of image must have size {channels}, got shape {image.shape}")
    return image


@composed
def grayscale_to_rgb(image: TensorLike) -> Tensor:
    """Repeat an image's one channel three times.

    Args:
        image: `[..., 1]`, of rank 2 or more.

    Returns:
        `[..., 3]`, in the same dtype.

    >>> tk.image.grayscale_to_rgb([[[7]]]).tolist()
    [[[7, 7, 7]]]
    """
    image = _with_channels(image, 1)
    return broadcast_to(image, (*image.shape[:-1], 3))


@composed
def rgb_to_grayscale(image: TensorLike) -> Tensor:
    """Convert RGB to grey by `0.2989 R + 0.587 G + 0.114 B`.

    Args:
        image: `[..., 3]`, of rank 2 or more.

    Returns:
        `[..., 1]`, in the same dtype. Integers round.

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
    image: TensorLike,
    method: Literal["binary", "otsu"] = "binary",
    inverted: bool = False,
    thresh_value: float = 0.5,
) -> Tensor:
    """Binarise grey or RGB images at a fixed level or at Otsu's.

    Args:
        image: `[height, width, channels]` or a batch of those, with 1 or 3 channels. RGB is made grey
            first.
        method: "binary" for the level `255 * thresh_value`, or "otsu" for the one that best parts the
            histogram of each image in two.
        inverted: Whether to swap 0 and 255.
        thresh_value: The level of "binary", as a fraction of 255.

    Returns:
        int32, shaped as `image` but with one channel: 255 where a pixel is above the level, and 0
        elsewhere.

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
