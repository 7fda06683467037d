"""Resizing and its adjoints, as one banded linear map per axis."""

from __future__ import annotations

import numpy as np

from tensorkit.backends.numpy.backend import kernel
from tensorkit.backends.numpy.windows import sum_in_order
from tensorkit.core.dtypes import Array, saturate
from tensorkit.core.plan import Plan
from tensorkit.geometry.band import Band
from tensorkit.geometry.resize import Crops, Resize


def apply_band(x: Array, band: Band, axis: int) -> Array:
    """Apply a band along an axis, in float64. Taps are added in order, and those of weight 0 are skipped."""
    if band.copies:
        return x.take(band.start, axis)
    x = np.moveaxis(x, axis, 0)
    out = np.zeros((band.out, *x.shape[1:]))
    weights = band.weights.reshape(*band.weights.shape, *[1] * (x.ndim - 1))
    if band.out < band.weights.shape[1]:  # the Python loop takes whichever are fewer, outputs or taps
        for row in np.flatnonzero(band.length):
            taps = np.flatnonzero(band.weights[row])
            out[row] += sum_in_order(weights[row, taps] * x[band.start[row] + taps])
    else:
        for tap in range(band.weights.shape[1]):
            rows = np.flatnonzero(band.weights[:, tap])
            out[rows] += weights[rows, tap] * x[band.start[rows] + tap]
    return np.moveaxis(out, 0, axis)


def _apply_both(x: Array, height: Band, width: Band) -> Array:
    # The axis that shrinks more goes first, which bounds the intermediate.
    if height.out * width.size <= height.size * width.out:
        return apply_band(apply_band(x, height, -3), width, -2)
    return apply_band(apply_band(x, width, -2), height, -3)


@kernel("ResizeBilinear")
def _bilinear(plan: Plan[Resize], images: Array) -> Array:
    g = plan.geometry
    return saturate(_apply_both(images, g.height.linear_band(), g.width.linear_band()), plan.dtype)


@kernel("ResizeBilinearGrad")
def _bilinear_gradient(plan: Plan[Resize], dy: Array) -> Array:
    g = plan.geometry
    return _apply_both(dy, g.height.linear_band().transposed(), g.width.linear_band().transposed())


@kernel("ResizeNearestNeighbor")
def _nearest(plan: Plan[Resize], images: Array) -> Array:
    return images[..., plan.geometry.height.nearest()[:, None], plan.geometry.width.nearest(), :]


@kernel("ResizeNearestNeighborGrad")
def _nearest_gradient(plan: Plan[Resize], dy: Array) -> Array:
    g = plan.geometry
    return _apply_both(dy, g.height.nearest_band().transposed(), g.width.nearest_band().transposed())


@kernel("SampleCrops")
def _crops(plan: Plan[Crops], image: Array, rows: Array, columns: Array, indices: Array) -> Array:
    bilinear, fill = plan.geometry

    def taps(at: Array, size: int) -> tuple[Array, list[Array], Array]:
        inside = (at >= 0) & (at <= at.dtype.type(size - 1))
        at = np.where(inside, at, 0)
        whole = np.floor(at if bilinear else at + 0.5)
        first = np.minimum(whole.astype(np.intp), size - 1)
        both = [first, np.minimum(first + (at > whole), size - 1)]
        return inside, both[: 1 + bilinear], np.where(at == whole, 0.5, at - whole)[..., None]

    def blend(values: list[Array], weight: Array) -> Array:
        return values[0] * (1 - weight) + values[1] * weight if bilinear else values[0]

    exists = ((indices >= 0) & (indices < len(image)))[:, None, None]
    own = np.where(exists, indices[:, None, None], 0)
    has_row, ys, down = taps(rows[:, :, None], image.shape[1])
    has_column, xs, across = taps(columns[:, None], image.shape[2])
    crops = blend([blend([image[own, y, x] for x in xs], across) for y in ys], down)
    return np.where((exists & has_row & has_column)[..., None], crops.astype(plan.dtype, copy=False), fill)
