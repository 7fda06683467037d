"""Binding opencl/morphology/small_footprint.cl, which is built for one footprint of a volume."""

from __future__ import annotations

import itertools

import numpy as np

from tensorkit.backends.opencl.runtime.launch import WIDE_BYTES, group_size, launch
from tensorkit.backends.opencl.shared.lanes import specialising
from tensorkit.core.dtypes import FLOAT32, DType
from tensorkit.core.plan import Plan, ceil_div
from tensorkit.core.steps import Program
from tensorkit.geometry.morphology import Flat

_MOST_TAPS = 9  # along an axis
_PLANES, _ROWS = 4, 4  # of an item's results


def takes(plan: Plan[Flat]) -> bool:
    flat, (x,) = plan.geometry, plan.inputs
    # An item works out the offsets of planes that lie outside the volume too.
    plane = x.size // (flat.window.batch * flat.window.depth.size)
    fits = x.nbytes >= WIDE_BYTES or x.size + (_PLANES + _ROWS + 2 * _MOST_TAPS) * plane < WIDE_BYTES
    return specialising() and flat.window.rank == 3 and max(flat.size) <= _MOST_TAPS and fits


def _steps(flat: Flat) -> str:
    mask = flat.mask()
    columns = {row: frozenset(np.flatnonzero(mask[row]).tolist()) for row in np.ndindex(mask.shape[:2])}
    results = list(itertools.product(range(_PLANES), range(_ROWS)))
    steps, started = [], set()
    for z, y in np.ndindex(_PLANES + mask.shape[0] - 1, _ROWS + mask.shape[1] - 1):
        readers = [
            (taps, result) for result in results if (taps := columns.get((z - result[0], y - result[1])))
        ]
        steps += [f"ROW({z}, {y})"] if readers else []
        span: frozenset[int] = frozenset()
        for taps, result in sorted(readers, key=lambda reader: (len(reader[0]), sorted(reader[0]))):
            if not (span and span <= taps):
                span = frozenset([min(taps)])
                steps.append(f"START({min(taps)})")
            steps += [f"TAKE({column})" for column in sorted(taps - span)]
            span = taps
            steps.append(f"{'GIVE' if result in started else 'FIRST'}{result}")
            started.add(result)
    return " ".join(steps)


def extremum(plan: Plan[Flat], dtype: DType) -> Program:
    flat, (batch, depth, height, width, channels, *_) = plan.geometry, plan.geometry.window
    plane_blocks, row_blocks = ceil_div(depth.size, _PLANES), ceil_div(height.size, _ROWS)
    count = batch * plane_blocks * row_blocks * width.size * channels
    return launch(
        "morphology/small_footprint.extremes",
        plan,
        plan.inputs,
        items=count,
        group=group_size(),
        defines={
            "T": dtype,
            "FLOATS": dtype is FLOAT32,
            "MINIMUM": flat.minimum,
            "CHANNELS": channels if channels <= 4 else 0,
            "PLANES": _PLANES,
            "ROWS": _ROWS,
            **{f"TAPS_{name}": axis.taps for name, axis in zip("ZYX", flat.axes, strict=True)},
            **{f"BEFORE_{name}": axis.before for name, axis in zip("ZYX", flat.axes, strict=True)},
            "STEPS": _steps(flat),
        },
        count=count,
        row_size=width.size * channels,
        row_blocks=row_blocks,
        plane_blocks=plane_blocks,
        channels=channels,
        depth=depth.size,
        height=height.size,
        padding_value=flat.padding_value(plan.dtype),
    )
