"""The median filter."""

from __future__ import annotations

import itertools

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tensorkit.backends.numpy.backend import kernel
from tensorkit.backends.numpy.windows import small_reads, window_taps
from tensorkit.core.dtypes import Array, sortable
from tensorkit.core.plan import Plan
from tensorkit.geometry.median import Median
from tensorkit.geometry.window import Window

_BLOCK = 1 << 18  # taps that are copied at a time


def _weights(kept: int, taps: int) -> Array:
    """How often each kept tap counts. The outermost ones stand for those beyond, which read the same edge."""
    return np.bincount(np.clip(np.arange(taps) - (taps - kept) // 2, 0, kept - 1))


def _medians(values: Array, weights: Array, area: int) -> Array:
    if len(weights) == area:
        medians = np.partition(values, area // 2)[:, area // 2]
    else:
        order = np.argsort(values)
        rows = np.arange(len(values))
        medians = values[rows, order[rows, (weights[order].cumsum(1) > area // 2).argmax(1)]]
    return np.where(np.isnan(values).any(1), np.nan, medians + 0) if values.dtype.kind == "f" else medians


@kernel("MedianFilter")
def _median(plan: Plan[Median], x: Array) -> Array:
    g, window, x = plan.geometry, plan.geometry.window, sortable(x)
    if (reads := small_reads(window)) and len(reads.inputs) == g.area:
        ordered = x.take(reads.inputs)
        ordered.sort(0)  # which puts any NaN last
        middle: Array = ordered[g.area // 2]
        return np.where(np.isnan(ordered[-1]), np.nan, middle + 0) if x.dtype.kind == "f" else middle.copy()
    _, height, width = window.axes
    edges = [(0, 0), (height.before,) * 2, (width.before,) * 2, (0, 0)]
    padded = np.pad(x.reshape(window.output_shape), edges, "edge")
    windows = sliding_window_view(padded, (height.taps, width.taps), (1, 2))
    weights = np.outer(_weights(height.taps, g.rows), _weights(width.taps, g.columns)).ravel()
    out = np.empty(window.output_shape, plan.dtype)
    steps: list[int] = []
    room = _BLOCK // window.taps
    for size in reversed(out.shape):
        steps.insert(0, max(min(room, size), 1))
        room //= size
    slices = (
        [slice(i, i + step) for i in range(0, size, step)]
        for size, step in zip(out.shape, steps, strict=True)
    )
    for block in itertools.product(*slices):
        values = windows[block].reshape(-1, window.taps)
        out[block] = _medians(values, weights, g.area).reshape(out[block].shape)
    return out


@kernel("MedianWinners")
def _argmedian(plan: Plan[Window], x: Array, median: Array) -> Array:
    window = plan.geometry
    x, median = x.reshape(window.input_5d), median.reshape(window.output_5d)
    taps = np.full(window.output_5d, -1, np.int32)
    for index, outputs, inputs in window_taps(window):
        matches = (x[inputs] == median[outputs]) | np.isnan(x[inputs])
        np.copyto(taps[outputs], index, where=matches & (taps[outputs] < 0))
    return taps.astype(plan.dtype)
