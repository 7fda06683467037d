"""Each window's argmax, and moving gradients by it."""

from __future__ import annotations

import math

import numpy as np

from tensorkit.backends.numpy.backend import kernel
from tensorkit.backends.numpy.morphology.dilation import add_tap
from tensorkit.backends.numpy.windows import has_few_outputs, small_reads, window_outputs, window_taps
from tensorkit.core.dtypes import Array
from tensorkit.core.plan import Plan
from tensorkit.geometry.window import Window

_NO_TAP = -1  # as uint8 it is 255, which is out of range too


@kernel("MaxPoolWinners", "Dilation2DWinners", "Dilation3DWinners")
def _argmax(plan: Plan[Window], x: Array, filter: Array | None = None) -> Array:
    """The first NaN, or else the first maximum. A tap whose filter entry is -inf is no candidate."""
    window = plan.geometry
    if filter is None and (reads := small_reads(window)):
        best = x.take(reads.inputs).argmax(0)
        return np.asarray(reads.taps[best, np.arange(best.size)])
    x = x.reshape(window.input_5d).astype(x.dtype if filter is None else filter.dtype, copy=False)
    argmax = np.full(window.output_5d, _NO_TAP, np.int32)
    (_argmax_by_output if has_few_outputs(*window.axes) else _argmax_by_tap)(argmax, window, x, filter)
    return argmax.astype(plan.dtype)


def _argmax_by_tap(argmax: Array, window: Window, x: Array, filter: Array | None) -> None:
    best = np.zeros(window.output_5d, x.dtype)
    for index, outputs, inputs in window_taps(window):
        tap = None if filter is None else filter.reshape(window.taps, -1)[index]
        value, so_far = x[inputs] if tap is None else add_tap(x[inputs], tap), best[outputs]
        better = (argmax[outputs] == _NO_TAP) | ~((value <= so_far) | np.isnan(so_far))
        if tap is not None:
            better &= tap != -np.inf
        np.copyto(so_far, value, where=better)
        np.copyto(argmax[outputs], index, where=better)


def _argmax_by_output(argmax: Array, window: Window, x: Array, filter: Array | None) -> None:
    for output, inside, inputs in window_outputs(window):
        values = x[inputs]
        sides = values.shape[1:-1]
        flat = (window.batch, -1, window.channels)
        if filter is None:
            found, exists = values.reshape(flat).argmax(1), np.True_
        else:
            taps = filter.reshape(-1, *filter.shape[-3:])[inside]
            candidates = (taps != -np.inf).reshape(flat[1:])
            values = add_tap(values, taps).reshape(flat)
            found = np.where(values.max(1) == -np.inf, candidates.argmax(0), values.argmax(1))
            exists = candidates.any(0)
        d, h, w = (part.start + i for part, i in zip(inside, np.unravel_index(found, sides), strict=True))
        argmax[output] = np.where(exists, (d * window.height.taps + h) * window.width.taps + w, _NO_TAP)


@kernel("WindowScatter")
def _scatter(plan: Plan[Window], dy: Array, argmax: Array) -> Array:
    indices = plan.geometry.input_indices(argmax)
    found = indices >= 0
    return np.bincount(indices[found], dy.reshape(found.shape)[found], math.prod(plan.shape))


@kernel("WindowGather")
def _gather(plan: Plan[Window], values: Array, argmax: Array) -> Array:
    indices = plan.geometry.input_indices(argmax)
    out, found = np.zeros(indices.shape, plan.dtype), indices >= 0
    out[found] = values.reshape(-1)[indices[found]]
    return out


def _filter_indices(window: Window, argmax: Array) -> tuple[Array, Array]:
    """Each argmax's index in the flattened filter, and whether it is a tap at all."""
    taps = argmax.astype(np.int64)
    found = (taps >= 0) & (taps < window.taps)
    return np.where(found, taps, 0) * window.channels + np.arange(window.channels), found


@kernel("WindowTapSum")
def _tap_sum(plan: Plan[Window], dy: Array, argmax: Array) -> Array:
    indices, found = _filter_indices(plan.geometry, argmax)
    return np.bincount(indices[found], dy[found], plan.geometry.taps * plan.geometry.channels)


@kernel("WindowTapGather")
def _tap_gather(plan: Plan[Window], values: Array, argmax: Array) -> Array:
    indices, found = _filter_indices(plan.geometry, argmax)
    return np.where(found, values.reshape(-1)[indices], 0)
