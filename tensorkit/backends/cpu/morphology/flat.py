"""Maximum and minimum filters with a flat footprint."""

from __future__ import annotations

from tensorkit.backends.cpu.backend import PIXEL_DTYPES
from tensorkit.backends.cpu.morphology.dilation import flat_morphology
from tensorkit.core.dtypes import BOOL, UINT8
from tensorkit.core.plan import Plan, spec_of
from tensorkit.core.registry import binder
from tensorkit.core.steps import Run
from tensorkit.geometry.morphology import Flat


@binder("cpu", "FlatMorphology")
def _flat(plan: Plan[Flat]) -> Run | None:
    flat = plan.geometry
    if plan.dtype not in (*PIXEL_DTYPES, BOOL) or flat.is_empty:
        return None
    x = spec_of(plan.shape, UINT8 if plan.dtype is BOOL else plan.dtype)
    mask = None if flat.taps is None else flat.mask()
    run = flat_morphology(plan._replace(dtype=x.dtype), x, flat.window, mask, minimum=flat.minimum)
    if plan.dtype is not BOOL:
        return run
    # A byte of 255 is no bool: the minimum of no pixel gives one, and so do Pillow's 1-bit images.
    return lambda array: run(array) != 0
