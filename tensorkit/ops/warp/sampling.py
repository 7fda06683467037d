"""Sampling images and volumes at any positions, and the warp of volumes."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tensorkit.core import checks
from tensorkit.core.dispatch import run_kernel
from tensorkit.core.dtypes import FLOAT32, FLOAT64, DTypeLike, names_float64
from tensorkit.core.tensor import Tensor, TensorLike, as_tensor, tensor
from tensorkit.geometry.sampling import FILL_MODES, FillMode, Interpolation
from tensorkit.geometry.warp import MAX_SIDE
from tensorkit.ops.arguments import composed
from tensorkit.ops.elementwise.cast import converted
from tensorkit.ops.layout.rearrange import broadcast_to, stack
from tensorkit.ops.warp import sampling_kernels as _kernels  # noqa: F401  (declares them)


@composed
def sample(
    x: TensorLike,
    positions: TensorLike,
    interpolation: Interpolation = "linear",
    fill_mode: FillMode = "constant",
    fill_value: float = 0,
    *,
    dtype: DTypeLike | None = None,
) -> Tensor:
    """Read an image or a volume at any positions, as `cv2.remap` and `map_coordinates` do.

    Positions are in pixels, with the first pixel's centre at 0. One that is not finite gives `fill_value`.
    A NaN or an infinity, in `x` or as `fill_value`, reaches only the results that give it weight. Both `x`
    and `positions` have gradients of any order; under "nearest" that of `positions` is zero.

    Args:
        x: An image, `[height, width]`, or a volume, `[depth, height, width]`. Either may have a last axis
            of channels, and with it a first axis for the batch.
        positions: `[..., 2]` of (x, y) for an image, or `[..., 3]` of (x, y, z) for a volume. If `x` has a
            batch axis, the first axis is that size or 1.
        interpolation: "nearest" (halves round up), "linear" or "cubic" (Keys, with a = -0.75). "bilinear",
            "trilinear" and "bicubic" mean the same as these.
        fill_mode: What a tap outside `x` reads: "constant" (`fill_value`), "nearest" (the edge pixel),
            "reflect" (mirrored, with the edge pixel twice) or "periodic".
        fill_value: The value outside `x` under "constant".
        dtype: The result's dtype. By default that of `x`. Integer results round and saturate, and have no
            gradient.

    Returns:
        The axes of `positions` before its last, then the channels.

    Raises:
        TypeError: If booleans would have to be blended.

    >>> tk.image.sample([[0.0, 10.0], [20.0, 30.0]], [[0.5, 0.0], [1.0, 0.25]]).tolist()
    [5.0, 15.0]
    """
    return _sample(x, positions, "positions", interpolation, fill_mode, fill_value, None, dtype)


@composed
def transform3d(
    volumes: TensorLike,
    matrices: TensorLike,
    interpolation: Interpolation = "linear",
    fill_mode: FillMode = "constant",
    fill_value: float = 0,
    output_shape: Sequence[int] | None = None,
    *,
    dtype: DTypeLike | None = None,
) -> Tensor:
    """Warp volumes by a matrix, without building a field of positions.

    Output voxel (x, y, z) reads the input at `matrix @ (x, y, z, 1)`, as `sample` would. Both `volumes` and
    `matrices` have gradients of any order; under "nearest" that of `matrices` is zero.

    Args:
        volumes: `[depth, height, width]`, `[depth, height, width, channels]` or `[batch, depth, height,
            width, channels]`.
        matrices: `[3, 4]` or `[4, 4]`, or a batch of them. A fourth row gives the divisor of the position,
            and is (0, 0, 0, 1) for an affine map.
        interpolation: "nearest", "linear" or "cubic", or another spelling that `sample` takes.
        fill_mode: What a tap outside the volume reads: "constant" (`fill_value`), "nearest" (the edge
            voxel), "reflect" or "periodic".
        fill_value: The value outside the volume under "constant".
        output_shape: The result's (depth, height, width). By default the volume's.
        dtype: The result's dtype. By default that of `volumes`. Integer results round and saturate, and
            have no gradient.

    Returns:
        The warped volumes, at the rank of `volumes`.

    >>> half_a_slice_on = [[1, 0, 0, 0], [0, 1, 0, 0], [0, 0, 1, 0.5]]
    >>> tk.image.transform3d([[[2.0]], [[4.0]]], half_a_slice_on).tolist()
    [[[3.0]], [[2.0]]]
    """
    return _sample(volumes, matrices, "matrices", interpolation, fill_mode, fill_value, output_shape, dtype)


def _sample(
    x: TensorLike,
    coordinates: TensorLike,
    mapping: str,
    interpolation: str,
    fill_mode: str,
    fill_value: float,
    output_shape: Sequence[int] | None,
    dtype: DTypeLike | None,
) -> Tensor:
    wide = names_float64(dtype)
    coordinates = as_tensor(coordinates, "sample", wide)
    checks.real(coordinates._spec, mapping)
    x = as_tensor(x, "sample", wide)
    if coordinates.dtype not in (FLOAT32, FLOAT64):
        coordinates = converted(coordinates, FLOAT64 if wide or x.dtype is FLOAT64 else FLOAT32)
    attrs = {
        "mapping": mapping,
        "interpolation": interpolation,
        "fill_mode": checks.choice(fill_mode, "fill_mode", FILL_MODES),
        "fill_value": fill_value,
        "output_shape": output_shape,
        "dtype": dtype,
    }
    return run_kernel("Sample", {"image": x, "coordinates": coordinates}, attrs)


@composed
def grid(shape: Sequence[int]) -> Tensor:
    """Give each pixel's own position, so that `sample(x, grid(shape) + displacement)` deforms `x`.

    Args:
        shape: (height, width) or (depth, height, width).

    Returns:
        float32, `[*shape, 2]` of (x, y) or `[*shape, 3]` of (x, y, z).

    >>> tk.image.grid((1, 3)).tolist()
    [[[0.0, 0.0], [1.0, 0.0], [2.0, 0.0]]]
    """
    sides = shape.tolist() if isinstance(shape, np.ndarray) else shape
    if not isinstance(sides, list | tuple):
        raise TypeError(f"shape must be (height, width) or (depth, height, width), got {shape!r}")
    if len(sides) not in (2, 3):
        raise ValueError(f"shape must be (height, width) or (depth, height, width), got {shape!r}")
    sides = checks.integers(tuple(sides), "shape", len(sides), 0, MAX_SIDE)
    axes = np.indices(sides, FLOAT32, sparse=True)[::-1]
    return stack([broadcast_to(tensor(axis), sides) for axis in axes], -1)
