"""The projective warp and its gradients."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tensorkit.backends.opencl.reduce import add_partials
from tensorkit.backends.opencl.runtime.launch import IMAGE_DTYPES, binder, fitted, group_size, launch
from tensorkit.backends.opencl.runtime.memory import Buffer
from tensorkit.backends.opencl.shared.lanes import (
    Lanes,
    pixel_lanes,
    prefetch,
    rows_per_item,
    specialising,
    turns_per_item,
)
from tensorkit.backends.opencl.shared.windows import NO_GATE, Gate
from tensorkit.backends.opencl.warp import sums
from tensorkit.core.dtypes import FLOAT32, INT32, DType
from tensorkit.core.plan import Plan, ceil_div, spec_of
from tensorkit.core.steps import Branch, Builder, Program, Slot, chain, single
from tensorkit.geometry.warp import FILL_MODES, Warp

_FILL_CODES = {f"FILL_{mode.upper()}": code for code, mode in enumerate(FILL_MODES)}
_GATHERED_ROWS = 3
_ROUNDING_MARGIN = 2**-16  # of the longest side: how far float32 may misplace a pixel's readers


class _ItemShape(NamedTuple):
    """What a work-item of opencl/warp/positions.cl takes, and how many lie side by side."""

    rows: int
    columns: int = 1
    most_turns: int = 1
    narrowest: int = 32
    registers: int = 0


def _tiling(g: Warp, lanes: Lanes, shape: _ItemShape, dtype: DType, out_dtype: DType) -> dict[str, Any]:
    """The arguments of `launch` that every kernel on opencl/warp/positions.cl takes."""
    group, (rows, columns, most_turns, narrowest, registers) = group_size(128), shape
    # Square tiles keep a rotated image's reads together. Wide pixels need more items across for that.
    tile_width = min(group, 128 if lanes.chunks > 16 else narrowest)
    across = ceil_div(g.out_width * lanes.chunks, tile_width * columns)
    down = ceil_div(g.out_height, group // tile_width * rows)
    turns = turns_per_item(g.batch * down * across * group, min(most_turns, down))
    down = ceil_div(down, turns)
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
            "COLUMNS": columns,
            "REGISTERS": registers,
            **lanes.defines,
            **_FILL_CODES,
        },
        "g": {
            "chunks": lanes.chunks,
            "tiles_across": across,
            "tiles_down": down,
            "height": g.height,
            "width": g.width,
            "out_height": g.out_height,
            "out_width": g.out_width,
            "matrix_step": g.matrices > 1,
            "fill_mode": FILL_MODES.index(g.fill_mode),
            "turns": turns,
        },
    }


def _ahead(g: Warp, nbytes: int, tiling: dict[str, Any]) -> dict[str, int]:
    """Much of an input that is far larger than the output may never be read."""
    reads_all = g.interpolation == "bilinear" and g.height * g.width <= 2 * g.out_height * g.out_width
    return prefetch(nbytes if reads_all else 0, tiling["items"] // tiling["group"])


def _forward_shape(lanes: Lanes, dtype: DType) -> _ItemShape:
    """Small pixels wait on arithmetic, which an item's columns and turns share. Large ones wait on memory."""
    pixel_bytes = lanes.size * dtype.itemsize
    if not specialising():
        return _ItemShape(1)
    if not lanes.channels:
        return _ItemShape(8 if lanes.size == 1 else 4)
    if lanes.size == 1:
        return _ItemShape(4, columns=2, most_turns=2)
    if pixel_bytes <= 4:
        return _ItemShape(2, columns=2, most_turns=8, registers=64)
    if pixel_bytes <= 8:
        return _ItemShape(2, most_turns=4)
    return _ItemShape(2, most_turns=2, narrowest=16, registers=16 * lanes.size)


@binder("Transform")
def _transform(plan: Plan[Warp]) -> Program | None:
    g, (image, transforms) = plan.geometry, plan.inputs
    if image.dtype not in IMAGE_DTYPES or plan.dtype not in IMAGE_DTYPES or transforms.dtype != FLOAT32:
        return None
    lanes = pixel_lanes(g.channels)
    shape = _forward_shape(lanes, image.dtype)
    tiling = _tiling(g, lanes, shape, image.dtype, plan.dtype)
    ahead = _ahead(g, image.nbytes, tiling)
    return launch("warp/warp.warp", plan, plan.inputs, **tiling, fill_value=g.fill_value, ahead=ahead)


def most_readers(g: Warp, matrix: Sequence[float]) -> float:
    """A generous estimate of how many output pixels can read one input pixel."""
    a0, a1, a2, b0, b1, b2, c0, c1 = matrix
    corners = [(x, y) for x in (0, g.out_width - 1) for y in (0, g.out_height - 1)]
    ks = [c0 * x + c1 * y + 1 for x, y in corners]
    determinant = a0 * (b1 - b2 * c1) - a1 * (b0 - b2 * c0) + a2 * (b0 * c1 - b1 * c0)
    if not (math.isfinite(determinant) and determinant and min(ks) > 0):
        return math.inf
    xs = [(a0 * x + a1 * y + a2) / k for (x, y), k in zip(corners, ks, strict=True)]
    ys = [(b0 * x + b1 * y + b2) / k for (x, y), k in zip(corners, ks, strict=True)]
    # The Jacobian's entries are at most `stretch`, and its determinant at least determinant / k**3.
    perspective = max(abs(c0), abs(c1)) * max(map(abs, xs + ys))
    stretch = (max(abs(a0), abs(a1), abs(b0), abs(b1)) + perspective) / min(ks)
    side = 2 * stretch * max(ks) * max(ks) * max(ks) / abs(determinant) + 1  # of the pixels around one input
    readers = side * side
    if g.fill_mode != "constant":
        for positions, size in ((xs, g.width), (ys, g.height)):
            outside = max(-min(positions), max(positions) - (size - 1), 0)
            readers *= 1 + (outside / 2 if g.fill_mode == "nearest" else 2 * outside / size)
    return readers


def _add_gather(build: Builder, plan: Plan[Warp]) -> tuple[Slot, Slot, Gate]:
    """Gives the slots of the gradient and the inverses, and the gate of the scatter that stands in."""
    g, (dy, _, transforms) = plan.geometry, plan.inputs
    swapped = g._replace(height=g.out_height, width=g.out_width, out_height=g.height, out_width=g.width)
    tiling = _tiling(swapped, pixel_lanes(g.channels), _ItemShape(_GATHERED_ROWS), FLOAT32, FLOAT32)
    flag = 8 * g.matrices
    spec = spec_of((flag + 1,), INT32)
    one_group: dict[str, Any] = tiling | {"items": group_size(), "group": group_size()}
    invert = launch("warp/image_gather.invert", spec, [transforms], **one_group, matrices=g.matrices)
    gather = launch(
        "warp/image_gather.gather",
        plan,
        [dy, transforms, spec],
        **tiling,
        margin=_longest_side(g) * _ROUNDING_MARGIN,
        gate=Gate(flag, wanted=0)._asdict(),
        ahead=_ahead(swapped, dy.nbytes, tiling),
    )
    inverses = build.add(invert, build.inputs[1])
    return build.add(gather, *build.inputs, inverses), inverses, Gate(flag, wanted=1)


def _longest_side(g: Warp) -> int:
    return max(g.height, g.width, g.out_height, g.out_width)


def _gathers(g: Warp) -> bool:
    """With another fill mode, the pixels at the edges are also read from outside the image."""
    plain = g.interpolation == "bilinear" and g.fill_mode == "constant"
    return specialising() and plain and _longest_side(g) * _ROUNDING_MARGIN <= 0.5


def _gradient_program(plan: Plan[Warp], compensated: bool) -> Program:
    """The host must not wait to learn whether the matrices allow a gather, so the device chooses."""
    g, (dy, _, transforms) = plan.geometry, plan.inputs
    build = Builder(2)
    dx, flags, gate = None, [], NO_GATE
    if _gathers(g):
        dx, inverses, gate = _add_gather(build, plan)
        flags = [inverses]
    tiling = _tiling(
        g, Lanes(1, g.channels, 0), _ItemShape(rows_per_item(8), narrowest=128), FLOAT32, FLOAT32
    )
    kernel = sums.scatter_kernel("warp/image_gradient", compensated)
    spec, tiles = sums.spec_of_sums(plan.shape, compensated), tiling["items"] // tiling["group"]
    scatter = sums.gated_launch(kernel, spec, [dy, transforms], gate, **tiling, tiles=tiles)
    clear = sums.clear(spec, gate)  # bound even if unused, so that a larger shape builds nothing
    totals = build.add(clear, *flags) if compensated or dx is None else dx
    build.add(scatter, *build.inputs, *flags, into=totals)
    if compensated:
        totals = build.add(sums.collect(plan.shape, gate), totals, *flags, into=dx)
    return build.program(totals)


@binder("TransformImageGrad")
def _image_gradient(plan: Plan[Warp]) -> Program | None:
    g, (dy, _, transforms) = plan.geometry, plan.inputs
    if dy.dtype != FLOAT32 or transforms.dtype != FLOAT32:
        return None
    if g.out_height * g.out_width <= sums.LONG_SUM:
        return _gradient_program(plan, compensated=False)
    program = functools.cache(functools.partial(fitted, _gradient_program, plan))

    @functools.lru_cache(maxsize=1)
    def has_long_sums(matrices: bytes) -> bool:
        rows = np.frombuffer(matrices, FLOAT32).reshape(-1, 8).tolist()
        return not all(most_readers(g, matrix) <= sums.LONG_SUM for matrix in rows)

    def choose(_: Buffer, matrices: Buffer | None) -> Program:
        # Compensation costs more, so it is left out where the host can see that it is not needed.
        return program(matrices is None or matrices.mirror is None or has_long_sums(matrices.mirror))

    return single(Branch(choose, spec_of(plan.shape, plan.dtype)), 2)


@binder("TransformMatrixGrad")
def _matrix_gradient(plan: Plan[Warp]) -> Program | None:
    g, (dy, image, transforms) = plan.geometry, plan.inputs
    if dy.dtype != FLOAT32 or image.dtype not in IMAGE_DTYPES or transforms.dtype != FLOAT32:
        return None
    tiling = _tiling(g, pixel_lanes(g.channels), _ItemShape(8), image.dtype, FLOAT32)
    tiles = tiling["items"] // tiling["group"]
    tile_sums = launch(
        "warp/matrix_gradient.tile_sums",
        spec_of((tiles, 8), FLOAT32),
        plan.inputs,
        **tiling,
        fill_value=g.fill_value,
    )
    total = add_partials(g.matrices, tiles // g.matrices, 8)
    return chain([tile_sums, total])
