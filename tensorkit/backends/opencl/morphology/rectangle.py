"""The maximum or minimum over a rectangle, in time that grows with its sides and not its area."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensorkit.backends.opencl.runtime.launch import group_size, launch
from tensorkit.backends.opencl.shared import windows
from tensorkit.backends.opencl.shared.lanes import prefetch, specialising
from tensorkit.backends.opencl.shared.windows import NO_GATE, Gate
from tensorkit.core.dtypes import FLOAT32, DType
from tensorkit.core.plan import ceil_div, spec_of
from tensorkit.core.steps import Builder, Program, chain
from tensorkit.geometry.window import Window

_COLUMNS, _ROWS = 256, (8, 12, 14)  # of a tile
_GROUP = _COLUMNS // 4
_RUN, _LONG_RUN = 7, 15  # results at a time along a row; an odd number avoids bank conflicts
_MAX_CHANNELS = 16


def extremum(window: Window, dtype: DType, minimum: bool = False) -> Program:
    """Bind the maximum, or minimum, of each window of x. The dtype is a pixel dtype."""
    if _tile_width(window):
        return _tiled(window, dtype, minimum, None)
    steps = windows.passes(window)
    return chain([windows.walk_maximum(step, dtype, None, dtype, minimum=minimum) for step in steps])


def saves_work(window: Window, dtype: DType) -> bool:
    """Whether `dilation` takes this window, and beats visiting every tap."""
    if _tile_width(window):
        return True
    # An empty window leaves an integer's lowest value, to which a later pass would add the filter.
    exact = dtype == FLOAT32 or all(axis.valid_taps()[1].all() for axis in window.axes)
    return exact and window.taps > 25 and len(windows.passes(window)) > 1


def dilation(window: Window, dtype: DType, gate: Gate = NO_GATE) -> Program:
    """Bind the dilation of x by a filter whose entries are one finite value."""
    if _tile_width(window):
        return _tiled(window, dtype, False, gate)
    *first, last = windows.passes(window)
    # Rounding is monotonic, so adding the constant in the last pass alone gives the same maximum.
    head = chain([windows.walk_maximum(step, dtype, None, dtype) for step in first])
    tail = windows.walk_maximum(last, dtype, dtype, dtype, gate=gate)
    build = Builder(2)
    x, filter = build.inputs
    return build.program(build.add(tail, build.add(head, x), filter))


def _run(window: Window) -> int:
    """A run shares its reads only in a window that is at least as wide."""
    return _LONG_RUN if window.width.taps >= _LONG_RUN and window.channels <= 4 else _RUN


def _tile_width(window: Window) -> int:
    """The elements of a row that one work-group makes, or 0 if the kernel cannot take the window."""
    channels = window.channels
    planar = window.depth.taps == 1 and window.depth.size == window.depth.out
    if not (specialising() and planar and channels <= _MAX_CHANNELS and group_size(_GROUP) == _GROUP):
        return 0
    if not (windows.is_compact(window) and windows.always_touches(window)):
        return 0
    whole_runs = _COLUMNS // (_run(window) * channels) * _run(window) * channels
    width = min(_COLUMNS - 3 - (window.width.taps - 1) * channels, whole_runs) // 4 * 4
    return width if width >= _COLUMNS // 4 else 0


def _tiled(window: Window, dtype: DType, minimum: bool, gate: Gate | None) -> Program:
    """With a gate, even NO_GATE, the filter is a second input."""
    height, width, channels = window.height, window.width, window.channels
    across = ceil_div(width.out * channels, _tile_width(window))
    tile_width = ceil_div(width.out * channels, across * 4) * 4
    # More rows share more of their reads, but only in a window that is at least as high.
    rows = max((rows for rows in _ROWS if rows <= height.taps), default=_ROWS[0])
    down = ceil_div(height.out, rows)
    tiles, x = window.batch * window.depth.size * down * across, spec_of(window.input_5d, dtype)
    tables: dict[str, Any] = {"offset": np.zeros(1, dtype)} if gate is None else {}
    return launch(
        "morphology/rectangle.flat",
        spec_of(window.output_5d, dtype),
        [x] if gate is None else [x, spec_of((1,), dtype)],
        **tables,
        items=tiles * _GROUP,
        group=_GROUP,
        defines={
            "T": dtype,
            "COLUMNS": _COLUMNS,
            "ROWS": rows,
            "RUN": _run(window),
            "MAX_CHANNELS": _MAX_CHANNELS,
            "BITS": 8 * dtype.itemsize,
            "SIGNED": dtype.kind == "i",
            "MINIMUM": minimum,
            "CHANNELS": channels if channels <= 4 else 0,
        },
        size={"y": height.size, "x": width.size * channels},
        out_size={"y": height.out, "x": width.out * channels},
        taps=windows.planar(window, "taps"),
        before={"y": height.before, "x": width.before * channels},
        channels=channels,
        runs=ceil_div(tile_width, _run(window) * channels) * channels,
        tile_width=tile_width,
        tiles_across=across,
        tiles_down=down,
        gate=(gate or NO_GATE)._asdict(),
        ahead=prefetch(x.nbytes, tiles),
    )
