"""Convolutions and their gradients."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from tensorkit.backends.cpu.boundary import launch
from tensorkit.backends.cpu.direct import direct, is_direct, slides, sliding, takes_winograd, winograd
from tensorkit.backends.cpu.epilogue import PLAIN, Ending, taken_apart
from tensorkit.backends.cpu.layout import gathered
from tensorkit.backends.cpu.matmul import count_splits, gemm, multiply, summed, sweep_tables
from tensorkit.core.dtypes import FLOAT32, FLOAT64, Array
from tensorkit.core.plan import AnyPlan, Plan, Spec, spec_of
from tensorkit.core.registry import binder
from tensorkit.core.steps import Branch, Builder, Program, chain, single
from tensorkit.geometry.conv import FORWARD, TO_FILTER, TO_INPUT, Convolution
from tensorkit.geometry.epilogue import CONVOLUTION, Finished
from tensorkit.geometry.layout import Walk, strides_of
from tensorkit.geometry.matmul import Product

_FEW_CHANNELS = 16
# In multiplications: what the float64 loops take to find a pixel, and NumPy to start on a tap.
_PIXEL_COST, _TAP_COST = 4, 8192


@binder("cpu", CONVOLUTION)
def _finished_convolution(plan: Plan[Finished[Convolution]]) -> Program | None:
    return _convolve(*taken_apart(plan))


@binder("cpu", *FORWARD)
def _convolve(plan: Plan[Convolution], ending: Ending = PLAIN) -> Program | None:
    g, channels = plan.geometry, plan.geometry.window.channels
    if not _supported(plan):
        return _small_doubles(plan, backward=False)
    if g.depthwise and slides(window := g.window._replace(channels=g.out_channels)):
        return _on_copies(plan, lambda inputs: sliding(plan, window, inputs, ending), ending)
    if _is_depthwise(g):
        return _on_copies(
            plan, lambda inputs: _depthwise("depthwise", plan, inputs, g, ending=ending), ending
        )
    if g.is_pointwise:
        return multiply(
            plan, Product((), (), (), g.pixels, channels, g.filters, False, False), plan.inputs, ending
        )
    if all((a.taps, a.dilation, a.before, a.out) == (a.size, 1, 0, 1) for a in g.window.axes):
        whole = Product((), (), (), g.pixels, g.window.taps * channels, g.filters, False, False)
        return multiply(plan, whole, plan.inputs, ending)
    if not takes_winograd(g.window, g.filters, ending.has_fixed_weights):
        return _plain_sums(plan, ending)
    fast = winograd(plan, g.window, plan.inputs, ending)
    return fast if ending.has_fixed_weights else _unless_masked(fast, _plain_sums(plan, ending))


def _unless_masked(fast: Program, plain: Program) -> Program:
    """Winograd's rounding errors get past a weight of 0, on which a causal or masked filter relies."""

    def choose(_x: Array, filter: Array, *_others: Array) -> Program:
        return fast if filter.all() else plain

    return single(Branch(choose, plain.output), plain.arity)


def _plain_sums(plan: Plan[Convolution], ending: Ending) -> Program:
    g, channels = plan.geometry, plan.geometry.window.channels
    if is_direct(g.window, g.filters, ending.has_fixed_weights):
        return direct(plan, g.window, plan.inputs, ending)
    splits = count_splits(g.pixels, g.filters, g.window.taps * channels, transposed=False)
    sweeps = g.sweeps(backward=False)
    return gemm(
        plan, plan.inputs, sweeps, g.window.batch, channels, g.filters, (g.filters, 1), splits, ending=ending
    )


@binder("cpu", *TO_INPUT)
def _input_gradient(plan: Plan[Convolution]) -> Program | None:
    g, channels = plan.geometry, plan.geometry.window.channels
    if not g.has_few_phases:
        return None
    if not _supported(plan):
        return _small_doubles(plan, backward=True)
    if _is_depthwise(g):
        if g.filters == 1:
            return _as_forward(plan) or _depthwise("depthwise", plan, plan.inputs, g, backward=True)
        copies = spec_of((math.prod(plan.shape), g.filters), FLOAT32)
        first = _depthwise("depthwise", copies, plan.inputs, g, backward=True)
        second = launch(
            "channel_copies", plan, {"x": copies}, count=copies.shape[0], copies=g.filters, adds=True
        )
        return chain([first, second])
    if g.is_pointwise:
        return multiply(plan, Product((), (), (), g.pixels, g.filters, channels, False, True), plan.inputs)
    if channels < _FEW_CHANNELS and all(
        (a.stride, a.extent, a.dilation, a.before) == (a.taps, a.size, 1, 0) for a in g.window.axes
    ):
        return _spread_to_blocks(plan)
    plain = gemm(
        plan, plan.inputs, g.sweeps(backward=True), g.window.batch, g.filters, channels, (1, g.filters)
    )
    fast = _as_forward(plan)
    return _unless_masked(fast, plain) if fast else plain


def _as_forward(plan: Plan[Convolution]) -> Program | None:
    """With strides of 1 it is a convolution of dy with the mirrored filter, which has faster kernels."""
    g, (dy, filter) = plan.geometry, plan.inputs
    if not (window := g.window.mirrored()):
        return None
    window = window._replace(channels=g.out_channels)
    channels, taps = g.window.channels, g.window.taps
    mirrored = spec_of((taps, g.filters, channels), FLOAT32)
    if g.depthwise and slides(window):
        forward = sliding(plan, window, [dy, mirrored], PLAIN)
    elif not g.depthwise and takes_winograd(window, channels, is_fixed=False):
        forward = winograd(plan, window, [dy, mirrored], PLAIN)
    else:
        return None
    tap_size = channels * g.filters
    mirror = gathered(
        mirrored, filter, mirrored.shape, Walk((taps - 1) * tap_size, (-tap_size, 1, g.filters))
    )
    build = Builder(2)
    return build.program(build.add(forward, build.inputs[0], build.add(mirror, build.inputs[1])))


def _spread_to_blocks(plan: Plan[Convolution]) -> Program:
    """Where the windows tile the input, the channels of all taps fill the lanes of one product."""
    g, (depth, height, width) = plan.geometry, plan.geometry.window.axes
    columns = g.window.taps * g.window.channels
    blocks = spec_of((g.pixels, columns), FLOAT32)
    product = multiply(
        Plan(blocks.shape, FLOAT32, None),
        Product((), (), (), g.pixels, g.filters, columns, False, True),
        plan.inputs,
    )
    shape = (
        g.window.batch * depth.out,
        height.out,
        width.out,
        depth.taps,
        height.taps,
        width.taps * g.window.channels,
    )
    order, strides = (0, 3, 1, 4, 2, 5), strides_of(shape)
    walk = Walk(0, tuple(strides[axis] for axis in order))
    return chain([product, gathered(plan, blocks, tuple(shape[axis] for axis in order), walk)])


@binder("cpu", *TO_FILTER)
def _filter_gradient(plan: Plan[Convolution]) -> Program | None:
    g, channels = plan.geometry, plan.geometry.window.channels
    if not _supported(plan):
        return None
    if _is_depthwise(g):
        splits = max(min(g.pixels // g.window.width.out, g.cost >> 19, 64), 1)
        return _on_copies(
            plan,
            lambda inputs: summed(
                plan,
                splits,
                lambda out, _: _depthwise("depthwise_filter_gradient", out, inputs, g, splits=splits),
            ),
        )
    if g.is_pointwise:
        return multiply(plan, Product((), (), (), channels, g.pixels, g.filters, True, False), plan.inputs)
    splits = count_splits(g.window.taps * channels, g.filters, g.pixels, transposed=True)
    sweeps = g.sweeps(backward=False)
    return gemm(plan, plan.inputs, sweeps, g.window.batch, channels, g.filters, (g.filters, 1), splits, True)


def _supported(plan: Plan[Convolution]) -> bool:
    """Offsets into the padding are computed, though never read, so they too must fit 64 bits."""
    g = plan.geometry
    largest = max(math.prod(plan.shape), *(spec.size for spec in plan.inputs)) * g.filters
    return plan.dtype is FLOAT32 and max(*g.extents, *(a.stride for a in g.window.axes)) * largest < 2**61


def _small_doubles(plan: Plan[Convolution], backward: bool) -> Program | None:
    """Larger ones are left to NumPy, which takes a matrix product for each tap."""
    g, (x, filter) = plan.geometry, plan.inputs[:2]
    channels, pixels = g.window.channels, max(g.pixels, math.prod(g.window.input_5d[:-1]) * backward)
    is_small = pixels * (channels * g.filters + _PIXEL_COST) <= _TAP_COST and g.window.taps <= _TAP_COST
    if not (plan.dtype is x.dtype is filter.dtype is FLOAT64 and is_small and max(g.extents) < 2**40):
        return None
    sides = [(1 if g.depthwise else channels, g.filters), (g.filters, 1)]  # channels, and their weights' step
    (ins, in_step), (outs, out_step) = sides[::-1] if backward else sides
    return launch(
        "convolve_doubles",
        plan,
        {"x": x, "filter": filter},
        sweep_tables(g.sweeps(backward)),
        images=g.window.batch,
        groups=channels if g.depthwise else 1,
        ins=ins,
        outs=outs,
        in_step=in_step,
        out_step=out_step,
    )


def _is_depthwise(g: Convolution) -> bool:
    """A filter from one channel to one is depthwise too, and that kernel fills the lanes."""
    return g.depthwise or g.window.channels == g.filters == 1


def _depthwise(
    name: str,
    out: AnyPlan | Spec,
    inputs: Sequence[Spec],
    g: Convolution,
    backward: bool = False,
    splits: int = 1,
    ending: Ending = PLAIN,
) -> Program:
    sizes = {"images": g.window.batch, "channels": g.out_channels, "taps": g.window.taps, "splits": splits}
    return ending.launch(
        name, out, {"x": inputs[0], "other": inputs[1]}, sweep_tables(g.sweeps(backward)), **sizes
    )


def _on_copies(
    plan: Plan[Convolution], bind: Callable[[Sequence[Spec]], Program], ending: Ending = PLAIN
) -> Program:
    """Bind a depthwise kernel to an input whose channels are repeated, once for each of their filters."""
    (x, other), filters = plan.inputs, plan.geometry.filters
    if filters == 1:
        return bind(plan.inputs)
    copies = spec_of((x.size, filters), FLOAT32)
    repeat = launch("channel_copies", copies, {"x": x}, count=x.size, copies=filters, adds=False)
    build, first, second, others = ending.builder()
    return build.program(build.add(bind([copies, other]), build.add(repeat, first), second, *others))
