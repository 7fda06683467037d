"""Sliding maxima with any filter: grey dilation, max pooling, and the argmax of each window."""

from __future__ import annotations

import functools

import numpy as np

from tensorkit.backends.cpu.boundary import IMAGE_DTYPES, launch
from tensorkit.backends.cpu.caches import outgrows_caches
from tensorkit.backends.cpu.matmul import sweep_tables
from tensorkit.backends.cpu.morphology.flat import flat_morphology
from tensorkit.backends.cpu.windows import window_fields
from tensorkit.core.dtypes import FLOAT32, FLOAT64, INT32, INT64, Array
from tensorkit.core.plan import Plan, Shape, Spec, spec_of
from tensorkit.core.registry import binder
from tensorkit.core.steps import Branch, Builder, Program, chain, single
from tensorkit.geometry.conv import forward_sweep
from tensorkit.geometry.window import UNIT_AXIS, Axis, Window

# The flat kernel works on the padded image, which may be this much larger than the input and the output.
_MAX_PADDED_RATIO = 16
_FREE_PIXELS = 4096
_MANY_TAPS = 16
_FEW_READS = 1 << 15  # plain loops are done with these before NumPy is
_KEPT_FILTERS = 4
_BYTES_PER_TAP = 12  # of a bound filter: at worst every other tap is a chord


def _window_max(plan: Plan[Window], argmax: bool, filter: Array | None = None) -> Program:
    """The kernel for any float32 filter. A `filter` given here stands in for the plan's second input."""
    names = ("x", "filter") if filter is None else ("x",)
    return launch(
        "window_max",
        plan,
        dict(zip(names, plan.inputs, strict=False)),
        {"filter": filter},
        **window_fields(plan.geometry),
        dtype=plan.inputs[0].dtype,
        out_dtype=plan.dtype,
        has_filter=len(plan.inputs) > 1,
        argmax=argmax,
        stream=plan.dtype is FLOAT32 and outgrows_caches(plan, *plan.inputs),
    )


def _flat_pays(plan: Plan[Window], rectangle: bool = False) -> bool:
    """Whether the flat kernel is the better one. It takes one plane, and only a rectangle skips rows."""
    window, (depth, height, width) = plan.geometry, plan.geometry.axes
    if (depth.taps, depth.stride, depth.before, depth.out) != (1, 1, 0, 1) or depth.size != 1:
        return False
    pixels = height.size * width.size + height.out * width.out
    if height.extent * width.extent > _MAX_PADDED_RATIO * pixels + _FREE_PIXELS:
        return False
    if rectangle and window.taps >= _MANY_TAPS:
        return True
    skipped = height.stride * width.stride
    return skipped == 1 or window.taps > 4 * skipped * plan.dtype.itemsize


@binder("cpu", "MaxPool", "MaxPool3D")
def _max_pool(plan: Plan[Window]) -> Program | None:
    if plan.dtype not in IMAGE_DTYPES:
        return None
    window = plan.geometry.trimmed()
    passes = None if window.depth.taps == 1 else window.passes()
    if passes is None:
        return _max_pass(plan.inputs[0], plan.shape, window)
    shapes = [plan.inputs[0].shape, *(step.output_5d for step in passes[:-1]), plan.shape]
    return chain(
        [_max_pass(spec_of(shapes[i], plan.dtype), shapes[i + 1], step) for i, step in enumerate(passes)]
    )


def _max_pass(x: Spec, shape: Shape, window: Window) -> Program:
    """One launch. A window that moves along depth alone, or not along it at all, is an image's."""
    batch, depth, height, width, *_ = window
    if depth.is_identity:
        window = window._replace(batch=batch * depth.size, depth=UNIT_AXIS)
    elif height.is_identity and width.is_identity and height.size * width.size:
        plane = Axis(height.size * width.size, height.size * width.size, 1, 1, 1, 0)
        window = window._replace(depth=UNIT_AXIS, height=depth, width=plane)
    plan = Plan(shape, x.dtype, window, inputs=(x,))
    return flat_morphology(plan, x, window) if _flat_pays(plan, rectangle=True) else _window_max(plan, False)


@binder("cpu", "MaxPoolWinners", "Dilation2DWinners", "Dilation3DWinners")
def _argmax(plan: Plan[Window]) -> Program | None:
    x, *filters = plan.inputs
    if x.dtype not in IMAGE_DTYPES or any(spec.dtype is not FLOAT32 for spec in filters):
        return None
    return _window_max(plan, True)


def _small_and_wide(plan: Plan[Window]) -> Program | None:
    window, (x, filter) = plan.geometry, plan.inputs
    is_wide = plan.dtype is x.dtype is filter.dtype and plan.dtype in (FLOAT64, INT32, INT64)
    if not is_wide or window.cost > _FEW_READS or max(max(axis) for axis in window.axes) >= 2**40:
        return None
    down = forward_sweep(window.height, window.width.taps * window.channels)
    return launch(
        "dilate_wide",
        plan,
        {"x": x, "filter": filter},
        sweep_tables([down, forward_sweep(window.width, window.channels)]),
        images=window.batch,
        channels=window.channels,
        dtype=plan.dtype,
    )


@binder("cpu", "Dilation2D")
def _dilation(plan: Plan[Window]) -> Program | None:
    window, (x_spec, filter_spec) = plan.geometry, plan.inputs
    if x_spec.dtype not in IMAGE_DTYPES or plan.dtype not in IMAGE_DTYPES:
        return _small_and_wide(plan)
    # An integer offset would lift a window that holds only padding above the lowest value.
    takes_offset = plan.dtype is FLOAT32 or all(axis.valid_taps()[1].all() for axis in window.axes)
    takes_flat = _flat_pays(plan) and plan.dtype in (x_spec.dtype, FLOAT32)
    general = _window_max(plan, False) if filter_spec.dtype is FLOAT32 else None
    if general and not takes_flat:
        return general

    # Whether a filter is flat depends on its values, which a plan does not see.
    @functools.lru_cache(maxsize=_KEPT_FILTERS)
    def for_filter(raw: bytes) -> Program:
        filter = np.frombuffer(raw, filter_spec.dtype).reshape(filter_spec.shape).astype(FLOAT32)
        level = filter.max()
        footprint = filter[..., 0] == level
        flat = np.isfinite(level) and (filter == np.where(footprint, level, -np.inf)[..., None]).all()
        if takes_flat and flat and (takes_offset or level == 0):
            of_x = flat_morphology(plan, x_spec, window, footprint, offset=level)
        elif general:
            return general
        else:
            of_x = _window_max(plan, False, filter)
        build = Builder(2)
        return build.program(build.add(of_x, build.inputs[0]))

    kept = _KEPT_FILTERS * (filter_spec.nbytes + _BYTES_PER_TAP * filter_spec.size)
    out = spec_of(plan.shape, plan.dtype)
    return single(Branch(lambda x, filter: for_filter(filter.tobytes()), out, kept), 2)
