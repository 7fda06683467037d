"""Resampling images by a banded linear map along each axis."""

from __future__ import annotations

import numpy as np

from tensorkit.backends.opencl.runtime.launch import launch
from tensorkit.backends.opencl.shared.lanes import pixel_lanes, specialising
from tensorkit.core.dtypes import FLOAT32, Array, DType
from tensorkit.core.plan import ceil_div, spec_of
from tensorkit.core.steps import Program, chain
from tensorkit.geometry.band import Band, Extent, Runs

_BLOCK = 4  # output rows to an item, whose weights are one float4
_LONG_SUM = 1024  # terms from which a sum is compensated
_PASS_COST = 12  # of writing an element and reading it again, in taps
_ENOUGH_ITEMS = 1 << 16  # to keep a GPU busy


def resample(
    batch: int, height: Runs, width: Runs, channels: int, dtype: DType, out_dtype: DType, planes: int
) -> Program:
    """Bind the map for NHWC images. The dtypes are pixel dtypes, and integer results round and saturate.

    The order of the arithmetic depends only on the extents and on `planes`, the number of images times
    channels to tune for. So a part of an array gets the bits of the whole.
    """
    same_height, same_width = (_identity(runs.size, runs.extent.size) for runs in (height, width))
    new_height, new_width = (_identity(runs.out, runs.extent.out) for runs in (height, width))
    routes = [
        [(height, width)],
        [(height, same_width), (new_height, width)],
        [(same_height, width), (height, new_width)],
    ]
    route = min(
        routes, key=lambda route: sum(_cost(planes, down.extent, across.extent) for down, across in route)
    )
    if len(route) == 1:
        return _one_pass(batch, height, width, channels, dtype, out_dtype)
    first = _one_pass(batch, *route[0], channels, dtype, FLOAT32)
    second = _one_pass(batch, *route[1], channels, FLOAT32, out_dtype)
    return chain([first, second])


def _identity(size: int, whole: int) -> Runs:
    return Band.identity(size).packed()._replace(extent=Extent(whole, whole, 1))


def _cost(planes: int, height: Extent, width: Extent) -> float:
    rows = height.longest + (_BLOCK - 1) * height.size / height.out
    items: float = planes * ceil_div(height.out, _BLOCK) * width.out
    items = max(items, _ENOUGH_ITEMS + items / 8)  # few items are not free, above all on a CPU
    return items * (min(rows, height.size) * (width.longest + 2) + _BLOCK * _PASS_COST)


def _weights_from(runs: Runs, starts: Array, count: int) -> Array:
    """[out, count]: each output's weights for the inputs from its entry of `starts` on."""
    first, length, offset = runs.table.T[:, :, None]
    tap = starts[:, None] + np.arange(count) - first
    inside = (tap >= 0) & (tap < length)
    return np.where(inside, runs.weights[np.where(inside, offset + tap, 0)], np.float32(0))


def _row_tables(height: Runs, depth: int) -> tuple[Array, Array]:
    """The `spans` and `row_weights` of the kernel."""
    first, length, _ = height.table.T
    blocks = np.arange(0, height.out, _BLOCK)
    starts = np.minimum.reduceat(np.where(length > 0, first, height.size - 1), blocks)
    counts = np.maximum(np.maximum.reduceat(np.where(length > 0, first + length, 0), blocks) - starts, 0)
    most = max(ceil_div(int(counts.max()), depth), 1) * depth
    weights = np.zeros((len(blocks) * _BLOCK, most), np.float32)
    weights[: height.out] = _weights_from(height, starts.repeat(_BLOCK)[: height.out], most)
    spans = np.stack([starts, counts, np.arange(len(blocks)) * most, counts], axis=1).astype(np.int32)
    return spans, weights.reshape(-1, _BLOCK, most).transpose(0, 2, 1)


def _one_pass(
    batch: int, height: Runs, width: Runs, channels: int, dtype: DType, out_dtype: DType
) -> Program:
    lanes = pixel_lanes(channels)
    at_once, depth = (1, 1) if not specialising() else (4, 2) if lanes.size == 4 else (6, 2)
    taps = max(ceil_div(width.longest, at_once), 1) * at_once
    starts = width.table[:, 0]
    blocks = ceil_div(height.out, _BLOCK)
    count = batch * blocks * width.out * lanes.chunks
    spans, row_weights = _row_tables(height, depth)
    long_sums = height.extent.longest * ceil_div(width.extent.longest, at_once) >= _LONG_SUM
    return launch(
        "resample/band.resample",
        spec_of((batch, height.out, width.out, channels), out_dtype),
        [spec_of((batch, height.size, width.size, channels), dtype)],
        starts=starts.astype(np.int32),
        column_weights=_weights_from(width, starts, taps).T,
        spans=spans,
        row_weights=row_weights,
        items=count,
        defines={
            "T": dtype,
            "OUT": out_dtype,
            **lanes.defines,
            "TAPS": at_once,
            "DEPTH": depth,
            "ROWS": _BLOCK,
            "LONG_SUMS": long_sums,
        },
        count=count,
        chunks=lanes.chunks,
        out_width=width.out,
        blocks=blocks,
        height=height.size,
        width=width.size,
        out_height=height.out,
        taps=taps,
    )
