"""The median filter: a sorting network for a small window, and a sliding histogram for a large one."""

from __future__ import annotations

import numpy as np

from tensorkit.backends.cpu.boundary import IMAGE_DTYPES, launch
from tensorkit.backends.cpu.elementwise import cast
from tensorkit.core.dtypes import BOOL, FLOAT32, INT32, UINT8
from tensorkit.core.plan import Plan, Spec, spec_of
from tensorkit.core.registry import binder
from tensorkit.core.steps import Program, chain
from tensorkit.geometry.median import Exchange, Median, Network, network
from tensorkit.geometry.window import Window

UNROLLED_SIDES, UNROLLED_WINDOWS = (3, 5, 7), 4  # see tools/median_networks.py
_MOST_WINDOWS = 8
_REORDERED = 512  # exchanges at a time: more would keep too many values alive for the first cache
# By the bytes of a pixel, the largest window at which a network still beats the histogram.
_MOST_TAPS = {1: 17 * 17, 2: 17 * 17, 4: 15 * 15}
_FREE_BYTES = 1 << 20
_MOST_COLUMNS = 63  # neighbouring windows do not share the sorting of a row


def _interleaved(net: Network) -> Network:
    """With independent exchanges side by side, so that none waits for the store of the one before."""
    exchanges: list[Exchange] = []
    for first in range(0, len(net.exchanges), _REORDERED):
        batch = net.exchanges[first : first + _REORDERED]
        depth: dict[int | None, int] = {}
        for low, high, a, b in batch:
            depth[low] = depth[high] = 1 + max(depth.get(a, 0), depth.get(b, 0))
        exchanges += sorted(batch, key=lambda each: depth[each.high if each.low is None else each.low])
    return net._replace(exchanges=tuple(exchanges))


def _in_slots(net: Network) -> tuple[list[int], list[int], int]:
    """The exchanges and the medians in terms of slots, which are reused, and the number of those."""
    last_use = {value: i for i, exchange in enumerate(net.exchanges) for value in (exchange.a, exchange.b)}
    last_use.update(dict.fromkeys(net.medians, len(net.exchanges)))
    slot_of: dict[int | None, int] = {value: value for value in range(net.inputs)}
    slot_of[None] = net.inputs  # takes the results that nothing needs
    table: list[int] = []
    free: list[int] = []
    count = net.inputs + 1
    for i, exchange in enumerate(net.exchanges):
        free += [slot_of[value] for value in (exchange.a, exchange.b) if last_use[value] == i]
        for value in (exchange.low, exchange.high):
            if value is not None:
                if not free:
                    free.append(count)
                    count += 1
                slot_of[value] = free.pop()
        table += [slot_of[value] for value in exchange]
    return table, [slot_of[value] for value in net.medians], count


def _by_network(out: Spec, x: Spec, g: Median) -> Program:
    is_unrolled = g.rows == g.columns and g.rows in UNROLLED_SIDES
    windows = UNROLLED_WINDOWS if is_unrolled else min(g.height, _MOST_WINDOWS)
    exchanges, medians, slots = _in_slots(_interleaved(network(g.rows, g.columns, windows)))
    return launch(
        "median_by_network",
        out,
        {"x": x},
        {"exchanges": np.array(exchanges, INT32), "medians": np.array(medians, INT32)},
        **g._asdict(),
        dtype=out.dtype,
        windows=windows,
        slots=slots,
        exchange_count=len(exchanges) // 4,
    )


@binder("cpu", "MedianFilter")
def _median(plan: Plan[Median]) -> Program | None:
    g, (x,) = plan.geometry, plan.inputs
    out = spec_of(plan.shape, UINT8 if plan.dtype is BOOL else plan.dtype)
    if out.dtype not in IMAGE_DTYPES:
        return None
    # A network holds a whole window of pixels, which for a tiny image of many channels can dwarf the image.
    fits = g.area * g.channels * out.dtype.itemsize <= x.nbytes + _FREE_BYTES
    if fits and g.area <= _MOST_TAPS[out.dtype.itemsize] and g.columns <= _MOST_COLUMNS:
        program = _by_network(out, x, g)
    else:
        program = launch("median_by_histogram", out, {"x": x}, **g._asdict(), dtype=out.dtype)
    # Pillow's 1-bit images hold 255 for true.
    return chain([program, cast(out, BOOL)]) if plan.dtype is BOOL else program


@binder("cpu", "MedianWinners")
def _argmedian(plan: Plan[Window]) -> Program | None:
    window, (x, median) = plan.geometry, plan.inputs
    if x.dtype is not FLOAT32:
        return None
    return launch(
        "argmedian",
        plan,
        {"x": x, "median": median},
        batch=window.batch,
        height=window.height.size,
        width=window.width.size,
        channels=window.channels,
        rows=window.height.taps,
        columns=window.width.taps,
        out_dtype=plan.dtype,
    )
