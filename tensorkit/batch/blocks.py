"""Cutting a volume job into blocks that fit in memory, and computing one."""

from __future__ import annotations

import bisect
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tensorkit.batch.stages import Box, Haloed, Stage, tiles
from tensorkit.batch.stores.axes import Axis
from tensorkit.batch.stores.source import Source
from tensorkit.core.dtypes import SUPPORTED, Array, DType
from tensorkit.core.plan import ceil_div
from tensorkit.core.tensor import from_numpy
from tensorkit.ops.layout.rearrange import transpose
from tensorkit.profiler import profile

_PREFERRED_BYTES = 48 << 20  # larger blocks are no faster
_MAX_INPUTS_PER_VOXEL = 2**24
_TILE = 64  # a Fortran-order block thinner than this is slow to transpose
_SCRATCH_PER_VALUE = 48  # bytes that the NumPy kernels take, with their float64 temporaries


def working_dtype(stored: DType) -> DType:
    """A tensor's dtype that holds every stored value, or of uint64 those below 2^63."""
    native = stored.newbyteorder("=")
    wider = np.dtype({"int8": "int16", "uint32": "int64", "uint64": "int64"}.get(native.name) or native)
    if wider not in SUPPORTED or wider.kind == "c":
        raise TypeError(f"a volume of {stored} is not supported")
    return wider


def as_working(block: Array, path: str) -> Array:
    if block.dtype.name == "uint64" and int(block.max()) > np.iinfo(np.int64).max:
        raise ValueError(f"{path}: steps take uint64 values only below 2^63")
    return block.astype(working_dtype(block.dtype), copy=False)


class Pipeline(NamedTuple):
    """Called with a box of the result, it reads what that needs and computes it."""

    source: Source
    stages: tuple[Stage, ...]
    dtype: DType  # of the result
    all_in_c: bool = False  # whether every kernel is in C, and so has no temporaries

    @property
    def size(self) -> tuple[int, ...]:
        return self.stages[-1].size if self.stages else self.source.shape[:3]

    @property
    def shape(self) -> tuple[int, ...]:
        return (*self.size, *self.source.shape[3:])

    @property
    def axes(self) -> tuple[Axis, ...]:
        """The result's, with its voxel size and origin."""
        axes = list(self.source.axes)
        for stage in self.stages:
            axes[:3] = (axis.resampled(*stage.placement(at)) for at, axis in enumerate(axes[:3]))
        return tuple(axes)

    def boxes(self, last: Box) -> list[Box]:
        """The box of the input, and then of each stage's result."""
        boxes = [last]
        for stage in reversed(self.stages):
            boxes.insert(0, tuple(stage.needs(axis, part) for axis, part in enumerate(boxes[0])))
        return boxes

    def __call__(self, last: Box) -> Array:
        first, *rest = self.boxes(last[:3])
        block = self.source.read((*first, *last[3:]))
        if not self.stages:
            return block.astype(self.dtype, copy=False)
        block = as_working(block, self.source.store.path)
        if self.source.fortran:  # the ops must add up in the order that they do on the whole array
            block = _transposed(block.T)
        block = block.reshape(*map(len, first), -1)
        for stage, box in zip(self.stages, rest, strict=True):
            block = stage.compute(from_numpy(block), box)
        block = block.reshape(*map(len, last))
        return (_transposed(block).T if self.source.fortran else block).astype(self.dtype, copy=False)

    def memory(self, sides: Sequence[int]) -> int:
        """The most bytes that a block of the result with these sides takes, from reading to writing."""
        channels = math.prod(self.source.channel_sides)
        # Only a block in the middle has a halo on both sides, and rounding can add one to each.
        middle = tuple(
            range((n - side) // 2, (n + side) // 2) for n, side in zip(self.size, sides, strict=True)
        )
        counts = [channels * math.prod(len(part) + 1 for part in box) for box in self.boxes(middle)]
        stored, working = self.source.dtype, working_dtype(self.source.dtype)
        total = counts[0] * stored.itemsize
        total += counts[0] * working.itemsize * (self.source.fortran + (stored != working))
        total += (sum(counts[1:]) + 2 * counts[-1]) * max(working.itemsize, 4)
        haloed = [n for n, stage in zip(counts, self.stages, strict=False) if isinstance(stage, Haloed)]
        total += 2 * sum(haloed) * max(working.itemsize, 4)  # their results have the halo too
        if not self.all_in_c:
            total += max(counts) * _SCRATCH_PER_VALUE
        return total + self.source.scratch_bytes(counts[0] * stored.itemsize)


def try_out(stage: Stage, dtype: DType) -> tuple[DType, bool]:
    """The dtype that a stage gives, and whether it has a C kernel, from computing its first voxel."""
    voxel = (range(1),) * 3
    shape = [len(stage.needs(axis, range(1))) for axis in range(3)]
    if math.prod(shape) > _MAX_INPUTS_PER_VOXEL:
        raise ValueError(f"one voxel of the result would read {'x'.join(map(str, shape))}: use two steps")
    with profile() as recorded:
        result = stage.compute(from_numpy(np.zeros((*shape, 1), dtype)), voxel)
    is_widened = dtype == np.float16  # which the C kernels take as a float32 copy
    return result.dtype, not is_widened and all(kernel.backend == "cpu" for kernel in recorded.kernels)


def _transposed(block: Array) -> Array:
    """A C-contiguous `block.T`. NumPy's own copy is several times slower."""
    return transpose(from_numpy(block)).numpy()


def block_sides(pipeline: Pipeline, budget: int, grain: Sequence[int] = (1, 1, 1)) -> tuple[int, ...] | None:
    """The sides of the blocks to cut the result into, or None if not even one voxel fits.

    They are slabs across the axis that changes slowest in the file, and are cut further only if one
    slice is too large. Blocks of a Zarr array cover whole chunks if they can, so each is decoded once.
    If they can, they are also multiples of `grain`.
    """
    source, size = pipeline.source, pipeline.size
    least = source.chunks or (0, 0, _TILE if source.fortran else 0)
    units = [ceil_div(side * out, n) for side, out, n in zip(least, size, source.shape, strict=False)]
    # A block much thinner than its halo would spend its time on the halo.
    voxel = tuple(range(n // 2, n // 2 + 1) for n in size)
    spans = [
        len(part) * out // n
        for part, out, n in zip(pipeline.boxes(voxel)[0], size, source.shape, strict=False)
    ]
    units = [min(max(unit, 2 * span - 2, 1), n) for unit, span, n in zip(units, spans, size, strict=True)]
    grains = [ceil_div(unit, side) * side for unit, side in zip(units, grain, strict=True)]
    attempts = [(most, each) for each in (grains, units) for most in (min(budget, _PREFERRED_BYTES), budget)]
    attempts.append((budget, [1, 1, 1]))
    return next(filter(None, (_largest(pipeline, *attempt) for attempt in attempts)), None)


def _largest(pipeline: Pipeline, budget: int, units: Sequence[int]) -> tuple[int, ...] | None:
    sides = list(pipeline.size)
    for axis in (2, 1, 0) if pipeline.source.fortran else (0, 1, 2):
        whole, unit = sides[axis], units[axis]

        def memory(count: int, axis: int = axis, whole: int = whole, unit: int = unit) -> int:
            return pipeline.memory([*sides[:axis], min(count * unit, whole), *sides[axis + 1 :]])

        count = bisect.bisect_right(range(1, ceil_div(whole, unit) + 1), budget, key=memory)
        sides[axis] = min(max(count, 1) * unit, whole)
        if count:
            return tuple(sides)
    return None


def all_boxes(shape: Sequence[int], sides: Sequence[int], fortran: bool) -> Iterator[Box]:
    """In the order of the file."""
    if fortran:
        return (box[::-1] for box in all_boxes(shape[::-1], sides[::-1], False))
    return tiles(tuple(map(range, shape)), sides)
