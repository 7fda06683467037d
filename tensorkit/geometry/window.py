"""A window sliding over channels-last data: pooling, dilation and convolution."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from tensorkit.core import checks
from tensorkit.core.dtypes import INT32, UINT8, Array, DType
from tensorkit.core.plan import Shape, ceil_div

MAX_EXTENT = 2**31 - 1  # of an axis, a stride, a padding or a window's taps

_PASS_COST = 24  # of writing an intermediate element and reading it again, in taps
_ROUNDINGS = ("floor", "round", "ceil")


class Runs(NamedTuple):
    """For each output the evenly spaced inputs that it reads, or for each input the outputs that read it."""

    start: Array  # the first of them
    length: Array  # how many. Where it is 0, `start` and `tap` mean nothing
    tap: Array  # the tap that pairs it with the first
    step: int  # from each to the next
    tap_step: int


class Axis(NamedTuple):
    """Tap `t` of output `o` reads input `o * stride + t * dilation - before`, if that exists."""

    size: int
    out: int
    taps: int
    stride: int
    dilation: int
    before: int

    def valid_taps(self) -> tuple[Array, Array]:
        """For each output, the first tap inside the input and how many are."""
        origin = np.arange(self.out, dtype=np.int64) * self.stride - self.before
        first = np.maximum(ceil_div(-origin, self.dilation), 0)
        last = np.minimum((self.size - 1 - origin) // self.dilation, self.taps - 1)
        return first, np.maximum(last - first + 1, 0)

    def reads(self) -> Runs:
        """The inputs that each output reads."""
        tap, length = self.valid_taps()
        start = np.arange(self.out, dtype=np.int64) * self.stride - self.before + tap * self.dilation
        return Runs(start, length, tap, self.dilation, 1)

    def readers(self) -> Runs:
        """The outputs that read each input, by rising tap and so falling output."""
        position = np.arange(self.size, dtype=np.int64) + self.before
        period, lowest = self.tap_period, self.lowest_taps(self.size)
        least = np.maximum(ceil_div(position - (self.out - 1) * self.stride, self.dilation), 0)
        tap = least + (lowest - least) % period
        length = (np.minimum(position // self.dilation, self.taps - 1) - tap) // period + 1
        start = (position - tap * self.dilation) // self.stride
        step = -(period * self.dilation // self.stride)
        return Runs(start, np.maximum(length, 0) * (lowest >= 0), tap, step, min(period, self.taps))

    @property
    def tap_period(self) -> int:
        """How far apart the taps are that land on one input."""
        return self.stride // math.gcd(self.stride, self.dilation)

    def lowest_taps(self, inputs: int) -> Array:
        """For each of the first inputs, the lowest tap of an endless window that lands on it, or -1."""
        position, period = np.arange(inputs, dtype=np.int64) + self.before, self.tap_period
        common = self.stride // period
        tap = position // common % period * pow(self.dilation // common, -1, period) % period
        return np.where(position % common == 0, tap, -1)

    @property
    def extent(self) -> int:
        """How many positions the windows cover, padding included."""
        return (self.out - 1) * self.stride + (self.taps - 1) * self.dilation + 1

    @property
    def is_identity(self) -> bool:
        return (self.taps, self.before, self.out, self.extent) == (1, 0, self.size, self.size)

    def trimmed(self) -> Axis:
        """Without the outer taps that lie in the padding for every output. Tap indices shift."""
        first = max(ceil_div(self.before - (self.out - 1) * self.stride, self.dilation), 0)
        first = min(first, self.before // self.dilation, self.taps - 1)
        end = min((self.size - 1 + self.before) // self.dilation + 1, self.taps)
        trimmed = self._replace(taps=max(end - first, 1), before=self.before - first * self.dilation)
        # Windows that end short of the input would leave room for more outputs than there are.
        return trimmed if trimmed.extent + self.stride > trimmed.before + self.size else self

    def slices(self, tap: int) -> tuple[slice, slice] | None:
        """The outputs whose `tap` is inside the input and the inputs that they read, if any."""
        offset = tap * self.dilation - self.before
        first = max(ceil_div(-offset, self.stride), 0)
        last = min((self.size - 1 - offset) // self.stride, self.out - 1)
        if last < first:
            return None
        return slice(first, last + 1), slice(
            first * self.stride + offset, last * self.stride + offset + 1, self.stride
        )


UNIT_AXIS = Axis(1, 1, 1, 1, 1, 0)


class Window(NamedTuple):
    """Always three axes: an image has depth 1, and an input without a batch axis has batch 1."""

    batch: int
    depth: Axis
    height: Axis
    width: Axis
    channels: int
    rank: int  # how many of the axes the caller has
    batched: bool

    @property
    def axes(self) -> tuple[Axis, Axis, Axis]:
        return self.depth, self.height, self.width

    @property
    def taps(self) -> int:
        return math.prod(axis.taps for axis in self.axes)

    @property
    def tap_dtype(self) -> DType:
        """What holds the index of a tap. Any value that is no tap's index means none."""
        return UINT8 if self.taps <= 255 else INT32

    def mirrored(self) -> Window | None:
        """The window in which each input finds the outputs that read it, by falling tap, if there is one."""
        if any(a.stride != 1 or a.dilation != 1 or a.before >= a.taps for a in self.axes):
            return None
        depth, height, width = (
            a._replace(size=a.out, out=a.size, before=a.taps - 1 - a.before) for a in self.axes
        )
        return self._replace(depth=depth, height=height, width=width)

    @property
    def input_5d(self) -> Shape:
        return (self.batch, *(axis.size for axis in self.axes), self.channels)

    @property
    def output_5d(self) -> Shape:
        return (self.batch, *(axis.out for axis in self.axes), self.channels)

    @property
    def output_shape(self) -> Shape:
        """The result's shape at the caller's rank."""
        sizes = (*(axis.out for axis in self.axes[3 - self.rank :]), self.channels)
        return (self.batch, *sizes) if self.batched else sizes

    @property
    def cost(self) -> int:
        return math.prod(self.output_5d) * self.taps

    def input_indices(self, taps: Array) -> Array:
        """For a tap index per output, the index of what it reads in the flattened input, or -1. It is 5-D."""
        taps = taps.reshape(self.output_5d).astype(np.int64)
        found = (taps >= 0) & (taps < self.taps)
        indices, step = np.arange(self.channels), self.channels
        for inner, axis in enumerate(reversed(self.axes), 1):
            taps, tap = np.divmod(taps, axis.taps)
            origin = np.arange(axis.out, dtype=np.int64) * axis.stride - axis.before
            position = origin.reshape(-1, *[1] * inner) + tap * axis.dilation
            found &= (position >= 0) & (position < axis.size)
            indices = indices + position * step
            step *= axis.size
        return np.where(found, indices + np.arange(self.batch).reshape(-1, 1, 1, 1, 1) * step, -1)

    def trimmed(self) -> Window:
        return self._replace(
            depth=self.depth.trimmed(), height=self.height.trimmed(), width=self.width.trimmed()
        )

    def attrs(self) -> dict[str, Any]:
        """The attrs of a pooling kernel that has this window."""
        axes = self.axes[3 - self.rank :]
        pads = ((axis.before, max(axis.extent - axis.before - axis.size, 0)) for axis in axes)
        return {
            "filter_size": tuple(axis.taps for axis in axes),
            "strides": tuple(axis.stride for axis in axes),
            "pad": ((0, 0), *pads, (0, 0)),
            "dilations": tuple(axis.dilation for axis in axes),
        }

    def passes(self) -> list[Window] | None:
        """A maximum over this window as one along each axis in turn, width first, if that is far less work.

        In that order the first maximum of the last pass is the first of the whole window.
        """
        if self.taps <= _PASS_COST or any(axis.extent > MAX_EXTENT for axis in self.axes):
            return None
        axes = self.trimmed().axes
        sizes, passes = [axis.size for axis in axes], []
        for i in (2, 1, 0):
            if not axes[i].is_identity:
                depth, height, width = (
                    axes[i] if j == i else Axis(n, n, 1, 1, 1, 0) for j, n in enumerate(sizes)
                )
                passes.append(self._replace(depth=depth, height=height, width=width))
                sizes[i] = axes[i].out
        elements = math.prod(self.input_5d) + math.prod(self.output_5d)
        fits = all(math.prod(step.output_5d) <= elements for step in passes)
        cost = sum(step.cost + _PASS_COST * math.prod(step.output_5d) for step in passes)
        return passes if elements and passes and fits and cost < self.cost else None


def resolve(
    shape: Shape,
    rank: int,
    filter_size: Any,
    strides: Any,
    pad: Any,
    dilations: Any = 1,
    rounding: Any = None,
    name: str = "x",
) -> Window:
    """Check a window's options against an input's shape, with or without its batch axis."""
    if len(shape) not in (rank + 1, rank + 2):
        raise ValueError(f"{name} must have rank {rank + 1} or {rank + 2}, got shape {shape}")
    sizes = checks.integers(shape[-rank - 1 : -1], f"each spatial axis of {name}", rank, 0, MAX_EXTENT)
    taps = checks.integers(filter_size, "filter_size", rank, 1, MAX_EXTENT)
    checks.integer(math.prod(taps), "the number of taps in the window", most=MAX_EXTENT)
    steps = checks.integers(strides, "strides", rank, 1, MAX_EXTENT)
    gaps = checks.integers(dilations, "dilations", rank, 1, MAX_EXTENT)
    if rounding is not None:
        checks.choice(rounding, "dim_rounding_mode", _ROUNDINGS)
        if isinstance(pad, str):
            raise ValueError(f"dim_rounding_mode needs a numeric pad, got {pad!r}")
    axes = [
        _axis(*options, rounding) for options in zip(sizes, taps, steps, gaps, _pads(pad, rank), strict=True)
    ]
    depth, height, width = [UNIT_AXIS] * (3 - rank) + axes
    batched = len(shape) == rank + 2
    return Window(shape[0] if batched else 1, depth, height, width, shape[-1], rank, batched)


def _pads(pad: Any, rank: int) -> list[tuple[int, ...] | None]:
    """Each axis's (before, after), or None for "same"."""
    if isinstance(pad, str):
        return [None if checks.choice(pad, "pad", ("valid", "same")) == "same" else (0, 0)] * rank
    if not isinstance(pad, tuple | list):
        return [checks.integers(pad, "pad", 2, 0, MAX_EXTENT)] * rank
    if len(pad) != rank + 2 or not all(isinstance(pair, tuple | list) for pair in pad):
        raise ValueError(f"pad must have a [before, after] pair for each of {rank + 2} axes, got {pad!r}")
    pairs = [checks.integers(pair, "pad", 2, 0, MAX_EXTENT) for pair in pad]
    if pairs[0] != (0, 0) or pairs[-1] != (0, 0):
        raise ValueError(f"pad must be [0, 0] for the batch and the channels, got {pad!r}")
    return [*pairs[1:-1]]


def _axis(
    size: int, taps: int, stride: int, dilation: int, pad: tuple[int, ...] | None, rounding: str | None
) -> Axis:
    span = checks.integer((taps - 1) * dilation + 1, "the dilated window", most=MAX_EXTENT)
    if pad is None:
        out = ceil_div(size, stride)
        return Axis(size, out, taps, stride, dilation, max(0, (out - 1) * stride + span - size) // 2)
    room = size + sum(pad) - span
    if room < 0:
        raise ValueError(f"a window of {span} does not fit an axis of {size} padded by {pad}")
    slack = {"ceil": stride - 1, "round": stride // 2}.get(rounding or "floor", 0)
    out = checks.integer((room + slack) // stride + 1, "each spatial axis of the result", most=MAX_EXTENT)
    return Axis(size, out, taps, stride, dilation, pad[0])
