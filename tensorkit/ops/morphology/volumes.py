"""Morphology of volumes with a flat footprint."""

from __future__ import annotations

import numpy as np

from tensorkit.core import checks
from tensorkit.core.checks import named_errors
from tensorkit.core.dtypes import Array
from tensorkit.core.shortcuts import with_shortcuts
from tensorkit.core.tensor import Tensor, TensorLike
from tensorkit.ops.morphology.flat import Footprint, flat_filter, footprint_attrs

MAX_BALL_RADIUS = 256


@with_shortcuts
def dilate3d(volumes: TensorLike, footprint: Footprint) -> Tensor:
    """Flat dilation of a volume: the maximum under a footprint, at each voxel.

    The footprint is not mirrored, and its entry (depth // 2, height // 2, width // 2) lies on the voxel, as
    in SciPy's `maximum_filter`. Voxels outside the volume are left out, and NaN propagates. At a tie the
    gradient goes to the first voxel.

    Args:
        volumes: `[depth, height, width]`, then any channel axis; with one, a batch axis may come first.
        footprint: A size, (depth, height, width), or a 3-D array of booleans such as `ball(2)`.

    Returns:
        A tensor of the shape and dtype of `volumes`.

    >>> tk.image.dilate3d([[[0, 0]], [[9, 0]], [[0, 0]]], tk.image.ball(1)).tolist()
    [[[9, 0]], [[9, 9]], [[9, 0]]]
    """
    with named_errors("dilate3d"):
        return flat_filter(volumes, footprint_attrs(footprint, 3), minimum=False)


@with_shortcuts
def erode3d(volumes: TensorLike, footprint: Footprint) -> Tensor:
    """Flat erosion of a volume: the minimum under a footprint, at each voxel.

    The footprint's place, the edges, NaN and ties are as in `dilate3d`.

    Args:
        volumes: `[depth, height, width]`, then any channel axis; with one, a batch axis may come first.
        footprint: A size, (depth, height, width), or a 3-D array of booleans such as `ball(2)`.

    Returns:
        A tensor of the shape and dtype of `volumes`.

    >>> tk.image.erode3d([[[9]], [[9]], [[9]], [[0]]], 3).tolist()
    [[[9]], [[9]], [[0]], [[0]]]
    """
    with named_errors("erode3d"):
        return flat_filter(volumes, footprint_attrs(footprint, 3), minimum=True)


@with_shortcuts
def opening3d(volumes: TensorLike, footprint: Footprint) -> Tensor:
    """Remove bright details that the footprint does not fit into: `erode3d`, then `dilate3d`.

    The second step mirrors the footprint, so that nothing shifts and no voxel gets brighter.

    Args:
        volumes: `[depth, height, width]`, then any channel axis; with one, a batch axis may come first.
        footprint: A size, (depth, height, width), or a 3-D array of booleans such as `ball(2)`.

    Returns:
        A tensor of the shape and dtype of `volumes`.

    >>> tk.image.opening3d([[[0, 9]], [[9, 9]], [[0, 0]]], (2, 1, 1)).tolist()
    [[[0, 9]], [[0, 9]], [[0, 0]]]
    """
    with named_errors("opening3d"):
        attrs = footprint_attrs(footprint, 3)
        return flat_filter(flat_filter(volumes, attrs, minimum=True), attrs, minimum=False, mirrored=True)


@with_shortcuts
def closing3d(volumes: TensorLike, footprint: Footprint) -> Tensor:
    """Fill dark details that the footprint does not fit into: `dilate3d`, then `erode3d`.

    The second step mirrors the footprint, so that nothing shifts and no voxel gets darker.

    Args:
        volumes: `[depth, height, width]`, then any channel axis; with one, a batch axis may come first.
        footprint: A size, (depth, height, width), or a 3-D array of booleans such as `ball(2)`.

    Returns:
        A tensor of the shape and dtype of `volumes`.

    >>> tk.image.closing3d([[[9, 0]], [[0, 0]], [[9, 9]]], (2, 1, 1)).tolist()
    [[[9, 0]], [[9, 0]], [[9, 9]]]
    """
    with named_errors("closing3d"):
        attrs = footprint_attrs(footprint, 3)
        return flat_filter(flat_filter(volumes, attrs, minimum=False), attrs, minimum=True, mirrored=True)


def ball(radius: float) -> Array:
    """A footprint of the voxels within `radius` of its centre.

    Args:
        radius: In voxels, from 0 to 256.

    Returns:
        A cubic NumPy array of booleans, whose side is `2 * int(radius) + 1`.

    >>> tk.image.ball(1).sum(axis=0).tolist()
    [[0, 1, 0], [1, 3, 1], [0, 1, 0]]
    """
    with named_errors("ball"):
        radius = checks.number(radius, "radius")
        if not 0 <= radius <= MAX_BALL_RADIUS:
            raise ValueError(f"radius must be from 0 to {MAX_BALL_RADIUS}, got {radius}")
    squares = np.arange(-int(radius), int(radius) + 1, dtype=np.int32) ** 2
    return squares[:, None] + squares <= int(radius * radius) - squares[:, None, None]
