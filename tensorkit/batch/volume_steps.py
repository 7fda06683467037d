"""The steps of a volume job."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Literal, TypeAlias, TypeVar

import numpy as np

from tensorkit.batch.stages import Haloed, Resized, Stage, Windowed
from tensorkit.batch.steps import positive, scaled
from tensorkit.batch.stores import axes
from tensorkit.batch.stores.source import Source
from tensorkit.core import checks
from tensorkit.core.tensor import Tensor
from tensorkit.ops.pool import avg_pool3d, max_pool3d
from tensorkit.ops.resample import gaussian_blur3d

Number = TypeVar("Number", bound=float)

_MAX_SIDE = 2**28


@dataclass(frozen=True)
class _Pool:
    size: int | Sequence[int]
    _: KW_ONLY
    strides: int | Sequence[int] | None = None
    pad: Literal["valid", "same"] = "valid"

    def _windowed(self, op: Callable[..., Tensor], sides: tuple[int, ...], source: Source) -> Stage:
        checks.choice(self.pad, "pad", ("valid", "same"))
        size = checks.integers(self.size, "size", 3)
        strides = size if self.strides is None else checks.integers(self.strides, "strides", 3)
        size, strides = _per_axis(size, source, 1), _per_axis(strides, source, 1)
        return Windowed.resolve(
            partial(op, filter_size=size, strides=strides), sides, size, strides, self.pad
        )


class AvgPool(_Pool):
    """A step of `process_volume` that applies `avg_pool3d`. Integers give float32.

    Args:
        size: The window: one integer, or (depth, height, width).
        strides: The step between windows, in the same form. The default is `size`.
        pad: "valid" leaves out an edge that fills no window, with a warning. "same" keeps it.
    """

    def _stage(self, sides: tuple[int, ...], source: Source) -> Stage:
        return self._windowed(avg_pool3d, sides, source)


class MaxPool(_Pool):
    """A step of `process_volume` that applies `max_pool3d`. The dtype stays.

    Args:
        size: The window: one integer, or (depth, height, width).
        strides: The step between windows, in the same form. The default is `size`.
        pad: "valid" leaves out an edge that fills no window, with a warning. "same" keeps it.
    """

    def _stage(self, sides: tuple[int, ...], source: Source) -> Stage:
        return self._windowed(max_pool3d, sides, source)


@dataclass(frozen=True)
class Resize3d:
    """A step of `process_volume` that applies `image.resize3d`. The dtype stays.

    Args:
        scale: The factor for all three sides, which are rounded and at least 1. Give this or `size`.
        size: The result's (depth, height, width).
        method: "trilinear", or "nearest", which keeps labels.
        antialias: Whether to widen the trilinear filter when shrinking, so that every voxel counts.
    """

    scale: float | None = None
    _: KW_ONLY
    size: Sequence[int] | None = None
    method: Literal["trilinear", "nearest"] = "trilinear"
    antialias: bool = False

    def _stage(self, sides: tuple[int, ...], source: Source) -> Stage:
        if (self.scale is None) == (self.size is None):
            raise ValueError("Resize3d takes either scale or size")
        if self.scale is None:
            size = _per_axis(checks.integers(self.size, "size", 3), source, 1, is_size=True)
        else:
            scale = min(positive(self.scale, "scale"), 2 * _MAX_SIDE)  # too large either way, but finite
            size = tuple(
                1 if is_flat else scaled(n, scale) for n, is_flat in zip(sides, source.flat, strict=True)
            )
        return Resized(sides, checks.integers(size, "size", 3, 1, _MAX_SIDE), self.method, self.antialias)


@dataclass(frozen=True)
class Blur3d:
    """A step of `process_volume` that applies `image.gaussian_blur3d`. The dtype stays.

    Args:
        sigma: The Gaussian's standard deviation in voxels: one number, or (depth, height, width).
    """

    sigma: float | Sequence[float]

    def _stage(self, sides: tuple[int, ...], source: Source) -> Stage:
        gaussian_blur3d(np.zeros((1, 1, 1), np.float32), self.sigma)  # checks what the radius comes from
        sigma = _per_axis(np.broadcast_to(self.sigma, 3).tolist(), source, 0)
        radius = tuple(int(4 * each + 1) if each else 0 for each in sigma)
        return Haloed(sides, radius, partial(gaussian_blur3d, sigma=sigma))


VolumeStep: TypeAlias = AvgPool | MaxPool | Resize3d | Blur3d


def _per_axis(
    values: Sequence[Number], source: Source, neutral: Number, is_size: bool = False
) -> tuple[Number, ...]:
    """A step's three numbers, for a source that may have no depth. `neutral` leaves an axis alone.

    They are (depth, height, width), and a depth that equals the others is passed over. They may also follow
    the stored axes, as 2x2x1 does for y, x and channels, if they leave the channels alone.
    """
    if not (count := sum(source.flat)):
        return tuple(values)
    store = source.store
    three = sorted(axes.ranked(store.description.axes)[:3])
    if source.lacking and len(three) == 3:
        given = dict(zip(three, values, strict=True))
        apart = [at for at in three if store.description.axes[at].is_separate]
        if all(given[at] == (store.shape[at] if is_size else neutral) for at in apart):
            return (*(neutral,) * count, *(given[at] for at in three if at not in apart))
    if set(values[:count]) != {neutral} and (is_size or len(set(values)) > 1):
        example = "x".join(f"{value:g}" for value in (*(neutral,) * count, *values[count:]))
        raise ValueError(
            f"its axes are {axes.listed(store.description.axes)}, so it has no depth, and steps never mix "
            f"times or channels: write {example}"
        )
    return (*(neutral,) * count, *values[count:])
