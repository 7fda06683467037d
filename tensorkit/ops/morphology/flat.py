"""Grey erosion, and morphology with a flat footprint."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

import numpy as np

from tensorkit.core import checks
from tensorkit.core.checks import named_errors
from tensorkit.core.dispatch import run_kernel
from tensorkit.core.dtypes import Array
from tensorkit.core.plan import Plan, Spec
from tensorkit.core.registry import gradient, plan
from tensorkit.core.shortcuts import with_shortcuts
from tensorkit.core.tape import Saved
from tensorkit.core.tensor import Tensor, TensorLike, as_tensors, wrap
from tensorkit.geometry.morphology import Flat
from tensorkit.geometry.window import MAX_EXTENT, UNIT_AXIS, Axis, Window
from tensorkit.ops.arguments import split_axes, viewed, widened, with_channels
from tensorkit.ops.elementwise.cast import converted
from tensorkit.ops.morphology.dilation import dilation2d, sum_dtype
from tensorkit.ops.shape import reshape
from tensorkit.ops.windows import Padding

Footprint: TypeAlias = "int | Sequence[int] | TensorLike"

MAX_DISK_RADIUS = 4096


@with_shortcuts
def erosion2d(
    x: TensorLike,
    filter: TensorLike,
    strides: int | Sequence[int],
    pad: Padding,
    dilations: int | Sequence[int] = (1, 1),
    data_format: Literal["NHWC"] = "NHWC",
) -> Tensor:
    """Grey erosion: the minimum of `x - filter` over each window, with the filter mirrored.

    As in TensorFlow, it is `-dilation2d(-x, filter[::-1, ::-1])`.

    Args:
        x: `[height, width]`, `[height, width, channels]` or `[batch, height, width, channels]`.
        filter: `[height, width, channels]`, or `[height, width]` if `x` has no channel axis.
        strides: The step between windows: one integer, or (height, width).
        pad: "valid" (none), "same" (each output side is `ceil(side / stride)`), an integer for every edge,
            or a [before, after] pair for each of the four axes, with [0, 0] for the batch and the channels.
            Padding is left out of the window.
        dilations: The spacing of the filter's taps: one integer, or (height, width).
        data_format: Only "NHWC".

    Returns:
        The eroded images at the rank of `x`, in the common dtype of `x` and `filter`. Integers saturate.

    >>> tk.erosion2d([[9, 9, 0, 9, 9]], [[1, 2, 3]], 1, "same").tolist()
    [[7, -1, -2, -3, 6]]
    """
    with named_errors("erosion2d"):
        x, filter = as_tensors((x, filter), "erosion2d")
        checks.rank(x._spec, "x", 2, 3, 4)
        if x.ndim == filter.ndim == 2:
            filter = viewed(filter, (*filter.shape, 1))
        checks.rank(filter._spec, "filter", 3)
        x = converted(x, sum_dtype(x.dtype, filter.dtype))
        if x.dtype.kind == "b":
            raise TypeError("x and filter cannot both be bool: cast them to uint8")
        mirrored = run_kernel("Reverse", {"x": filter}, {"axis": (0, 1)})
        dilated = with_channels(
            lambda x: dilation2d(x, mirrored, strides, pad, dilations, data_format), _inverted(x)
        )
        return _inverted(dilated)


def _inverted(x: Tensor) -> Tensor:
    """The values in the opposite order. For integers that is the complement, which cannot overflow."""
    if x.dtype.kind not in "iu":
        return run_kernel("Neg", {"x": x})
    return run_kernel("Sub", {"a": wrap(np.asarray(~x.dtype.type(0))), "b": x})


@with_shortcuts
def dilate(images: TensorLike, footprint: Footprint) -> Tensor:
    """Flat dilation: the maximum under a footprint, at each pixel.

    The footprint is not mirrored, and its entry (height // 2, width // 2) lies on the pixel, as in OpenCV
    and SciPy's `maximum_filter`. Pixels outside the image are left out, and NaN propagates. At a tie the
    gradient goes to the first pixel.

    Args:
        images: `[height, width]`, `[height, width, channels]` or `[batch, height, width, channels]`.
        footprint: A size, (height, width), or a 2-D array of booleans such as `disk(3)`.

    Returns:
        A tensor of the shape and dtype of `images`.

    >>> tk.image.dilate([[0, 0, 9, 0, 0]], 3).tolist()
    [[0, 9, 9, 9, 0]]
    """
    with named_errors("dilate"):
        return flat_filter(images, footprint_attrs(footprint, 2), minimum=False)


@with_shortcuts
def erode(images: TensorLike, footprint: Footprint) -> Tensor:
    """Flat erosion: the minimum under a footprint, at each pixel.

    The footprint's place, the edges, NaN and ties are as in `dilate`.

    Args:
        images: `[height, width]`, `[height, width, channels]` or `[batch, height, width, channels]`.
        footprint: A size, (height, width), or a 2-D array of booleans such as `disk(3)`.

    Returns:
        A tensor of the shape and dtype of `images`.

    >>> tk.image.erode([[9, 9, 0, 9, 9]], 3).tolist()
    [[9, 0, 0, 0, 9]]
    """
    with named_errors("erode"):
        return flat_filter(images, footprint_attrs(footprint, 2), minimum=True)


@with_shortcuts
def opening(images: TensorLike, footprint: Footprint) -> Tensor:
    """Remove bright details that the footprint does not fit into: `erode`, then `dilate`.

    The second step mirrors the footprint, so that nothing shifts and no pixel gets brighter.

    Args:
        images: `[height, width]`, `[height, width, channels]` or `[batch, height, width, channels]`.
        footprint: A size, (height, width), or a 2-D array of booleans such as `disk(3)`.

    Returns:
        A tensor of the shape and dtype of `images`.

    >>> tk.image.opening([[0, 9, 0, 9, 9, 0]], (1, 2)).tolist()
    [[0, 0, 0, 9, 9, 0]]
    """
    with named_errors("opening"):
        attrs = footprint_attrs(footprint, 2)
        return flat_filter(flat_filter(images, attrs, minimum=True), attrs, minimum=False, mirrored=True)


@with_shortcuts
def closing(images: TensorLike, footprint: Footprint) -> Tensor:
    """Fill dark details that the footprint does not fit into: `dilate`, then `erode`.

    The second step mirrors the footprint, so that nothing shifts and no pixel gets darker.

    Args:
        images: `[height, width]`, `[height, width, channels]` or `[batch, height, width, channels]`.
        footprint: A size, (height, width), or a 2-D array of booleans such as `disk(3)`.

    Returns:
        A tensor of the shape and dtype of `images`.

    >>> tk.image.closing([[9, 0, 9, 0, 0, 9]], (1, 2)).tolist()
    [[9, 9, 9, 0, 0, 9]]
    """
    with named_errors("closing"):
        attrs = footprint_attrs(footprint, 2)
        return flat_filter(flat_filter(images, attrs, minimum=False), attrs, minimum=True, mirrored=True)


def disk(radius: float) -> Array:
    """A footprint of the pixels within `radius` of its centre.

    Args:
        radius: In pixels, from 0 to 4096.

    Returns:
        A square NumPy array of booleans, whose side is `2 * int(radius) + 1`.

    >>> tk.image.disk(1).astype(int).tolist()
    [[0, 1, 0], [1, 1, 1], [0, 1, 0]]
    """
    with named_errors("disk"):
        radius = checks.number(radius, "radius")
        if not 0 <= radius <= MAX_DISK_RADIUS:
            raise ValueError(f"radius must be from 0 to {MAX_DISK_RADIUS}, got {radius}")
    squares = np.arange(-int(radius), int(radius) + 1, dtype=np.int32) ** 2
    return squares[:, None] + squares <= radius * radius


def footprint_attrs(footprint: Any, rank: int) -> dict[str, Any]:
    """A footprint with `rank` axes as the kernel's attrs."""
    if isinstance(footprint, int):
        return {"size": footprint, "rank": rank}
    array = np.asarray(footprint)
    if array.ndim < 2 and array.dtype.kind in "iuf":
        return {"size": array.tolist() if array.ndim == 0 else tuple(array.tolist()), "rank": rank}
    if array.ndim != rank or array.dtype.kind not in "biuf":
        raise TypeError(
            f"footprint must be a size or a {rank}-D boolean array, got {array.dtype} of shape {array.shape}"
        )
    mask = array != 0
    if array.dtype.kind != "b" and not np.array_equal(mask, array):
        raise ValueError("footprint must hold only 0 and 1: dilation2d and erosion2d take a grey filter")
    return {"size": mask.shape, "taps": mask.tobytes(), "rank": rank}


def flat_filter(images: TensorLike, footprint: dict[str, Any], **options: bool) -> Tensor:
    return run_kernel("FlatMorphology", {"x": images}, {**footprint, **options})


@plan("FlatMorphology", "dilate", "x")
def _plan(
    x: Spec, size: Any, minimum: Any, taps: Any = None, mirrored: Any = False, rank: Any = 2
) -> Plan[Flat]:
    rank = checks.integer(rank, "rank", 2, 3)
    name = "images" if rank == 2 else "volumes"
    batch, sides, channels = split_axes(x, rank, name)
    checks.integers(sides, f"each side of {name}", rank, 0, MAX_EXTENT // 2)
    size = checks.integers(size, "the footprint's size", rank, 1)
    mirrored = checks.flag(mirrored, "mirrored")
    axes, kept = [], []
    for side, count in zip(sides, size, strict=True):
        # Taps further off than the image is long never land on it.
        centre, reach = (count - mirrored) // 2, max(side - 1, 0)
        first, end = max(centre - reach, 0), min(centre + reach + 1, count)
        axes.append(Axis(side, side, end - first, 1, 1, centre - first))
        kept.append(slice(first, end))
    if taps is not None:
        mask = _mask(taps, size)
        mask = (np.flip(mask) if mirrored else mask)[tuple(kept)]
        taps = None if mask.all() else mask.tobytes()
    depth, height, width = [UNIT_AXIS, *axes][-3:]
    window = Window(math.prod(batch), depth, height, width, math.prod(channels), rank, True)
    cost = x.size * (4 * rank if taps is None else 4 + depth.taps * height.taps)
    return Plan(x.shape, x.dtype, Flat(window, taps, checks.flag(minimum, "minimum")), cost)


def _mask(taps: Any, size: tuple[int, ...]) -> Array:
    if not isinstance(taps, bytes) or len(taps) != math.prod(size):
        raise ValueError(f"taps must be {math.prod(size)} bytes, one for each tap")
    mask: Array = np.frombuffer(taps, np.uint8).reshape(size) != 0
    if not mask.any():
        raise ValueError("footprint must have a true entry")
    return mask


@gradient("FlatMorphology", "x", save="x")
def _gradient(dy: Tensor, call: Saved) -> Tensor:
    flat: Flat = call.plan.geometry
    if dy.size == 0:
        return dy
    window = flat.window
    x, dy = reshape(call.x, window.output_shape), reshape(dy, window.output_shape)
    if flat.minimum:
        x = _inverted(x)
    dx = _rectangle_gradient(dy, x, flat) if flat.taps is None else _footprint_gradient(dy, x, flat)
    return reshape(dx, call.x.shape)


def _footprint_gradient(dy: Tensor, x: Tensor, flat: Flat) -> Tensor:
    heights = np.where(flat.mask(), 0, -np.inf).astype(x.dtype)
    filter = wrap(np.repeat(heights[..., None], flat.window.channels, -1))
    attrs = {"strides": 1, "pad": flat.pad}
    argmax = run_kernel(f"Dilation{flat.window.rank}DWinners", {"x": x, "filter": filter}, attrs)
    options = {**attrs, "rank": flat.window.rank, "filter_size": flat.size}
    return run_kernel("WindowScatter", {"dy": dy, "winners": argmax, "x": x}, options)


def _rectangle_gradient(dy: Tensor, x: Tensor, flat: Flat) -> Tensor:
    """A rectangle or a box is a pass along each axis, the width first, and so is its gradient."""
    rank = flat.window.rank
    passes = []
    for i in reversed(range(rank)):
        size = tuple(flat.size[i] if j == i else 1 for j in range(rank))
        pad = tuple(pair if j == i + 1 else (0, 0) for j, pair in enumerate(flat.pad))
        passes.append((x, {"filter_size": size, "strides": 1, "pad": pad}))
        if i:
            before, after = pad[i + 1]
            x = flat_filter(x, {"size": size, "rank": rank}, minimum=False, mirrored=before < after)
    dy = widened(dy)
    for source, attrs in reversed(passes):
        dy = run_kernel("MaxPoolGrad" if rank == 2 else "MaxPool3DGrad", {"dy": dy, "input": source}, attrs)
    return dy
