"""The box blur, from cumulative sums."""

from __future__ import annotations

import numpy as np

from tensorkit.backends.numpy.backend import kernel
from tensorkit.core.dtypes import FLOAT64, INT64, Array
from tensorkit.core.plan import Plan, round_up
from tensorkit.geometry.box_blur import BoxAxis, BoxBlur


def _window_sums(x: Array, axis: BoxAxis) -> Array:
    """Along the first axis. A run is the end of one block of `taps` values and the start of the next.

    Nothing is subtracted, so a NaN or a huge value leaves no trace outside its windows.
    """
    size, taps = axis.size, axis.taps
    length = round_up(size, taps)
    sources = np.pad(axis.sources(), (0, length - size))
    ends, starts = (x[sources[at : at + length]].reshape(-1, taps, *x.shape[1:]) for at in (0, taps))
    sums: Array = ends[:, ::-1].cumsum(1)[:, ::-1]
    sums[:, 1:] += starts[:, :-1].cumsum(1)
    sums = sums.reshape(length, *x.shape[1:])[:size]
    if axis.repeats:
        sums += axis.repeats * x.cumsum(0)[-1]
    return sums


@kernel("BoxBlur")
def _box_blur(plan: Plan[BoxBlur], x: Array) -> Array:
    g, is_float = plan.geometry, plan.dtype.kind == "f"
    x = x.reshape(g.batch, g.height.size, g.width.size, g.channels)
    if is_float:
        x = x.astype(FLOAT64)
    else:  # Python's integers, where a sum could pass int64
        x = x.astype(INT64 if max(int(x.max()), -int(x.min())) * g.area < 2**63 else object)
    for index, axis in ((1, g.height), (2, g.width)):
        x = np.moveaxis(_window_sums(np.moveaxis(x, index, 0), axis), 0, index)
        x = x / axis.window if is_float else x
    if is_float:
        return x
    floor = x // g.area
    return np.asarray(floor + (2 * (x % g.area) + floor % 2 > g.area))
