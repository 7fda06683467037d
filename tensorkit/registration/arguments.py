"""Checking what a caller gives to register, and taking batches apart."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tensorkit.core.autodiff import stop_gradient
from tensorkit.core.dtypes import BOOL, FLOAT32, FLOAT64, Array, to_array
from tensorkit.core.tensor import Tensor, TensorLike, as_tensor, is_followed, wrap
from tensorkit.ops.arguments import split_axes
from tensorkit.ops.elementwise.cast import converted
from tensorkit.ops.reduce import reductions
from tensorkit.ops.shape import reshape
from tensorkit.registration.losses import LOSSES
from tensorkit.registration.planes import scale_and_shift
from tensorkit.registration.pyramid import Input

_LEAST_SIDE = {2: 32, 3: 8}
_MOST_SPACING_RATIO = 1000
# Other libraries' 3x3 matrices run either way, so one is not taken as it comes.
_MATRIX = {
    2: "eight finite numbers, or eight per image: a 3x3 matrix from fixed to moving, less its last 1",
    3: "a finite affine 3x4 or 4x4 matrix, or one per image",
}

Spacing = float | Sequence[float] | None


class Batch(NamedTuple):
    name: str
    pixels: Tensor  # `[batch, *sides, channels]`
    mask: Tensor | None  # `[batch or 1, *sides]`
    spacing: Array
    has_batch: bool

    @property
    def to_world(self) -> Array:
        return scale_and_shift(self.spacing, 0 * self.spacing)

    def item(self, at: int) -> Input:
        pixels, mask = (x if x is None else x[at % x.shape[0]] for x in (self.pixels, self.mask))
        assert pixels is not None
        return Input(self.name, pixels, mask, self.to_world)


def unfollowed(values: TensorLike, caller: str) -> Tensor:
    """An outer tape need not record the search."""
    x = as_tensor(values, caller)
    return stop_gradient(x) if is_followed(x) else x


def batch_of(
    caller: str, name: str, rank: int, values: TensorLike, mask: TensorLike | None, spacing: Spacing
) -> Batch:
    x = unfollowed(values, caller)
    _, sides, _ = split_axes(x._spec, rank, name)
    if min(sides) < _LEAST_SIDE[rank] or x.shape[-1] == 0:
        unit = "pixels" if rank == 2 else "voxels"
        raise ValueError(
            f"{name} must be at least {_LEAST_SIDE[rank]} {unit} a side with a channel, got shape {x.shape}"
        )
    if x.dtype.kind == "c":
        raise TypeError(f"{name} must be real, got {x.dtype}")
    has_batch = x.ndim == rank + 2
    x = reshape(x, (x.shape[0] if has_batch else 1, *sides, 1 if x.ndim == rank else x.shape[-1]))
    allowed = None if mask is None else _mask(unfollowed(mask, caller), f"{name}_mask", x.shape, has_batch)
    return Batch(name, x, allowed, _spacing(spacing, f"{name}_spacing", rank), has_batch)


def _mask(mask: Tensor, name: str, shape: tuple[int, ...], has_batch: bool) -> Tensor:
    count, *sides, channels = shape
    starts = [(), *([(count,), (1,)] if has_batch else [])]
    forms = [(start, end) for start in starts for end in ((), (1,), (channels,))]
    start, end = next((form for form in forms if mask.shape == (*form[0], *sides, *form[1])), (None, ()))
    if start is None:
        raise ValueError(f"{name} must have its image's shape {tuple(sides)}, got {mask.shape}")
    allowed = reductions.any(reshape(converted(mask, BOOL), (*(start or (1,)), *sides, *(end or (1,)))), -1)
    if not reductions.any(allowed, list(range(1, allowed.ndim))).numpy().all():
        raise ValueError(f"{name} leaves no pixel to compare: it must be true, or not 0, for those to use")
    return allowed


def _spacing(spacing: Spacing, name: str, rank: int) -> Array:
    sizes = to_array(1 if spacing is None else spacing, FLOAT64)
    if sizes.shape not in ((), (rank,)) or not (np.isfinite(sizes).all() and (sizes > 0).all()):
        raise ValueError(f"{name} must be one size above 0, or (depth, height, width), got {sizes.tolist()}")
    return np.broadcast_to(sizes, (rank,))[::-1].astype(float)


def pair_count(moving: Batch, fixed: Batch) -> int:
    counts = {moving.pixels.shape[0], fixed.pixels.shape[0]} - {1}
    if len(counts) > 1:
        raise ValueError(
            f"moving and fixed must have equal batches, got {[moving.pixels.shape, fixed.pixels.shape]}"
        )
    sizes = np.concatenate([moving.spacing, fixed.spacing])
    if sizes.max() > _MOST_SPACING_RATIO * sizes.min():
        raise ValueError(
            f"the spacings must be in one unit, and within {_MOST_SPACING_RATIO} times of each other, "
            f"got {moving.spacing[::-1].tolist()} and {fixed.spacing[::-1].tolist()}"
        )
    return min(counts, default=1)


def check_loss(loss: object) -> None:
    if not callable(loss) and not (isinstance(loss, str) and loss in LOSSES):
        raise ValueError(f"loss must be 'ncc', 'mse', 'mi' or a function, got {loss!r}")


def matrices(initial: TensorLike | None, moving: Batch, fixed: Batch) -> list[Array | None]:
    """A warp between the worlds for each pair."""
    rank, count = len(fixed.spacing), pair_count(moving, fixed)
    if initial is None:
        return [None] * count
    numbers = to_array(initial, FLOAT64)
    forms = [(8,)] if rank == 2 else [(3, 4), (4, 4)]
    is_valid = any(numbers.shape in (form, (1, *form), (count, *form)) for form in forms)
    if is_valid and numbers.shape[-2:] == (4, 4):
        is_valid, numbers = bool((numbers[..., 3, :] == (0, 0, 0, 1)).all()), numbers[..., :3, :]
    if not is_valid or not np.isfinite(numbers).all():
        raise ValueError(f"initial must be {_MATRIX[rank]}, got {to_array(initial, FLOAT64).tolist()}")
    rest = [1] if rank == 2 else [0, 0, 0, 1]
    rows = np.broadcast_to(numbers, (count, *forms[0]))
    found = (np.append(row, rest).reshape(rank + 1, rank + 1) for row in rows)
    return [moving.to_world @ matrix @ np.linalg.inv(fixed.to_world) for matrix in found]


def zoom_of(warp: Array | None) -> float:
    """The length in the moving world of a unit of the fixed one."""
    if warp is None:
        return 1.0
    zoom = abs(float(np.linalg.det(warp[:-1, :-1]))) ** (1 / (len(warp) - 1))
    return zoom if 1 / 64 < zoom < 64 else 1.0


def batched(results: Sequence[Any], shape: tuple[int, ...]) -> tuple[Any, ...]:
    """The fields of a batch's result, from those of each pair's. The first is a tensor of this shape."""
    return (
        wrap(np.array([result[0].numpy() for result in results], FLOAT32).reshape(len(results), *shape)),
        np.array([result.converged for result in results], bool),
        np.array([result.score for result in results], float),
        np.array([result.iterations for result in results], int),
        tuple(result.message for result in results),
    )
