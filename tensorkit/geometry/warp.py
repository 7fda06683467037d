"""A projective warp, and the exact rule for where each of its pixels reads.

Every backend does the arithmetic of `locate` in the same order, in float32 and without fused
multiply-adds, so that they agree on which side of a pixel's edge a position falls.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Literal, NamedTuple, TypeAlias, get_args

import numpy as np

from tensorkit.core.dtypes import Array

Interpolation: TypeAlias = Literal["nearest", "bilinear"]
FillMode: TypeAlias = Literal["constant", "reflect", "wrap", "nearest"]

INTERPOLATIONS: tuple[Interpolation, ...] = get_args(Interpolation)
FILL_MODES: tuple[FillMode, ...] = get_args(FillMode)
HUGE = 2**22
MAX_SIDE = 2**23  # past this, `c + 0.5` is not exact in float32


class Warp(NamedTuple):
    batch: int
    height: int
    width: int
    channels: int
    out_height: int
    out_width: int
    matrices: int  # 1 when all images share one, or else `batch`
    interpolation: str
    fill_mode: str
    fill_value: float


class Position(NamedTuple):
    """Where the output pixels read along one axis. Each array is [matrices, height, width]."""

    raw: Array  # as the matrix gives it
    slope: Array  # of the moved position against `raw`: 1, -1 if mirrored, or 0 if clamped
    first: Array  # the first tap, which under "constant" may lie outside the image
    fraction: Array  # the second tap's weight


class Located(NamedTuple):
    x: Position
    y: Position
    k: Array  # the denominator
    live: Array  # false where the pixel is `fill_value` whatever the image holds


def locate(warp: Warp, transforms: Array) -> Located:
    """Work out every output pixel's taps, in the float dtype of `transforms`."""
    a = transforms.reshape(-1, 8).T[:, :, None, None]
    x = np.arange(warp.out_width, dtype=a.dtype)
    y = np.arange(warp.out_height, dtype=a.dtype)[:, None]
    with np.errstate(all="ignore"):
        k = a[6] * x + (a[7] * y + 1)
        raw_x, raw_y = (a[0] * x + (a[1] * y + a[2])) / k, (a[3] * x + (a[4] * y + a[5])) / k
        live = np.isfinite(raw_x) & np.isfinite(raw_y)
        if warp.fill_mode == "constant":
            live &= (raw_x >= -1) & (raw_x < warp.width) & (raw_y >= -1) & (raw_y < warp.height)
        along_x = _position(warp, np.where(live, raw_x, 0), warp.width)
        along_y = _position(warp, np.where(live, raw_y, 0), warp.height)
    return Located(along_x, along_y, np.where(live, k, 1), live)


def _position(warp: Warp, raw: Array, size: int) -> Position:
    moved, slope = move_inside(raw, raw.dtype.type(size), warp.fill_mode)
    index = np.floor(moved + raw.dtype.type(0.5) if warp.interpolation == "nearest" else moved)
    return Position(raw, slope, index.astype(np.int64), moved - index)


def move_inside(c: Array, n: Array, fill_mode: str) -> tuple[Array, Array]:
    """Bring positions into [0, n - 1] as the fill mode says. Gives them and their slopes."""
    one = c.dtype.type(1)
    slope, last = np.ones_like(c), n - one
    if fill_mode == "constant":
        return c, slope
    if fill_mode == "reflect":
        c = np.where(np.abs(c) < HUGE, c, np.fmod(c, n + n))  # exact, as the quotient below would not be
        m = np.where(c < 0, -one - c, c)  # mirroring first keeps a small negative position exact
        m = m - (n + n) * np.floor(m / (n + n))
        slope = np.where((c < 0) != (m >= n), -slope, slope)
        c = np.where(m >= n, (n + last) - m, m)
    elif fill_mode == "wrap" and n > 1:
        below, above = c + n * (np.floor(-c / last) + one), c - n * np.floor(c / last)
        c = np.where(c < 0, below, np.where(c > last, above, c))
    inside = (c >= 0) & (c < last)
    return np.where(inside, c, np.where(c >= last, last, one - one)), slope * inside


def taps(warp: Warp, at: Located) -> Iterator[tuple[Array, Array]]:
    """For each tap, row by row: its pixel's index in the whole batch, and whether it is read.

    A tap that is not read stands for `fill_value`.
    """
    first = np.arange(warp.batch)[:, None, None] * (warp.height * warp.width)
    steps = (0,) if warp.interpolation == "nearest" else (0, 1)
    for row, column in [(at.y.first + i, at.x.first + j) for i in steps for j in steps]:
        y, x = np.clip(row, 0, warp.height - 1), np.clip(column, 0, warp.width - 1)
        inside = at.live & (y == row) & (x == column) if warp.fill_mode == "constant" else at.live
        index = first + y * warp.width + x
        yield index, np.broadcast_to(inside, index.shape)
