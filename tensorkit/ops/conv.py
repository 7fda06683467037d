"""Convolutions. As in other neural-network libraries, the filter is not flipped."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal

from tensorkit.core import checks
from tensorkit.core.dispatch import run_kernel
from tensorkit.core.dtypes import FLOAT32, floating, promote
from tensorkit.core.plan import Plan, Shape, Spec
from tensorkit.core.registry import gradient, plan
from tensorkit.core.shortcuts import with_shortcuts
from tensorkit.core.tape import Saved
from tensorkit.core.tensor import Tensor, TensorLike, as_tensors
from tensorkit.geometry import window
from tensorkit.geometry.conv import FORWARD, TO_FILTER, TO_INPUT, Convolution
from tensorkit.ops.arguments import widened
from tensorkit.ops.elementwise.cast import converted
from tensorkit.ops.layout.rearrange import transpose
from tensorkit.ops.windows import Padding, Rounding, Sizes


@with_shortcuts
def conv2d(
    x: TensorLike,
    filter: TensorLike,
    strides: Sizes,
    pad: Padding,
    data_format: Literal["NHWC", "NCHW"] = "NHWC",
    dilations: Sizes = (1, 1),
    dim_rounding_mode: Rounding | None = None,
) -> Tensor:
    """2-D convolution. As in other neural-network libraries, the filter is not flipped.

    Args:
        x: `[height, width, channels]` or `[batch, height, width, channels]`.
        filter: `[height, width, in_channels, out_channels]`.
        strides: The step between windows: one integer, or (height, width).
        pad: "valid" (none), "same" (each output side is `ceil(side / stride)`), an integer for every edge,
            or a [before, after] pair for each of the four axes, with [0, 0] for the batch and the channels.
            The pairs are in the order of `data_format`. The padding is zeros.
        data_format: "NHWC", or "NCHW" for channels first in both the input and the result, which costs two
            transposes.
        dilations: The spacing of the filter's taps: one integer, or (height, width).
        dim_rounding_mode: How a fractional output size is rounded: "floor" (as with None), "round" or
            "ceil". It needs a numeric `pad`.

    Returns:
        `[out_height, out_width, out_channels]`, after any batch axis. The dtype is the common one of the
        inputs, or float32 for integers.

    >>> tk.conv2d([[[1.0], [2.0], [4.0]]], [[[[-1.0]], [[1.0]]]], 1, "valid").tolist()
    [[[1.0], [2.0]]]
    """
    attrs = _attrs(strides, pad, dilations, dim_rounding_mode)
    return _convolve("conv2d", "Conv2D", x, filter, attrs, data_format, "NHWC")


@with_shortcuts
def conv1d(
    x: TensorLike,
    filter: TensorLike,
    stride: int,
    pad: Padding,
    data_format: Literal["NWC", "NCW"] = "NWC",
    dilation: int = 1,
    dim_rounding_mode: Rounding | None = None,
) -> Tensor:
    """1-D convolution of sequences. The filter is not flipped.

    Args:
        x: `[width, channels]` or `[batch, width, channels]`.
        filter: `[width, in_channels, out_channels]`.
        stride: The step between windows.
        pad: "valid" (none), "same" (each output side is `ceil(side / stride)`), an integer for every edge,
            or a [before, after] pair for each of the three axes, with [0, 0] for the batch and the
            channels. The pairs are in the order of `data_format`. The padding is zeros.
        data_format: "NWC", or "NCW" for channels first in both the input and the result, which costs two
            transposes.
        dilation: The spacing of the filter's taps.
        dim_rounding_mode: How a fractional output size is rounded: "floor" (as with None), "round" or
            "ceil". It needs a numeric `pad`.

    Returns:
        `[out_width, out_channels]`, after any batch axis. The dtype is the common one of the inputs, or
        float32 for integers.

    >>> tk.conv1d([[1.0], [2.0], [4.0]], [[[-1.0]], [[1.0]]], 1, "valid").tolist()
    [[1.0], [2.0]]
    """
    attrs = _attrs(stride, pad, dilation, dim_rounding_mode)
    return _convolve("conv1d", "Conv1D", x, filter, attrs, data_format, "NWC")


@with_shortcuts
def conv3d(
    x: TensorLike,
    filter: TensorLike,
    strides: Sizes,
    pad: Padding,
    data_format: Literal["NDHWC", "NCDHW"] = "NDHWC",
    dilations: Sizes = (1, 1, 1),
) -> Tensor:
    """3-D convolution of volumes. The filter is not flipped.

    Args:
        x: `[depth, height, width, channels]`, with or without a leading batch axis.
        filter: `[depth, height, width, in_channels, out_channels]`.
        strides: The step between windows: one integer, or (depth, height, width).
        pad: "valid" (none), "same" (each output side is `ceil(side / stride)`), an integer for every edge,
            or a [before, after] pair for each of the five axes, with [0, 0] for the batch and the channels.
            The pairs are in the order of `data_format`. The padding is zeros.
        data_format: "NDHWC", or "NCDHW" for channels first in both the input and the result, which costs
            two transposes.
        dilations: The spacing of the filter's taps: one integer, or (depth, height, width).

    Returns:
        `[out_depth, out_height, out_width, out_channels]`, after any batch axis. The dtype is the common
        one of the inputs, or float32 for integers.

    >>> tk.conv3d(np.ones((2, 2, 2, 1)), np.ones((2, 2, 2, 1, 1)), 1, "valid").tolist()
    [[[[8.0]]]]
    """
    return _convolve("conv3d", "Conv3D", x, filter, _attrs(strides, pad, dilations), data_format, "NDHWC")


@with_shortcuts
def depthwise_conv2d(
    x: TensorLike,
    filter: TensorLike,
    strides: Sizes,
    pad: Padding,
    data_format: Literal["NHWC", "NCHW"] = "NHWC",
    dilations: Sizes = (1, 1),
    dim_rounding_mode: Rounding | None = None,
) -> Tensor:
    """Convolve each channel with filters of its own.

    Output channel `c * multiplier + m` comes from input channel `c`.

    Args:
        x: `[height, width, channels]` or `[batch, height, width, channels]`.
        filter: `[height, width, channels, multiplier]`.
        strides: The step between windows: one integer, or (height, width).
        pad: "valid", "same", an integer or four [before, after] pairs, as in `conv2d`. The pair for the
            channels is ignored, as in TensorFlow.js.
        data_format: "NHWC", or "NCHW" for channels first in both the input and the result, which costs two
            transposes.
        dilations: The spacing of the filter's taps: one integer, or (height, width).
        dim_rounding_mode: How a fractional output size is rounded: "floor" (as with None), "round" or
            "ceil". It needs a numeric `pad`.

    Returns:
        `[out_height, out_width, channels * multiplier]`, after any batch axis. The dtype is the common one
        of the inputs, or float32 for integers.

    >>> tk.depthwise_conv2d([[[1.0, 2.0]]], [[[[1.0, 10.0], [2.0, 20.0]]]], 1, "valid").tolist()
    [[[1.0, 10.0, 4.0, 40.0]]]
    """
    if isinstance(pad, list | tuple) and len(pad) == 4:
        pad = [(0, 0) if axis == "C" else pair for axis, pair in zip(_layout(data_format), pad, strict=True)]
    attrs = _attrs(strides, pad, dilations, dim_rounding_mode)
    return _convolve("depthwise_conv2d", "DepthwiseConv2dNative", x, filter, attrs, data_format, "NHWC")


@with_shortcuts
def separable_conv2d(
    x: TensorLike,
    depthwise_filter: TensorLike,
    pointwise_filter: TensorLike,
    strides: Sizes,
    pad: Padding,
    dilations: Sizes = (1, 1),
    data_format: Literal["NHWC", "NCHW"] = "NHWC",
) -> Tensor:
    """Depthwise separable convolution: `depthwise_conv2d`, and then a 1x1 `conv2d`.

    Args:
        x: `[height, width, channels]` or `[batch, height, width, channels]`.
        depthwise_filter: `[height, width, channels, multiplier]`.
        pointwise_filter: `[1, 1, channels * multiplier, out_channels]`.
        strides: The step between windows: one integer, or (height, width).
        pad: "valid", "same", an integer or four [before, after] pairs, as in `depthwise_conv2d`.
        dilations: The spacing of the depthwise filter's taps: one integer, or (height, width).
        data_format: "NHWC", or "NCHW" for channels first in both the input and the result.

    Returns:
        `[out_height, out_width, out_channels]`, after any batch axis. The dtype is the common one of the
        inputs, or float32 for integers.

    >>> tk.separable_conv2d([[[1.0, 2.0]]], [[[[3.0], [4.0]]]], [[[[1.0], [10.0]]]], 1, "valid").tolist()
    [[[83.0]]]
    """
    with checks.named_errors("separable_conv2d"):
        x, first, second = as_tensors((x, depthwise_filter, pointwise_filter), "separable_conv2d")
        checks.rank(first._spec, "depthwise_filter", 4)
        checks.rank(second._spec, "pointwise_filter", 4)
        between = first.shape[2] * first.shape[3]
        checks.shape_is(second._spec, "pointwise_filter", (1, 1, between, second.shape[3]))
        dtype = promote(floating(promote(x.dtype, first.dtype)), second.dtype)
        filtered = depthwise_conv2d(widened(x), widened(first), strides, pad, data_format, dilations)
        return converted(conv2d(filtered, second, 1, "valid", data_format), dtype)


@with_shortcuts
def conv2d_transpose(
    x: TensorLike,
    filter: TensorLike,
    output_shape: Sequence[int],
    strides: Sizes,
    pad: Padding,
    dim_rounding_mode: Rounding | None = None,
) -> Tensor:
    """Transposed convolution, the adjoint of `conv2d`.

    Each position of `x` adds a scaled copy of the filter to the result.

    Args:
        x: `[height, width, channels]` or `[batch, height, width, channels]`.
        filter: `[height, width, out_channels, in_channels]`, where `x` has `in_channels`.
        output_shape: The result's whole shape, at the rank of `x`.
        strides: The forward convolution's strides: one integer, or (height, width).
        pad: The forward convolution's padding: "valid", "same", an integer or pairs, as in `conv2d`.
        dim_rounding_mode: How a fractional output size is rounded: "floor" (as with None), "round" or
            "ceil". It needs a numeric `pad`.

    Returns:
        A tensor of `output_shape`. The dtype is the common one of the inputs, or float32 for integers.

    Raises:
        ValueError: If `conv2d` of an input of `output_shape` would not have the shape of `x`.

    >>> tk.conv2d_transpose([[[1.0], [2.0]]], [[[[1.0]], [[10.0]]]], (1, 4, 1), (1, 2), "valid").tolist()
    [[[1.0], [10.0], [2.0], [20.0]]]
    """
    x, filter = _floats("conv2d_transpose", x, filter)
    attrs = {"input_shape": output_shape, **_attrs(strides, pad, 1, dim_rounding_mode)}
    return run_kernel("Conv2DBackpropInput", {"dy": x, "filter": filter}, attrs)


@with_shortcuts
def conv3d_transpose(
    x: TensorLike, filter: TensorLike, output_shape: Sequence[int], strides: Sizes, pad: Padding
) -> Tensor:
    """Transposed convolution, the adjoint of `conv3d`.

    Each position of `x` adds a scaled copy of the filter to the result.

    Args:
        x: `[depth, height, width, channels]`, with or without a leading batch axis.
        filter: `[depth, height, width, out_channels, in_channels]`, where `x` has `in_channels`.
        output_shape: The result's whole shape, at the rank of `x`.
        strides: The forward convolution's strides: one integer, or (depth, height, width).
        pad: The forward convolution's padding: "valid", "same", an integer or pairs, as in `conv3d`.

    Returns:
        A tensor of `output_shape`. The dtype is the common one of the inputs, or float32 for integers.

    Raises:
        ValueError: If `conv3d` of an input of `output_shape` would not have the shape of `x`.

    >>> tk.conv3d_transpose([[[[2.0]]]], np.ones((2, 1, 1, 1, 1)), (2, 1, 1, 1), 1, "valid").tolist()
    [[[[2.0]]], [[[2.0]]]]
    """
    x, filter = _floats("conv3d_transpose", x, filter)
    attrs = {"input_shape": output_shape, **_attrs(strides, pad, 1)}
    return run_kernel("Conv3DBackpropInputV2", {"dy": x, "filter": filter}, attrs)


def _attrs(
    strides: Sizes, pad: Padding, dilations: Sizes, rounding: Rounding | None = None
) -> dict[str, Any]:
    return {"strides": strides, "pad": pad, "dilations": dilations, "dim_rounding_mode": rounding}


def _layout(data_format: str) -> str:
    return "NCHW" if data_format == "NCHW" else "NHWC"


def _floats(op: str, x: TensorLike, filter: TensorLike) -> tuple[Tensor, Tensor]:
    if type(x) is not Tensor or type(filter) is not Tensor:
        x, filter = as_tensors((x, filter), op)
    if x.dtype is FLOAT32 and filter.dtype is FLOAT32:
        return x, filter
    dtype = floating(promote(x.dtype, filter.dtype))
    if dtype.kind == "c":
        raise TypeError(f"{op}: x and filter must be real, got {x.dtype} and {filter.dtype}")
    return converted(x, dtype), converted(filter, dtype)


def _convolve(
    op: str, kernel: str, x: TensorLike, filter: TensorLike, attrs: dict[str, Any], given: str, native: str
) -> Tensor:
    x, filter = _floats(op, x, filter)
    if given == native:
        return run_kernel(kernel, {"x": x, "filter": filter}, attrs)
    with checks.named_errors(op):
        checks.choice(given, "data_format", (native, "NC" + native[1:-1]))
        checks.rank(x._spec, "x", len(native) - 1, len(native))
        pad = attrs["pad"]
        if isinstance(pad, list | tuple) and len(pad) == len(native):
            attrs["pad"] = (pad[0], *pad[2:], pad[1])
        axis = x.ndim - len(native) + 1  # of the channels
        last = (*range(axis), *range(axis + 1, x.ndim), axis)
        first = (*range(axis), x.ndim - 1, *range(axis, x.ndim - 1))
        y = run_kernel(kernel, {"x": transpose(x, last), "filter": filter}, attrs)
        return transpose(y, first)


def _declare(
    op: str, forward: str, to_input: str, to_filter: str, rank: int, depthwise: bool = False
) -> None:
    """Declare a convolution and its two gradients. Each is bilinear, and differentiates to the other two."""

    def resolve(
        x: Shape, filter: Shape, specs: tuple[Spec, Spec], name: str, options: tuple[Any, Any, Any, Any]
    ) -> Convolution:
        if specs[0].dtype is not specs[1].dtype or specs[0].dtype.kind != "f":
            raise TypeError(f"the inputs must share a float dtype, got {specs[0].dtype} and {specs[1].dtype}")
        if len(filter) != rank + 2 or 0 in filter[:rank]:
            raise ValueError(f"filter must have rank {rank + 2} and at least one tap, got shape {filter}")
        sliding = window.resolve(x, rank, filter[:rank], *options, name)
        if sliding.channels != filter[-2]:
            raise ValueError(
                f"{name} has {sliding.channels} channels, but a filter of shape {filter} is for {filter[-2]}"
            )
        return Convolution(sliding, filter[-1], depthwise)

    @plan(forward, op, ("x", "filter"))
    def plan_forward(
        x: Spec, filter: Spec, strides: Any, pad: Any, dilations: Any = 1, dim_rounding_mode: Any = None
    ) -> Plan[Convolution]:
        g = resolve(x.shape, filter.shape, (x, filter), "x", (strides, pad, dilations, dim_rounding_mode))
        return Plan(g.output_shape, x.dtype, g, g.cost)

    @plan(to_input, op + "_transpose" if rank > 1 and not depthwise else op, ("dy", "filter"))
    def plan_input(
        dy: Spec,
        filter: Spec,
        input_shape: Any,
        strides: Any,
        pad: Any,
        dilations: Any = 1,
        dim_rounding_mode: Any = None,
    ) -> Plan[Convolution]:
        shape = checks.integers(input_shape, "output_shape", least=0)
        options = strides, pad, dilations, dim_rounding_mode
        g = resolve(shape, filter.shape, (dy, filter), "output_shape", options)
        if dy.shape != g.output_shape:
            raise ValueError(f"for output_shape {shape}, x must have shape {g.output_shape}, got {dy.shape}")
        return Plan(shape, dy.dtype, g, g.cost)

    @plan(to_filter, op, ("x", "dy"))
    def plan_filter(
        x: Spec,
        dy: Spec,
        filter_shape: Any,
        strides: Any,
        pad: Any,
        dilations: Any = 1,
        dim_rounding_mode: Any = None,
    ) -> Plan[Convolution]:
        shape = checks.integers(filter_shape, "filter_shape", least=0)
        g = resolve(x.shape, shape, (x, dy), "x", (strides, pad, dilations, dim_rounding_mode))
        checks.shape_is(dy, "dy", g.output_shape)
        return Plan(shape, x.dtype, g, g.cost)

    def convolve(x: Tensor, filter: Tensor, call: Saved) -> Tensor:
        return run_kernel(forward, {"x": x, "filter": filter}, _options(call))

    def input_gradient(dy: Tensor, filter: Tensor, call: Saved) -> Tensor:
        return run_kernel(to_input, {"dy": dy, "filter": filter}, _options(call, input_shape=call.x.shape))

    def filter_gradient(x: Tensor, dy: Tensor, call: Saved) -> Tensor:
        return run_kernel(to_filter, {"x": x, "dy": dy}, _options(call, filter_shape=call.filter.shape))

    gradient(forward, "x", save="filter")(lambda dy, call: input_gradient(dy, call.filter, call))
    gradient(forward, "filter", save="x")(lambda dy, call: filter_gradient(call.x, dy, call))
    gradient(to_input, "dy", save="filter")(lambda ddx, call: convolve(ddx, call.filter, call))
    gradient(to_input, "filter", save="dy")(lambda ddx, call: filter_gradient(ddx, call.dy, call))
    gradient(to_filter, "dy", save="x")(lambda ddf, call: convolve(call.x, ddf, call))
    gradient(to_filter, "x", save="dy")(lambda ddf, call: input_gradient(call.dy, ddf, call))


def _options(call: Saved, **shape: Shape) -> dict[str, Any]:
    """The attrs that a convolution shares with its gradients, and the shape that one of them needs."""
    return {name: value for name, value in call.attrs.items() if not name.endswith("_shape")} | shape


_declare("conv1d", FORWARD[0], TO_INPUT[0], TO_FILTER[0], rank=1)
_declare("conv2d", FORWARD[1], TO_INPUT[1], TO_FILTER[1], rank=2)
_declare("conv3d", FORWARD[2], TO_INPUT[2], TO_FILTER[2], rank=3)
_declare("depthwise_conv2d", FORWARD[3], TO_INPUT[3], TO_FILTER[3], rank=2, depthwise=True)
