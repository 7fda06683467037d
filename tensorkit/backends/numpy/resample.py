"""Separable filters: resizing, its adjoint and the Gaussian blur."""

from __future__ import annotations

import functools

import numpy as np

from tensorkit.backends.numpy.backend import kernel
from tensorkit.backends.numpy.resize import apply_band
from tensorkit.core.dtypes import FLOAT64, Array, saturate
from tensorkit.core.plan import Plan
from tensorkit.geometry.resample import Gaussian, Resample

_SHORT = 64
_FEW_TERMS = 2048
_short_weights = functools.lru_cache(64)(Gaussian.folded_kernel)


@kernel("Resample", "ResampleGrad")
def _resample(plan: Plan[Resample], x: Array) -> Array:
    g = plan.geometry
    depth, height, width = bands = [axis.band() for axis in g.axes]
    x = x.reshape(g.batch, depth.size, height.size, width.size, g.channels)
    extents = [axis.packed().extent for axis in g.axes]
    # The axis that shrinks most goes first, which bounds the intermediates.
    for axis in sorted((1, 2, 3), key=lambda i: extents[i - 1].out / extents[i - 1].size):
        x = apply_band(x, bands[axis - 1], axis)
    return saturate(x, plan.dtype)


@kernel("GaussianBlur", "GaussianBlur3D")
def _blur(plan: Plan[Resample], x: Array) -> Array:
    g = plan.geometry
    x = x.reshape(g.batch, g.depth.size, g.height.size, g.width.size, g.channels)
    for position, axis in enumerate(g.axes, 1):
        if isinstance(axis, Gaussian) and not axis.copies:
            x = _filter_mirrored(x.swapaxes(0, position), _weights(axis)).swapaxes(0, position)
    return saturate(x, plan.dtype)


def _weights(axis: Gaussian) -> Array:
    return _short_weights(axis) if axis.radius <= _SHORT else axis.folded_kernel()


def _filter_mirrored(x: Array, weights: Array) -> Array:
    """Filter along the first axis, in float64."""
    radius, size = len(weights) // 2, len(x)
    padded = np.concatenate([x[:radius][::-1], x, x[::-1][:radius]], dtype=FLOAT64)
    if padded.size * len(weights) <= _FEW_TERMS:  # the same sums, without a loop
        terms = padded[np.add.outer(np.arange(len(weights)), np.arange(size))]
        terms *= weights.reshape(-1, *[1] * x.ndim)
        return np.asarray(np.add.accumulate(terms)[-1] + 0)
    out = np.zeros_like(padded[:size])
    for tap, weight in enumerate(weights):
        out += weight * padded[tap : tap + size]
    return out
