"""Separable filters: resizing, its adjoint and the Gaussian blur."""

from __future__ import annotations

import math

from tensorkit.backends.opencl.resample import band
from tensorkit.backends.opencl.resample.blur import short_blur
from tensorkit.backends.opencl.resize import copy_pixels
from tensorkit.backends.opencl.runtime.launch import IMAGE_DTYPES, binder
from tensorkit.core.dtypes import FLOAT32
from tensorkit.core.plan import Plan
from tensorkit.core.steps import Program, chain
from tensorkit.geometry.band import Band, Extent, Runs
from tensorkit.geometry.resample import UNCHANGED, Filter, Gaussian, Resample

_TYPICAL_PLANES = 16  # not the true count, which differs between a part of a batch and the whole
_LONG_AXIS = 1 << 20


@binder("Resample", "ResampleGrad", "GaussianBlur", "GaussianBlur3D")
def _separable(plan: Plan[Resample]) -> Program | None:
    g = plan.geometry
    if all(axis.copies for axis in g.axes):
        return _copy_pixels(plan)
    if plan.dtype not in IMAGE_DTYPES:
        return None
    if program := short_blur(plan):
        return program
    if g.depth == UNCHANGED:
        height, width = _packed(g.height), _packed(g.width)
        return band.resample(g.batch, height, width, g.channels, plan.dtype, plan.dtype, _TYPICAL_PLANES)
    return _axis_by_axis(plan)


def _packed(axis: Filter) -> Runs:
    """A blur cannot know whether its input is a chunk, so its extent must not depend on the size."""
    if isinstance(axis, Gaussian):
        return axis.packed()._replace(extent=Extent(_LONG_AXIS, _LONG_AXIS, 2 * axis.radius + 1))
    return axis.packed()


def _axis_by_axis(plan: Plan[Resample]) -> Program:
    """A pass for each axis that changes, in an order that is the same for every block of a volume."""
    g, single = plan.geometry, Band.identity(1).packed()
    axes = [_packed(axis) for axis in g.axes]
    sizes = [g.batch, *(runs.size for runs in axes), g.channels]
    changing = [i for i, runs in enumerate(axes, 1) if not runs.is_identity] or [1]
    order = sorted(changing, key=lambda i: axes[i - 1].extent.out / axes[i - 1].extent.size)
    passes = []
    for i in order:
        source, result = (plan.dtype if i == end else FLOAT32 for end in (order[0], order[-1]))
        outer, inner = math.prod(sizes[:i]), math.prod(sizes[i + 1 :])
        passes.append(band.resample(outer, axes[i - 1], single, inner, source, result, _TYPICAL_PLANES))
        sizes[i] = axes[i - 1].out
    return chain(passes)


def _copy_pixels(plan: Plan[Resample]) -> Program:
    """Nearest-neighbour resizing of any dtype. A volume is one tall image."""
    g = plan.geometry
    depth, height, width = (axis.packed() for axis in g.axes)
    rows = depth.table[:, :1] * height.size + height.table[:, 0]
    return copy_pixels(
        plan, rows.ravel(), width.table[:, 0], depth.size * height.size, width.size, g.channels
    )
