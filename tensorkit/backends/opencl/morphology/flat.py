"""Maximum and minimum filters with a flat footprint."""

from __future__ import annotations

import numpy as np

from tensorkit.backends.opencl.morphology import rectangle
from tensorkit.backends.opencl.runtime.launch import PIXEL_DTYPES, binder, launch
from tensorkit.core.dtypes import BOOL, UINT8
from tensorkit.core.plan import Plan, spec_of
from tensorkit.core.steps import Builder, Program
from tensorkit.geometry.morphology import Flat


@binder("FlatMorphology")
def _flat(plan: Plan[Flat]) -> Program | None:
    g, dtype = plan.geometry, UINT8 if plan.dtype is BOOL else plan.dtype
    if dtype not in PIXEL_DTYPES or g.is_empty or g.window.rank == 3:
        return None
    if g.taps is None:
        return rectangle.extremum(g.window, dtype, g.minimum)

    (x,), height, width = plan.inputs, g.window.height, g.window.width
    rows, starts, lengths = g.chords().T
    left = starts - width.before
    table = np.stack([rows - height.before, left, left + lengths, lengths], axis=1).astype(np.int32)
    depth = min(int(lengths.max()), width.size).bit_length() - 1
    levels = spec_of((max(depth, 1), x.size), dtype)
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
        for k in range(1, depth + 1)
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
