"""Finding the tap that wins each window, and moving gradients by it."""

from __future__ import annotations

import numpy as np

from tensorkit.backends.numpy.backend import kernel
from tensorkit.backends.numpy.morphology.dilation import add_tap
from tensorkit.backends.numpy.windows import window_taps
from tensorkit.core.dtypes import Array
from tensorkit.core.plan import Plan
from tensorkit.geometry.window import Window


@kernel("MaxPoolWinners", "Dilation2DWinners", "Dilation3DWinners")
def _winners(plan: Plan[Window], x: Array, filter: Array | None = None) -> Array:
    """The first NaN wins, or else the first maximum. A window of -inf has no winner: all bits set."""
    window = plan.geometry
    x = x.reshape(window.input_5d).astype(x.dtype if filter is None else filter.dtype, copy=False)
    best = np.full(window.output_5d, -np.inf, x.dtype)
    winners = np.full(window.output_5d, -1).astype(plan.dtype)
    for index, outputs, inputs in window_taps(window):
        value = x[inputs] if filter is None else add_tap(x[inputs], filter.reshape(window.taps, -1)[index])
        wins = ~(value <= best[outputs]) & ~np.isnan(best[outputs])
        best[outputs][wins] = value[wins]
        winners[outputs][wins] = index
    return winners


@kernel("WindowScatter")
def _scatter(plan: Plan[Window], dy: Array, winners: Array) -> Array:
    window = plan.geometry
    dy, winners = dy.reshape(window.output_5d), winners.reshape(window.output_5d)
    dx = np.zeros(window.input_5d)
    for index, outputs, inputs in window_taps(window):
        dx[inputs] += np.where(winners[outputs] == index, dy[outputs], 0)
    return dx


@kernel("WindowGather")
def _gather(plan: Plan[Window], values: Array, winners: Array) -> Array:
    window = plan.geometry
    values, winners = values.reshape(window.input_5d), winners.reshape(window.output_5d)
    out = np.zeros(window.output_5d, plan.dtype)
    for index, outputs, inputs in window_taps(window):
        out[outputs] = np.where(winners[outputs] == index, values[inputs], out[outputs])
    return out


def _filter_slots(window: Window, winners: Array) -> tuple[Array, Array]:
    """Each winner's place in the flattened filter, and whether it is a tap at all."""
    taps = winners.astype(np.int64)
    won = (taps >= 0) & (taps < window.taps)
    return np.where(won, taps, 0) * window.channels + np.arange(window.channels), won


@kernel("WindowTapSum")
def _tap_sum(plan: Plan[Window], dy: Array, winners: Array) -> Array:
    slots, won = _filter_slots(plan.geometry, winners)
    return np.bincount(slots[won], dy[won], plan.geometry.taps * plan.geometry.channels)


@kernel("WindowTapGather")
def _tap_gather(plan: Plan[Window], values: Array, winners: Array) -> Array:
    slots, won = _filter_slots(plan.geometry, winners)
    return np.where(won, values.reshape(-1)[slots], 0)
