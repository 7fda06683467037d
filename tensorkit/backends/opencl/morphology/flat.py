"""Maximum and minimum filters with a flat footprint."""

from __future__ import annotations

import numpy as np

from tensorkit.backends.opencl.morphology import rectangle, small_footprint
from tensorkit.backends.opencl.runtime.launch import IMAGE_DTYPES, binder, launch
from tensorkit.core.dtypes import BOOL, UINT8
from tensorkit.core.plan import Plan, spec_of
from tensorkit.core.steps import Builder, Program, chain
from tensorkit.geometry.morphology import Flat
from tensorkit.geometry.window import MAX_EXTENT


@binder("FlatMorphology")
def _flat(plan: Plan[Flat]) -> Program | None:
    g, dtype = plan.geometry, UINT8 if plan.dtype is BOOL else plan.dtype
    if dtype not in IMAGE_DTYPES or g.is_empty:
        return None
    if small_footprint.takes(plan):
        return small_footprint.extremum(plan, dtype)
    if g.taps is None:
        passes = g.planar_passes()
        if passes[-1].width.size > MAX_EXTENT // 2:
            return None
        return chain([rectangle.extremum(step, dtype, g.minimum) for step in passes])

    (x,), height, width = plan.inputs, g.window.height, g.window.width
    rows, starts, lengths = g.chords().T
    left = starts - width.before
    planes, rows = np.divmod(rows, height.taps)
    offsets = [rows - height.before, left, left + lengths, planes - g.window.depth.before]
    table = np.stack(offsets, axis=1).astype(np.int32)
    top_level = min(int(lengths.max()), width.size).bit_length() - 1
    levels = spec_of((max(top_level, 1), x.size), dtype)
    shared = {"count": x.size, "channels": g.window.channels, "minimum": g.minimum}
    doublings = [
        launch(
            "morphology/chords.double_spans",
            levels,
            [x],
            items=x.size,
            defines={"T": dtype},
            level=k,
            **shared,
        )
        for k in range(1, top_level + 1)
    ]
    finish = launch(
        "morphology/chords.chords",
        plan,
        [x, levels],
        table=table,
        items=x.size,
        defines={"T": dtype},
        width=width.size,
        height=height.size,
        depth=g.window.depth.size,
        chord_count=len(table),
        padding_value=g.padding_value(plan.dtype),
        **shared,
    )

    build = Builder(1)
    (images,) = build.inputs
    spans = None
    for doubling in doublings:
        spans = build.add(doubling, images, into=spans)
    return build.program(build.add(finish, images, images if spans is None else spans))
