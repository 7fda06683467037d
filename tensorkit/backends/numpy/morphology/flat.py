"""Maximum and minimum filters with a flat footprint."""

from __future__ import annotations

import numpy as np

from tensorkit.backends.numpy.backend import kernel
from tensorkit.core.dtypes import Array
from tensorkit.core.plan import Plan
from tensorkit.geometry.morphology import Flat


def _sliding(best: np.ufunc, x: Array, length: int, axis: int) -> Array:
    """The best of each `length` neighbours along an axis, by doubling the span."""
    x, span = np.moveaxis(x, axis, 0), 1
    while span < length:
        step = min(span, length - span)
        x, span = best(x[:-step], x[step:]), span + step
    return np.moveaxis(x, 0, axis)


@kernel("FlatMorphology")
def _flat(plan: Plan[Flat], x: Array) -> Array:
    flat, window = plan.geometry, plan.geometry.window
    best, padding = np.minimum if flat.minimum else np.maximum, flat.padding_value(plan.dtype)
    padded = np.pad(x.reshape(window.output_shape), flat.pad, constant_values=np.asarray(padding, plan.dtype))
    if flat.taps is None:
        for axis, taps in enumerate(flat.size, 1):
            padded = _sliding(best, padded, taps, axis)
        return padded
    out = np.full(window.output_shape, padding, plan.dtype)
    rows, starts, lengths = flat.chords().T
    corners = np.stack([*np.unravel_index(rows, flat.size[:-1]), starts], axis=1)
    for length in np.unique(lengths):
        chords = _sliding(best, padded, length, window.rank)
        for corner in corners[lengths == length]:
            region = (slice(first, first + axis.size) for first, axis in zip(corner, flat.axes, strict=True))
            best(out, chords[:, *region], out=out)
    return out
