"""Converting between RGB and grey, and thresholding."""

from __future__ import annotations

import math
from typing import Any, Literal

import numpy as np

from tensorkit.core import checks
from tensorkit.core.dispatch import run_kernel
from tensorkit.core.dtypes import FLOAT32, FLOAT64, INT32, INT64, Array, sortable, working
from tensorkit.core.plan import Plan, Spec
from tensorkit.core.registry import gradient, plan
from tensorkit.core.tape import Saved
from tensorkit.core.tensor import Tensor, TensorLike, wrap
from tensorkit.core.tracing import reads_values
from tensorkit.geometry.color import LUMA
from tensorkit.ops.arguments import composed, operand
from tensorkit.ops.elementwise.cast import converted
from tensorkit.ops.layout.rearrange import broadcast_to

_MOST_LIFTED = 1 / 4


def _with_channels(image: TensorLike, channels: int) -> Tensor:
    image = operand(image, "image", least_rank=2)
    if image.shape[-1] != channels:
        remedy = f". To leave alpha out, pass image[..., :{channels}]" * (image.shape[-1] == channels + 1)
        raise ValueError(f"the last axis of image must have size {channels}, got shape {image.shape}{remedy}")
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
    """Convert RGB to grey by `0.2989 R + 0.5871 G + 0.1140 B`.

    The weights add up to exactly 1, so white stays white at every depth.

    Args:
        image: `[..., 3]`, of rank 2 or more.

    Returns:
        `[..., 1]`, in the same dtype. Integers round.

    >>> tk.image.rgb_to_grayscale([[[255, 255, 255], [0, 100, 0]]]).tolist()
    [[[255], [59]]]
    """
    return run_kernel("RgbToGrayscale", {"image": _with_channels(image, 3)})


@plan("RgbToGrayscale", "rgb_to_grayscale", "image")
def _plan_grey(image: Spec, unrounded: Any = False) -> Plan[None]:
    """With `unrounded`, the result is a float that keeps the fraction."""
    checks.real(image, "image")
    if image.shape[-1:] != (3,):
        raise ValueError(f"the last axis of image must have size 3, got shape {image.shape}")
    inexact = FLOAT64 if image.dtype in (INT32, INT64, FLOAT64) else FLOAT32
    dtype = inexact if checks.flag(unrounded, "unrounded") else image.dtype
    return Plan((*image.shape[:-1], 1), dtype, None, 2 * image.size)


@gradient("RgbToGrayscale", "image")
def _spread(dy: Tensor, call: Saved) -> Tensor:
    return dy * wrap(LUMA.astype(working(dy.dtype)))


@composed
def threshold(
    image: TensorLike,
    method: Literal["binary", "otsu"] = "binary",
    inverted: bool = False,
    thresh_value: float = 0.5,
) -> Tensor:
    """Binarise grey or RGB images at a fixed level or at Otsu's.

    Otsu's level is exact for any dtype and range, since it is chosen among the image's own finite values.
    8-bit RGB keeps TensorFlow.js's level, a whole number.
    An image of one value lies above it. NaN gives 0, inverted or not.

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
    is_rgb = image.shape[-1] == 3
    grey = run_kernel("RgbToGrayscale", {"image": image}, {"unrounded": True}) if is_rgb else image
    level = 255 * checks.number(thresh_value, "thresh_value")
    inverted = checks.flag(inverted, "inverted")
    if checks.choice(method, "method", ("binary", "otsu")) == "otsu":
        least = _otsu_levels(grey, image)
        chosen = grey < least if inverted else grey >= least
    else:
        chosen = grey <= level if inverted else grey > level
    return converted(chosen, INT32) * 255


@reads_values
def _otsu_levels(grey: Tensor, image: Tensor) -> Tensor:
    batch = grey.shape[:-3]
    planes = grey.numpy().reshape(math.prod(batch), math.prod(grey.shape[-3:]))
    find = _otsu_of_luma if image.shape[-1] == 3 and _is_8_bit(image.numpy()) else _otsu
    return wrap(np.array([find(plane) for plane in planes], grey.dtype).reshape(*batch, 1, 1, 1))


def _is_8_bit(values: Array) -> bool:
    return values.dtype == np.uint8 or bool(
        ((values >= 0) & (values <= 255) & (values == np.rint(values))).all()
    )


def _otsu_of_luma(luma: Array) -> Any:
    """`_otsu` as in TensorFlow.js: the level is the dark class's top, rounded, and the luma is not rounded.

    That lifts the dark pixels which round down to the level. Where they are a flat colour and so much of the
    class, the split between the classes stands.
    """
    rounded = np.rint(luma).astype(np.uint8)
    is_dark = rounded < _otsu(rounded)
    if not is_dark.any():
        return _otsu(luma)
    level = luma.dtype.type(rounded[is_dark].max())
    if np.mean(luma[is_dark] > level) > _MOST_LIFTED:
        return luma[~is_dark].min()
    return np.nextafter(level, luma.dtype.type(np.inf))


def _otsu(values: Array) -> Any:
    """The least value of the upper class, for the split with the most variance between the classes."""
    levels, counts = _histogram(values)
    if len(levels) < 2:
        return levels[0] if len(levels) else 0
    if levels.dtype.kind == "f":  # scaled first, so that neither the span nor its square can overflow
        heights = levels.astype(FLOAT64) / float(np.abs(levels).max())
        heights -= heights[0]
    else:  # the difference of two int64 fits uint64
        heights = (levels.astype(INT64) - levels[:1]).view(np.uint64).astype(FLOAT64)
    below, mass = counts.cumsum(dtype=FLOAT64), (counts * heights).cumsum()
    total, total_mass = below[-1], mass[-1]
    below, mass = below[:-1], mass[:-1]
    variance = (total_mass * below - mass * total) ** 2 / (below * (total - below))
    return levels[variance.argmax() + 1]


def _histogram(values: Array) -> tuple[Array, Array]:
    """The distinct finite values in rising order, and how often each occurs."""
    if values.dtype.kind == "u":
        counts = np.bincount(values)
        levels = np.flatnonzero(counts)
        return levels, counts[levels]
    return np.unique(sortable(values[np.isfinite(values)]), return_counts=True)
