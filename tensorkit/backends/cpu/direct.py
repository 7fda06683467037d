"""Forward convolutions with packed weights: src_c/kernels/conv/direct.c and separable.c."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tensorkit.backends.cpu.boundary import constant, launch
from tensorkit.backends.cpu.epilogue import Ending, activation_tables
from tensorkit.core.dtypes import FLOAT32
from tensorkit.core.plan import AnyPlan, Plan, Spec, ceil_div, round_up, spec_of
from tensorkit.core.registry import binder
from tensorkit.core.steps import Builder, Program, Slot
from tensorkit.geometry.epilogue import SEPARABLE, Separable
from tensorkit.geometry.window import UNIT_AXIS, Axis, Window

# Sizes are in floats.
_NEAR = 8 << 10  # what a level 1 cache holds
_FAR = 128 << 10  # what stays in a level 2 cache beside other things
_FETCHED_OUTPUT = 64 << 10  # a larger one is unlikely to lie in the cache
_LONGEST_SUM = 4608  # a longer one is added in parts, which keeps it accurate
_DOT_COLUMNS = 4
_TILE = 24  # pixels that make whole tiles on every instruction set
_SLIDING = {(3, 1), (3, 2), (5, 1), (5, 2), (7, 1)}  # taps and stride across


def rows_as_window(rows: int, depth: int) -> Window:
    return Window(1, UNIT_AXIS, UNIT_AXIS, Axis(rows, rows, 1, 1, 1, 0), depth, 1, False)


def is_direct(window: Window, columns: int, is_fixed: bool) -> bool:
    """Whether this is the kernel for a convolution. Weights that are not fixed get packed at each call."""
    height, width, depth = window.height, window.width, window.taps * window.channels
    pixels = height.out * width.out
    if not _is_compact(window):
        return False
    if _takes_dots(window, columns):
        return pixels >= 64
    if is_fixed:
        return pixels >= (16 if window.batch > 1 else 3 if window.taps == 1 else 1)
    return pixels >= 64 and window.batch * pixels >= 512 and depth * columns <= _FAR


def _is_compact(window: Window) -> bool:
    if not window.depth.is_identity or window.depth.size > 1 or window.taps * window.channels > _LONGEST_SUM:
        return False
    # Or else a block's copy would be mostly padding, or mostly unread.
    return all(
        axis.extent <= 2 * axis.size + 8 and axis.dilation <= 8 for axis in (window.height, window.width)
    )


def _takes_dots(window: Window, columns: int) -> bool:
    run = window.channels * (window.width.taps if window.width.dilation == 1 else 1)
    return columns <= _DOT_COLUMNS and run >= 4 * columns


def takes_winograd(window: Window, columns: int, is_fixed: bool) -> bool:
    """With fewer channels the transforms cost what they save, and with fewer tiles the larger weights do."""
    axes = window.height, window.width
    if not _is_compact(window) or any((a.taps, a.stride, a.dilation) != (3, 1, 1) or a.out < 6 for a in axes):
        return False
    least_tiles = 32 if is_fixed else 128  # weights that are not fixed get transformed at each call
    return min(window.channels, columns) >= constant("MAX_LANES") and _count_tiles(window) >= least_tiles


def _count_tiles(window: Window) -> int:
    return window.batch * ceil_div(window.height.out, 2) * ceil_div(window.width.out, 2)


def winograd(plan: AnyPlan, window: Window, inputs: Sequence[Spec], ending: Ending) -> Program:
    columns, channels, tiles = plan.shape[-1], window.channels, _count_tiles(window)
    points = spec_of((16, channels, columns), FLOAT32)
    transform = launch("winograd_filter", points, {"filter": inputs[1]}, size=channels * columns)
    packing = pack(points, channels, columns)
    wanted = _TILE * (1 if points.size <= _FAR else 2)  # more tiles share the cost of fetching large weights
    program = ending.sized(window.batch * window.height.out * window.width.out, columns).launch(
        "winograd_convolution",
        plan,
        {"x": inputs[0], "filter": inputs[1], "weights": packing.output},
        **{name: size for name, size in _plane(window).items() if not name.startswith(("taps", "stride"))},
        padded_columns=_padded(columns),
        block_tiles=wanted if tiles >= 4 * wanted else round_up(ceil_div(tiles, max(tiles // wanted, 1)), 4),
    )
    build, x, filter, others = ending.builder()
    weights = build.add(packing, build.add(transform, filter))
    return build.program(build.add(program, x, filter, weights, *others))


def direct(
    plan: AnyPlan, window: Window, inputs: Sequence[Spec], ending: Ending, transposed: bool = False
) -> Program:
    columns, depth = plan.shape[-1], window.taps * window.channels
    height, width = window.height, window.width
    read = window.channels * height.stride * width.stride  # for each pixel
    pixels = window.batch * height.out * width.out
    streams = depth * columns > min(pixels * read, 2 * _FAR)
    wanted = max(_FAR // read if streams else _NEAR // (read + columns), 2 * _TILE)
    block_rows, block_width = 1, round_up(ceil_div(width.out, ceil_div(width.out, wanted)), _TILE)
    if width.out < wanted or (height.out > 1 and width.out * read <= _NEAR):
        block_rows, block_width = _block_rows(window, wanted), width.out
    packing = None if _takes_dots(window, columns) else pack(inputs[1], depth, columns, transposed)
    program = ending.sized(pixels, columns).launch(
        "direct_convolution",
        plan,
        {"x": inputs[0], "weights": packing.output if packing else inputs[1]},
        **_plane(window),
        dilation_y=height.dilation,
        dilation_x=width.dilation,
        padded_columns=_padded(columns) if packing else columns,
        row_step=0 if packing else 1 if transposed else columns,
        column_step=depth if transposed else 1,
        fetches_output=pixels * columns > _FETCHED_OUTPUT,
        block_rows=block_rows,
        block_width=min(block_width, width.out),
        streams=streams,
    )
    if not packing:
        return program
    build, x, weights, others = ending.builder()
    return build.program(build.add(program, x, build.add(packing, weights), *others))


def pack(weights: Spec, depth: int, columns: int, transposed: bool = False) -> Program:
    matrices = weights.size // (depth * columns)
    return launch(
        "pack_panels",
        spec_of((matrices, depth, _padded(columns)), FLOAT32),
        {"weights": weights},
        matrices=matrices,
        depth=depth,
        columns=columns,
        padded_columns=_padded(columns),
        row_step=1 if transposed else columns,
        column_step=depth if transposed else 1,
    )


def _padded(columns: int) -> int:
    return round_up(columns, constant("MAX_LANES"))


def _block_rows(window: Window, pixels: int) -> int:
    """About so many pixels in whole rows, cut evenly and into tiles that are full."""
    height, width = window.height.out, window.width.out
    least = ceil_div(height, ceil_div(height, ceil_div(pixels, width)))
    return min(
        range(least, min(2 * least, least + 3, height) + 1),
        key=lambda n: round(-n * width % 4 / (n * width), 1),
    )


def _plane(window: Window) -> dict[str, int]:
    height, width = window.height, window.width
    return {
        "images": window.batch,
        "height": height.size,
        "width": width.size,
        "channels": window.channels,
        "out_height": height.out,
        "out_width": width.out,
        "taps_y": height.taps,
        "taps_x": width.taps,
        "stride_y": height.stride,
        "stride_x": width.stride,
        "top": height.before,
        "left": width.before,
    }


def slides(window: Window) -> bool:
    """Whether sliding.h takes a depthwise convolution."""
    height, width = window.height, window.width
    is_plain = height.dilation == width.dilation == 1 and height.taps <= 7
    return is_plain and (width.taps, width.stride) in _SLIDING and window.channels >= 8


def sliding(plan: AnyPlan, window: Window, inputs: Sequence[Spec], ending: Ending) -> Program:
    return _separable(plan, window, {"x": inputs[0], "filter": inputs[1]}, {}, ending)


def _separable(
    plan: AnyPlan,
    window: Window,
    inputs: dict[str, Spec],
    tables: dict[str, Any],
    ending: Ending,
    **params: int,
) -> Program:
    columns, pixels = plan.shape[-1], window.batch * window.height.out * window.width.out
    defaults = {
        "in_channels": window.channels,
        "block_rows": 1,
        **dict.fromkeys(("first_clamps", "first_gates", "middle_clamps", "middle_gates"), 0),
    }
    return ending.sized(pixels, columns).launch(
        "separable_convolution",
        plan,
        inputs,
        tables,
        **_plane(window),
        padded_channels=_padded(window.channels),
        padded_columns=_padded(columns),
        fetches_output=pixels * columns > _FETCHED_OUTPUT,
        **defaults | params,
    )


def _is_worth_joining(g: Separable) -> bool:
    window = g.depthwise.work.window
    height, width, channels = window.height, window.width, window.channels
    if not slides(window) or width.size * channels > _FAR:
        return False
    if g.first:  # which goes row by row, and only gains if its result would leave the cache
        depth = g.first.work.window.channels
        if width.size < _TILE or height.size * width.size * channels < _FAR or depth * channels > _FAR // 4:
            return False
    if g.last:  # whose weights every thread then reads
        columns = g.last.work.filters
        return (
            channels <= _LONGEST_SUM and columns <= height.out * width.out and channels * columns <= _FAR // 2
        )
    return True


@binder("cpu", SEPARABLE)
def _joined(plan: Plan[Separable]) -> Program | None:
    g, window = plan.geometry, plan.geometry.depthwise.work.window
    if not _is_worth_joining(g):
        return None
    build = Builder(len(plan.inputs))
    rest = iter(zip(build.inputs, plan.inputs, strict=True))
    inputs: dict[str, tuple[Slot, Spec]] = {"x": next(rest)}
    tables: dict[str, Any] = {}
    params = {"in_channels": plan.inputs[0].shape[-1]}
    layers = [(name, layer) for name, layer in zip(("first", "middle", "last"), g, strict=True) if layer]
    for name, layer in layers:
        slot, weights = next(rest)
        if layer is g.depthwise:
            inputs["filter"] = slot, weights
        else:
            packing = pack(weights, layer.work.window.channels, layer.work.filters)
            inputs[f"{name}_weights"] = build.add(packing, slot), packing.output
        if name != layers[-1][0]:
            inputs |= {f"{name}_{label}": next(rest) for label in layer.epilogue.inputs}
            own, flags = activation_tables(layer.epilogue.activation, window.channels)
            tables |= {f"{name}_{label}": table for label, table in own.items()}
            params |= {f"{name}_{label}": flag for label, flag in flags.items()}
    if g.last:
        params["block_rows"] = _block_rows(window, max(_NEAR // 2 // window.channels, _TILE))
    others = list(rest)
    ending = Ending(layers[-1][1].epilogue, inputs=tuple(spec for _, spec in others))
    specs = {label: spec for label, (_, spec) in inputs.items()}
    program = _separable(plan, window, specs, tables, ending, **params)
    return build.program(build.add(program, *(slot for slot, _ in (*inputs.values(), *others))))
