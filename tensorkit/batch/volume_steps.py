"""The steps of a volume job."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import TypeAlias

import tensorkit as tk
from tensorkit.batch.stages import Resized, Stage, Windowed
from tensorkit.batch.steps import positive, scaled
from tensorkit.core import checks


@dataclass(frozen=True)
class _Pool:
    size: int | Sequence[int]
    _: KW_ONLY
    strides: int | Sequence[int] | None = None
    pad: str = "valid"

    def _windowed(self, op: Callable[..., tk.Tensor], sides: tuple[int, ...]) -> Stage:
        strides = self.size if self.strides is None else self.strides
        checks.choice(self.pad, "pad", ("valid", "same"))
        bound = partial(op, filter_size=self.size, strides=strides)
        return Windowed.resolve(bound, sides, self.size, strides, self.pad)


class AvgPool(_Pool):
    """`avg_pool3d` with a window of `size`, which `strides` defaults to. Integers give float32."""

    def _stage(self, sides: tuple[int, ...]) -> Stage:
        return self._windowed(tk.avg_pool3d, sides)


class MaxPool(_Pool):
    """`max_pool3d`, with the options of `AvgPool`. The dtype stays."""

    def _stage(self, sides: tuple[int, ...]) -> Stage:
        return self._windowed(tk.max_pool3d, sides)


@dataclass(frozen=True)
class Resize3d:
    """`image.resize3d`, by `scale` or to `size`, which is (depth, height, width). The dtype stays."""

    scale: float | None = None
    _: KW_ONLY
    size: Sequence[int] | None = None
    method: str = "trilinear"
    antialias: bool = False

    def _stage(self, sides: tuple[int, ...]) -> Stage:
        if (self.scale is None) == (self.size is None):
            raise ValueError("Resize3d takes either scale or size")
        size = self.size if self.scale is None else [scaled(n, positive(self.scale, "scale")) for n in sides]
        return Resized(sides, checks.integers(size, "size", 3, 1, 2**28), self.method, self.antialias)


VolumeStep: TypeAlias = AvgPool | MaxPool | Resize3d
