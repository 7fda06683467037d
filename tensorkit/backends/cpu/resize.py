"""Bilinear and nearest-neighbour resizing."""

from __future__ import annotations

import numpy as np

from tensorkit.backends.cpu import instruction_set
from tensorkit.backends.cpu.boundary import IMAGE_DTYPES, constant, launch
from tensorkit.backends.cpu.caches import outgrows_caches
from tensorkit.core.dtypes import FLOAT32, INT32, UINT8, Array, DType
from tensorkit.core.plan import AnyPlan, Plan, ceil_div
from tensorkit.core.registry import binder
from tensorkit.core.steps import Program
from tensorkit.geometry.resize import Crops, Resize

_MAX_NARROW_CHANNELS = 4  # a pixel of up to this many fits a quad of lanes
_CROP_LINE = 1024  # values: the two lines that a crop keeps stay in the cache
_PICKED_LANES = {"avx2": 8, "avx512": 16}  # where an instruction picks lanes from a whole vector


def _sizes(g: Resize) -> dict[str, int]:
    return {
        "batch": g.batch,
        "height": g.height.size,
        "width": g.width.size,
        "out_height": g.height.out,
        "out_width": g.width.out,
    }


def _padded(table: Array) -> Array:
    """The C loops read their tables a whole vector at a time."""
    return np.concatenate([table, np.full(-len(table) % constant("MAX_LANES"), table[-1])])


def shuffles_bytes() -> bool:
    return instruction_set.isa not in ("scalar", "sse2")


def halve(
    plan: AnyPlan, batch: int, height: int, width: int, channels: int, tent: bool = False
) -> Program | None:
    """Bind the mean of each 2x2 block, or the 4x4 `tent`, for a result of `height` by `width`."""
    sizes = {"batch": batch, "out_height": height, "out_width": width, "channels": channels}
    images = plan.inputs[0]
    if channels > _MAX_NARROW_CHANNELS or images.dtype is not plan.dtype:
        return None
    if plan.dtype is UINT8 and (channels == 1 or shuffles_bytes()):
        return launch("halve", plan, {"images": images}, {}, **sizes, tent=tent)
    return (
        launch("halve_floats", plan, {"images": images}, {}, **sizes)
        if plan.dtype is FLOAT32 and not tent
        else None
    )


def _pixel_tables(g: Resize, dtype: DType) -> dict[str, Array]:
    low, _, weight = map(_padded, g.width.linear())
    return {"left": (low * g.channels * dtype.itemsize).astype(INT32), "across": weight.astype(FLOAT32)}


def _by_element(g: Resize) -> tuple[Array, Array]:
    """Each output element's first tap in its row, and the weight of the second."""
    low, _, weight = g.width.linear()
    taps = (low[:, None] * g.channels + np.arange(g.channels)).ravel()
    return _padded(taps), _padded(weight.repeat(g.channels)).astype(FLOAT32)


def _quad_tables(g: Resize, dtype: DType) -> dict[str, Array] | None:
    """Tables by element, if the taps of every four output elements lie within 16 bytes."""
    if g.channels > _MAX_NARROW_CHANNELS or not shuffles_bytes():
        return None
    taps, weights = _by_element(g)
    taps = taps.reshape(-1, 4) * dtype.itemsize
    windows = taps.min(axis=1, keepdims=True)
    first = taps - windows
    if first.max() + (g.channels + 1) * dtype.itemsize > 16:
        return None
    # A lane's bytes are those of its tap, and then zeros, which a set top bit asks for.
    repeat, offsets = {1: (1, 0x80808000), 2: (0x101, 0x80800100), 4: (0x1010101, 0x3020100)}[dtype.itemsize]
    picks = first * repeat + offsets
    return {"left": windows.astype(INT32), "across": weights, "picks": picks.astype(np.uint32).view(INT32)}


def _byte_denominator(g: Resize) -> int:
    """A common denominator of the weights across that fits an int16, or 0.

    Its reciprocal in float32 must be so close that a product with it gives any quotient that a float32 holds.
    Flat areas then stay flat, and ties stay ties.
    """
    least = g.width.denominator()
    multiples = least * np.arange(1, min(0x7FFF // least, 64) + 1)
    close = multiples[abs((1 / multiples).astype(FLOAT32) * multiples - 1) < 2.0**-25]
    return int(close[0]) if close.size else 0


def _byte_tables(g: Resize, denominator: int) -> dict[str, Array] | None:
    """Tables by element, if the taps of every four lie within four words, and those within one vector."""
    lanes = _PICKED_LANES.get(instruction_set.isa, 0)
    if g.channels > _MAX_NARROW_CHANNELS or not lanes:
        return None
    taps, weights = _by_element(g)
    taps = taps.reshape(-1, lanes // 4, 4)
    windows = taps.min(axis=(1, 2), keepdims=True)
    words = (taps - windows).min(axis=2, keepdims=True) // 4
    first = taps - windows - 4 * words
    if first.max() + g.channels >= 16 or (taps - windows).max() + g.channels >= 4 * lanes:
        return None
    picks = first + ((words + np.arange(4)) % lanes << 8) + (first + g.channels << 16) + 0x80008000
    second = np.rint(weights * denominator).astype(INT32)
    return {
        "left": windows.astype(INT32),
        "across": (denominator - second | second << 16).view(FLOAT32),
        "picks": picks.astype(np.uint32).view(INT32),
    }


def _vector_tables(g: Resize, dtype: DType) -> dict[str, Array] | None:
    """Tables by element, if the taps of every vector of output elements lie within two vectors."""
    lanes = _PICKED_LANES.get(instruction_set.isa, 0)
    fills_quads = g.channels == _MAX_NARROW_CHANNELS and g.width.out > g.width.size  # as quick by pixel
    if g.channels > lanes // 2 or fills_quads:
        return None
    taps, weights = _by_element(g)
    taps = taps.reshape(-1, lanes)
    windows = taps.min(axis=1, keepdims=True)
    if (taps - windows).max() + g.channels >= 2 * lanes:
        return None
    return {
        "left": (windows * dtype.itemsize).astype(INT32),
        "across": weights,
        "picks": (taps - windows).astype(INT32),
    }


@binder("cpu", "ResizeBilinear")
def _bilinear(plan: Plan[Resize]) -> Program | None:
    g, dtype = plan.geometry, plan.inputs[0].dtype
    row_bytes = g.width.size * g.channels * dtype.itemsize
    if dtype not in IMAGE_DTYPES or plan.dtype not in IMAGE_DTYPES or row_bytes >= 2**31:
        return None
    halves = all(axis == (2 * axis.out, axis.out, "half_pixel") for axis in (g.height, g.width))
    if halves and (program := halve(plan, g.batch, g.height.out, g.width.out, g.channels)):
        return program
    top, _, down = g.height.linear()
    denominator = _byte_denominator(g) if dtype is UINT8 else 0
    of_bytes = _byte_tables(g, denominator) if denominator else None
    quads = of_bytes or _quad_tables(g, dtype)
    vectors = None if quads else _vector_tables(g, dtype)
    return launch(
        "resize_bilinear",
        plan,
        {"images": plan.inputs[0]},
        {"top": top, "down": down.astype(FLOAT32), **(quads or vectors or _pixel_tables(g, dtype))},
        **_sizes(g),
        channels=g.channels,
        stream=plan.dtype is FLOAT32 and outgrows_caches(plan, *plan.inputs),
        dtype=dtype,
        out_dtype=plan.dtype,
        shuffled=quads is not None,
        picked=ceil_div(int(vectors["picks"].max()) + 1, vectors["picks"].shape[1]) if vectors else 0,
        denominator=denominator if of_bytes else 0,
    )


@binder("cpu", "ResizeNearestNeighbor")
def _nearest(plan: Plan[Resize]) -> Program:
    g = plan.geometry
    tables = {"rows": g.height.nearest(), "columns": g.width.nearest()}
    return launch(
        "resize_nearest",
        plan,
        {"images": plan.inputs[0]},
        tables,
        **_sizes(g),
        pixel_bytes=g.channels * plan.dtype.itemsize,
    )


@binder("cpu", "SampleCrops")
def _crops(plan: Plan[Crops]) -> Program:
    image, (count, out_height, out_width, channels) = plan.inputs[0], plan.shape
    return launch(
        "sample_crops",
        plan,
        dict(zip(("image", "rows", "columns", "indices"), plan.inputs, strict=True)),
        {"fill": plan.geometry.fill},
        **dict(zip(("batch", "height", "width", "channels"), image.shape, strict=True)),
        count=count,
        out_height=out_height,
        out_width=out_width,
        chunk=min(max(_CROP_LINE // channels, 1), out_width),
        bilinear=plan.geometry.bilinear,
        dtype=image.dtype,
        out_dtype=plan.dtype,
    )
