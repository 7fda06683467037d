"""The levels of a pyramid: which axes each one halves, and the rounded mean that halves them."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tensorkit.batch.blocks import Pipeline, try_out, working_dtype
from tensorkit.batch.stages import Box
from tensorkit.batch.stores import axes
from tensorkit.batch.stores.source import Source
from tensorkit.core.dtypes import Array, DType
from tensorkit.core.plan import ceil_div
from tensorkit.core.tensor import Tensor
from tensorkit.ops.pool import avg_pool3d


class Halved(NamedTuple):
    """The mean of each 2x2 or 2x2x2 voxels, or of those that an odd edge has. Integers round to even."""

    sides: tuple[int, ...]
    factors: tuple[int, ...]

    @property
    def size(self) -> tuple[int, ...]:
        return tuple(map(ceil_div, self.sides, self.factors))

    def needs(self, axis: int, outputs: range) -> range:
        factor = self.factors[axis]
        return range(outputs.start * factor, min(outputs.stop * factor, self.sides[axis]))

    def placement(self, axis: int) -> tuple[float, float]:
        return self.factors[axis], (self.factors[axis] - 1) / 2

    def compute(self, block: Array | Tensor, outputs: Box) -> Array:
        values = np.asarray(block)
        if _is_wide(values.dtype):
            return _exact_mean(values, self.factors)
        pads = [(0, n % factor) for n, factor in zip(values.shape, self.factors, strict=False)]
        mean = avg_pool3d(block, self.factors, self.factors, ((0, 0), *pads, (0, 0))).numpy()
        return (mean if values.dtype.kind == "f" else np.rint(mean)).astype(values.dtype, copy=False)


def _is_wide(dtype: DType) -> bool:
    """Whether float32, in which integers are pooled, cannot hold their mean."""
    return dtype.kind in "iu" and dtype.itemsize > 2


def _exact_mean(values: Array, factors: Sequence[int]) -> Array:
    """Quotients and remainders are added apart, so that nothing overflows."""
    count = math.prod(factors)
    pads = [(0, n % factor) for n, factor in zip(values.shape, (*factors, 1), strict=True)]
    values = np.pad(values, pads, mode="edge")
    corners = itertools.product(*([slice(at, None, n) for at in range(n)] for n in factors))
    parts = [values[corner] for corner in corners]
    carry, rest = np.divmod(sum(part % count for part in parts), count)
    floor = sum(part // count for part in parts) + carry
    mean: Array = floor + (2 * rest + floor % 2 > count)
    return mean


def halving(level: Source, may_halve_depth: bool) -> Pipeline:
    """The job that makes the level after this one, whose spatial axes are z, y and x.

    z is halved too if that leaves the voxels nearer to cubes, and not if its size cannot be compared.
    """
    steps = axes.in_one_unit(level.axes[:3]) if may_halve_depth else None
    halves_depth = steps is not None and steps[0] < math.sqrt(2 * steps[1] * steps[2])
    wanted = zip(level.shape, (halves_depth, True, True), strict=False)
    stage = Halved(level.shape[:3], tuple(2 if is_wanted and n > 1 else 1 for n, is_wanted in wanted))
    _, in_c = try_out(stage, working_dtype(level.dtype))
    return Pipeline(level, (stage,), level.dtype, in_c and not _is_wide(level.dtype))
