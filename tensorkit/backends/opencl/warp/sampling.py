"""Sampling at a field of positions or through matrices, and its gradients."""

from __future__ import annotations

from typing import Any, NamedTuple

from tensorkit.backends.opencl.reduce import add_partials
from tensorkit.backends.opencl.runtime.launch import IMAGE_DTYPES, binder, group_size, launch
from tensorkit.backends.opencl.shared.lanes import Lanes, pixel_lanes, rows_per_item, specialising
from tensorkit.backends.opencl.shared.windows import NO_GATE, Gate
from tensorkit.backends.opencl.warp import sums
from tensorkit.core.dtypes import FLOAT32, INT32
from tensorkit.core.plan import Plan, ceil_div, spec_of
from tensorkit.core.steps import Builder, Program, Slot, chain
from tensorkit.geometry.sampling import MARGIN, TRANSFORM_FILL_MODES, Sampling

_FILL_CODES = {f"FILL_{mode.upper()}": code for code, mode in enumerate(TRANSFORM_FILL_MODES)}
_TILE_WIDTH = 32  # items. Square tiles keep a rotated image's reads together
_WIDE_PIXEL = 16  # items, above which a tile is one row
_READS_IN_FLIGHT = 48  # values that an item asks for at a time
_MOST_UNROLLED = 16  # atomic additions of one point
_LEAST_CHECKED = 1 << 20  # additions, below which compensating them all costs less than the check's launches
_SKIP_BITS = 5  # the check for long sums counts one point in 32
_CROWDED = 16  # of those on one pixel, which stand for about 512 points


class _Tiling(NamedTuple):
    """How opencl/warp/taps.cl covers the result."""

    tiles: int
    group: int
    defines: dict[str, Any]
    g: dict[str, Any]

    def arguments(self, **defines: Any) -> dict[str, Any]:
        """For `launch`."""
        items = self.tiles * self.group
        return {"items": items, "group": self.group, "defines": self.defines | defines, "g": self.g}


def _planes(g: Sampling) -> tuple[int, int, int]:
    """The result as planes, rows and columns. A field that would leave tiles half empty is cut anew."""
    depth, height, width = g.out_sides
    if g.entries:
        return depth, height, width
    if min(depth * height, width) >= 2 * _TILE_WIDTH and width < 2**30:
        return 1, depth * height, width
    return 1, ceil_div(g.points, _TILE_WIDTH), min(g.points, _TILE_WIDTH)


def _tiling(g: Sampling, lanes: Lanes, rows: int) -> _Tiling:
    group = group_size(128)
    depth, height, width = _planes(g)
    widest = group if lanes.chunks > _WIDE_PIXEL else min(group, _TILE_WIDTH)
    shift = (min(widest, width * lanes.chunks) - 1).bit_length()
    across, down = ceil_div(width * lanes.chunks, 1 << shift), ceil_div(height, (group >> shift) * rows)
    padding = (0,) * (3 - g.rank)
    return _Tiling(
        g.batch * depth * down * across,
        group,
        {
            "RANK": g.rank,
            "TAPS": g.taps,
            "MATRIX": g.entries > 0,
            "MARGIN": MARGIN,
            "GROUP": group,
            "ROWS": rows,
            **lanes.defines,
            **_FILL_CODES,
        },
        {
            "chunks": lanes.chunks,
            "tiles_across": across,
            "tiles_down": down,
            "planes": depth,
            "size": g.sides[::-1],
            "derivative": (*g.derivative, *padding),
            "channels": g.channels,
            "points": g.points,
            "out_height": height,
            "out_width": width,
            "last_width": (g.points - 1) % width + 1,
            "tile_shift": shift,
            "map_step": g.maps > 1,
            "entries": g.entries,
            "fill_mode": TRANSFORM_FILL_MODES.index(g.fill_mode),
        },
    )


def _is_empty(g: Sampling) -> bool:
    return g.batch * g.points * g.channels == 0


@binder("Sample")
def _sample(plan: Plan[Sampling]) -> Program | None:
    g, (image, coordinates) = plan.geometry, plan.inputs
    if image.dtype not in IMAGE_DTYPES or plan.dtype not in IMAGE_DTYPES or coordinates.dtype != FLOAT32:
        return None
    lanes = pixel_lanes(g.channels)
    rows = min(max(_READS_IN_FLIGHT // (g.taps**g.rank * lanes.size), 1), 4)
    if image.dtype.itemsize == 1 and g.rank == 2:  # bytes are read in words
        rows = max(rows, 2)
    arguments = _tiling(g, lanes, rows_per_item(rows)).arguments(T=image.dtype, OUT=plan.dtype)
    return launch("warp/sample.sample", plan, plan.inputs, **arguments, fill_value=g.fill_value)


@binder("SampleCoordinatesGrad")
def _coordinates_gradient(plan: Plan[Sampling]) -> Program | None:
    g, (dy, image, coordinates) = plan.geometry, plan.inputs
    if dy.dtype != FLOAT32 or image.dtype not in IMAGE_DTYPES or coordinates.dtype != FLOAT32 or _is_empty(g):
        return None
    tiling = _tiling(g, pixel_lanes(g.channels)._replace(chunks=1), 8 if g.entries else rows_per_item(2))
    parts, size = (tiling.tiles, g.entries) if g.entries else (g.batch, g.points * g.rank)
    needs_sum = g.entries or parts > g.maps
    slopes = launch(
        "warp/sample_coordinates.slopes",
        spec_of((parts, size), FLOAT32) if needs_sum else plan,
        plan.inputs,
        **tiling.arguments(T=image.dtype, OUT=FLOAT32),
        fill_value=g.fill_value,
    )
    return chain([slopes, add_partials(g.maps, parts // g.maps, size)]) if needs_sum else slopes


def _scatter_tiling(g: Sampling, chunks: int) -> _Tiling:
    tiling = _tiling(g, Lanes(1, chunks, 0), rows_per_item(4))
    unrolls = specialising() and g.taps**g.rank <= _MOST_UNROLLED
    return tiling._replace(defines=tiling.defines | {"UNROLLS": unrolls})


def _add_scatter(
    build: Builder,
    plan: Plan[Sampling],
    compensated: bool,
    gate: Gate = NO_GATE,
    counts: tuple[Slot, ...] = (),
) -> Slot:
    """Gives the slot of the sums. With a gate, `counts` holds the slot of its flag."""
    g, (dy, _, coordinates) = plan.geometry, plan.inputs
    tiling, spec = _scatter_tiling(g, g.channels), sums.spec_of_sums(plan.shape, compensated)
    kernel = sums.scatter_kernel("warp/sample_image", compensated)
    scatter = sums.gated_launch(
        kernel, spec, [dy, coordinates], gate, **tiling.arguments(), tiles=tiling.tiles
    )
    zeros = build.add(sums.clear(spec, gate), *counts)
    return build.add(scatter, *build.inputs, *counts, into=zeros)


def _add_check(build: Builder, plan: Plan[Sampling]) -> tuple[Slot, int]:
    """Have the device look for long sums. Gives the slot of its counts, and the flag's index in them."""
    g = plan.geometry
    tiling = _scatter_tiling(g, 1)
    table_bits = min(max((g.batch * g.points >> _SKIP_BITS).bit_length(), 1), 28)
    counts = spec_of(((1 << table_bits) + 1,), INT32)
    arguments = tiling.arguments()
    arguments["items"] = ceil_div(arguments["items"] * tiling.defines["ROWS"], 1 << _SKIP_BITS)
    check = launch(
        "warp/sample_image.find_long_sums",
        counts,
        [plan.inputs[2]],
        **arguments,
        tiles=tiling.tiles,
        skip_bits=_SKIP_BITS,
        table_bits=table_bits,
        limit=_CROWDED,
    )
    return build.add(check, build.inputs[1], into=build.add(sums.clear(counts))), 1 << table_bits


@binder("SampleImageGrad")
def _image_gradient(plan: Plan[Sampling]) -> Program | None:
    g, (dy, _, coordinates) = plan.geometry, plan.inputs
    if {dy.dtype, coordinates.dtype, plan.dtype} != {FLOAT32} or _is_empty(g):
        return None
    build = Builder(2)
    if g.points <= sums.LONG_SUM:
        return build.program(_add_scatter(build, plan, compensated=False))
    if not specialising() or dy.size * g.taps**g.rank < _LEAST_CHECKED:
        return build.program(build.add(sums.collect(plan.shape), _add_scatter(build, plan, compensated=True)))
    # Compensation costs several times as much, and the host must not wait to learn whether it is needed.
    # So both ways are launched, and the device runs one.
    counts, flag = _add_check(build, plan)
    if_short, if_long = Gate(flag, wanted=0), Gate(flag, wanted=1)
    dx = _add_scatter(build, plan, False, if_short, (counts,))
    accumulators = _add_scatter(build, plan, True, if_long, (counts,))
    return build.program(build.add(sums.collect(plan.shape, if_long), accumulators, counts, into=dx))
