"""Sampling and warps in float64. This module is imported after the one whose binders it wraps."""

from __future__ import annotations

from functools import partial

import numpy as np

from tensorkit.backends.cpu.boundary import constant, launch
from tensorkit.core import registry
from tensorkit.core.dtypes import FLOAT32, FLOAT64
from tensorkit.core.plan import Plan
from tensorkit.core.steps import Program
from tensorkit.geometry.sampling import Sampling, sampling_of, weight_polynomials
from tensorkit.geometry.warp import Warp


def _sample(bind: registry.Binder, plan: Plan[Sampling] | Plan[Warp]) -> Program | None:
    images, coordinates = plan.inputs
    g = sampling_of(plan.geometry) if isinstance(plan.geometry, Warp) else plan.geometry
    # These fill modes move the position, and the kernel's act on each tap.
    moves = g.fill_mode == "wrap" or (isinstance(plan.geometry, Warp) and g.fill_mode != "constant")
    is_wide = plan.dtype is images.dtype is FLOAT64 and coordinates.dtype in (FLOAT32, FLOAT64)
    if not is_wide or moves or any(g.derivative):
        return bind(plan)
    return launch(
        "sample_doubles",
        plan,
        {"images": images, "coordinates": coordinates},
        {"polynomials": weight_polynomials(g.interpolation, 0), "fill": np.array([g.fill_value], FLOAT64)},
        **{
            name: getattr(g, name)
            for name in ("rank", "batch", "channels", "points", "maps", "entries", "taps")
        },
        **dict(zip(("depth", "height", "width"), g.sides, strict=True)),
        out_height=g.out_sides[1],
        out_width=g.out_sides[2],
        fill_mode=constant(f"FILL_{g.fill_mode.upper()}"),
        dtype=coordinates.dtype,
        length=g.entries or g.points * g.rank,
    )


for _name in ("Sample", "Transform"):
    registry.binder("cpu", _name)(partial(_sample, registry.binders[_name, "cpu"]))
