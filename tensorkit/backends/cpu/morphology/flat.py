"""Maximum and minimum filters with a flat footprint."""

from __future__ import annotations

import numpy as np

from tensorkit.backends.cpu.boundary import IMAGE_DTYPES, launch
from tensorkit.backends.cpu.caches import outgrows_caches
from tensorkit.backends.cpu.elementwise import cast
from tensorkit.backends.cpu.windows import window_fields
from tensorkit.core.dtypes import BOOL, FLOAT32, UINT8, Array
from tensorkit.core.plan import AnyPlan, Plan, Spec, spec_of
from tensorkit.core.registry import binder
from tensorkit.core.steps import Program, chain
from tensorkit.geometry.morphology import Flat, chords_of
from tensorkit.geometry.window import Window

_FEW_CHORDS = 25  # up to which a box takes one pass, like any footprint


def flat_morphology(
    output: AnyPlan | Spec,
    x: Spec,
    window: Window,
    footprint: Array | None = None,
    *,
    minimum: bool = False,
    offset: float = 0,
) -> Program:
    """Bind the maximum or minimum of `x` over a 2-D window, plus `offset`.

    `footprint` marks the taps that count, at least one; None means all. The output has the dtype of
    `x`, or float32. The kernel holds the window's rows at their padded width, so a window should
    not be vastly larger than its input.
    """
    chords = np.zeros((0, 3), np.int64) if footprint is None or footprint.all() else chords_of(footprint)
    row, start, length = chords[np.argsort(chords[:, 2], kind="stable")].T
    return launch(
        "flat_morphology",
        output,
        {"x": x},
        {"footprint": {"row": row, "start": start, "length": length}},
        **window_fields(window),
        dtype=UINT8 if x.dtype is BOOL else x.dtype,
        out_dtype=output.dtype,
        minimum=minimum,
        chords=len(chords),
        offset=int(np.float32(offset).view(np.uint32) if output.dtype is FLOAT32 else offset),
        stream=outgrows_caches(output, x),
    )


def _volumes(out: Spec, x: Spec, flat: Flat) -> Program:
    chords = flat.chords()
    rows, start, length = chords[np.lexsort((chords[:, 1], -chords[:, 2]))].T
    planes, row = np.divmod(rows, flat.window.height.taps)
    return launch(
        "volume_morphology",
        out,
        {"x": x},
        {"footprint": {"row": row, "start": start, "length": length}, "planes": planes.astype(np.int64)},
        **window_fields(flat.window),
        dtype=out.dtype,
        minimum=flat.minimum,
        chords=len(chords),
    )


@binder("cpu", "FlatMorphology")
def _flat(plan: Plan[Flat]) -> Program | None:
    flat, window, (x,) = plan.geometry, plan.geometry.window, plan.inputs
    if plan.dtype not in (*IMAGE_DTYPES, BOOL) or flat.is_empty:
        return None
    out = spec_of(plan.shape, UINT8 if plan.dtype is BOOL else plan.dtype)
    if window.depth.taps > 1 and (flat.taps or window.depth.taps * window.height.taps <= _FEW_CHORDS):
        passes = [_volumes(out, x, flat)]
    else:
        mask = None if flat.taps is None else flat.mask().reshape(flat.size[-2:])
        passes = [
            flat_morphology(out, out if i else x, step, mask, minimum=flat.minimum)
            for i, step in enumerate(flat.planar_passes())
        ]
    # A byte of 255 is no bool: the minimum of no pixel gives one, and so do Pillow's 1-bit images.
    return chain([*passes, cast(out, BOOL)] if plan.dtype is BOOL else passes)
