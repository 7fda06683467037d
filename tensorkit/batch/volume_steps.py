"""The steps of a volume job."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Literal, TypeAlias

from tensorkit.batch.stages import Resized, Stage, Windowed
from tensorkit.batch.steps import positive, scaled
from tensorkit.core import checks
from tensorkit.core.tensor import Tensor
from tensorkit.ops.pool import avg_pool3d, max_pool3d

_MAX_SIDE = 2**28


@dataclass(frozen=True)
class _Pool:
    size: int | Sequence[int]
    _: KW_ONLY
    strides: int | Sequence[int] | None = None
    pad: Literal["valid", "same"] = "valid"

    def _mixes(self, axis: int, sides: tuple[int, ...]) -> bool:
        strides = self.size if self.strides is None else self.strides
        return (
            checks.integers(self.size, "size", 3)[axis],
            checks.integers(strides, "strides", 3)[axis],
        ) != (1, 1)

    def _windowed(self, op: Callable[..., Tensor], sides: tuple[int, ...]) -> Stage:
        strides = self.size if self.strides is None else self.strides
        checks.choice(self.pad, "pad", ("valid", "same"))
        bound = partial(op, filter_size=self.size, strides=strides)
        return Windowed.resolve(bound, sides, self.size, strides, self.pad)


class AvgPool(_Pool):
    """A step of `process_volume` that applies `avg_pool3d`. Integers give float32.

    Args:
        size: The window: one integer, or (depth, height, width).
        strides: The step between windows, in the same form. The default is `size`.
        pad: "valid" leaves out an edge that fills no window, with a warning. "same" keeps it.
    """

    def _stage(self, sides: tuple[int, ...]) -> Stage:
        return self._windowed(avg_pool3d, sides)


class MaxPool(_Pool):
    """A step of `process_volume` that applies `max_pool3d`. The dtype stays.

    Args:
        size: The window: one integer, or (depth, height, width).
        strides: The step between windows, in the same form. The default is `size`.
        pad: "valid" leaves out an edge that fills no window, with a warning. "same" keeps it.
    """

    def _stage(self, sides: tuple[int, ...]) -> Stage:
        return self._windowed(max_pool3d, sides)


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

    def _mixes(self, axis: int, sides: tuple[int, ...]) -> bool:
        return self._stage(sides).size[axis] != sides[axis]

    def _stage(self, sides: tuple[int, ...]) -> Stage:
        if (self.scale is None) == (self.size is None):
            raise ValueError("Resize3d takes either scale or size")
        size = self.size
        if self.scale is not None:
            scale = min(positive(self.scale, "scale"), 2 * _MAX_SIDE)  # too large either way, but finite
            size = [scaled(side, scale) for side in sides]
        return Resized(sides, checks.integers(size, "size", 3, 1, _MAX_SIDE), self.method, self.antialias)


VolumeStep: TypeAlias = AvgPool | MaxPool | Resize3d
