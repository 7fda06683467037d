"""Matrix products, on the kernels that convolutions use too."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tensorkit.backends.opencl.reduce import add_partials
from tensorkit.backends.opencl.runtime import device
from tensorkit.backends.opencl.runtime.launch import binder, group_size
from tensorkit.backends.opencl.shared.epilogue import PLAIN, Ending, taken_apart
from tensorkit.core.dtypes import FLOAT32, INT32, INT64, Array
from tensorkit.core.plan import AnyPlan, Plan, Spec, ceil_div, round_up, spec_of
from tensorkit.core.steps import Builder, Program, chain
from tensorkit.geometry.conv import Phase, Sweep, plain_sweeps
from tensorkit.geometry.epilogue import PRODUCT, Finished
from tensorkit.geometry.matmul import Product

MAX_POSITION = 2**31 - 2**24  # the kernels hold positions along an axis as int
_STEP = 16  # the depth that a work-group holds at a time
_LONGEST_SUM = 1 << 14
_LONGEST_FILTER_SUM = 1 << 12  # a filter's gradient often adds up like terms, whose errors do not cancel
_FEW_PARTS = 32  # that one item adds up by itself
_THIN_SHARE = 64  # terms for an item of thin.cl, which pay for its set-up
ITEMS_PER_UNIT = 512  # that keep a compute unit busy


class Tile(NamedTuple):
    """The outputs of a work-group: see gemm.cl."""

    rows: int
    columns: int
    item_rows: int

    @property
    def items(self) -> int:
        return self.rows // self.item_rows * self.columns // 8

    def groups(self, rows: int, columns: int) -> int:
        return ceil_div(rows, self.rows) * ceil_div(columns, self.columns)

    def covered(self, rows: int, columns: int) -> int:
        return self.groups(rows, columns) * self.rows * self.columns


_SMALL_TILE, _LARGE_TILES = Tile(64, 64, 4), (Tile(128, 128, 16), Tile(128, 64, 8))
_GROUPS_PER_UNIT = 2  # with fewer, a large tile leaves compute units idle
_MOST_WASTE = 1.04  # of outputs beyond the edges, beside the small tile's


def _choose_tile(products: int, rows: int, columns: int) -> Tile:
    """A larger tile loads less for each multiplication."""
    for tile in _LARGE_TILES:
        is_busy = products * tile.groups(rows, columns) >= _GROUPS_PER_UNIT * device.current().compute_units
        if is_busy and tile.covered(rows, columns) <= _MOST_WASTE * _SMALL_TILE.covered(rows, columns):
            return tile
    return _SMALL_TILE


class _Work(NamedTuple):
    """A kernel, and how many of its groups cover one product. With no group size, those are single items."""

    kernel: str
    down: int
    across: int
    group: int | None
    defines: dict[str, int]
    params: dict[str, Any]


def _by_tiles(
    sweeps: list[Sweep],
    products: int,
    rows: int,
    columns: int,
    channels: int,
    b_steps: tuple[int, int],
) -> _Work:
    is_across = b_steps[1] == 1
    is_aligned = device.current().specialises and channels % 4 == b_steps[0 if is_across else 1] % 4 == 0
    tile = _choose_tile(products, rows, columns) if is_aligned else _SMALL_TILE
    is_filled = 10 * rows * columns >= tile.covered(rows, columns)
    is_tiled = is_filled and group_size(tile.items) == tile.items
    is_aligned &= is_tiled
    defines = {
        "AXES": _count_axes(sweeps) if is_aligned else 3,
        "ALIGNED": is_aligned,
        "B_ACROSS": is_aligned and is_across,
        "TILE_ROWS": tile.rows,
        "TILE_COLUMNS": tile.columns,
        "ITEM_ROWS": tile.item_rows,
        "STEP": _STEP,
    }
    if not is_tiled:
        return _Work("matmul/gemm.direct", rows, columns, None, defines, {})
    down, across = ceil_div(rows, tile.rows), ceil_div(columns, tile.columns)
    return _Work("matmul/gemm.tiled", down, across, tile.items, defines, {})


def _is_thin(channels: int, depth: int, columns: int) -> bool:
    return columns <= 4 and channels % 4 == 0 and depth >= _THIN_SHARE // 2


def _by_teams(sweeps: list[Sweep], rows: int, depth: int) -> _Work:
    group = group_size(128)
    shift = min(max(depth // _THIN_SHARE, 2), 32, group).bit_length() - 1
    defines = {"AXES": _count_axes(sweeps), "GROUP": group}
    return _Work("matmul/thin.thin", ceil_div(rows, group >> shift), 1, group, defines, {"shift": shift})


@binder(PRODUCT)
def _finished_matmul(plan: Plan[Finished[Product]]) -> Program | None:
    return _matmul(*taken_apart(plan))


@binder("BatchMatMul")
def _matmul(plan: Plan[Product], ending: Ending = PLAIN) -> Program | None:
    g = plan.geometry.merged()
    if plan.dtype is not FLOAT32 or max(g.rows, g.depth) >= MAX_POSITION:
        return None
    pixels, channels = (g.depth, g.rows) if g.transpose_a else (g.rows, g.depth)
    b_steps = (1, g.depth) if g.transpose_b else (g.columns, 1)
    sweeps, stack = plain_sweeps(pixels), g.stack_table()
    return gemm(plan, sweeps, 1, channels, g.columns, b_steps, g.transpose_a, stack, ending)


def gemm(
    plan: AnyPlan,
    sweeps: list[Sweep],
    images: int,
    channels: int,
    columns: int,
    b_steps: tuple[int, int],
    transposed: bool = False,
    stack: Sequence[tuple[int, int, int]] = ((1, 0, 0),),
    ending: Ending = PLAIN,
) -> Program:
    """Bind opencl/matmul/gemm.cl, which says what the arguments mean."""
    phases, taps = _tables(sweeps)
    depth_out, height, width = (sweep.phases[0].outputs for sweep in sweeps)
    pixels, length = images * depth_out * height * width, max(int(phases[:, 7].max()), 1) * channels
    rows, depth = (length, pixels) if transposed else (pixels, length)
    matrices, size = math.prod(axis[0] for axis in stack), math.prod(plan.shape)

    products = matrices * len(phases)
    if device.current().specialises and not transposed and _is_thin(channels, depth, columns):
        work = _by_teams(sweeps, rows, depth)
    else:
        work = _by_tiles(sweeps, products, rows, columns, channels, b_steps)
    items = products * work.down * work.across * (work.group or 1)
    part_depth = round_up(
        part_length(items, depth, 128, _LONGEST_FILTER_SUM if transposed else _LONGEST_SUM), _STEP
    )
    splits = ceil_div(depth, part_depth)

    def by_axis(field: str) -> list[int]:
        return [*(getattr(sweep, field) for sweep in reversed(sweeps)), 0]

    shape = {
        "size": by_axis("size"),
        "stride": by_axis("stride"),
        "out_size": by_axis("out"),
        "out_step": by_axis("out_step"),
        "channels": channels,
        "width": width,
        "height": height,
        "depth": depth_out,
        "pixels": pixels,
        "columns": columns,
        "b_row_step": b_steps[0],
        "b_column_step": b_steps[1],
    }
    partition = {
        "down": work.down,
        "across": work.across,
        "phase_count": len(phases),
        "splits": splits,
        "part_depth": part_depth,
        "matrix_size": size // matrices,
        "part_size": size,
    }
    tail = work.params if work.group else {"count": items * splits}

    def bind(out: Spec, end: Ending) -> Program:
        return end.launch(
            work.kernel,
            out,
            plan.inputs,
            phases=phases,
            taps=taps,
            stack=np.array(stack, INT64),
            items=items * splits,
            group=work.group,
            defines={"TRANSPOSED": transposed, **work.defines},
            shape=shape,
            partition=partition,
            **tail,
        )

    return summed(plan, splits, bind, ending)


def _count_axes(sweeps: list[Sweep]) -> int:
    """What operands.cl calls AXES."""
    is_plain = [s.stride == s.out_step == 1 and s.phases == (Phase(0, s.size, 1, 0, 0),) for s in sweeps]
    return 0 if all(is_plain) else 2 if is_plain[0] and sweeps[0].size == 1 else 3


def part_length(items: int, length: int, least: int, longest: int = _LONGEST_SUM) -> int:
    """How much of a sum of `length` each of `items` should take, so that the device is kept busy.

    Unless the parts would be large it is also capped, since a running float32 sum loses accuracy as it grows.
    """
    parts = max(device.current().compute_units * ITEMS_PER_UNIT // items, 1)
    most = max(longest, math.isqrt(length)) if items < 1 << 17 else length
    return min(max(ceil_div(length, parts), least), most, length)


def summed(
    plan: AnyPlan, parts: int, bind: Callable[[Spec, Ending], Program], ending: Ending = PLAIN
) -> Program:
    """Bind a kernel that writes `parts` partial results, and add them up."""
    if parts == 1:
        return bind(spec_of(plan.shape, FLOAT32), ending)
    size = math.prod(plan.shape)
    sums = bind(spec_of((parts, size), FLOAT32), PLAIN)
    if ending.is_empty or parts > _FEW_PARTS:
        sums, parts = chain([sums, add_partials(1, parts, size)]), 1
    if ending.is_empty:
        return sums
    sizes = {"items": size, "count": size, "parts": parts, "columns": ending.columns}
    finish = ending.launch("matmul/finish.finish", plan, [sums.output], {}, **sizes)
    build = Builder(2 + len(ending.inputs))
    return build.program(build.add(finish, build.add(sums, *build.inputs[:2]), *build.inputs[2:]))


def _tables(sweeps: list[Sweep]) -> tuple[Array, Array]:
    phases, taps, start = [], [], 0
    sweeps = sweeps[::-1]  # the kernel's positions are (x, y, z)
    dilations, tap_steps = ([getattr(sweep, field) for sweep in sweeps] for field in ("dilation", "tap_step"))
    for axes in itertools.product(*(sweep.phases for sweep in sweeps)):
        first, outputs, counts, before, weights = zip(*axes, strict=True)
        index = np.indices(counts[::-1], INT64).reshape(3, -1)[::-1].T
        taps.append(np.column_stack([index * dilations - before, index @ tap_steps + sum(weights)]))
        phases.append((*first, start, *outputs, len(index)))
        start += len(index)
    return np.array(phases, INT32), np.concatenate([*taps, np.zeros((1, 4), INT64)]).astype(INT32, order="C")
