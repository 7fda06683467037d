"""Grey dilation."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from tensorkit.core import checks
from tensorkit.core.dispatch import run_kernel
from tensorkit.core.dtypes import FLOAT32, DType, as_dtype
from tensorkit.core.plan import Plan, Spec
from tensorkit.core.registry import composition, gradient, plan
from tensorkit.core.shortcuts import with_shortcuts
from tensorkit.core.tape import Saved
from tensorkit.core.tensor import Tensor, TensorLike, as_tensors
from tensorkit.geometry import window
from tensorkit.geometry.window import Window
from tensorkit.ops.elementwise.cast import converted
from tensorkit.ops.windows import Padding, channels_last


@with_shortcuts
def dilation2d(
    x: TensorLike,
    filter: TensorLike,
    strides: int | Sequence[int],
    pad: Padding,
    dilations: int | Sequence[int] = (1, 1),
    data_format: Literal["NHWC"] = "NHWC",
) -> Tensor:
    """Grey dilation: the maximum of `x + filter` over each window, channel by channel.

    Tap (i, j) of output (r, c) reads the padded input at row `r * strides[0] + i * dilations[0]` and column
    `c * strides[1] + j * dilations[1]`. NaN propagates. At a tie the gradient goes to the first tap.

    Args:
        x: `[height, width, channels]` or `[batch, height, width, channels]`.
        filter: `[height, width, channels]`, not mirrored. A flat filter is zeros, not ones, and an entry of
            -inf is left out of the window.
        strides: The step between windows: one integer, or (height, width).
        pad: "valid" (none), "same" (each output side is `ceil(side / stride)`), an integer for every edge,
            or a [before, after] pair for each of the four axes, with [0, 0] for the batch and the channels.
            Padding is left out of the window.
        dilations: The spacing of the filter's taps: one integer, or (height, width).
        data_format: Only "NHWC".

    Returns:
        `[out_height, out_width, channels]`, after any batch axis, in the common dtype of `x` and `filter`.
        Integers saturate. A window without a pixel gives the dtype's lowest value.

    >>> tk.dilation2d([[[0], [0], [9], [0], [0]]], [[[1], [2], [3]]], 1, "same").tolist()
    [[[3], [12], [11], [10], [2]]]
    """
    if data_format != "NHWC":
        channels_last("dilation2d", data_format, "NHWC")
    if type(x) is not Tensor or type(filter) is not Tensor:
        x, filter = as_tensors((x, filter), "dilation2d")
    # The plan refuses complex values.
    if x._spec.dtype is not filter._spec.dtype and "c" not in (x.dtype.kind, filter.dtype.kind):
        filter = converted(filter, sum_dtype(x.dtype, filter.dtype))
    return run_kernel(
        "Dilation2D", {"x": x, "filter": filter}, {"strides": strides, "pad": pad, "dilations": dilations}
    )


def sum_dtype(a: DType, b: DType) -> DType:
    """The dtype in which an image and a filter are added."""
    floats = [dtype for dtype in (a, b) if dtype.kind == "f"]
    if len(floats) == 1 and floats[0].itemsize <= 4:
        return FLOAT32
    return as_dtype(np.promote_types(a, b))


def _resolve(x: Spec, filter: Spec, strides: Any, pad: Any, dilations: Any) -> Window:
    checks.rank(filter, "filter", 3)
    checks.real(x, "x")
    checks.real(filter, "filter")
    geometry = window.resolve(x.shape, 2, filter.shape[:2], strides, pad, dilations)
    if filter.shape[2] != geometry.channels:
        raise ValueError(f"filter must have the {geometry.channels} channels of x, got shape {filter.shape}")
    if x.dtype.kind == filter.dtype.kind == "b":
        raise TypeError("x and filter cannot both be bool: cast them to uint8")
    return geometry


@plan("Dilation2D", "dilation2d", ("x", "filter"))
def _plan(x: Spec, filter: Spec, strides: Any, pad: Any, dilations: Any = 1) -> Plan[Window]:
    geometry = _resolve(x, filter, strides, pad, dilations)
    return Plan(geometry.output_shape, sum_dtype(x.dtype, filter.dtype), geometry, 2 * geometry.cost)


@plan("Dilation2DWinners", "dilation2d", ("x", "filter"))
def _plan_argmax(x: Spec, filter: Spec, strides: Any, pad: Any, dilations: Any = 1) -> Plan[Window]:
    geometry = _resolve(x, filter, strides, pad, dilations)
    checks.floating(filter, "filter")
    return Plan(geometry.output_shape, geometry.tap_dtype, geometry, 4 * geometry.cost)


@plan("Dilation3DWinners", "dilate3d", ("x", "filter"))
def _plan_volume_argmax(x: Spec, filter: Spec, strides: Any, pad: Any) -> Plan[Window]:
    checks.rank(filter, "filter", 4)
    checks.floating(x, "x")
    geometry = window.resolve(x.shape, 3, filter.shape[:3], strides, pad)
    checks.shape_is(filter, "filter", (*filter.shape[:3], geometry.channels))
    if filter.dtype is not x.dtype:
        raise TypeError(f"filter must have the dtype of x, {x.dtype}, got {filter.dtype}")
    return Plan(geometry.output_shape, geometry.tap_dtype, geometry, 4 * geometry.cost)


def _backward(
    kernels: Sequence[str | None], dy: Tensor, x: Tensor, filter: Tensor, attrs: dict[str, Any]
) -> list[Tensor | None]:
    """Compute the argmax once, for both gradients."""
    filter = converted(filter, sum_dtype(x.dtype, filter.dtype))
    inputs = {"dy": dy, "winners": run_kernel("Dilation2DWinners", {"x": x, "filter": filter}, attrs), "x": x}
    options = {**attrs, "rank": 2, "filter_size": filter.shape[:2]}
    return [run_kernel(kernel, inputs, options) if kernel else None for kernel in kernels]


@gradient("Dilation2D", ("x", "filter"), save=("x", "filter"))
def _gradients(dy: Tensor, call: Saved) -> list[Tensor | None]:
    kernels = [
        "WindowScatter" if "x" in call.wanted else None,
        "WindowTapSum" if "filter" in call.wanted else None,
    ]
    return _backward(kernels, dy, call.x, call.filter, call.attrs)


@composition("Dilation2DBackpropInput")
def _backprop_input(x: Tensor, filter: Tensor, dy: Tensor, **attrs: Any) -> Tensor | None:
    return _backward(["WindowScatter"], dy, x, filter, attrs)[0]


@composition("Dilation2DBackpropFilter")
def _backprop_filter(x: Tensor, filter: Tensor, dy: Tensor, **attrs: Any) -> Tensor | None:
    return _backward(["WindowTapSum"], dy, x, filter, attrs)[0]
