"""Maximum and minimum filters with a flat footprint."""

from __future__ import annotations

import numpy as np

from tensorkit.backends.opencl.morphology import rectangle
from tensorkit.backends.opencl.runtime.launch import PIXEL_DTYPES, allocate, launch
from tensorkit.backends.opencl.runtime.memory import Buffer
from tensorkit.core.dtypes import BOOL, UINT8
from tensorkit.core.plan import Plan, spec_of
from tensorkit.core.registry import binder
from tensorkit.core.steps import Run
from tensorkit.geometry.morphology import Flat


@binder("opencl", "FlatMorphology")
def _flat(plan: Plan[Flat]) -> Run | None:
    g, dtype = plan.geometry, UINT8 if plan.dtype is BOOL else plan.dtype
    if dtype not in PIXEL_DTYPES or g.is_empty:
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
            group=None,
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
        [table],
        items=x.size,
        group=None,
        defines={"T": dtype},
        width=width.size,
        height=height.size,
        chord_count=len(table),
        loser=g.padding_value(plan.dtype),
        **shared,
    )

    def run(images: Buffer) -> Buffer:
        spans = allocate(levels.nbytes)
        for doubling in doublings:
            doubling.into(spans, images)
        return finish(images, spans)

    return run
