"""Walking a window tap by tap or output by output. A Python loop should take whichever are fewer."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from tensorkit.core.dtypes import FLOAT64, Array
from tensorkit.geometry.window import Axis, Window

Region = tuple[Any, ...]
_Walk = Callable[[Axis], Iterator[tuple[int, slice, slice]]]
_SHORT = 64
_MOST_READS = 2048  # in a table


def _kept_if_short(walk: _Walk) -> _Walk:
    """Working out a short walk takes longer than a small kernel does."""
    kept = functools.lru_cache(256)(lambda axis: tuple(walk(axis)))
    return lambda axis: iter(kept(axis)) if max(axis.taps, axis.out) <= _SHORT else walk(axis)


@_kept_if_short
def axis_taps(axis: Axis) -> Iterator[tuple[int, slice, slice]]:
    """Each tap that some output has inside the input, with those outputs and their inputs."""
    first, count = axis.valid_taps()
    changes = (np.diff(first, prepend=-1) != 0) | (np.diff(count, prepend=-1) != 0)  # only near the ends
    done = 0
    # A window may be far larger than its input, so only the taps that matter are visited.
    for start, length in sorted(zip(first[changes].tolist(), count[changes].tolist(), strict=True)):
        for tap in range(max(start, done), start + length):
            if slices := axis.slices(tap):
                yield tap, *slices
            done = tap + 1


def window_taps(window: Window) -> Iterator[tuple[int, Region, Region]]:
    """Each such tap's index, and the regions of the 5-D output and input that it joins."""
    for taps in itertools.product(*map(axis_taps, window.axes)):
        (d, h, w), outputs, inputs = zip(*taps, strict=True)
        index = (d * window.height.taps + h) * window.width.taps + w
        yield index, (slice(None), *outputs), (slice(None), *inputs)


@_kept_if_short
def axis_outputs(axis: Axis) -> Iterator[tuple[int, slice, slice]]:
    """Each output that reads some input, with its taps inside the input and the inputs that they read."""
    runs = axis.reads()
    for output in np.flatnonzero(runs.length).tolist():
        start, length, tap = int(runs.start[output]), int(runs.length[output]), int(runs.tap[output])
        yield output, slice(tap, tap + length), slice(start, start + (length - 1) * runs.step + 1, runs.step)


def window_outputs(window: Window) -> Iterator[tuple[Region, Region, Region]]:
    """Each such position of the 5-D output, with its regions of the three axes of taps and of the input."""
    for parts in itertools.product(*map(axis_outputs, window.axes)):
        output, taps, inputs = zip(*parts, strict=True)
        yield (slice(None), *output), taps, (slice(None), *inputs)


class Reads(NamedTuple):
    """What all windows read, each `[taps, outputs]`. A tap outside the input repeats the nearest inside."""

    inputs: Array  # places in the flat input
    taps: Array
    filter: Array  # places in a flat `[taps, channels]`


@functools.lru_cache(32)
def small_reads(window: Window) -> Reads | None:
    """A table that spares a small call its loop. None if it would be large, or some window reads nothing."""
    if not 0 < window.cost <= _MOST_READS:
        return None
    batch, *outputs, channel = np.indices(window.output_5d).reshape(5, 1, -1)
    wanted = np.indices([axis.taps for axis in window.axes]).reshape(3, -1, 1)
    inputs, taps = batch, np.zeros_like(batch)
    for axis, output, tap in zip(window.axes, outputs, wanted, strict=True):
        first, count = axis.valid_taps()
        if not count.all():
            return None
        nearest = np.clip(tap, first[output], (first + count - 1)[output])
        inputs = inputs * axis.size + axis.reads().start[output] + (nearest - first[output]) * axis.dilation
        taps = taps * axis.taps + nearest
    return Reads(inputs * window.channels + channel, taps, taps * window.channels + channel)


def has_few_outputs(*axes: Axis) -> bool:
    """Whether there are fewer output positions than taps that reach the input."""
    return math.prod(axis.out for axis in axes) < math.prod(axis.trimmed().taps for axis in axes)


def sum_in_order(x: Array) -> Array:
    """The sum over the first axis in float64, with the bits of a loop over it."""
    total: Array = np.cumsum(x, 0, FLOAT64)[-1] if len(x) else np.zeros(x.shape[1:])
    return total
