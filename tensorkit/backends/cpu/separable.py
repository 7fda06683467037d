"""Windows that the tuned kernels leave, or are slow on, as one pass for each axis.

Those are linear ones in float64, and the extremes of wide dtypes or narrow rows. A maximum over large windows
that do not overlap is a reduction. This module is imported after the families whose binders it wraps.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from tensorkit.backends.cpu.boundary import IMAGE_DTYPES, launch
from tensorkit.backends.cpu.windows import window_fields
from tensorkit.core import registry
from tensorkit.core.dtypes import FLOAT64, INT32, INT64, Array
from tensorkit.core.plan import AnyPlan, Plan, Shape, spec_of
from tensorkit.core.steps import Program, chain
from tensorkit.geometry.axes import Along, Reduction
from tensorkit.geometry.band import Band
from tensorkit.geometry.box_blur import BoxAxis, BoxBlur
from tensorkit.geometry.layout import Copies, Walk, copy, strides_of
from tensorkit.geometry.morphology import Flat
from tensorkit.geometry.resample import Resample
from tensorkit.geometry.resize import Resize
from tensorkit.geometry.window import Axis, Window

_MOST_WEIGHTS = 1 << 22  # of one axis
_WIDEST_BOX = 64  # cumulative sums win beyond it
_WIDE = (FLOAT64, INT32, INT64)
_LONGEST_FLAT = 9  # doubling the span wins beyond it
_LEAST_REDUCED = 1024  # taps in a window
_NARROW_ROW = 24  # taps of all the outputs in a row


class _Pass(NamedTuple):
    """Output `o` is the sum of `length[o]` inputs from `start[o]` on, weighted and then divided."""

    start: Array
    length: Array
    weights: Array | None = None
    divisors: Array | None = None
    step: int = 1
    growth: float | None = None  # of the whole axis, if this is a part: the parts must round as it does


# A tensor's shape as (batch, *sizes, channels), and a pass for each size or None to leave it.
_Passes = tuple[Shape, list[_Pass | None]]


def _of_band(band: Band, growth: float | None = None) -> _Pass | None:
    is_identity = band.copies and np.array_equal(band.start, np.arange(band.size))
    return None if is_identity else _Pass(band.start, band.length, band.weights, growth=growth)


def _resized(backward: bool, plan: Plan[Resize]) -> _Passes:
    bands = [axis.linear_band() for axis in (plan.geometry.height, plan.geometry.width)]
    *batch, height, width, channels = plan.inputs[0].shape
    passes = [_of_band(band.transposed() if backward else band) for band in bands]
    return (math.prod(batch), height, width, channels), passes


def _resampled(plan: Plan[Resample]) -> _Passes | None:
    g = plan.geometry
    if any(axis.out * axis.taps > _MOST_WEIGHTS for axis in g.axes):
        return None
    bands = [axis.band() for axis in g.axes]
    growths = [(extent := axis.packed().extent).out / extent.size for axis in g.axes]
    return (g.batch, *(band.size for band in bands), g.channels), list(map(_of_band, bands, growths))


def _box(axis: BoxAxis) -> _Pass:
    reads = np.lib.stride_tricks.sliding_window_view(axis.sources(), axis.taps)[: axis.size]
    start, counts = reads.min(1), np.zeros(reads.shape)
    np.add.at(counts, (np.arange(axis.size)[:, None], reads - start[:, None]), 1)
    return _Pass(start, reads.max(1) + 1 - start, counts, np.full(axis.size, float(axis.window)))


def _box_blurred(plan: Plan[BoxBlur]) -> _Passes | None:
    g = plan.geometry
    axes = g.height, g.width
    if any(a.repeats or a.taps > _WIDEST_BOX or a.size * a.taps > _MOST_WEIGHTS for a in axes):
        return None
    return (g.batch, g.height.size, g.width.size, g.channels), list(map(_box, axes))


def _counts(axis: Axis) -> Array:
    return np.asarray(np.maximum(axis.valid_taps()[1], 1), FLOAT64)


def _windows(window: Window) -> _Passes:
    passes: list[_Pass | None] = []
    for axis in window.axes:
        runs = axis.reads()
        passes.append(
            None if axis.is_identity else _Pass(runs.start, runs.length, None, _counts(axis), runs.step)
        )
    return window.input_5d, passes


def _spread(plan: Plan[Window]) -> _Passes | None:
    passes: list[_Pass | None] = []
    for axis in plan.geometry.axes:
        runs = axis.readers()
        if axis.size * (longest := max(int(runs.length.max()), 1)) > _MOST_WEIGHTS:
            return None
        step = max(runs.step, -axis.out)
        shares = (1 / _counts(axis)).take(runs.start[:, None] + step * np.arange(longest), mode="clip")
        passes.append(None if axis.is_identity else _Pass(runs.start, runs.length, shares, None, step))
    return plan.geometry.output_5d, passes


def _chained(plan: AnyPlan, found: _Passes, minimum: bool | None = None) -> Program | None:
    """Weighted sums, unless `minimum` says which extreme to take."""
    source, shape, programs = plan.inputs[0], list(found[0]), list[Program]()
    passes = [(at, each) for at, each in enumerate(found[1], 1) if each]
    # The axis that shrinks most goes first, which bounds the intermediates.
    for at, each in sorted(passes, key=lambda pair: pair[1].growth or len(pair[1].start) / shape[pair[0]]):
        along, shape[at] = Along.of(tuple(shape), at), len(each.start)
        target = spec_of(plan.shape if len(programs) + 1 == len(passes) else tuple(shape), plan.dtype)
        runs = {"first": np.where(each.length > 0, each.start, 0), "count": each.length}
        params = dict(
            along._asdict(), count=shape[at], step=min(each.step, along.size), taps=each.length.max()
        )
        if minimum is None:
            runs["weights"] = np.arange(shape[at]) * (0 if each.weights is None else each.weights.shape[1])
            tables = {"runs": runs, "weights": each.weights, "divisors": each.divisors}
            programs.append(launch("band_doubles", target, {"x": source}, tables, **params))
        else:
            params |= {"dtype": plan.dtype, "minimum": minimum}
            programs.append(launch("band_extremes", target, {"x": source}, {"runs": runs}, **params))
        source = target
    return chain(programs) if programs else None


def _linear(
    describe: Callable[[Any], _Passes | None], bind: registry.Binder, plan: AnyPlan
) -> Program | None:
    found = describe(plan) if plan.dtype is plan.inputs[0].dtype is FLOAT64 else None
    return (found and _chained(plan, found)) or bind(plan)


def _is_narrow(plan: Plan[Window]) -> bool:
    """Whether a row takes less time to do value by value than to stage for the tuned kernel."""
    window = plan.geometry
    return (
        plan.inputs[0].dtype in IMAGE_DTYPES
        and window.width.out * window.channels * window.taps <= _NARROW_ROW
    )


def _max_pool(bind: registry.Binder, plan: Plan[Window]) -> Program | None:
    narrow = _chained(plan, _windows(plan.geometry), False) if _is_narrow(plan) else None
    program = narrow or _largest_of_tiles(plan) or bind(plan)
    return program or (_chained(plan, _windows(plan.geometry), False) if plan.dtype in _WIDE else None)


def _winners(bind: registry.Binder, plan: Plan[Window]) -> Program | None:
    window, (x,) = plan.geometry, plan.inputs
    if not _is_narrow(plan) and x.dtype not in _WIDE:
        return bind(plan)
    return launch(
        "window_winners", plan, {"x": x}, **window_fields(window), dtype=x.dtype, out_dtype=plan.dtype
    )


def _flat(bind: registry.Binder, plan: Plan[Flat]) -> Program | None:
    flat = plan.geometry
    is_small_box = flat.taps is None and max(flat.size) <= _LONGEST_FLAT and plan.dtype in _WIDE
    return bind(plan) or (_chained(plan, _windows(flat.window), flat.minimum) if is_small_box else None)


def _largest_of_tiles(plan: Plan[Window]) -> Program | None:
    window, (x,) = plan.geometry, plan.inputs
    if window.taps < _LEAST_REDUCED or not all(
        (a.dilation, a.before) == (1, 0)
        and a.extent == a.out * a.taps <= a.size
        and (a.out == 1 or a.stride == a.taps)
        for a in window.axes
    ):
        return None
    tiles = (window.batch, *(n for axis in window.axes for n in (axis.out, axis.taps)), window.channels)
    covered = spec_of((window.batch, *(axis.extent for axis in window.axes), window.channels), x.dtype)
    reduction = Plan(plan.shape, plan.dtype, Reduction.of(tiles, (2, 4, 6)), inputs=(covered,))
    if not (reduce := registry.binders["Max", "cpu"](reduction)):
        return None
    if covered.size == x.size:
        return reduce
    block = Copies(copy(0, covered.shape, Walk(0, strides_of(window.input_5d))))
    crop = registry.binders["Slice", "cpu"](Plan(covered.shape, x.dtype, block, inputs=(x,)))
    return crop and chain([crop, reduce])


_ROUTES: dict[tuple[str, ...], Callable[..., Program | None]] = {
    ("ResizeBilinear",): partial(_linear, partial(_resized, False)),
    ("ResizeBilinearGrad",): partial(_linear, partial(_resized, True)),
    ("Resample", "ResampleGrad", "GaussianBlur", "GaussianBlur3D"): partial(_linear, _resampled),
    ("BoxBlur",): partial(_linear, _box_blurred),
    ("AvgPool", "AvgPool3D"): partial(_linear, lambda plan: _windows(plan.geometry)),
    ("AvgPoolGrad", "AvgPool3DGrad"): partial(_linear, _spread),
    ("MaxPool", "MaxPool3D"): _max_pool,
    ("MaxPoolWinners",): _winners,
    ("FlatMorphology",): _flat,
}
for _names, _route in _ROUTES.items():
    for _name in _names:
        registry.binder("cpu", _name)(partial(_route, registry.binders[_name, "cpu"]))
