"""The Gaussian blur of a short radius, in the form that a GPU uses."""

from __future__ import annotations

import math
from typing import Any

from tensorkit.backends.opencl.runtime.launch import group_size, launch
from tensorkit.backends.opencl.shared.lanes import specialising
from tensorkit.core.dtypes import FLOAT32
from tensorkit.core.plan import Plan, Spec, ceil_div, round_up, spec_of
from tensorkit.core.steps import Program, chain
from tensorkit.geometry.resample import Filter, Gaussian, Resample

_MAX_RADIUS = 24  # an item holds all its taps in registers
_ROWS = 8  # of outputs in an item
_WARP = 32  # items that a GPU runs together


def short_blur(plan: Plan[Resample]) -> Program | None:
    """A pass along the depth, if there is one, and a pass for each slice.

    Whether it applies does not depend on the sides, so a part of an array gets the bits of the whole.
    """
    batch, depth, height, width, channels = plan.geometry
    if not (specialising() and isinstance(height, Gaussian) and isinstance(width, Gaussian)):
        return None
    if max(map(_radius, (depth, height, width))) > _MAX_RADIUS or 4 * width.radius * channels > group_size():
        return None
    x, passes = plan.inputs[0], []
    if isinstance(depth, Gaussian) and depth.radius:
        passes.append(_along_depth(x, batch, depth))
        x = passes[0].output
    return chain([*passes, _slices(x, plan, batch * depth.size, height, width, channels)])


def _radius(axis: Filter) -> int:
    return axis.radius if isinstance(axis, Gaussian) else 0


def _defines(x: Spec, out: Spec, down: Gaussian, across: Gaussian) -> dict[str, Any]:
    radii = {"RADIUS": down.radius, "RADIUS_X": across.radius}
    return {"T": x.dtype, "OUT": out.dtype, "ROWS": _ROWS, "GROUP": group_size(), **radii}


def _along_depth(x: Spec, batch: int, depth: Gaussian) -> Program:
    out = spec_of(x.shape, FLOAT32)
    inner, blocks = x.size // (batch * depth.size), ceil_div(depth.size, _ROWS)
    count = math.prod((batch, blocks, inner))
    return launch(
        "resample/blur.blur_axis",
        out,
        [x],
        weights=depth.kernel().astype(FLOAT32),
        items=count,
        defines=_defines(x, out, depth, depth),
        count=count,
        inner=inner,
        blocks=blocks,
        size=depth.size,
    )


def _slices(
    x: Spec, plan: Plan[Resample], images: int, height: Gaussian, width: Gaussian, channels: int
) -> Program:
    out = spec_of(plan.shape, plan.dtype)
    row, margins = width.size * channels, 2 * width.radius * channels
    tiles, blocks = ceil_div(row, group_size() - margins), ceil_div(height.size, _ROWS)
    group = min(round_up(ceil_div(row, tiles) + margins, _WARP), group_size())
    return launch(
        "resample/blur.blur_images",
        out,
        [x],
        down=height.kernel().astype(FLOAT32),
        across=width.kernel().astype(FLOAT32),
        items=images * blocks * tiles * group,
        group=group,
        defines=_defines(x, out, height, width),
        tiles=tiles,
        blocks=blocks,
        channels=channels,
        height=height.size,
        width=width.size,
    )
