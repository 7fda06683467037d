"""Average and maximum pooling of images and volumes."""

from __future__ import annotations

from typing import Any, Literal

from tensorkit.core import checks
from tensorkit.core.autodiff import stop_gradient
from tensorkit.core.dispatch import run_kernel
from tensorkit.core.dtypes import FLOAT32
from tensorkit.core.plan import Plan, Spec
from tensorkit.core.registry import composition, gradient, plan
from tensorkit.core.shortcuts import with_shortcuts
from tensorkit.core.tape import Saved
from tensorkit.core.tensor import Tensor, TensorLike
from tensorkit.geometry import window
from tensorkit.geometry.window import Window
from tensorkit.ops.arguments import widened
from tensorkit.ops.morphology import argmax
from tensorkit.ops.windows import Padding, Rounding, Sizes, channels_last


def _attrs(filter_size: Sizes, strides: Sizes, pad: Padding, rounding: Rounding | None) -> dict[str, Any]:
    return {"filter_size": filter_size, "strides": strides, "pad": pad, "dim_rounding_mode": rounding}


@with_shortcuts
def avg_pool3d(
    x: TensorLike,
    filter_size: Sizes,
    strides: Sizes,
    pad: Padding,
    dim_rounding_mode: Rounding | None = None,
    data_format: Literal["NDHWC"] = "NDHWC",
) -> Tensor:
    """Average each window of a volume.

    Padding is left out of the count, and a window that holds only padding gives 0.

    Args:
        x: `[depth, height, width, channels]`, with or without a leading batch axis.
        filter_size: The window's size: one integer, or (depth, height, width).
        strides: The step between windows: one integer, or (depth, height, width).
        pad: "valid" (none), "same" (each output side is `ceil(side / stride)`), an integer for every edge,
            or a [before, after] pair for each of the five axes, with [0, 0] for the batch and the channels.
        dim_rounding_mode: How a fractional output size is rounded: "floor" (as with None), "round" or
            "ceil". It needs a numeric `pad`.
        data_format: Only "NDHWC".

    Returns:
        `[out_depth, out_height, out_width, channels]`, after any batch axis. Floats keep their dtype, and
        integers give float32.

    >>> tk.avg_pool3d([[[[1.0], [2.0], [3.0]]]], (1, 1, 2), 2, "same").tolist()
    [[[[1.5], [3.0]]]]
    """
    channels_last("avg_pool3d", data_format, "NDHWC")
    return run_kernel("AvgPool3D", {"x": x}, _attrs(filter_size, strides, pad, dim_rounding_mode))


@with_shortcuts
def avg_pool3d_grad(
    dy: TensorLike,
    input: TensorLike,
    filter_size: Sizes,
    strides: Sizes,
    pad: Padding,
    dim_rounding_mode: Rounding | None = None,
) -> Tensor:
    """The gradient of `avg_pool3d` with respect to its input.

    Args:
        dy: The upstream gradient, shaped as the pool's result.
        input: The pool's input. Only its shape is used.
        filter_size: The window's size: one integer, or (depth, height, width).
        strides: The step between windows: one integer, or (depth, height, width).
        pad: "valid" (none), "same" (each output side is `ceil(side / stride)`), an integer for every edge,
            or a [before, after] pair for each of the five axes, with [0, 0] for the batch and the channels.
        dim_rounding_mode: How a fractional output size is rounded: "floor" (as with None), "round" or
            "ceil". It needs a numeric `pad`.

    Returns:
        A tensor shaped as `input`, in the dtype of `dy`, or float32 for integers.

    >>> tk.avg_pool3d_grad([[[[1.0], [1.0]]]], np.zeros((1, 1, 3, 1)), (1, 1, 2), 2, "same").tolist()
    [[[[0.5], [0.5], [1.0]]]]
    """
    return run_kernel(
        "AvgPool3DGrad", {"dy": dy, "input": input}, _attrs(filter_size, strides, pad, dim_rounding_mode)
    )


@with_shortcuts
def avg_pool(
    x: TensorLike, filter_size: Sizes, strides: Sizes, pad: Padding, dim_rounding_mode: Rounding | None = None
) -> Tensor:
    """Average each window of an image.

    Padding is left out of the count, and a window that holds only padding gives 0.

    Args:
        x: `[height, width, channels]` or `[batch, height, width, channels]`.
        filter_size: The window's size: one integer, or (height, width).
        strides: The step between windows: one integer, or (height, width).
        pad: "valid" (none), "same" (each output side is `ceil(side / stride)`), an integer for every edge,
            or a [before, after] pair for each of the four axes, with [0, 0] for the batch and the channels.
        dim_rounding_mode: How a fractional output size is rounded: "floor" (as with None), "round" or
            "ceil". It needs a numeric `pad`.

    Returns:
        `[out_height, out_width, channels]`, after any batch axis. Floats keep their dtype, and integers
        give float32.

    >>> tk.avg_pool([[[1.0], [2.0]], [[3.0], [4.0]]], 2, 2, "valid").tolist()
    [[[2.5]]]
    """
    return run_kernel("AvgPool", {"x": x}, _attrs(filter_size, strides, pad, dim_rounding_mode))


@with_shortcuts
def max_pool(
    x: TensorLike, filter_size: Sizes, strides: Sizes, pad: Padding, dim_rounding_mode: Rounding | None = None
) -> Tensor:
    """The maximum of each window of an image.

    Padding is left out, and NaN propagates. At a tie the gradient goes to the first element.

    Args:
        x: `[height, width, channels]` or `[batch, height, width, channels]`.
        filter_size: The window's size: one integer, or (height, width).
        strides: The step between windows: one integer, or (height, width).
        pad: "valid" (none), "same" (each output side is `ceil(side / stride)`), an integer for every edge,
            or a [before, after] pair for each of the four axes, with [0, 0] for the batch and the channels.
        dim_rounding_mode: How a fractional output size is rounded: "floor" (as with None), "round" or
            "ceil". It needs a numeric `pad`.

    Returns:
        `[out_height, out_width, channels]`, after any batch axis, in the dtype of `x`. A window that holds
        only padding gives the dtype's lowest value.

    >>> tk.max_pool([[[1], [2]], [[4], [3]]], 2, 2, "valid").tolist()
    [[[4]]]
    """
    return run_kernel("MaxPool", {"x": x}, _attrs(filter_size, strides, pad, dim_rounding_mode))


@with_shortcuts
def max_pool3d(
    x: TensorLike,
    filter_size: Sizes,
    strides: Sizes,
    pad: Padding,
    dim_rounding_mode: Rounding | None = None,
    data_format: Literal["NDHWC"] = "NDHWC",
) -> Tensor:
    """The maximum of each window of a volume.

    Padding is left out, and NaN propagates. At a tie the gradient goes to the first element.

    Args:
        x: `[depth, height, width, channels]`, with or without a leading batch axis.
        filter_size: The window's size: one integer, or (depth, height, width).
        strides: The step between windows: one integer, or (depth, height, width).
        pad: "valid" (none), "same" (each output side is `ceil(side / stride)`), an integer for every edge,
            or a [before, after] pair for each of the five axes, with [0, 0] for the batch and the channels.
        dim_rounding_mode: How a fractional output size is rounded: "floor" (as with None), "round" or
            "ceil". It needs a numeric `pad`.
        data_format: Only "NDHWC".

    Returns:
        `[out_depth, out_height, out_width, channels]`, after any batch axis, in the dtype of `x`. A window
        that holds only padding gives the dtype's lowest value.

    >>> tk.max_pool3d([[[[1]]], [[[5]]]], (2, 1, 1), 1, "valid").tolist()
    [[[[5]]]]
    """
    channels_last("max_pool3d", data_format, "NDHWC")
    return run_kernel("MaxPool3D", {"x": x}, _attrs(filter_size, strides, pad, dim_rounding_mode))


def _declare_average(name: str, op: str, rank: int) -> None:
    @plan(name, op, "x")
    def plan_forward(
        x: Spec, filter_size: Any, strides: Any, pad: Any, dim_rounding_mode: Any = None, dilations: Any = 1
    ) -> Plan[Window]:
        checks.real(x, "x")
        geometry = window.resolve(x.shape, rank, filter_size, strides, pad, dilations, dim_rounding_mode)
        return Plan(
            geometry.output_shape, x.dtype if x.dtype.kind == "f" else FLOAT32, geometry, geometry.cost
        )

    @plan(name + "Grad", op + "_grad", ("dy", "input"), shape_only="input")
    def plan_adjoint(
        dy: Spec,
        input: Spec,
        filter_size: Any,
        strides: Any,
        pad: Any,
        dim_rounding_mode: Any = None,
        dilations: Any = 1,
    ) -> Plan[Window]:
        checks.real(dy, "dy")
        geometry = window.resolve(
            input.shape, rank, filter_size, strides, pad, dilations, dim_rounding_mode, "input"
        )
        checks.shape_is(dy, "dy", geometry.output_shape)
        return Plan(input.shape, dy.dtype if dy.dtype.kind == "f" else FLOAT32, geometry, geometry.cost)

    # A linear op and its adjoint differentiate to each other.
    @gradient(name, "x")
    def adjoint(dy: Tensor, call: Saved) -> Tensor:
        return run_kernel(name + "Grad", {"dy": dy, "input": call.x}, call.attrs)

    @gradient(name + "Grad", "dy")
    def pool_again(ddx: Tensor, call: Saved) -> Tensor:
        return run_kernel(name, {"x": ddx}, call.attrs)


def _declare_maximum(name: str, op: str, rank: int) -> None:
    @plan(name, op, "x")
    def plan_forward(
        x: Spec, filter_size: Any, strides: Any, pad: Any, dim_rounding_mode: Any = None, dilations: Any = 1
    ) -> Plan[Window]:
        checks.real(x, "x")
        geometry = window.resolve(x.shape, rank, filter_size, strides, pad, dilations, dim_rounding_mode)
        return Plan(geometry.output_shape, x.dtype, geometry, geometry.cost)

    @composition(name + "Grad")
    def scatter(dy: Tensor, input: Tensor, output: Tensor | None = None, **attrs: Any) -> Tensor:
        attrs["rank"] = rank
        found = run_kernel("MaxPoolWinners", {"x": input}, attrs)
        return run_kernel("WindowScatter", {"dy": dy, "winners": found, "x": input}, attrs)

    @gradient(name, "x", save="x")
    def to_argmax(dy: Tensor, call: Saved) -> Tensor:
        passes = call.plan.geometry.passes()
        if passes is None:
            return scatter(dy, call.x, **call.attrs)
        inputs = [stop_gradient(call.x)]
        for step in passes[:-1]:
            inputs.append(run_kernel(name, {"x": inputs[-1]}, step.attrs()))
        dy = widened(dy)
        for step, x in zip(reversed(passes), reversed(inputs), strict=True):
            dy = scatter(dy, x, **step.attrs())
        return dy


@plan("MaxPoolWinners", "max_pool", "x")
def _plan_argmax(x: Spec, **attrs: Any) -> Plan[Window]:
    checks.real(x, "x")
    geometry = argmax.resolve(x, **attrs)
    return Plan(geometry.output_shape, geometry.tap_dtype, geometry, 3 * geometry.cost)


_declare_average("AvgPool", "avg_pool", 2)
_declare_average("AvgPool3D", "avg_pool3d", 3)
_declare_maximum("MaxPool", "max_pool", 2)
_declare_maximum("MaxPool3D", "max_pool3d", 3)
