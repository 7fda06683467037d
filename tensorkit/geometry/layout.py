"""Strided walks over flat buffers. Offsets and strides count elements."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from tensorkit.core.dtypes import Array
from tensorkit.core.plan import Shape

FILL = -1  # the source of a copy that repeats the constant


def strides_of(shape: Shape) -> Shape:
    strides = [1] * len(shape)
    for axis in range(len(shape) - 1, 0, -1):
        strides[axis - 1] = strides[axis] * shape[axis]
    return tuple(strides)


def broadcast_shape(*shapes: Shape) -> Shape:
    rank = max(map(len, shapes))
    sizes = [set(column) - {1} for column in zip(*((1,) * (rank - len(s)) + s for s in shapes), strict=True)]
    if any(len(found) > 1 for found in sizes):
        raise ValueError(f"shapes {' and '.join(map(str, shapes))} do not broadcast")
    return tuple(found.pop() if found else 1 for found in sizes)


def broadcast_strides(shape: Shape, rank: int) -> Shape:
    """The strides that repeat a tensor along its missing axes and those of size 1."""
    own = (0 if size == 1 else stride for size, stride in zip(shape, strides_of(shape), strict=True))
    return (*(0,) * (rank - len(shape)), *own)


def merge_axes(shape: Sequence[int], *strides: Sequence[int]) -> tuple[Shape, tuple[Shape, ...]]:
    """The same walks over as few axes as possible, but at least one."""
    sizes: list[int] = []
    steps: list[Shape] = []
    for size, step in zip(shape, zip(*strides, strict=True), strict=True):
        if size == 1:
            continue
        if sizes and steps[-1] == tuple(size * stride for stride in step):
            sizes[-1] *= size
            steps[-1] = step
        else:
            sizes.append(size)
            steps.append(step)
    return tuple(sizes or [1]), tuple(zip(*steps or [(0,) * len(strides)], strict=True))


class Walk(NamedTuple):
    offset: int
    strides: Shape


class Copy(NamedTuple):
    """A block of elements that goes from one input, or from the constant, to the output."""

    source: int
    shape: Shape
    read: Walk
    write: Walk


class Source(NamedTuple):
    """An input's index along one of its axes: `start + step * i`, with `i` the output's along `axis`."""

    axis: int | None
    start: int
    step: int


class View(NamedTuple):
    """Where each element of the output is in the only input, for a fused kernel to read it from there."""

    sources: tuple[Source, ...]
    window: tuple[tuple[int, int], ...] | None = None  # outside these ranges, the output is the constant


class Copies(NamedTuple):
    """The geometry of every kernel that only moves elements. Done in order, the copies fill the output."""

    copies: tuple[Copy, ...]
    constant: Array | None = None
    view: View | None = None


class Frames(NamedTuple):
    """Stretches of the last axis, `step` apart, that are padded with zeros for a Fourier transform."""

    step: int
    fft_length: int


def shifted(starts: Sequence[int]) -> tuple[Source, ...]:
    """The sources of a block that starts there."""
    return tuple(Source(axis, start, 1) for axis, start in enumerate(starts))


def copy(source: int, shape: Shape, read: Walk | None = None, write: Walk | None = None) -> tuple[Copy, ...]:
    """The copy of a block, or none if it is empty. A walk that is left out is the contiguous one."""
    if 0 in shape:
        return ()
    whole = Walk(0, strides_of(shape))
    read, write = Walk(0, (0,) * len(shape)) if source == FILL else read or whole, write or whole
    sizes, (reads, writes) = merge_axes(shape, read.strides, write.strides)
    return (Copy(source, sizes, Walk(read.offset, reads), Walk(write.offset, writes)),)


# The kernels whose geometry is `Copies`.
FILL_KERNELS = ("Fill", "ZerosLike", "OnesLike", "BroadcastTo")
COPY_KERNELS = (
    *(*FILL_KERNELS, "Transpose", "Reverse", "Tile", "Roll", "Frame"),
    *("Concat", "PadV2", "MirrorBlocks", "Slice", "StridedSlice", "StridedSliceGrad"),
)
