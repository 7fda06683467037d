"""The projective warp, sampling, and their gradients."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensorkit.backends.cpu.boundary import IMAGE_DTYPES, constant, launch
from tensorkit.backends.cpu.caches import outgrows_caches
from tensorkit.core.dtypes import BOOL, FLOAT32, INT32, INT64, UINT8, Array, saturate
from tensorkit.core.plan import Plan, ceil_div
from tensorkit.core.registry import binder
from tensorkit.core.steps import Program
from tensorkit.geometry.sampling import Sampling, sampling_of, weight_polynomials
from tensorkit.geometry.warp import Warp

_LABEL_DTYPES = (BOOL, INT32, INT64)  # which nearest sampling copies, as it does the tuned ones
_SHORTEST_TILED_SIDE = 8  # under which a tile stages more than it saves
_FIELD_PITCH = 1024  # the rows into which a field is cut when its own are of no use
_TILED_WIDTHS = range(256, 2**15)  # narrower rows stay in the cache, and wider ones are lists of points


def _fill(value: float) -> Array:
    with np.errstate(over="ignore"):
        return np.array([value], FLOAT32)


def _geometry(plan: Plan[Sampling] | Plan[Warp]) -> Sampling:
    return sampling_of(plan.geometry) if isinstance(plan.geometry, Warp) else plan.geometry


def _polynomials(g: Sampling) -> Array:
    table = np.zeros((2, 3, 4, 4), FLOAT32)
    for axis, order in enumerate(g.derivative):
        for further in (0, 1):
            table[further, axis, : g.taps] = weight_polynomials(g.interpolation, order + further)
    return table


def _params(plan: Plan[Sampling] | Plan[Warp], tiled: bool = True) -> dict[str, Any]:
    """The `sample_params` of src_c/kernels/warp/coordinates.h, but for the image's dtype."""
    g = _geometry(plan)
    _, out_height, out_width = g.out_sides
    keeps_rows = g.entries or (tiled and out_width in _TILED_WIDTHS)
    pitch = out_width if keeps_rows else min(_FIELD_PITCH, g.points)
    return {
        **dict(zip(("depth", "height", "width"), g.sides, strict=True)),
        "rank": g.rank,
        "batch": g.batch,
        "channels": g.channels,
        "points": g.points,
        "rows": ceil_div(g.points, pitch),
        "pitch": pitch,
        "out_height": out_height,
        "maps": g.maps,
        "entries": g.entries,
        "map_size": g.entries or g.points * g.rank,
        "taps": g.taps,
        "fill_mode": constant(f"FILL_{g.fill_mode.upper()}"),
        "moves": g.fill_mode == "wrap" or isinstance(plan.geometry, Warp),
        "derived": sum(bool(order) << axis for axis, order in enumerate(g.derivative)),
        "out_dtype": plan.dtype,
        "stream": outgrows_caches(plan, *plan.inputs),
    }


def _takes_tiles(plan: Plan[Warp]) -> bool:
    warp, dtype = plan.geometry, plan.inputs[0].dtype
    if (
        warp.channels > 1
        or plan.dtype is not dtype
        or min(warp.out_height, warp.out_width) < _SHORTEST_TILED_SIDE
    ):
        return False
    return dtype is UINT8 or (dtype is FLOAT32 and warp.interpolation == "bilinear")


@binder("cpu", "Transform")
def _transform(plan: Plan[Warp]) -> Program | None:
    warp, (images, transforms) = plan.geometry, plan.inputs
    if images.dtype not in IMAGE_DTYPES or plan.dtype not in IMAGE_DTYPES or transforms.dtype is not FLOAT32:
        return None
    return launch(
        "transform",
        plan,
        {"images": images, "transforms": transforms},
        {"fill": _fill(warp.fill_value)},
        batch=warp.batch,
        height=warp.height,
        width=warp.width,
        channels=warp.channels,
        out_height=warp.out_height,
        out_width=warp.out_width,
        matrices=warp.matrices,
        bilinear=warp.interpolation == "bilinear",
        fill_mode=constant(f"FILL_{warp.fill_mode.upper()}"),
        dtype=images.dtype,
        out_dtype=plan.dtype,
        tiled=_takes_tiles(plan),
        stream=plan.dtype is images.dtype and outgrows_caches(plan, images),
    )


@binder("cpu", "Sample")
def _sample(plan: Plan[Sampling]) -> Program | None:
    g, (images, coordinates) = plan.geometry, plan.inputs
    is_tuned = images.dtype in IMAGE_DTYPES and plan.dtype in IMAGE_DTYPES
    is_copy = g.taps == 1 and images.dtype is plan.dtype
    if not (is_tuned or (is_copy and plan.dtype in _LABEL_DTYPES)) or coordinates.dtype is not FLOAT32:
        return None
    if g.taps == 1 and any(g.derivative):
        return None
    fill = np.array([0 if any(g.derivative) else g.fill_value])
    with np.errstate(over="ignore"):
        fill_pixel = fill != 0 if plan.dtype is BOOL else saturate(fill, plan.dtype)
    return launch(
        "sample",
        plan,
        {"images": images, "coordinates": coordinates},
        {"polynomials": _polynomials(g), "fill": _fill(g.fill_value), "fill_pixel": fill_pixel},
        dtype=images.dtype,
        **_params(plan),
    )


@binder("cpu", "SampleImageGrad", "TransformImageGrad")
def _image_gradient(plan: Plan[Sampling] | Plan[Warp]) -> Program | None:
    dy, _, coordinates = plan.inputs
    if not dy.dtype is coordinates.dtype is plan.dtype is FLOAT32:
        return None
    inputs, tables = {"dy": dy, "coordinates": coordinates}, {"polynomials": _polynomials(_geometry(plan))}
    return launch("sample_image_grad", plan, inputs, tables, dtype=FLOAT32, **_params(plan, tiled=False))


@binder("cpu", "SampleCoordinatesGrad", "TransformMatrixGrad")
def _coordinates_gradient(plan: Plan[Sampling] | Plan[Warp]) -> Program | None:
    g, (dy, images, coordinates) = _geometry(plan), plan.inputs
    if not dy.dtype is coordinates.dtype is FLOAT32 or images.dtype not in IMAGE_DTYPES:
        return None
    return launch(
        "sample_coordinates_grad",
        plan,
        {"dy": dy, "images": images, "coordinates": coordinates},
        {"polynomials": _polynomials(g), "fill": _fill(g.fill_value)},
        dtype=images.dtype,
        **_params(plan),
    )
