"""The backward half of every sliding maximum: max pooling and dilation.

A forward kernel finds each window's argmax, the index of the tap that holds its maximum. These kernels
take it as the input `winners`, and given it they are linear: `WindowScatter` sends each `dy` to the
input at the argmax, `WindowTapSum` sums it per tap and channel, and each has a gather as its adjoint.
An empty window has an index that is out of range.
"""

from __future__ import annotations

from typing import Any

from tensorkit.core import checks
from tensorkit.core.dispatch import run_kernel
from tensorkit.core.plan import Plan, Shape, Spec
from tensorkit.core.registry import gradient, plan
from tensorkit.core.tape import Saved
from tensorkit.core.tensor import Tensor
from tensorkit.geometry import window
from tensorkit.geometry.window import Window

_OP = "window gradient"


def resolve(
    x: Spec,
    rank: Any,
    filter_size: Any,
    strides: Any,
    pad: Any,
    dilations: Any = 1,
    dim_rounding_mode: Any = None,
) -> Window:
    """The window that the attrs of these kernels describe."""
    return window.resolve(
        x.shape, checks.integer(rank, "rank", 1, 3), filter_size, strides, pad, dilations, dim_rounding_mode
    )


def _checked(values: Spec, argmax: Spec, x: Spec, attrs: dict[str, Any]) -> Window:
    geometry = resolve(x, **attrs)
    checks.floating(values, "the gradient")
    checks.shape_is(argmax, "winners", geometry.output_shape)
    if argmax.dtype is not geometry.tap_dtype:
        raise TypeError(f"winners must be {geometry.tap_dtype}, got {argmax.dtype}")
    return geometry


def _filter_shape(geometry: Window) -> Shape:
    return (*(axis.taps for axis in geometry.axes[3 - geometry.rank :]), geometry.channels)


@plan("WindowScatter", _OP, ("dy", "winners", "x"), shape_only="x")
def _plan_scatter(dy: Spec, winners: Spec, x: Spec, **attrs: Any) -> Plan[Window]:
    geometry = _checked(dy, winners, x, attrs)
    checks.shape_is(dy, "dy", winners.shape)
    return Plan(x.shape, dy.dtype, geometry, geometry.cost)


@plan("WindowTapSum", _OP, ("dy", "winners", "x"), shape_only="x")
def _plan_tap_sum(dy: Spec, winners: Spec, x: Spec, **attrs: Any) -> Plan[Window]:
    geometry = _checked(dy, winners, x, attrs)
    checks.shape_is(dy, "dy", winners.shape)
    return Plan(_filter_shape(geometry), dy.dtype, geometry, geometry.cost)


@plan("WindowGather", _OP, ("values", "winners", "x"), shape_only="x")
def _plan_gather(values: Spec, winners: Spec, x: Spec, **attrs: Any) -> Plan[Window]:
    geometry = _checked(values, winners, x, attrs)
    checks.shape_is(values, "values", x.shape)
    return Plan(winners.shape, values.dtype, geometry, winners.size)


@plan("WindowTapGather", _OP, ("values", "winners", "x"), shape_only="x")
def _plan_tap_gather(values: Spec, winners: Spec, x: Spec, **attrs: Any) -> Plan[Window]:
    geometry = _checked(values, winners, x, attrs)
    checks.shape_is(values, "values", _filter_shape(geometry))
    return Plan(winners.shape, values.dtype, geometry, winners.size)


def _register_adjoints(scatter: str, gather: str) -> None:
    @gradient(scatter, "dy", save="winners")
    def gather_back(ddx: Tensor, call: Saved) -> Tensor:
        return run_kernel(gather, {"values": ddx, "winners": call.winners, "x": call.x}, call.attrs)

    @gradient(gather, "values", save="winners")
    def scatter_back(dy: Tensor, call: Saved) -> Tensor:
        return run_kernel(scatter, {"dy": dy, "winners": call.winners, "x": call.x}, call.attrs)


_register_adjoints("WindowScatter", "WindowGather")
_register_adjoints("WindowTapSum", "WindowTapGather")
