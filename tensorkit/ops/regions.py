"""The regions of a mask: connected-component labelling and the Euclidean distance transform."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from tensorkit.core import checks
from tensorkit.core.checks import named_errors
from tensorkit.core.dispatch import run_kernel
from tensorkit.core.dtypes import BOOL, FLOAT32, INT32, UINT8, DType
from tensorkit.core.plan import Plan, Spec
from tensorkit.core.registry import plan
from tensorkit.core.shortcuts import with_shortcuts
from tensorkit.core.tensor import Tensor, TensorLike, as_tensor
from tensorkit.geometry.regions import Distances, Labelling, Masks, Slices
from tensorkit.ops.arguments import split_axes
from tensorkit.ops.elementwise.cast import converted

MAX_LABELLED_PIXELS = 2**32 - 2  # of one mask: every other pixel may need a label, which is an int32
MAX_DISTANCE_SIDE = 2**24  # float32 counts this far
MIN_SPACING, MAX_SPACING = 1e-30, 1e30


@with_shortcuts
def label(mask: TensorLike, connectivity: int = 1) -> tuple[Tensor, Tensor]:
    """Number the connected components of a mask.

    Components are numbered from 1 in the order of their first pixels, row by row, as in SciPy's `label`.
    Each image of a batch, and each channel, is labelled on its own. It runs on the CPU, wherever `mask` is.

    Args:
        mask: `[height, width]`, `[height, width, channels]` or `[batch, height, width, channels]`. Every
            value but 0 is foreground, and different values are not told apart.
        connectivity: 1 joins pixels that share a side (4 neighbours), and 2 also those that share a
            corner (8).

    Returns:
        `(labels, count)`, both int32. `labels` has the shape of `mask`, and 0 for the background. `count`
        has that shape without the height and width: a scalar, `[channels]` or `[batch, channels]`.

    >>> labels, count = tk.image.label([[1, 0, 1], [0, 1, 1]])
    >>> labels.tolist(), int(count)
    ([[1, 0, 2], [0, 2, 2]], 2)
    """
    with named_errors("label"):
        return _label(mask, 2, connectivity)


@with_shortcuts
def label3d(mask: TensorLike, connectivity: int = 1) -> tuple[Tensor, Tensor]:
    """Number the connected components of a 3-D mask, as `label` does in an image.

    Args:
        mask: `[depth, height, width]`, then any channel axis; with one, a batch axis may come first. Every
            value but 0 is foreground.
        connectivity: 1 joins voxels that share a face (6 neighbours), 2 also those that share an edge (18),
            and 3 also those that share a corner (26).

    Returns:
        `(labels, count)`, both int32. `labels` has the shape of `mask`, and 0 for the background. `count`
        has that shape without the depth, height and width: a scalar, `[channels]` or `[batch, channels]`.

    >>> labels, count = tk.image.label3d([[[1, 0]], [[0, 1]]], connectivity=2)
    >>> labels.tolist(), int(count)
    ([[[1, 0]], [[0, 1]]], 1)
    """
    with named_errors("label3d"):
        return _label(mask, 3, connectivity)


@with_shortcuts
def distance_transform(mask: TensorLike, spacing: float | Sequence[float] | None = None) -> Tensor:
    """The exact Euclidean distance from each pixel to the nearest pixel that is 0.

    It equals SciPy's `distance_transform_edt`, but a mask with no 0 gives infinity: the outside of the image
    is not background. Each image of a batch, and each channel, is measured on its own. It runs on the CPU,
    wherever `mask` is.

    Args:
        mask: `[height, width]`, `[height, width, channels]` or `[batch, height, width, channels]`.
        spacing: The distance between pixel centres: one number, or (height, width). None means 1.

    Returns:
        A float32 tensor of the shape of `mask`.

    >>> tk.image.distance_transform([[0, 1], [1, 1]], spacing=(3, 4)).tolist()
    [[0.0, 4.0], [3.0, 5.0]]
    """
    with named_errors("distance_transform"):
        return run_kernel("DistanceTransform", {"mask": _bytes(mask)}, {"rank": 2, "spacing": spacing})


@with_shortcuts
def distance_transform3d(mask: TensorLike, spacing: float | Sequence[float] | None = None) -> Tensor:
    """The exact Euclidean distance from each voxel to the nearest voxel that is 0.

    See `distance_transform`.

    Args:
        mask: `[depth, height, width]`, then any channel axis; with one, a batch axis may come first.
        spacing: The distance between voxel centres: one number, or (depth, height, width). None means 1.

    Returns:
        A float32 tensor of the shape of `mask`.

    >>> tk.image.distance_transform3d([[[0, 1]], [[1, 1]]], spacing=(3, 1, 4)).tolist()
    [[[0.0, 4.0]], [[3.0, 5.0]]]
    """
    with named_errors("distance_transform3d"):
        return run_kernel("DistanceTransform", {"mask": _bytes(mask)}, {"rank": 3, "spacing": spacing})


def _bytes(mask: TensorLike) -> Tensor:
    mask = as_tensor(mask, "mask", keep_float64=True)  # narrowing could turn a tiny value into 0
    checks.real(mask._spec, "mask")
    return mask if mask.dtype is UINT8 else converted(mask, BOOL)


def _label(mask: TensorLike, rank: int, connectivity: int) -> tuple[Tensor, Tensor]:
    labels = run_kernel("Label", {"mask": _bytes(mask)}, {"rank": rank, "connectivity": connectivity})
    return labels, run_kernel("LabelCount", {"labels": labels}, {"rank": rank})


def _masks(mask: Spec, rank: int, *dtypes: DType) -> Masks:
    batch, sides, channels = split_axes(mask, rank, "mask")
    if mask.dtype not in dtypes:
        raise TypeError(f"mask must be {' or '.join(map(str, dtypes))}, got {mask.dtype}")
    depth, height, width = (1, *sides)[-3:]
    return Masks(math.prod(batch), depth, height, width, math.prod(channels))


@plan("Label", "label", "mask")
def _plan_labels(mask: Spec, rank: Any, connectivity: Any) -> Plan[Labelling]:
    rank = checks.integer(rank, "rank", 2, 3)
    masks = _masks(mask, rank, BOOL, UINT8)
    pixels = masks.depth * masks.height * masks.width
    checks.integer(pixels, "the number of pixels in one mask", most=MAX_LABELLED_PIXELS)
    if connectivity not in range(1, rank + 1):
        choices = "1 (4 neighbours) or 2 (8)" if rank == 2 else "1 (6 neighbours), 2 (18) or 3 (26)"
        raise ValueError(f"connectivity must be {choices}, got {connectivity!r}")
    return Plan(mask.shape, INT32, Labelling(masks, int(connectivity)), 8 * mask.size)


@plan("LabelCount", "label", "labels")
def _plan_count(labels: Spec, rank: Any) -> Plan[Slices]:
    """The highest label of each result of `Label`, which the last few rows or planes usually show."""
    rank = checks.integer(rank, "rank", 2, 3)
    masks = _masks(labels, rank, INT32)
    batch, sides, channels = split_axes(labels, rank, "mask")
    return Plan(batch + channels, INT32, Slices(masks.batch, sides[0], math.prod(sides[1:]), masks.channels))


@plan("DistanceTransform", "distance_transform", "mask")
def _plan_distances(mask: Spec, rank: Any, spacing: Any = None) -> Plan[Distances]:
    rank = checks.integer(rank, "rank", 2, 3)
    masks = _masks(mask, rank, BOOL, UINT8)
    checks.integers(masks[1:4], "each side of mask", most=MAX_DISTANCE_SIDE)
    given = spacing if isinstance(spacing, tuple) else (1 if spacing is None else spacing,) * rank
    if len(given) != rank:
        raise ValueError(f"spacing must have {rank} entries, got {spacing!r}")
    steps = tuple(checks.number(step, "spacing") for step in given)
    if not all(MIN_SPACING <= step <= MAX_SPACING for step in steps):
        raise ValueError(f"spacing must be positive, from {MIN_SPACING} to {MAX_SPACING}, got {spacing!r}")
    return Plan(mask.shape, FLOAT32, Distances(masks, (steps[0], *steps)[-3:]), 16 * rank * mask.size)
