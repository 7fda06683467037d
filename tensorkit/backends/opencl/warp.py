"""The projective warp and its gradients."""

from __future__ import annotations

import math
from typing import Any

from tensorkit.backends.opencl.reduce import add_partials
from tensorkit.backends.opencl.runtime.launch import PIXEL_DTYPES, binder, group_size, launch
from tensorkit.backends.opencl.shared.lanes import Lanes, pixel_lanes, rows_per_item
from tensorkit.core.dtypes import FLOAT32, DType
from tensorkit.core.plan import Plan, ceil_div, spec_of
from tensorkit.core.steps import Builder, Program, chain
from tensorkit.geometry.warp import FILL_MODES, Warp


def _tiling(
    g: Warp, lanes: Lanes, rows: int, dtype: DType, out_dtype: DType, narrowest: int = 32
) -> dict[str, Any]:
    """The arguments of `launch` that every kernel on opencl/warp/positions.cl takes."""
    group = group_size(128)
    # Square tiles keep a rotated image's reads together. Wide pixels need more items across for that.
    tile_width = min(group, 128 if lanes.chunks > 16 else narrowest)
    across = ceil_div(g.out_width * lanes.chunks, tile_width)
    down = ceil_div(g.out_height, group // tile_width * rows)
    return {
        "items": g.batch * down * across * group,
        "group": group,
        "defines": {
            "T": dtype,
            "OUT": out_dtype,
            "BILINEAR": g.interpolation == "bilinear",
            "GROUP": group,
            "TILE_WIDTH": tile_width,
            "ROWS": rows,
            **lanes.defines,
        },
        "sizes": (g.height, g.width, g.out_height, g.out_width),
        "chunks": lanes.chunks,
        "tiles_across": across,
        "tiles_down": down,
        "matrix_step": int(g.matrices > 1),
        "fill_mode": FILL_MODES.index(g.fill_mode),
    }


@binder("Transform")
def _transform(plan: Plan[Warp]) -> Program | None:
    g, (image, transforms) = plan.geometry, plan.inputs
    if image.dtype not in PIXEL_DTYPES or plan.dtype not in PIXEL_DTYPES or transforms.dtype != FLOAT32:
        return None
    lanes = pixel_lanes(g.channels)
    pixel_bytes = lanes.size * image.dtype.itemsize
    rows = rows_per_item(8 if lanes.size == 1 else 6 if pixel_bytes <= 4 else 4)
    tiling = _tiling(
        g, lanes, rows, image.dtype, plan.dtype, 16 if pixel_bytes > 8 and lanes.channels else 32
    )
    return launch("warp/warp.warp", plan, plan.inputs, **tiling, fill_value=g.fill_value)


@binder("TransformImageGrad")
def _image_gradient(plan: Plan[Warp]) -> Program | None:
    g, (dy, _, transforms) = plan.geometry, plan.inputs
    if dy.dtype != FLOAT32 or transforms.dtype != FLOAT32:
        return None
    tiling = _tiling(g, Lanes(1, g.channels, 0), rows_per_item(8), FLOAT32, FLOAT32, 128)
    scatter = launch("warp/image_gradient.scatter", plan, [dy, transforms], **tiling)
    count = ceil_div(math.prod(plan.shape), 4)
    zeros = launch("warp/image_gradient.clear", plan, [], items=count, defines=tiling["defines"], count=count)

    build = Builder(2)
    return build.program(build.add(scatter, *build.inputs, into=build.add(zeros)))


@binder("TransformMatrixGrad")
def _matrix_gradient(plan: Plan[Warp]) -> Program | None:
    g, (dy, image, transforms) = plan.geometry, plan.inputs
    if dy.dtype != FLOAT32 or image.dtype not in PIXEL_DTYPES or transforms.dtype != FLOAT32:
        return None
    tiling = _tiling(g, pixel_lanes(g.channels), 8, image.dtype, FLOAT32)
    tiles = tiling["items"] // tiling["group"]
    sums = launch(
        "warp/matrix_gradient.tile_sums",
        spec_of((tiles, 8), FLOAT32),
        plan.inputs,
        **tiling,
        fill_value=g.fill_value,
    )
    total = add_partials(g.matrices, tiles // g.matrices, 8)
    return chain([sums, total])
