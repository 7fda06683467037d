"""Convolutions and their gradients, one tap at a time."""

from __future__ import annotations

import math

import numpy as np

from tensorkit.backends.numpy.backend import kernel
from tensorkit.backends.numpy.windows import window_taps
from tensorkit.core.dtypes import FLOAT64, Array
from tensorkit.core.plan import Plan, Shape
from tensorkit.geometry.conv import FORWARD, TO_FILTER, TO_INPUT, Convolution


@kernel(*FORWARD)
def _convolve(plan: Plan[Convolution], x: Array, filter: Array) -> Array:
    g = plan.geometry
    x, filter = _widened(x, g.window.input_5d), _widened(filter, _taps(g))
    out = np.zeros(_outputs(g), x.dtype)
    for tap, outputs, inputs in window_taps(g.window):
        out[outputs] += x[inputs][..., None] * filter[tap] if g.depthwise else _mixed(x[inputs], filter[tap])
    return out


@kernel(*TO_INPUT)
def _input_gradient(plan: Plan[Convolution], dy: Array, filter: Array) -> Array:
    g = plan.geometry
    dy, filter = _widened(dy, _outputs(g)), _widened(filter, _taps(g))
    dx = np.zeros(g.window.input_5d, dy.dtype)
    for tap, outputs, inputs in window_taps(g.window):
        part = dy[outputs]
        dx[inputs] += (part * filter[tap]).sum(-1) if g.depthwise else _mixed(part, filter[tap].T)
    return dx


@kernel(*TO_FILTER)
def _filter_gradient(plan: Plan[Convolution], x: Array, dy: Array) -> Array:
    g, pixels = plan.geometry, (0, 1, 2, 3)
    x, dy = _widened(x, g.window.input_5d), _widened(dy, _outputs(g))
    out = np.zeros(_taps(g), x.dtype)
    for tap, outputs, inputs in window_taps(g.window):
        if g.depthwise:
            out[tap] = (x[inputs][..., None] * dy[outputs]).sum(pixels)
        else:
            out[tap] = np.tensordot(x[inputs], dy[outputs], (pixels, pixels))
    return out


def _mixed(pixels: Array, matrix: Array) -> Array:
    """Each pixel times a matrix. `np.tensordot` takes longer to set up than a small product does."""
    if len(matrix) == 1:
        return pixels * matrix
    rows = pixels.reshape(math.prod(pixels.shape[:-1]), len(matrix))
    return (rows @ matrix).reshape(*pixels.shape[:-1], matrix.shape[1])


def _taps(g: Convolution) -> Shape:
    return g.window.taps, g.window.channels, g.filters


def _outputs(g: Convolution) -> Shape:
    return (*g.window.output_5d, g.filters) if g.depthwise else g.output_5d


def _widened(array: Array, shape: Shape) -> Array:
    """float64 keeps long sums accurate, and float16's from overflowing on the way."""
    return array.astype(FLOAT64, copy=False).reshape(shape)
