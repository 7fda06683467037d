"""Ops cut into blocks: which inputs a block of outputs needs, and how to compute it exactly."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol, TypeAlias

from tensorkit.core.dtypes import Array
from tensorkit.core.tensor import Tensor
from tensorkit.geometry import window
from tensorkit.ops.resample import resize3d_block, resize3d_inputs

Box: TypeAlias = tuple[range, ...]  # a range of each axis
Write: TypeAlias = Callable[[Box, Array], None]  # puts a block in its place in a store


def slices(box: Sequence[range], within: Box | None = None) -> tuple[slice, ...]:
    """The index of `box` in the whole array, or in a block that holds the box `within`."""
    origin = [part.start for part in within] if within else [0] * len(box)
    return tuple(slice(part.start - at, part.stop - at) for part, at in zip(box, origin, strict=True))


def tiles(box: Box, sides: Sequence[int]) -> Iterator[Box]:
    """`box` cut at the multiples of `sides`, in C order. It is lazy, as there may be very many."""
    if not box:
        yield ()
        return
    first, side = box[0], sides[0]
    for start in range(first.start - first.start % side, first.stop, side):
        part = range(max(start, first.start), min(start + side, first.stop))
        yield from ((part, *rest) for rest in tiles(box[1:], sides[1:]))


def spatial(block: Array, box: Sequence[range]) -> Array:
    """A box of the axes before the channels."""
    index: Any = (..., *slices(box), slice(None))
    part: Array = block[index]
    return part


class Stage(Protocol):
    @property
    def size(self) -> tuple[int, ...]:
        """Of the whole result's spatial axes."""

    def needs(self, axis: int, outputs: range) -> range: ...

    def placement(self, axis: int) -> tuple[float, float]:
        """In inputs: how far apart the outputs are, and where the first one's centre is."""

    def compute(self, block: Array | Tensor, outputs: Box) -> Array:
        """`block` has what `needs` named, channels last and perhaps a batch axis first."""


class Windowed(NamedTuple):
    """A strided window. A block gets the whole array's padding at its edges, and none inside."""

    axes: tuple[window.Axis, ...]
    op: Callable[..., Tensor]  # takes a block and `pad`

    @classmethod
    def resolve(
        cls, op: Callable[..., Tensor], sides: Sequence[int], taps: Any, strides: Any, pad: Any, *options: Any
    ) -> Windowed:
        rank = len(sides)
        return cls(window.resolve((*sides, 1), rank, taps, strides, pad, *options).axes[3 - rank :], op)

    @property
    def size(self) -> tuple[int, ...]:
        return tuple(axis.out for axis in self.axes)

    def _covered(self, axis: int, outputs: range) -> range:
        _, _, taps, stride, dilation, before = self.axes[axis]
        return range(outputs[0] * stride - before, outputs[-1] * stride + (taps - 1) * dilation + 1 - before)

    def needs(self, axis: int, outputs: range) -> range:
        covered, side = self._covered(axis, outputs), self.axes[axis].size
        return range(min(max(covered.start, 0), side), min(max(covered.stop, 0), side))

    def placement(self, axis: int) -> tuple[float, float]:
        covered = self._covered(axis, range(1))
        return self.axes[axis].stride, (covered[0] + covered[-1]) / 2

    def compute(self, block: Array | Tensor, outputs: Box) -> Array:
        pads = []
        for axis, part in enumerate(outputs):
            covered = self._covered(axis, part)
            before = min(max(-covered.start, 0), len(covered))
            pads.append((before, len(covered) - before - len(self.needs(axis, part))))
        return self.op(block, pad=((0, 0), *pads, (0, 0))).numpy()


class Haloed(NamedTuple):
    """An op that keeps the size and has a finite radius. It runs on a block plus its halo."""

    size: tuple[int, ...]
    radius: tuple[int, ...]
    op: Callable[..., Tensor]
    period: tuple[int, ...] = ()  # a block starts at a multiple of this, if the op's rounding depends on that

    def needs(self, axis: int, outputs: range) -> range:
        radius, period = self.radius[axis], self.period[axis] if self.period else 1
        start = max(outputs.start - radius, 0) // period * period
        return range(start, min(outputs.stop + radius, self.size[axis]))

    def placement(self, axis: int) -> tuple[float, float]:
        return 1, 0

    def compute(self, block: Array | Tensor, outputs: Box) -> Array:
        starts = [part.start - self.needs(axis, part).start for axis, part in enumerate(outputs)]
        inner = [range(start, start + len(part)) for start, part in zip(starts, outputs, strict=True)]
        return spatial(self.op(block).numpy(), inner)


class Resized(NamedTuple):
    sides: tuple[int, ...]
    size: tuple[int, ...]
    method: str
    antialias: bool

    def needs(self, axis: int, outputs: range) -> range:
        return resize3d_inputs(self.sides[axis], self.size[axis], outputs, self.method, self.antialias)

    def placement(self, axis: int) -> tuple[float, float]:
        stride = self.sides[axis] / self.size[axis]
        return stride, (stride - 1) / 2

    def compute(self, block: Array | Tensor, outputs: Box) -> Array:
        return resize3d_block(block, self.sides, self.size, outputs, self.method, self.antialias).numpy()
