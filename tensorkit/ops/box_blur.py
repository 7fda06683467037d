"""The box blur: the mean of a rectangle around each pixel."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorkit.core import checks
from tensorkit.core.dispatch import run_kernel
from tensorkit.core.plan import Plan, Spec
from tensorkit.core.registry import gradient, plan
from tensorkit.core.shortcuts import with_shortcuts
from tensorkit.core.tape import Saved
from tensorkit.core.tensor import Tensor, TensorLike
from tensorkit.geometry.box_blur import BoxAxis, BoxBlur
from tensorkit.ops.arguments import as_indices, split_axes, widened
from tensorkit.ops.gather import gather
from tensorkit.ops.layout.rearrange import pad
from tensorkit.ops.resample import MAX_SIDE, check_blendable

MAX_WINDOW = 2**20  # the sum of a window of 16-bit values fits int64
_COST_PER_VALUE = 8


@with_shortcuts
def box_blur(images: TensorLike, size: int | Sequence[int]) -> Tensor:
    """Replace each pixel by the mean of a rectangle around it.

    The image is mirrored about its edge, as in `gaussian_blur`. The cost does not grow with `size`, and a
    NaN or an infinity reaches only the pixels whose window holds it.

    Args:
        images: `[height, width]`, `[height, width, channels]` or `[batch, height, width, channels]`.
        size: The window's side in pixels, from 1 to 2**20: one integer, or (height, width). It may exceed
            the image. An even window has one more pixel before its centre than after, as in `cv2.blur`.

    Returns:
        A tensor of the shape and dtype of `images`. Integers are the exact mean, with halves rounded to even.

    >>> tk.image.box_blur([[0.0, 0, 9, 0, 3]], (1, 3)).tolist()
    [[0.0, 3.0, 3.0, 4.0, 2.0]]
    >>> tk.image.box_blur(np.uint8([[0, 10], [20, 40]]), 2).tolist()
    [[0, 5], [10, 18]]
    """
    return run_kernel("BoxBlur", {"x": images}, {"size": size})


@plan("BoxBlur", "box_blur", "x")
def _plan(x: Spec, size: Any) -> Plan[BoxBlur]:
    batch, sides, channels = split_axes(x, 2, "images")
    check_blendable(x, "images")
    checks.integers(sides, "the height and width of images", 2, 0, MAX_SIDE)
    windows = checks.integers(size, "size", 2, 1, MAX_WINDOW)
    height, width = (BoxAxis(max(side, 1), window) for side, window in zip(sides, windows, strict=True))
    geometry = BoxBlur(math.prod(batch), height, width, math.prod(channels))
    return Plan(x.shape, x.dtype, geometry, _COST_PER_VALUE * x.size)


@gradient("BoxBlur", "x")
def _adjoint(dy: Tensor, call: Saved) -> Tensor:
    """An odd window is its own adjoint. An even one is the odd one within it, and one more tap."""
    windows = checks.integers(call.attrs["size"], "size", 2)
    dx = box_blur(widened(dy), [window if window % 2 else 1 for window in windows])
    for axis, window in enumerate(windows):
        if window % 2 == 0 and dx.size:
            inner = box_blur(dx, (1, window - 1) if axis else (window - 1, 1))
            first_tap = _first_tap_adjoint(dx, axis + (dx.ndim == 4), window // 2)
            dx = inner * (1 - 1 / window) + first_tap / window
    return dx


def _first_tap_adjoint(dy: Tensor, axis: int, shift: int) -> Tensor:
    """The adjoint of reading the mirrored axis `shift` pixels earlier."""
    side = dy.shape[axis]
    with_zero = pad(dy, [(0, int(other == axis)) for other in range(dy.ndim)])
    inputs = np.arange(side)
    direct, mirrored = (
        gather(with_zero, as_indices(np.minimum((position + shift) % (2 * side), side), side + 1), axis)
        for position in (inputs, -1 - inputs)
    )
    return direct + mirrored
