"""The median filter."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from tensorkit.core import checks
from tensorkit.core.dispatch import run_kernel
from tensorkit.core.plan import Plan, Spec
from tensorkit.core.registry import gradient, plan
from tensorkit.core.shortcuts import with_shortcuts
from tensorkit.core.tape import Saved
from tensorkit.core.tensor import Tensor, TensorLike
from tensorkit.geometry.median import MAX_SIZE, Median
from tensorkit.geometry.window import MAX_EXTENT, Window
from tensorkit.ops.arguments import split_axes
from tensorkit.ops.shape import reshape

_COST_PER_TAP = 8
_MOST_COST = 2000  # for a pixel: a large window slides a histogram


@with_shortcuts
def median_filter(images: TensorLike, size: int | Sequence[int]) -> Tensor:
    """The median of a window around each pixel, channel by channel.

    It removes specks and keeps edges sharp. The image's edge pixels are repeated outwards, as in OpenCV's
    `medianBlur` and SciPy's `mode="nearest"`. A window that holds a NaN gives NaN, and -0 counts as 0. The
    gradient goes to the window's first pixel that has the median's value.

    Args:
        images: `[height, width]`, `[height, width, channels]` or `[batch, height, width, channels]`.
        size: The window's side, or (height, width). Each is odd, and at most 32767.

    Returns:
        A tensor of the shape and dtype of `images`.

    >>> tk.image.median_filter([[1, 9, 2, 3, 8, 8]], (1, 3)).tolist()
    [[1, 2, 3, 3, 8, 8]]
    """
    return run_kernel("MedianFilter", {"x": images}, {"size": size})


def _resolve(x: Spec, size: Any) -> Median:
    batch, sides, channels = split_axes(x, 2, "images")
    height, width = checks.integers(sides, "each side of images", 2, 0, MAX_EXTENT // 2)
    rows, columns = checks.integers(size, "size", 2, 1, MAX_SIZE)
    if rows % 2 == 0 or columns % 2 == 0:
        raise ValueError(f"size must be odd, got {size!r}")
    return Median(math.prod(batch), height, width, math.prod(channels), rows, columns)


@plan("MedianFilter", "median_filter", "x")
def _plan(x: Spec, size: Any) -> Plan[Median]:
    median = _resolve(x, size)
    # The CPU takes as many pixels at a time as fit in a vector.
    cost = min(median.area * _COST_PER_TAP, _MOST_COST) * x.nbytes // 8
    return Plan(x.shape, x.dtype, median, cost)


@plan("MedianWinners", "median_filter", ("x", "median"))
def _plan_argmedian(x: Spec, median: Spec, size: Any) -> Plan[Window]:
    """Each window's first tap that is NaN or equals `median`: see ops/morphology/argmax.py."""
    window = _resolve(x, size).window
    checks.floating(x, "x")
    checks.shape_is(median, "median", x.shape)
    if median.dtype is not x.dtype:
        raise TypeError(f"median must have the dtype of x, {x.dtype}, got {median.dtype}")
    return Plan(window.output_shape, window.tap_dtype, window, 2 * window.cost)


@gradient("MedianFilter", "x", save=("x", "out"))
def _gradient(dy: Tensor, call: Saved) -> Tensor:
    if dy.size == 0:
        return dy
    # A repeated edge pixel lies in the window itself, so the taps outside the image are not needed.
    window: Window = call.plan.geometry.window
    axes, shape = window.axes[1:], window.output_shape
    taps = run_kernel("MedianWinners", {"x": call.x, "median": call.out}, call.attrs)
    attrs = {
        "rank": 2,
        "filter_size": tuple(axis.taps for axis in axes),
        "strides": 1,
        "pad": ((0, 0), *((axis.before, axis.before) for axis in axes), (0, 0)),
    }
    inputs = {"dy": reshape(dy, shape), "winners": taps, "x": reshape(call.x, shape)}
    return reshape(run_kernel("WindowScatter", inputs, attrs), call.x.shape)
