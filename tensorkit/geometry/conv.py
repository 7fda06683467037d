"""A convolution, and the sweeps that compute it and its input gradient."""

from __future__ import annotations

import math
from typing import NamedTuple

from tensorkit.core.plan import Shape
from tensorkit.geometry.window import Axis, Window

# The kernels that take a Convolution, for sequences, images, volumes and depthwise.
FORWARD = ("Conv1D", "Conv2D", "Conv3D", "DepthwiseConv2dNative")
TO_INPUT = (
    "Conv1DBackpropInput",
    "Conv2DBackpropInput",
    "Conv3DBackpropInputV2",
    "DepthwiseConv2dNativeBackpropInput",
)
TO_FILTER = (
    "Conv1DBackpropFilter",
    "Conv2DBackpropFilter",
    "Conv3DBackpropFilterV2",
    "DepthwiseConv2dNativeBackpropFilter",
)

_MAX_PHASES = 1 << 16


class Convolution(NamedTuple):
    """The filter is [*taps, window.channels, filters]. If depthwise, each channel has its own `filters`."""

    window: Window
    filters: int
    depthwise: bool

    @property
    def out_channels(self) -> int:
        return self.filters * self.window.channels if self.depthwise else self.filters

    @property
    def output_shape(self) -> Shape:
        return (*self.window.output_shape[:-1], self.out_channels)

    @property
    def output_5d(self) -> Shape:
        return (*self.window.output_5d[:-1], self.out_channels)

    @property
    def pixels(self) -> int:
        """How many positions the filter takes, over the whole batch."""
        return math.prod(self.window.output_5d[:-1])

    @property
    def is_pointwise(self) -> bool:
        """Whether each output pixel reads just the input pixel in its place."""
        return all((a.taps, a.stride, a.before, a.out) == (1, 1, 0, a.size) for a in self.window.axes)

    @property
    def cost(self) -> int:
        return 2 * self.window.cost * self.filters

    @property
    def extents(self) -> list[int]:
        """For each axis, a bound on the positions that a kernel computes, padding included."""
        return [a.size + a.before + (a.out - 1) * a.stride + a.taps * a.dilation for a in self.window.axes]

    @property
    def has_few_phases(self) -> bool:
        """Whether the backward sweeps are worth listing. Only strides in the hundreds are not."""
        return math.prod(min(axis.stride, axis.size) for axis in self.window.axes) <= _MAX_PHASES

    def sweeps(self, backward: bool) -> list[Sweep]:
        """Each axis of the convolution, or of its gradient for the input."""
        axes, tap_size = self.window.axes, self.window.channels * self.filters
        tap_steps = (tap_size * math.prod(axis.taps for axis in axes[i + 1 :]) for i in range(3))
        return list(map(backward_sweep if backward else forward_sweep, axes, tap_steps))


class Phase(NamedTuple):
    """The outputs of a sweep that use the same taps."""

    first: int
    outputs: int
    taps: int
    before: int
    weights: int  # where its first tap starts in the filter


class Sweep(NamedTuple):
    """One axis of a sum over taps, in which every output is written once.

    Output `j` of a phase is stored at `first + j * out_step`. Its tap `t` takes the input at
    `j * stride + t * dilation - before`, if that exists, and the filter from `weights + t * tap_step`.
    """

    size: int
    out: int
    stride: int
    dilation: int
    out_step: int
    tap_step: int
    phases: tuple[Phase, ...]


def forward_sweep(axis: Axis, tap_step: int) -> Sweep:
    phase = Phase(0, axis.out, axis.taps, axis.before, 0)
    return Sweep(axis.size, axis.out, axis.stride, axis.dilation, 1, tap_step, (phase,))


def backward_sweep(axis: Axis, tap_step: int) -> Sweep:
    """Inputs a stride apart were read by the same taps, so each such set is a plain convolution of dy."""
    skip, phases = axis.tap_period, []
    for first, lowest in enumerate(axis.lowest_taps(min(axis.stride, axis.size)).tolist()):
        outputs = len(range(first, axis.size, axis.stride))
        if 0 <= lowest < axis.taps:
            taps = range(lowest, axis.taps, skip)  # taken backwards, so that dy is read forwards
            before = (taps[-1] * axis.dilation - axis.before - first) // axis.stride
            phases.append(Phase(first, outputs, len(taps), before, taps[-1] * tap_step))
        else:
            phases.append(Phase(first, outputs, 0, 0, 0))
    return Sweep(
        axis.out,
        axis.size,
        1,
        skip * axis.dilation // axis.stride,
        axis.stride,
        -skip * tap_step,
        tuple(phases),
    )


def plain_sweeps(rows: int) -> list[Sweep]:
    """The rows of a matrix, as the pixels of a pointwise convolution."""
    return [forward_sweep(Axis(size, size, 1, 1, 1, 0), 0) for size in (1, 1, rows)]
