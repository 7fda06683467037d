"""Separable filters, and the gradients of the bilinear and nearest resizes."""

from __future__ import annotations

import numpy as np

from tensorkit.backends.cpu.boundary import IMAGE_DTYPES, Table, launch
from tensorkit.backends.cpu.caches import outgrows_caches
from tensorkit.backends.cpu.resize import halve
from tensorkit.core.dtypes import FLOAT32, UINT8
from tensorkit.core.plan import AnyPlan, Plan, Spec, spec_of
from tensorkit.core.registry import binder
from tensorkit.core.steps import Program, chain
from tensorkit.geometry.band import Band, Runs
from tensorkit.geometry.resample import UNCHANGED, Gaussian, Resample, Stretch
from tensorkit.geometry.resize import Resize

_LONG_RUN = 1024  # a float32 sum of more terms than this can be off in its fifth digit
_LONG_RUN_16_BITS = 128  # and of more than this by half a step of a 16-bit integer


def resample(
    plan: AnyPlan, batch: int, depth: Runs, height: Runs, width: Runs, channels: int
) -> Program | None:
    """Bind a band per axis to the plan's first input."""
    x = plan.inputs[0]
    if x.dtype not in IMAGE_DTYPES or plan.dtype not in IMAGE_DTYPES:
        return None
    # The kernel blends rows first. If that would make many long rows only to shorten them, the
    # width gets a pass of its own beforehand.
    tall, wide = height.extent, width.extent
    if tall.out * wide.size <= 8 * (tall.size * wide.size + tall.out * wide.out):
        return _launch(x, plan, batch, depth, height, width, channels)
    rows = batch * depth.size * height.size
    between, single = spec_of((rows, width.out, channels), FLOAT32), Band.identity(1).packed()
    across = _launch(x, between, rows, single, single, width, channels)
    down = _launch(between, plan, batch, depth, height, Band.identity(width.out).packed(), channels)
    return chain([across, down])


def _launch(
    x: Spec, out: AnyPlan | Spec, batch: int, depth: Runs, height: Runs, width: Runs, channels: int
) -> Program:
    long_run = _LONG_RUN_16_BITS if 2 in (x.dtype.itemsize, out.dtype.itemsize) else _LONG_RUN
    tables: dict[str, Table] = {}
    for name, axis in (("depth", depth), ("height", height), ("width", width)):
        first, count, weights = axis.table.T
        tables[f"{name}_runs"] = {"first": first, "count": count, "weights": weights}
        tables[f"{name}_weights"] = axis.weights
    return launch(
        "resample",
        out,
        {"x": x},
        tables,
        batch=batch,
        depth=depth.size,
        height=height.size,
        width=width.size,
        channels=channels,
        out_depth=depth.out,
        out_height=height.out,
        out_width=width.out,
        in_dtype=x.dtype,
        out_dtype=out.dtype,
        keeps_width=width.is_identity,
        zeros_down=x.dtype is FLOAT32 and (depth.has_zero_weights or height.has_zero_weights),
        zeros_across=x.dtype is FLOAT32 and width.has_zero_weights,
        long_down=depth.extent.longest * height.extent.longest > long_run,
        long_across=width.extent.longest > long_run,
        stream=out.dtype is FLOAT32 and outgrows_caches(out, x),
    )


@binder("cpu", "Resample", "ResampleGrad")
def _separable(plan: Plan[Resample]) -> Program | None:
    g = plan.geometry
    if all(axis.copies for axis in g.axes):
        return _copy_pixels(plan)
    return _halve(plan) or resample(
        plan, g.batch, g.depth.packed(), g.height.packed(), g.width.packed(), g.channels
    )


@binder("cpu", "GaussianBlur", "GaussianBlur3D")
def _blur(plan: Plan[Resample]) -> Program | None:
    """One kernel takes every shape, so a pixel's bits do not depend on the size of its image."""
    batch, depth, height, width, channels = plan.geometry
    if depth.copies and height.copies and width.copies:
        return _copy_pixels(plan)
    if not (isinstance(height, Gaussian) and isinstance(width, Gaussian) and plan.dtype in IMAGE_DTYPES):
        return None
    down, across = (axis.folded_kernel().astype(FLOAT32) for axis in (height, width))
    through = depth.folded_kernel().astype(FLOAT32) if isinstance(depth, Gaussian) else np.ones(1, FLOAT32)
    return launch(
        "blur",
        plan,
        {"images": plan.inputs[0]},
        {"through": through, "down": down, "across": across},
        batch=batch,
        depth=depth.size,
        height=height.size,
        width=width.size,
        channels=channels,
        dtype=plan.dtype,
        radius_z=len(through) // 2,
        radius_y=len(down) // 2,
        radius_x=len(across) // 2,
        stream=outgrows_caches(plan, *plan.inputs),
    )


def _halve(plan: Plan[Resample]) -> Program | None:
    batch, depth, height, width, channels = plan.geometry
    if plan.dtype is not UINT8 or depth != UNCHANGED:
        return None
    for method in ("area", "antialiased_linear"):
        if all(axis == Stretch.whole(method, 2 * axis.out, axis.out) for axis in (height, width)):
            return halve(plan, batch, height.out, width.out, channels, tent=method != "area")
    return None


def _copy_pixels(plan: Plan[Resample]) -> Program:
    """Nearest-neighbour resizing of any dtype. A volume is one tall image."""
    g = plan.geometry
    depth, height, width = (axis.packed() for axis in g.axes)
    return launch(
        "resize_nearest",
        plan,
        {"images": plan.inputs[0]},
        {"rows": depth.table[:, :1] * height.size + height.table[:, 0], "columns": width.table[:, 0]},
        batch=g.batch,
        height=depth.size * height.size,
        width=width.size,
        out_height=depth.out * height.out,
        out_width=width.out,
        pixel_bytes=g.channels * plan.dtype.itemsize,
    )


def _adjoint(plan: Plan[Resize], height: Band, width: Band) -> Program | None:
    bands = (Band.identity(1), height.transposed(), width.transposed())
    depth, rows, columns = (band.packed() for band in bands)
    return resample(plan, plan.geometry.batch, depth, rows, columns, plan.geometry.channels)


@binder("cpu", "ResizeBilinearGrad")
def _bilinear_gradient(plan: Plan[Resize]) -> Program | None:
    return _adjoint(plan, plan.geometry.height.linear_band(), plan.geometry.width.linear_band())


@binder("cpu", "ResizeNearestNeighborGrad")
def _nearest_gradient(plan: Plan[Resize]) -> Program | None:
    return _adjoint(plan, plan.geometry.height.nearest_band(), plan.geometry.width.nearest_band())
