"""Maximum and minimum filters with a flat footprint."""

from __future__ import annotations

import numpy as np

from tensorkit.backends.cpu.boundary import PIXEL_DTYPES, launch
from tensorkit.backends.cpu.elementwise import cast
from tensorkit.backends.cpu.windows import window_fields
from tensorkit.core.dtypes import BOOL, FLOAT32, UINT8, Array
from tensorkit.core.plan import AnyPlan, Plan, Spec, spec_of
from tensorkit.core.registry import binder
from tensorkit.core.steps import Program, chain
from tensorkit.geometry.morphology import Flat, chords_of
from tensorkit.geometry.window import Window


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
    )


@binder("cpu", "FlatMorphology")
def _flat(plan: Plan[Flat]) -> Program | None:
    flat = plan.geometry
    if plan.dtype not in (*PIXEL_DTYPES, BOOL) or flat.is_empty or flat.window.rank == 3:
        return None
    out = spec_of(plan.shape, UINT8 if plan.dtype is BOOL else plan.dtype)
    mask = None if flat.taps is None else flat.mask()
    program = flat_morphology(out, plan.inputs[0], flat.window, mask, minimum=flat.minimum)
    # A byte of 255 is no bool: the minimum of no pixel gives one, and so do Pillow's 1-bit images.
    return chain([program, cast(out, BOOL)]) if plan.dtype is BOOL else program
