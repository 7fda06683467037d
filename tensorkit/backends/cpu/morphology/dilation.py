"""Sliding maxima: grey dilation, max pooling, flat morphology, and the taps that win them."""

from __future__ import annotations

import functools

import numpy as np

from tensorkit.backends.cpu.backend import PIXEL_DTYPES, launch
from tensorkit.backends.cpu.morphology.argmax import window_fields
from tensorkit.core.dtypes import FLOAT32, Array
from tensorkit.core.plan import AnyPlan, Plan, Spec, spec_of
from tensorkit.core.registry import binder
from tensorkit.core.steps import Run
from tensorkit.geometry.window import Window


def _window_max(plan: Plan[Window], winners: bool) -> Run:
    """The kernel for any filter, which it takes as float32."""
    x, *filters = plan.inputs
    return launch(
        "window_max",
        plan,
        [x, *(spec_of(spec.shape, FLOAT32) for spec in filters)],
        **window_fields(plan.geometry),
        dtype=x.dtype,
        out_dtype=plan.dtype,
        has_filter=bool(filters),
        winners=winners,
    )


def _chords(footprint: Array) -> Array:
    """The horizontal runs of a boolean outline as (row, start, length), shortest first."""
    edges = np.diff(footprint.astype(np.int8), axis=1, prepend=0, append=0)
    (rows, starts), (_, ends) = np.nonzero(edges == 1), np.nonzero(edges == -1)
    chords: Array = np.stack([rows, starts, ends - starts], axis=1).astype(np.int64)
    return chords[np.argsort(chords[:, 2], kind="stable")]


def flat_morphology(
    output: AnyPlan,
    x: Spec,
    window: Window,
    footprint: Array | None = None,
    *,
    minimum: bool = False,
    offset: float = 0,
) -> Run:
    """Bind the maximum or minimum of `x` over a 2-D window, plus `offset`.

    `footprint` marks the taps that count, at least one; None means all. The output has the dtype of
    `x`, or float32. The kernel holds the window's rows at their padded width, so a window should
    not be vastly larger than its input.
    """
    chords = np.zeros((0, 3), np.int64) if footprint is None or footprint.all() else _chords(footprint)
    return launch(
        "flat_morphology",
        output,
        [x],
        [chords],
        **window_fields(window),
        dtype=x.dtype,
        out_dtype=output.dtype,
        minimum=minimum,
        chords=len(chords),
        offset=int(np.float32(offset).view(np.uint32) if output.dtype is FLOAT32 else offset),
    )


def _flat_pays(plan: Plan[Window]) -> bool:
    """Whether the flat kernel, which works at stride 1 and on one plane, is the better one."""
    window, (depth, height, width) = plan.geometry, plan.geometry.axes
    if (depth.taps, depth.stride, depth.before, depth.out) != (1, 1, 0, 1) or depth.size != 1:
        return False
    for axis in (height, width):
        if (axis.out - 1) * axis.stride + (axis.taps - 1) * axis.dilation > 4 * axis.size + 256:
            return False
    skipped = height.stride * width.stride
    return skipped == 1 or window.taps > 4 * skipped * plan.dtype.itemsize


@binder("cpu", "MaxPool", "MaxPool3D")
def _max_pool(plan: Plan[Window]) -> Run | None:
    if plan.dtype not in PIXEL_DTYPES:
        return None
    return (
        flat_morphology(plan, plan.inputs[0], plan.geometry) if _flat_pays(plan) else _window_max(plan, False)
    )


@binder("cpu", "MaxPoolWinners", "Dilation2DWinners")
def _winners(plan: Plan[Window]) -> Run | None:
    x, *filters = plan.inputs
    if x.dtype not in PIXEL_DTYPES or any(spec.dtype is not FLOAT32 for spec in filters):
        return None
    return _window_max(plan, True)


@binder("cpu", "Dilation2D")
def _dilation(plan: Plan[Window]) -> Run | None:
    window, (x_spec, filter_spec) = plan.geometry, plan.inputs
    if x_spec.dtype not in PIXEL_DTYPES or plan.dtype not in PIXEL_DTYPES:
        return None
    general, flat_pays = _window_max(plan, False), _flat_pays(plan)
    # An integer offset would lift a window that holds only padding above the lowest value.
    takes_offset = plan.dtype is FLOAT32 or all(axis.valid_taps()[1].all() for axis in window.axes)
    takes_flat = flat_pays and plan.dtype in (x_spec.dtype, FLOAT32)

    # Whether a filter is flat depends on its values, which a plan does not see.
    @functools.lru_cache(maxsize=4)
    def for_filter(raw: bytes) -> Run:
        filter = np.frombuffer(raw, filter_spec.dtype).reshape(filter_spec.shape).astype(FLOAT32)
        level = filter.max()
        footprint = filter[..., 0] == level
        flat = np.isfinite(level) and (filter == np.where(footprint, level, -np.inf)[..., None]).all()
        if takes_flat and flat and (takes_offset or level == 0):
            return flat_morphology(plan, x_spec, window, footprint, offset=level)
        return lambda x: general(x, filter)

    return lambda x, filter: for_filter(filter.tobytes())(x)
