"""Separable filters: resizing, its adjoint and the Gaussian blur."""

from __future__ import annotations

from tensorkit.backends.numpy.backend import kernel
from tensorkit.backends.numpy.resize import apply_band
from tensorkit.core.dtypes import Array, saturate
from tensorkit.core.plan import Plan
from tensorkit.geometry.resample import Resample


@kernel("Resample", "ResampleGrad", "GaussianBlur")
def _resample(plan: Plan[Resample], x: Array) -> Array:
    g = plan.geometry
    depth, height, width = bands = [axis.band() for axis in g.axes]
    x = x.reshape(g.batch, depth.size, height.size, width.size, g.channels)
    extents = [axis.packed().extent for axis in g.axes]
    # The axis that shrinks most goes first, which bounds the intermediates.
    for axis in sorted((1, 2, 3), key=lambda i: extents[i - 1].out / extents[i - 1].size):
        band = bands[axis - 1]
        x = x.take(band.start, axis) if g.axes[axis - 1].copies else apply_band(x, band, axis)
    return saturate(x, plan.dtype)
